"""Takes one unbroken picture of the belt from a source."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from threading import Event, Thread

import numpy as np

from stemline.arrays import Image
from stemline.belt.blocks import Block, Halt
from stemline.calibration.cell import Cell
from stemline.errors import StemlineError
from stemline.settings import Settings
from stemline.sources.camera import Camera
from stemline.sources.choose import open_source


@dataclass(frozen=True)
class Capture:
    picture: Image
    rest_line: float | None  # the picture's line that stands under the camera, where that is known


def capture(
    settings: Settings,
    cell: Cell,
    most_lines: int,
    until_stop: bool = False,
    prepare: Callable[[Image], Image] = np.asarray,
) -> Capture:
    """Up to `most_lines`, or to the belt's end or first stop. A stored belt is taken to stand at its last line."""
    over, first, lines = Event(), (0, 0), 0
    parts: list[Image] = []
    with closing(open_source(settings, cell, over)) as source:

        def watch() -> None:
            while not over.wait(0.1):
                if source.condition().state in ("camera_lost", "encoder_fault"):
                    over.set()

        Thread(target=watch, daemon=True).start()
        try:
            for arrival in source.arrivals():
                if isinstance(arrival, Block):
                    if not parts:
                        first, layout = (arrival.epoch, arrival.line), arrival.layout
                    if (arrival.epoch, arrival.line - lines, arrival.layout) != (*first, layout):
                        raise StemlineError(f"the picture breaks off before block {arrival.name}; try again")
                    parts.append(prepare(arrival.pixels))
                    if (lines := lines + len(arrival.pixels)) >= most_lines:
                        return Capture(np.concatenate(parts), None)
                elif arrival is Halt.PAUSE and until_stop and parts:
                    exact = isinstance(source, Camera) and source.knows_rest
                    rest_line = (source.position.belt_mm or 0) / cell.pixel.along_mm - first[1]
                    return Capture(np.concatenate(parts), rest_line if exact else None)
            if source.live:
                raise StemlineError(source.condition().detail)
            return Capture(np.concatenate(parts), lines)
        finally:
            over.set()
