"""Turns what a source delivers into rows of tiles, and into the stretches that no row will show."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from threading import Event

from stemline.belt.blocks import Block, Delivery, Flaw, Halt
from stemline.belt.decision import Decision, plan
from stemline.belt.stitch import Edge, Row, Stitcher
from stemline.belt.stretches import Stretch
from stemline.belt.tiling import UNDECIDED_PX
from stemline.errors import SettingsError
from stemline.settings import RobotSettings
from stemline.sources.source import Source

log = logging.getLogger(__name__)

MAX_WAIT_S = 0.5
"""A camera's block that has waited longer than this shows that the machine is not keeping up."""


@dataclass(frozen=True)
class Drain:
    """Asks for the next item only once all before it are settled."""


Item = Row | Stretch | Drain


class Rows:
    """`epoch` and `arrived_s` describe the item last given."""

    def __init__(self, source: Source, model_mm_per_px: float, robot: RobotSettings, stop: Event) -> None:
        self._source, self._model_mm_per_px, self._robot, self._stop = source, model_mm_per_px, robot, stop
        self._mm_per_line, self._margin_mm = source.cell.pixel.along_mm, UNDECIDED_PX * model_mm_per_px
        self._stitcher: Stitcher | None = None
        self.decision: Decision | None = None
        self.lines = self.epoch = 0
        self.arrived_s = time.monotonic()

    def feed(self, take: Callable[[Item], None]) -> None:
        """Whatever ends it, the lines in hand are given first."""
        beyond = Edge.UNSEEN
        try:
            for arrival in self._source.arrivals():
                for item in self._items(arrival):
                    take(item)
                if self._stop.is_set():
                    return
            beyond = Edge.UNSEEN if self._source.live else Edge.NOTHING
        finally:
            for row in self._flush(beyond):
                take(row)

    def _items(self, arrival: Block | Delivery | Halt) -> Iterator[Item]:
        if isinstance(arrival, Block):
            yield from self._block(arrival)
        elif isinstance(arrival, Delivery):
            self._plan(arrival)
        elif arrival is Halt.BELT_STOPPED:
            self.arrived_s = time.monotonic()
            yield from self._flush(Edge.UNSEEN)
        else:  # the lines in hand are seconds old, and the belt is anywhere
            yield from self._skip("camera")

    def _plan(self, delivery: Delivery) -> Decision:
        self.decision = plan(self._robot.decision_mm, delivery, self._mm_per_line, self._model_mm_per_px)
        distance_mm, reach_mm = self.decision.distance_mm, self._robot.reach_mm
        if self._source.live and reach_mm <= distance_mm:
            raise SettingsError(
                f"robot.reach_mm is {reach_mm:g}, but a pick may be out only {distance_mm:g} mm past the scan line;"
                " lower robot.decision_mm"
            )
        log.info("decision distance: %g mm, with a stride of %d px", distance_mm, self.decision.stride_px)
        return self.decision

    def _block(self, block: Block) -> Iterator[Item]:
        self.lines += len(block.pixels)
        if self._stitcher is None or block.epoch != self.epoch:
            cell, lead_mm = self._source.cell, (self.decision or self._plan(Delivery(len(block.pixels)))).lead_mm
            self._stitcher = Stitcher(block, cell.pixel, self._model_mm_per_px, cell.calibration.flat_field(), lead_mm)
            self.epoch = block.epoch
        if self._source.live and time.monotonic() - block.arrived_s > MAX_WAIT_S:
            yield from self._shed()
            return
        self.arrived_s = block.arrived_s
        if block.line != self._stitcher.line:
            yield from self._flush(Edge.UNSEEN)
            yield self._stretch(self._stitcher.decided_mm, block.line * self._mm_per_line, "camera")
            self._stitcher.resume(block.line)
        end = block.line + len(block.pixels)
        if block.flaw:
            yield self._stretch(block.line * self._mm_per_line - self._margin_mm, end * self._mm_per_line, "picture")
        # A blank block shows no false stem, and an empty white belt may be one; a repeated block would show many.
        if block.flaw is Flaw.REPEATED and self._source.live:
            yield from self._flush(Edge.UNSEEN)
            self._stitcher.resume(end)
        else:
            yield from self._stitcher.push(block)

    def _shed(self) -> Iterator[Item]:
        """Starting again with nothing in hand gives a long stretch; dropping block by block would give only scraps."""
        yield from self._flush(Edge.UNSEEN)
        yield from self._skip("overload")
        yield Drain()
        self._source.discard()
        yield from self._skip("overload")

    def _skip(self, cause: str) -> Iterator[Stretch]:
        if self._stitcher and (position := self._source.position).epoch == self.epoch:
            yield self._stretch(self._stitcher.decided_mm, position.scanned_mm, cause)
        if self._stitcher:
            self._stitcher.resume(self._stitcher.line)

    def _stretch(self, from_mm: float, to_mm: float, cause: str) -> Stretch:
        """A stem may reach back into unseen belt from a little beyond it."""
        return Stretch(max(from_mm, 0), to_mm + self._margin_mm, cause)

    def _flush(self, below: Edge) -> list[Row]:
        return self._stitcher.flush(below) if self._stitcher else []
