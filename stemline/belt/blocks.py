"""What a source delivers."""

from dataclasses import dataclass, replace
from enum import Enum, StrEnum
from functools import cached_property

import cv2

from stemline.arrays import Image
from stemline.belt.counter import LINE_COUNT, Counter

BLOCK_LINES = 256
"""The height of the blocks that Stemline cuts itself; a source's own may have any height."""


class Flaw(StrEnum):
    DARK = "the picture is dark; check the lamp and the lens"
    WASHED_OUT = "the picture is washed out; lower the exposure or the gain"
    FROZEN = "the picture is frozen: the camera repeats one line"
    REPEATED = "the picture is frozen: the camera repeats one block"


class Colours(Enum):
    """How a camera orders colours, with OpenCV's conversion to BGR. A Bayer mosaic is named for its first 2×2 cell."""

    PLAIN = None  # mono or BGR
    RGB = cv2.COLOR_RGB2BGR
    RGGB = cv2.COLOR_BayerRGGB2BGR
    GRBG = cv2.COLOR_BayerGRBG2BGR
    GBRG = cv2.COLOR_BayerGBRG2BGR
    BGGR = cv2.COLOR_BayerBGGR2BGR


def layout(width_px: int, mono: bool) -> str:
    return f"{width_px} pixels wide in {'mono' if mono else 'colour'}"


@dataclass(frozen=True)
class Block:
    """Scan lines that lie side by side on the belt. Their pixels are never written again."""

    raw: Image
    name: str  # for messages
    # The source fills in the rest.
    line: int = 0  # the first one's place
    epoch: int = 0  # rises when the belt's position is lost and lines count from 0 again
    counter: Counter = LINE_COUNT
    flaw: Flaw | None = None
    arrived_s: float = 0  # by time.monotonic()
    colours: Colours = Colours.PLAIN  # of `raw`

    @cached_property
    def pixels(self) -> Image:
        """Mono or BGR."""
        return self.raw if self.colours is Colours.PLAIN else cv2.cvtColor(self.raw, self.colours.value)

    @property
    def lines(self) -> int:
        return len(self.raw)

    @property
    def width_px(self) -> int:
        return int(self.raw.shape[1])

    @property
    def mono(self) -> bool:
        return self.raw.ndim == 2 and self.colours is Colours.PLAIN

    @property
    def is_mosaic(self) -> bool:
        return self.raw.ndim == 2 and not self.mono

    @property
    def layout(self) -> str:
        return layout(self.width_px, self.mono)

    def showing(self, pixels: Image) -> Block:
        """The same block with other pixels, in mono or BGR."""
        return replace(self, raw=pixels, colours=Colours.PLAIN)


@dataclass(frozen=True)
class Delivery:
    """How a source hands lines over. It may say so before its first block."""

    block_lines: int
    held_lines: int = 0  # scanned beyond a block before it is handed over


@dataclass(frozen=True)
class Skip:
    """The lines in hand, and the belt up to here, will not be inspected."""

    epoch: int
    to_mm: float
    cause: str


class Halt(StrEnum):
    """The lines in hand are all there is."""

    PAUSE = "pause"  # for now
    END = "end"  # because the belt ends with them


Arrival = Block | Delivery | Skip | Halt


@dataclass(frozen=True)
class PixelSize:
    across_mm: float
    along_mm: float
