"""Opens the source that the settings name, and plays it at the belt's speed."""

import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from threading import Event

from stemline.belt.blocks import BLOCK_LINES, Block, PixelSize
from stemline.settings import UNCALIBRATED_MM_PER_PX, Settings
from stemline.simulator.belt import SimulatedBelt
from stemline.sources.files import block_paths, read_blocks

log = logging.getLogger(__name__)

PACE_S = 0.25
"""On a slow belt blocks are cut shorter, so that lines still arrive this often."""


@dataclass(frozen=True)
class Source:
    blocks: Iterable[Block]
    pixel: PixelSize


def simulated_blocks(belt: SimulatedBelt) -> Iterator[Block]:
    for index in count():
        yield Block(belt.lines(index * BLOCK_LINES, BLOCK_LINES), str(index))


def open_source(settings: Settings) -> Source:
    source = settings.source
    mm_per_px = source.mm_per_px or UNCALIBRATED_MM_PER_PX
    pixel = PixelSize(mm_per_px, source.mm_per_line or mm_per_px)
    if source.path is None:
        log.info("source: the simulated belt, seed %d", settings.simulator.seed)
        return Source(simulated_blocks(SimulatedBelt(settings.simulator, mm_per_px)), pixel)
    paths = block_paths(source.path)
    log.info("source: %s, %d file(s)", source.path, len(paths))
    if not source.calibrated:
        log.warning("the scale is uncalibrated: positions assume %g mm/px until mm_per_px is set", mm_per_px)
    return Source(read_blocks(paths), pixel)


def paced(source: Source, speed_m_s: float, stop: Event) -> Source:
    """Holds each block back until a belt at this speed would have finished it."""

    def blocks() -> Iterator[Block]:
        line_s = source.pixel.along_mm / 1000 / speed_m_s
        height = max(int(PACE_S / line_s), 1)
        due_s = time.monotonic()
        for block in source.blocks:
            for top in range(0, len(block.pixels), height):
                part = block.pixels[top : top + height]
                due_s += len(part) * line_s
                stop.wait(due_s - time.monotonic())
                yield replace(block, pixels=part)

    return replace(source, blocks=blocks())
