"""Stems found in a picture, and the test of whether two findings are the same stem."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from stemline.arrays import Floats, Image, Mask
from stemline.errors import StemlineError

# The columns of `Detections.rows`. The first ten are x, y pairs measured from the picture's corner:
# the box's corners, butt, base and grip. An object with no known ends has the last three at its centre.
POINTS, XYXY, BUTT_BASE, SCORE, CLASS, COLUMNS = slice(0, 10), slice(0, 4), slice(4, 8), 10, 11, 12
PAIRS = POINTS.stop // 2
NO_LENGTH = 1e-3

APART_PX = 7.0
"""A finding is another stem if its middle is further than this from the longer one's line."""
ASKEW = 0.35
"""It is also another stem if the sine of the angle between them is greater than this."""
SHARED_LENGTH = 0.25
"""It is also another stem if less than this share of it lies alongside the longer one."""
SURE_SCORE, BLUR_PX = 0.75, 20.0
"""But an unsure finding this near another's centre is no second stem: it is most often a blur of two real ones."""
SAME_BOX_IOU = 0.5
"""Objects with no ends have only their boxes to compare."""


@dataclass(frozen=True)
class Detections:
    rows: Floats

    @staticmethod
    def none() -> "Detections":
        return Detections(np.zeros((0, COLUMNS)))

    @staticmethod
    def join(parts: Sequence["Detections"]) -> "Detections":
        return Detections(np.concatenate([part.rows for part in parts]))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Mask) -> "Detections":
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
        return self.rows[:, 8:10]

    @property
    def has_ends(self) -> Mask:
        return np.asarray(np.hypot(*(self.base - self.butt).T) > NO_LENGTH)

    @property
    def score(self) -> Floats:
        return self.rows[:, SCORE]

    @property
    def class_index(self) -> Floats:
        return self.rows[:, CLASS].astype(int)

    def moved(self, scale: tuple[float, float] = (1, 1), offset: tuple[float, float] = (0, 0)) -> "Detections":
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

    def checked(self) -> "Findings":
        """NaN passes no threshold, so without this a broken network would look like an empty belt."""
        if self.broken:
            raise StemlineError(f"detector fault: {self.broken} of the network's answers are NaN or infinite")
        return self


class Detector(Protocol):
    def submit(self, strip: Image, lefts: Sequence[int]) -> Callable[[], Findings]:
        """Start on the tiles at `lefts` in a BGR strip one tile high; the result waits for the answer.

        The strip is the detector's until then.
        """

    def close(self) -> None: ...


def box_iou(first: Floats, second: Floats) -> Floats:
    """Intersection over union, for each pair from two lists of xyxy."""
    a, b = first[:, None], second[None]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(2)
    union = (a[..., 2:] - a[..., :2]).prod(2) + (b[..., 2:] - b[..., :2]).prod(2) - shared
    iou: Floats = shared / np.maximum(union, np.finfo(np.float32).tiny)
    return iou


def same_stem(first: Detections, second: Detections) -> Mask:
    """Which pairs are two findings of one thing. A stem of doubtful class is still one stem, but boxes may nest."""
    with_ends = first.has_ends[:, None] & second.has_ends
    same = _along_one_line(first, second) if with_ends.any() else with_ends
    if with_ends.all():
        return same
    alike = first.class_index[:, None] == second.class_index
    return np.where(with_ends, same, alike & (box_iou(first.xyxy, second.xyxy) > SAME_BOX_IOU))


def _along_one_line(first: Detections, second: Detections) -> Mask:
    """Which pairs lie along one line and overlap on it, whichever way they point.

    Boxes cannot tell: two slim stems that cross, or lie side by side, share most of a box.
    """
    # As complex numbers, dividing by a direction turns it onto the real axis.
    a, b = (np.ascontiguousarray(found.rows[:, BUTT_BASE], np.float64).view(np.complex128) for found in (first, second))
    a, b = a[:, None], b[None]
    a_is_longer = np.abs(a[..., 1:] - a[..., :1]) >= np.abs(b[..., 1:] - b[..., :1])
    longer, shorter = np.where(a_is_longer, a, b), np.where(a_is_longer, b, a)
    run = longer[..., 1] - longer[..., 0]
    length = np.abs(run)
    ends = (shorter - longer[..., :1]) * np.exp(-1j * np.angle(run))[..., None]
    low, high = ends.real.min(-1), ends.real.max(-1)
    turned = ends[..., 1] - ends[..., 0]
    in_line = (np.abs(ends.imag.mean(-1)) <= APART_PX) & (np.abs(turned.imag) <= ASKEW * np.abs(turned))
    alongside = np.minimum(high, length) - np.maximum(low, 0) >= SHARED_LENGTH * (high - low)
    unsure = np.minimum(first.score[:, None], second.score) < SURE_SCORE
    blurred = unsure & (np.linalg.norm(first.centre[:, None] - second.centre, axis=2) < BLUR_PX)
    return np.asarray(blurred | (in_line & alongside))
