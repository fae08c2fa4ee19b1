"""Joins blocks of scan lines into overlapping rows of tiles."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from stemline.belt.blocks import Block, PixelSize
from stemline.belt.scale import FlatField, Scaling
from stemline.belt.strip import Part, Piece, Strip
from stemline.belt.tiling import HURRIED_PX, STRIDE_PX, TILE_PX, UNDECIDED_PX, tile_lefts
from stemline.errors import StemlineError

PIECE_CHUNKS = 8
"""The most in a piece: enough to make little of the calls that scale it, and few enough to stay in a core's cache."""


class Edge(Enum):
    """What lies beyond one side of a tile."""

    TILE = auto()  # belt that another tile shows
    UNSEEN = auto()  # belt that was lost, or has stopped short of the camera
    NOTHING = auto()


@dataclass(frozen=True)
class Row:
    """A strip of belt, where its tiles lie, and what lies around it."""

    strip: Strip
    lefts: tuple[int, ...]
    pixel: PixelSize
    above: Edge
    below: Edge
    decided_px: int  # no later row reports a centre before this


class Stitcher:
    """Takes its width and channels from the first block, and holds a little over one row. It touches no pixel.

    Rows end on a grid that is fixed to the belt, so a gap or a stop changes only the rows that touch it. With
    `lead_mm`, a row is also cut whenever a block leaves more belt than that undecided, and the grid moves with it.
    `prepare` is given each piece as soon as its lines are in, so that little is left to do when a row is due.
    """

    def __init__(
        self,
        first: Block,
        camera: PixelSize,
        model_mm_per_px: float,
        flat: FlatField | None = None,
        lead_mm: float | None = None,
        prepare: Callable[[Piece], None] = Piece.scale,
    ) -> None:
        self._first_name, self._layout = first.name, first.layout
        self._scaling = Scaling(first.width_px, camera, model_mm_per_px, flat)
        self._lefts = tile_lefts(self._scaling.width_px)
        self._mm_per_line, self._lead_mm, self._prepare = camera.along_mm, lead_mm, prepare
        self._decided_px = 0
        self.resume(0)

    @property
    def decided_mm(self) -> float:
        return self._decided_px * self._scaling.pixel.along_mm

    def resume(self, line: int) -> None:
        """Forget the lines in hand and start a new stretch, so that nothing is stitched over a gap."""
        self.line = self._waiting_line = line
        self._pieces: deque[Piece] = deque()
        self._waiting: list[Part] = []  # the lines short of a chunk
        self._start_px = self._scaling.scaled_px(line)
        self._decided_px = max(self._decided_px, self._start_px)
        self._due_px = self._start_px // STRIDE_PX * STRIDE_PX + TILE_PX

    def push(self, block: Block) -> Iterator[Row]:
        """The rows that `block` completes. Its first line must be `line`."""
        if block.layout != self._layout:
            raise StemlineError(f"block {block.name} is {block.layout}, but {self._first_name} is {self._layout}")
        for piece in self._whole_chunks(block):
            self._prepare(piece)
            self._pieces.append(piece)
            while piece.bottom_px >= self._due_px:
                yield self._row(tuple(self._pieces), self._due_px, Edge.TILE, UNDECIDED_PX)
                self._due_px += STRIDE_PX
            while piece.bottom_px - self._pieces[0].bottom_px >= TILE_PX:
                self._pieces.popleft()
        if self._lead_mm is not None and self.line * self._mm_per_line - self.decided_mm > self._lead_mm:
            for row in self._newest(Edge.TILE, HURRIED_PX):
                self._due_px = row.strip.bottom_px + STRIDE_PX
                yield row

    def flush(self, below: Edge) -> list[Row]:
        """A row that ends with the newest line, if there is one. More lines may still follow."""
        return self._newest(below, 0 if below is Edge.NOTHING else UNDECIDED_PX)

    def _whole_chunks(self, block: Block) -> Iterator[Piece]:
        chunk, top = self._scaling.lines_in, self.line
        self.line += block.lines
        while (whole := self.line // chunk - self._waiting_line // chunk) > 0:
            # A chunk that spans two blocks goes alone, since its lines must be copied to join them.
            chunks = 1 if self._waiting_line % chunk or self._waiting else min(whole, PIECE_CHUNKS)
            line, end = self._waiting_line, (self._waiting_line // chunk + chunks) * chunk
            parts = [*self._waiting, Part(block, max(line - top, 0), end - top)]
            self._waiting, self._waiting_line = [], end
            yield Piece(self._scaling, parts, line, end)
        if self._waiting_line < self.line:
            self._waiting.append(Part(block, max(self._waiting_line - top, 0), block.lines))

    def _newest(self, below: Edge, undecided_px: int) -> list[Row]:
        """Lines short of a chunk are scaled as well as can be. They come again when the chunk is whole."""
        if (bottom_px := self._scaling.scaled_px(self.line)) == self._start_px:
            return []
        pieces = list(self._pieces)
        if self._waiting:
            pieces.append(Piece(self._scaling, tuple(self._waiting), self._waiting_line, self.line))
            self._prepare(pieces[-1])
        return [self._row(pieces, bottom_px, below, undecided_px)]

    def _row(self, pieces: Sequence[Piece], bottom_px: int, below: Edge, undecided_px: int) -> Row:
        top_px = max(bottom_px - TILE_PX, self._start_px)
        strip = Strip(pieces, top_px, bottom_px, self._scaling.width_px)
        above = Edge.TILE if top_px > self._start_px else Edge.UNSEEN if top_px else Edge.NOTHING
        self._decided_px = max(self._decided_px, bottom_px - undecided_px)
        return Row(strip, self._lefts, self._scaling.pixel, above, below, self._decided_px)
