"""Measures the fastest belt that this machine can follow."""

import time
from collections.abc import Iterator
from itertools import cycle, takewhile

from stemline.belt.blocks import Arrival, Block
from stemline.calibration.cell import Cell
from stemline.daemon.device import Loaded
from stemline.daemon.pipeline import Pipeline
from stemline.settings import RobotSettings, SimulatorSettings
from stemline.simulator.belt import SimulatedBelt
from stemline.sources.scan import Form
from stemline.sources.source import Source

SECONDS = 2
LOOP_LINES = 2048


class _Loop(Source):
    def __init__(self, form: Form, cell: Cell) -> None:
        drawn = SimulatorSettings(width_px=min(max(form.width_px, 64), 16384), mono=form.mono, leaves_per_metre=10)
        lines = max(LOOP_LINES // form.block_lines, 2) * form.block_lines
        picture = SimulatedBelt(drawn, cell.pixel.across_mm).lines(0, lines)[:, : form.width_px]
        blocks = [Block(picture[top : top + form.block_lines], "") for top in range(0, lines, form.block_lines)]
        self._delivery, self.started_s = form.delivery, time.monotonic()
        super().__init__(takewhile(lambda _: time.monotonic() < self.started_s + SECONDS, cycle(blocks)), cell)

    def arrivals(self) -> Iterator[Arrival]:
        yield self._delivery
        yield from super().arrivals()


def fastest_belt(form: Form, cell: Cell, loaded: Loaded, robot: RobotSettings) -> tuple[float, float]:
    """Metres a second with every core at work on a crowded, simulated belt; and the decision distance."""
    pipeline = Pipeline(source := _Loop(form, cell), loaded.detector, loaded.model.card.mm_per_px, robot=robot)
    inspected_mm = max(settled.inspected_mm for settled in pipeline.run())
    assert pipeline.rows.decision is not None
    return inspected_mm / 1000 / (time.monotonic() - source.started_s), pipeline.rows.decision.distance_mm
