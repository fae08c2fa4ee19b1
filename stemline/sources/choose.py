"""Opens the source that the settings name."""

import logging
from collections.abc import Iterator
from itertools import count
from threading import Event

from stemline.belt.blocks import BLOCK_LINES, Block
from stemline.calibration.cell import Cell
from stemline.settings import Settings
from stemline.simulator.belt import SimulatedBelt
from stemline.sources.camera import Camera
from stemline.sources.files import block_paths, read_blocks
from stemline.sources.source import Source

log = logging.getLogger(__name__)

SHORT_BLOCK_LINES = 32


def simulated_blocks(belt: SimulatedBelt, lines: int = BLOCK_LINES) -> Iterator[Block]:
    for index in count():
        yield Block(belt.lines(index * lines, lines), str(index))


def open_source(settings: Settings, cell: Cell, stop: Event | None = None) -> Source:
    if settings.source.kind == "camera":
        log.info("source: the camera %s", settings.source.address)
        return Camera(settings, cell, stop or Event())
    if settings.source.path is None:
        log.info("source: the simulated belt, seed %d", settings.simulator.seed)
        belt = SimulatedBelt(settings.simulator, cell.pixel.across_mm)
        return Source(simulated_blocks(belt, settings.simulator.block_lines), cell)
    paths = block_paths(settings.source.path)
    log.info("source: %s, %d file(s)", settings.source.path, len(paths))
    hurried = settings.robot.decision_mm and len(paths) == 1  # one long image has no blocks of its own to wait for
    return Source(read_blocks(paths, SHORT_BLOCK_LINES if hurried else BLOCK_LINES), cell)
