"""The pixels of a row of tiles. They stay as the camera sent them until a detector scales them, on its own device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from stemline.arrays import Image
from stemline.belt.blocks import Block, Colours, PixelSize
from stemline.belt.scale import Scaling
from stemline.belt.tiling import PADDING, TILE_PX


class Part(NamedTuple):
    """Some of a block's lines."""

    block: Block
    first: int
    end: int


class Piece:
    """A stretch of the camera's lines that is scaled in one go. The nearest line fills out a chunk that it cuts."""

    def __init__(self, scaling: Scaling, parts: Sequence[Part], line: int, end_line: int) -> None:
        self.scaling, self.line, self.lines = scaling, line, end_line - line
        self.top_px, self.bottom_px = scaling.scaled_px(line), scaling.scaled_px(end_line)
        self.is_rgb = all(part.block.colours is Colours.RGB for part in parts)  # it is then turned after scaling
        self._content: Sequence[Part] | Image = parts

    @property
    def parts(self) -> Sequence[Part]:
        assert not isinstance(self._content, np.ndarray), "the camera's lines were let go"
        return self._content

    @property
    def nbytes(self) -> int:
        if isinstance(content := self._content, np.ndarray):
            return content.nbytes
        return sum(block.raw[first:end].nbytes for block, first, end in content)

    def lines_of(self, part: Part) -> Image:
        """In mono, in BGR or, if the piece `is_rgb`, as they are."""
        return (part.block.raw if self.is_rgb else part.block.pixels)[part.first : part.end]

    def scale(self) -> None:
        """Scales it once and for all, and lets the camera's lines go."""
        self._content = self.scaled()

    def scaled(self) -> Image:
        """In BGR, by the CPU."""
        if isinstance(parts := self._content, np.ndarray):
            return parts
        scaling = self.scaling
        each = [self.lines_of(part)[:, : scaling.columns] for part in parts]
        lines = np.concatenate(each) if len(each) > 1 else each[0]
        before, after = self.line % scaling.lines_in, -(self.line + self.lines) % scaling.lines_in
        if before or after:
            lines = cv2.copyMakeBorder(lines, before, after, 0, 0, cv2.BORDER_REPLICATE)
        first = scaling.scaled_px(before)
        return scaling.apply(lines, self.is_rgb)[first : first + self.bottom_px - self.top_px]


@dataclass(frozen=True)
class Strip:
    """Up to one tile's height of belt, in the model's pixels. Beyond it, a tile is grey."""

    pieces: Sequence[Piece]
    top_px: int
    bottom_px: int
    width_px: int

    @property
    def height_px(self) -> int:
        return self.bottom_px - self.top_px

    @staticmethod
    def of(picture: Image) -> Strip:
        """A picture that is at the model's scale already."""
        return Strip.binned(Block(picture, ""), 1)

    @staticmethod
    def binned(block: Block, factor: int) -> Strip:
        """One block, whose pixels are this many times finer than the model's."""
        scaling = Scaling(block.width_px, PixelSize(1, 1), factor)
        piece = Piece(scaling, [Part(block, 0, block.lines)], 0, block.lines)
        return Strip([piece], 0, piece.bottom_px, scaling.width_px)

    def spans(self) -> Iterator[tuple[Piece, slice, slice]]:
        """Each piece that shows, with which of its lines are which of the strip's."""
        for piece in self.pieces:
            top, bottom = max(piece.top_px, self.top_px), min(piece.bottom_px, self.bottom_px)
            if top < bottom:
                own = slice(top - piece.top_px, bottom - piece.top_px)
                yield piece, own, slice(top - self.top_px, bottom - self.top_px)

    def cut(self, left: int, tile: Image) -> None:
        """Fills a picture that is a tile high with the columns from `left` on."""
        if self.height_px < TILE_PX or self.width_px < tile.shape[1]:
            tile[self.height_px :] = tile[:, self.width_px :] = PADDING
        for piece, own, shown in self.spans():
            tile[shown, : self.width_px] = piece.scaled()[own, left : left + tile.shape[1]]

    def picture(self) -> Image:
        """All of it in BGR, padded to at least one tile each way."""
        picture = np.empty((TILE_PX, max(self.width_px, TILE_PX), 3), np.uint8)
        self.cut(0, picture)
        return picture
