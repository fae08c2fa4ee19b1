"""A source of blocks that can wait for the pipeline, and the playing of one at a belt's speed."""

import time
from collections.abc import Callable, Iterable, Iterator
from threading import Event

from stemline.belt.blocks import Arrival, Block, Delivery, Flaw, Halt
from stemline.belt.picture import PictureCheck
from stemline.calibration.cell import Cell
from stemline.sources.position import Position, Tracker
from stemline.states import RUNNING, SILENCE_S, Condition

PACE_S = 0.25
"""On a slow belt blocks are cut shorter, so that lines still arrive this often."""


class Source:
    """One thread takes the arrivals; any may ask for the position and the condition."""

    live = False

    def __init__(self, blocks: Iterable[Block], cell: Cell) -> None:
        self.blocks, self.cell = blocks, cell
        self._tracker = Tracker()
        self.check = PictureCheck(noisy=self.live)
        self.vet: Callable[[Delivery], object] = lambda _: None  # raises if blocks of this kind cannot be used
        self._flaw: Flaw | None = None
        self._heard_s: float | None = None

    @property
    def position(self) -> Position:
        return self._tracker.position

    def condition(self) -> Condition:
        if self._heard_s and time.monotonic() - self._heard_s > SILENCE_S:
            return Condition("stalled", f"the source has not answered for {SILENCE_S:g} s")
        return Condition("picture_unusable", self._flaw) if self._flaw else RUNNING

    def is_turning(self) -> bool:
        """Whether every loop that serves the arrivals is still going round."""
        return self.condition().state != "stalled"

    def arrivals(self) -> Iterator[Arrival]:
        line, self._heard_s = 0, time.monotonic()
        for block in self.blocks:
            if line == 0:
                self.cell.calibration.admit(block.width_px, block.mono)
            self._heard_s, self._flaw = time.monotonic(), self.check.flaw(block)
            start, line = line, line + block.lines
            self._tracker.see(line * self.cell.pixel.along_mm, self._heard_s, self.position.counter)
            yield Block(block.raw, block.name, start, flaw=self._flaw, arrived_s=self._heard_s, colours=block.colours)
        yield Halt.END

    def discard(self) -> None:
        """Drops the blocks that are waiting."""

    def close(self) -> None:
        pass


def paced(source: Source, speed_m_s: float, stop: Event) -> Source:
    """Holds each block back until a belt at this speed would have finished it."""

    def blocks() -> Iterator[Block]:
        line_s = source.cell.pixel.along_mm / 1000 / speed_m_s
        height = max(int(PACE_S / line_s), 1)
        due_s = time.monotonic()
        for block in source.blocks:
            for top in range(0, block.lines, height):
                part = block.pixels[top : top + height]
                due_s += len(part) * line_s
                stop.wait(due_s - time.monotonic())
                yield block.showing(part)

    return Source(blocks(), source.cell)
