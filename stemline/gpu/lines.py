"""Sends each of the camera's pixels up once, and keeps the scaled lines on the GPU for the tiles that show them."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from stemline.arrays import Floats, Image
from stemline.belt.scale import MAX_SCALED_WIDTH_PX, Scaling
from stemline.belt.strip import Part, Piece, Strip
from stemline.belt.tiling import PADDING, TILE_PX
from stemline.gpu.kernels import Kernels
from stemline.gpu.taps import tables

KEPT_LINES = 3 * TILE_PX
MOSAIC_CONTEXT = 2
"""Lines each way. Debayering looks one line away, and two from a block's border."""
LEAST_MOSAIC_PX = 3


class Scaled(NamedTuple):
    """Lines on the GPU, which last as long as this does."""

    memory: Any
    starts: Floats  # each line's address
    sent: list[Any]  # host memory that a copy may still be reading


class Lines:
    """All its work is on one stream. So memory can go back to the pool at once, unless another stream is to read it."""

    def __init__(self, cuda: ModuleType, kernels: Kernels, stream: Any) -> None:
        self._cuda, self._kernels, self._stream = cuda, kernels, stream
        self._pool = cuda.DeviceMemoryPool()
        self._kept: dict[Piece, Scaled] = {}  # the oldest first
        self._kept_lines = 0
        self._scaling: Scaling | None = None
        self._tables: list[tuple[Any, Floats]] = []
        self._grey = self._pool.allocate(3 * MAX_SCALED_WIDTH_PX)
        cuda.memset_d8_async(int(self._grey), PADDING, 3 * MAX_SCALED_WIDTH_PX, stream)
        self.blank = np.full(TILE_PX, int(self._grey), np.int64)  # the lines of a tile with no belt in it

    def prepare(self, piece: Piece) -> Scaled:
        if (scaled := self._kept.get(piece)) is None:
            scaled = self._kept[piece] = self._scale(piece)
            self._kept_lines += len(scaled.starts)
            while self._kept_lines > KEPT_LINES:
                self._kept_lines -= len(self._kept.pop(next(iter(self._kept))).starts)
        return scaled

    def locate(self, strip: Strip) -> tuple[Floats, list[Scaled]]:
        """The address of each of a tile's height of lines, and what must be held until they have been read."""
        starts, held = self.blank.copy(), []
        for piece, own, shown in strip.spans():
            held.append(self.prepare(piece))
            starts[shown] = held[-1].starts[own]
        return starts, held

    def _scale(self, piece: Piece) -> Scaled:
        scaling, block, height = piece.scaling, piece.parts[0].block, piece.bottom_px - piece.top_px
        if not height:
            return Scaled(None, self.blank[:0], [])
        if scaling is not self._scaling:
            self._scaling, self._tables = scaling, [(self._uploaded(table), table) for table in tables(scaling)]
        channels = 1 if block.mono else 3
        sent: list[Any] = [self._tables]
        raw, line = self._pool.allocate(piece.lines * block.width_px * channels), 0
        for part in piece.parts:
            sent.append(self._develop(piece, part, int(raw) + line * block.width_px * channels))
            line += part.end - part.first
        (down, down_taps), (across, across_taps), (flat, _) = self._tables
        pitch, skipped = 3 * max(scaling.width_px, TILE_PX), piece.line % scaling.lines_in
        start = int(memory := self._pool.allocate(height * pitch))
        self._kernels.launch(
            "scale",
            self._stream,
            height * pitch // 3,
            *(int(raw), block.width_px, channels, int(piece.is_rgb), piece.lines, skipped, scaling.scaled_px(skipped)),
            *(scaling.lines_in, scaling.lines_out, scaling.width_px),
            *(int(down), down_taps.shape[1] - 1, int(across), across_taps.shape[1] - 1, int(flat), start),
        )
        return Scaled(memory, np.arange(start, start + height * pitch, pitch, dtype=np.int64), sent)

    def _develop(self, piece: Piece, part: Part, address: int) -> Image:
        """Puts the part there, in the colours that the piece has. The result is what was sent."""
        block, first, end = part
        if block.is_mosaic and min(block.raw.shape) >= LEAST_MOSAIC_PX:
            top = max(first - MOSAIC_CONTEXT, 0) // 2 * 2
            sent = np.ascontiguousarray(block.raw[top : end + MOSAIC_CONTEXT])
            mosaic, (red_y, red_x) = self._uploaded(sent), divmod(block.colours.name.index("R"), 2)
            arguments = int(mosaic), block.width_px, len(sent), first - top, red_x, red_y, address
            self._kernels.launch("debayer", self._stream, (end - first) * block.width_px, *arguments)
            return sent
        sent = np.ascontiguousarray(piece.lines_of(part))
        self._cuda.memcpy_htod_async(address, sent, self._stream)
        return sent

    def _uploaded(self, array: Image) -> Any:
        memory = self._pool.allocate(array.nbytes)
        self._cuda.memcpy_htod_async(int(memory), array, self._stream)
        return memory
