"""Joins blocks of scan lines into overlapping rows of tiles."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from stemline.arrays import Image
from stemline.belt.blocks import Block, PixelSize
from stemline.belt.scale import Scaler
from stemline.belt.tiling import OVERLAP_PX, PADDING, STRIDE_PX, TILE_PX, tile_lefts
from stemline.errors import StemlineError


@dataclass(frozen=True)
class Row:
    """One tile's height of belt, in the model's pixels."""

    strip: Image  # BGR, padded to at least one tile each way; never written again
    top_px: int
    height_px: int  # of belt, without the padding
    width_px: int
    lefts: tuple[int, ...]
    pixel: PixelSize
    ends_belt: bool


class Stitcher:
    """Takes its width and channels from the first block, and holds one row at a time."""

    def __init__(self, first: Block, camera: PixelSize, model_mm_per_px: float) -> None:
        self._first_name, self._layout = first.name, first.layout
        self._scaler = Scaler(first.pixels.shape[1], camera, model_mm_per_px)
        self._width_px = self._scaler.width_px
        self._lefts = tile_lefts(self._width_px)
        self._strip = np.empty((TILE_PX, max(self._width_px, TILE_PX), 3), np.uint8)
        self._top_px = self._filled = 0

    def push(self, block: Block) -> Iterator[Row]:
        if block.layout != self._layout:
            raise StemlineError(f"block {block.name} is {block.layout}, but {self._first_name} is {self._layout}")
        return self._fill(self._scaler.push(block.pixels))

    def finish(self, ends_belt: bool) -> Iterator[Row]:
        """The last rows. Unless `ends_belt`, the belt goes on unseen beyond them."""
        yield from self._fill(self._scaler.flush())
        yield self._row(ends_belt)

    def _fill(self, chunks: Iterable[Image]) -> Iterator[Row]:
        for lines in chunks:
            while len(lines):
                taken, lines = lines[: TILE_PX - self._filled], lines[TILE_PX - self._filled :]
                self._strip[self._filled : self._filled + len(taken), : self._width_px] = taken
                self._filled += len(taken)
                if self._filled == TILE_PX:
                    row = self._row(ends_belt=False)
                    self._strip = np.empty_like(row.strip)
                    self._strip[:OVERLAP_PX] = row.strip[STRIDE_PX:]
                    self._top_px, self._filled = self._top_px + STRIDE_PX, OVERLAP_PX
                    yield row

    def _row(self, ends_belt: bool) -> Row:
        self._strip[self._filled :] = self._strip[:, self._width_px :] = PADDING
        return Row(self._strip, self._top_px, self._filled, self._width_px, self._lefts, self._scaler.pixel, ends_belt)
