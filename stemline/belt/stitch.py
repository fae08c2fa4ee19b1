"""Joins blocks of scan lines into overlapping rows of tiles."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from stemline.arrays import Image
from stemline.belt.blocks import Block, PixelSize
from stemline.belt.scale import FlatField, Scaler
from stemline.belt.tiling import HURRIED_PX, PADDING, STRIDE_PX, TILE_PX, UNDECIDED_PX, tile_lefts
from stemline.errors import StemlineError


class Edge(Enum):
    """What lies beyond one side of a tile."""

    TILE = auto()  # belt that another tile shows
    UNSEEN = auto()  # belt that was lost, or has stopped short of the camera
    NOTHING = auto()


@dataclass(frozen=True)
class Row:
    """Up to one tile's height of belt, in the model's pixels."""

    strip: Image  # BGR, padded to at least one tile each way; never written again
    top_px: int
    height_px: int  # of belt, without the padding
    width_px: int
    lefts: tuple[int, ...]
    pixel: PixelSize
    above: Edge
    below: Edge
    decided_px: int  # no later row speaks for a centre before this


class Stitcher:
    """Takes its width and channels from the first block, and holds a little over one row.

    Rows end on a grid that is fixed to the belt, so a gap or a stop changes only the rows that touch it. With
    `lead_mm`, a row is also cut whenever a block leaves more belt than that undecided, and the grid moves with it.
    """

    def __init__(
        self,
        first: Block,
        camera: PixelSize,
        model_mm_per_px: float,
        flat: FlatField | None = None,
        lead_mm: float | None = None,
    ) -> None:
        self._first_name, self._layout = first.name, first.layout
        self._scaler = Scaler(first.pixels.shape[1], camera, model_mm_per_px, flat)
        self._lefts = tile_lefts(self._scaler.width_px)
        self._mm_per_line, self._lead_mm = camera.along_mm, lead_mm
        self._decided_px = 0
        self.resume(0)

    @property
    def decided_mm(self) -> float:
        return self._decided_px * self._scaler.pixel.along_mm

    def resume(self, line: int) -> None:
        """Forget the lines in hand and start a new stretch, so that nothing is stitched over a gap."""
        self.line = line
        self._chunks: deque[Image] = deque()
        self._start_px = self._top_px = self._bottom_px = self._scaler.start(line)
        self._decided_px = max(self._decided_px, self._start_px)
        self._due_px = self._start_px // STRIDE_PX * STRIDE_PX + TILE_PX

    def push(self, block: Block) -> Iterator[Row]:
        """The rows that `block` completes. Its first line must be `line`."""
        if block.layout != self._layout:
            raise StemlineError(f"block {block.name} is {block.layout}, but {self._first_name} is {self._layout}")
        self.line += len(block.pixels)
        for chunk in self._scaler.push(block.pixels):
            self._chunks.append(chunk)
            self._bottom_px += len(chunk)
            while self._bottom_px >= self._due_px:
                yield self._row(list(self._chunks), self._due_px, Edge.TILE, UNDECIDED_PX)
                self._due_px += STRIDE_PX
            while self._bottom_px - self._top_px - len(self._chunks[0]) >= TILE_PX:
                self._top_px += len(self._chunks.popleft())
        if self._lead_mm is not None and self.line * self._mm_per_line - self.decided_mm > self._lead_mm:
            for row in self._newest(Edge.TILE, HURRIED_PX):
                self._due_px = row.top_px + row.height_px + STRIDE_PX
                yield row

    def flush(self, below: Edge) -> list[Row]:
        """A row that ends with the newest line, if there is one. More lines may still follow."""
        return self._newest(below, 0 if below is Edge.NOTHING else UNDECIDED_PX)

    def _newest(self, below: Edge, undecided_px: int) -> list[Row]:
        chunks = [*self._chunks, *self._scaler.waiting()]
        bottom_px = self._top_px + sum(map(len, chunks))
        return [self._row(chunks, bottom_px, below, undecided_px)] if bottom_px > self._start_px else []

    def _row(self, chunks: list[Image], bottom_px: int, below: Edge, undecided_px: int) -> Row:
        top_px, width_px = max(bottom_px - TILE_PX, self._start_px), self._scaler.width_px
        height_px, at = bottom_px - top_px, self._top_px - top_px
        strip = np.empty((TILE_PX, max(width_px, TILE_PX), 3), np.uint8)
        strip[height_px:] = strip[:, width_px:] = PADDING
        for chunk in chunks:
            first, last = max(at, 0), min(at + len(chunk), height_px)
            if first < last:
                strip[first:last, :width_px] = chunk[first - at : last - at]
            at += len(chunk)
        above = Edge.TILE if top_px > self._start_px else Edge.UNSEEN if top_px else Edge.NOTHING
        self._decided_px = max(self._decided_px, bottom_px - undecided_px)
        return Row(strip, top_px, height_px, width_px, self._lefts, self._scaler.pixel, above, below, self._decided_px)
