"""Stems found in a picture, and what finds them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stemline.arrays import Floats, Mask
from stemline.belt.strip import Piece, Strip
from stemline.errors import StemlineError

# The columns of `Detections.rows`. The first ten are x, y pairs measured from the picture's corner:
# the box's corners, butt, base and grip. An object with no known ends has the last three at its centre.
POINTS, XYXY, BUTT_BASE, GRIP = slice(0, 10), slice(0, 4), slice(4, 8), slice(8, 10)
CLEARANCE, SCORE, CLASS, COLUMNS = 10, 11, 12, 13
MAX_CLEARANCE_MM = 50.0
"""Clearance is in millimetres whatever the points are in. It is NaN from a model that cannot tell."""
PAIRS = POINTS.stop // 2
NO_LENGTH = 1e-3


@dataclass(frozen=True)
class Detections:
    rows: Floats

    @staticmethod
    def none() -> Detections:
        return Detections(np.zeros((0, COLUMNS)))

    @staticmethod
    def of(rows: Sequence[Sequence[float]]) -> Detections:
        return Detections(np.array(rows, np.float64).reshape(-1, COLUMNS))

    @staticmethod
    def join(parts: Sequence[Detections]) -> Detections:
        return Detections(np.concatenate([part.rows for part in parts]))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Mask) -> Detections:
        return Detections(self.rows[which])

    @property
    def xyxy(self) -> Floats:
        return self.rows[:, XYXY]

    @property
    def centre(self) -> Floats:
        centre: Floats = (self.rows[:, 0:2] + self.rows[:, 2:4]) / 2
        return centre

    @property
    def butt(self) -> Floats:
        return self.rows[:, 4:6]

    @property
    def base(self) -> Floats:
        return self.rows[:, 6:8]

    @property
    def grip(self) -> Floats:
        return self.rows[:, GRIP]

    @property
    def has_ends(self) -> Mask:
        return np.asarray(np.hypot(*(self.base - self.butt).T) > NO_LENGTH)

    def clearances(self) -> list[float | None]:
        """As users are shown them: rounded, and None where they are not known."""
        return [None if math.isnan(mm) else round(mm, 1) for mm in self.rows[:, CLEARANCE].tolist()]

    @property
    def score(self) -> Floats:
        return self.rows[:, SCORE]

    @property
    def class_index(self) -> Floats:
        return self.rows[:, CLASS].astype(int)

    def moved(self, scale: tuple[float, float] = (1, 1), offset: tuple[float, float] = (0, 0)) -> Detections:
        """Scaled, then shifted, in float64: float32 would lose millimetres within hours of belt."""
        rows = self.rows.astype(np.float64)
        rows[:, POINTS] = rows[:, POINTS] * (scale * PAIRS) + offset * PAIRS
        return Detections(rows)


@dataclass(frozen=True)
class Findings:
    """A detector's answer for a row of tiles."""

    tiles: list[Detections]  # best first, in each tile's own pixels
    overflow: int = 0  # candidates beyond the buffer; the weakest are the ones dropped
    broken: int = 0  # candidates that were not finite numbers
    classes: Sequence[str] = ()  # their names, from a detector whose model may change

    @staticmethod
    def join(parts: Sequence[Findings]) -> Findings:
        tiles = [found for part in parts for found in part.tiles]
        return Findings(tiles, sum(part.overflow for part in parts), sum(part.broken for part in parts))

    def checked(self) -> Findings:
        """NaN passes no threshold, so without this a broken network would look like an empty belt."""
        if self.broken:
            raise StemlineError(f"detector fault: {self.broken} of the network's answers are NaN or infinite")
        return self


class Detector(Protocol):
    rows_ahead: int = 2
    """How many rows should wait behind the one in hand, to keep the device busy."""

    def prepare(self, piece: Piece) -> None:
        """Do now what need not wait for the strips that will show this piece."""
        piece.scale()

    def submit(self, strip: Strip, lefts: Sequence[int]) -> Callable[[], Findings]:
        """Start on the tiles at `lefts`; the result, called once, waits for the answer. Any thread may call."""

    def close(self) -> None: ...
