"""Gives each of a camera's blocks its place on the belt, from block ids alone."""

from dataclasses import dataclass, replace

import cv2

from stemline.belt.blocks import Block
from stemline.belt.counter import LINE_COUNT

SHORT_IDS = 0xFFFF
"""GigE Vision's 16-bit block ids run from 1 to this, and start again at 1."""
FASTEST_MM_S = 10_000
"""No belt is faster. Time never gives a position; it only rules out impossible ones."""


@dataclass(frozen=True)
class Frame:
    """A block as the camera sent it."""

    block: Block
    block_id: int
    clock_s: float  # the camera's own
    count: int | None = None  # the encoder's, latched with the block

    @property
    def lines(self) -> int:
        return self.block.lines


class Odometer:
    """Counts lines, lost ones included. No line of belt is handed on twice."""

    def __init__(self, block_lines: int, mm_per_line: float) -> None:
        self._block_lines, self._mm_per_line = block_lines, mm_per_line
        self._last: Frame | None = None
        self._period_s: float | None = None  # the shortest time that a whole block has taken
        self._heights_vary = False
        self._handed_on = 0
        self.counter = LINE_COUNT
        self.line: float = 0  # the one under the camera now
        self.epoch, self.cause = 0, ""  # why this epoch began
        self.fault = ""

    @property
    def known(self) -> bool:
        """Whether `line` can be believed."""
        return True

    def push(self, frame: Frame) -> list[Block]:
        missing = self._missing(self._last, frame) if self._last else 0
        if missing is None:
            self.lose("the camera's block ids jumped")
        elif missing and self._heights_vary:
            self.lose("a block was lost, and its height is not known")
        else:
            self.line += missing * self._block_lines
        self._heights_vary |= frame.lines != self._block_lines
        self._last, start = frame, int(self.line)
        self.line += frame.lines
        return self._hand_on(frame, start, frame.lines)

    def broken(self) -> None:
        """A broken block's id is not to be trusted, so it is counted only while there is no good one to count from."""
        if self._last is None:
            self.line += self._block_lines

    def halt(self) -> list[Block]:
        """The belt stands still: whatever was held back and is safe to hand on."""
        return []

    def glance(self, count: int) -> None:
        """Takes the encoder's count as read between blocks."""

    def reconnect(self) -> None:
        self.lose("the camera was lost, and it sends no encoder count")

    def lose(self, cause: str) -> None:
        if self._last is not None:
            self._last, self.line, self._handed_on = None, 0, 0
            self.epoch, self.cause = self.epoch + 1, cause

    def _missing(self, last: Frame, frame: Frame) -> int | None:
        """How many blocks were lost between two, or None if the ids claim more than there was time for."""
        wrapped = frame.block_id <= last.block_id <= SHORT_IDS
        missing, elapsed_s = frame.block_id + wrapped * SHORT_IDS - last.block_id - 1, frame.clock_s - last.clock_s
        if missing == 0:
            if last.lines == self._block_lines and elapsed_s > 0:
                self._period_s = min(self._period_s or elapsed_s, elapsed_s)
            return 0
        period_s = self._period_s or self._block_lines * self._mm_per_line / FASTEST_MM_S
        return missing if missing > 0 and elapsed_s >= (missing + 1) * period_s * 0.6 else None

    def _hand_on(self, frame: Frame, start: int, lines: int) -> list[Block]:
        """The frame stretched over these lines of belt, less those handed on before."""
        block, seen = frame.block, max(self._handed_on - start, 0)
        if seen >= lines:
            return []
        if lines != block.lines:
            kind = cv2.INTER_AREA if lines < block.lines - 1 else cv2.INTER_NEAREST_EXACT
            block = block.showing(cv2.resize(block.pixels, (block.width_px, lines), interpolation=kind))
        if seen:
            block = block.showing(block.pixels[seen:])
        self._handed_on = start + lines
        return [replace(block, line=start + seen, epoch=self.epoch, counter=self.counter)]
