"""Turns what a source delivers into rows of tiles, and into the stretches that no row will show."""

import logging
import time
from collections.abc import Callable, Iterator

from stemline.belt.blocks import Arrival, Block, Delivery, Halt, Skip
from stemline.belt.counter import LINE_COUNT
from stemline.belt.decision import Decision, plan
from stemline.belt.stitch import Edge, Row, Stitcher
from stemline.belt.stretches import Stretch
from stemline.belt.strip import Piece
from stemline.belt.tiling import UNDECIDED_PX
from stemline.errors import SettingsError
from stemline.settings import RobotSettings
from stemline.sources.source import Source

log = logging.getLogger(__name__)


class Rows:
    """`epoch`, `counter` and `arrived_s` describe the item last given."""

    def __init__(
        self, source: Source, model_mm_per_px: float, robot: RobotSettings, prepare: Callable[[Piece], None]
    ) -> None:
        self._prepare = prepare
        self._source, self._model_mm_per_px, self._robot = source, model_mm_per_px, robot
        self._mm_per_line, self._margin_mm = source.cell.pixel.along_mm, UNDECIDED_PX * model_mm_per_px
        self._stitcher: Stitcher | None = None
        self.decision: Decision | None = None
        self.blocks = self.lines = self.epoch = 0
        self.counter, self.arrived_s = LINE_COUNT, time.monotonic()
        source.vet = self._vet

    def take(self, arrival: Arrival) -> Iterator[Row | Stretch]:
        if isinstance(arrival, Block):
            yield from self._block(arrival)
        elif isinstance(arrival, Delivery):
            self._plan(arrival)
        elif self._stitcher is None:
            return
        elif isinstance(arrival, Skip):
            if arrival.epoch == self.epoch:
                yield self._stretch(self._stitcher.decided_mm, arrival.to_mm, arrival.cause)
            self._stitcher.resume(self._stitcher.line)
        else:
            self.arrived_s = time.monotonic()
            yield from self._stitcher.flush(Edge.NOTHING if arrival is Halt.END else Edge.UNSEEN)

    def _vet(self, delivery: Delivery) -> Decision:
        decision = plan(self._robot.decision_mm, delivery, self._mm_per_line, self._model_mm_per_px)
        distance_mm, reach_mm = decision.distance_mm, self._robot.reach_mm
        if self._source.live and reach_mm <= distance_mm:
            raise SettingsError(
                f"robot.reach_mm is {reach_mm:g}, but a pick may be out only {distance_mm:g} mm past the scan line;"
                " lower robot.decision_mm"
            )
        return decision

    def _plan(self, delivery: Delivery) -> Decision:
        self.decision = self._vet(delivery)
        log.info("decision distance: %g mm, with a stride of %d px", self.decision.distance_mm, self.decision.stride_px)
        return self.decision

    def _block(self, block: Block) -> Iterator[Row | Stretch]:
        self.blocks, self.lines = self.blocks + 1, self.lines + block.lines
        if self._stitcher is None or block.epoch != self.epoch:
            cell, lead_mm = self._source.cell, (self.decision or self._plan(Delivery(block.lines))).lead_mm
            flat = cell.calibration.flat_field()
            self._stitcher = Stitcher(block, cell.pixel, self._model_mm_per_px, flat, lead_mm, self._prepare)
        self.epoch, self.counter, self.arrived_s = block.epoch, block.counter, block.arrived_s
        start_mm, end_mm = block.line * self._mm_per_line, (block.line + block.lines) * self._mm_per_line
        if block.line != self._stitcher.line:
            yield from self._stitcher.flush(Edge.UNSEEN)
            yield self._stretch(self._stitcher.decided_mm, start_mm, "camera")
            self._stitcher.resume(block.line)
        if block.flaw:
            yield self._stretch(start_mm - self._margin_mm, end_mm, "picture")
        yield from self._stitcher.push(block)

    def _stretch(self, from_mm: float, to_mm: float, cause: str) -> Stretch:
        """A stem may reach back into unseen belt from a little beyond it."""
        return Stretch(max(from_mm, 0), to_mm + self._margin_mm, cause)
