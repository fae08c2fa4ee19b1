"""What a source delivers."""

from dataclasses import dataclass

from stemline.arrays import Image

BLOCK_LINES = 256
"""The height of the blocks that Stemline cuts itself; a source's own may have any height."""


@dataclass(frozen=True)
class Block:
    """Scan lines that follow straight on from the block before."""

    pixels: Image
    name: str  # for messages

    @property
    def layout(self) -> str:
        return f"{self.pixels.shape[1]} pixels wide in {'mono' if self.pixels.ndim == 2 else 'colour'}"


@dataclass(frozen=True)
class PixelSize:
    across_mm: float
    along_mm: float
