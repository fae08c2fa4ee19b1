"""Takes one unbroken picture of the belt from a source."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from threading import Event, Thread

import numpy as np

from stemline.arrays import Image
from stemline.belt.blocks import Block, Halt
from stemline.belt.picture import is_still
from stemline.calibration.cell import Cell
from stemline.errors import StemlineError
from stemline.settings import Settings
from stemline.sources.camera import Camera
from stemline.sources.choose import open_source

MAX_PIXELS = 1 << 27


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
    over, first, lines = Event(), (0, 0, ""), 0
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
                    pixels, at = prepare(arrival.pixels), (arrival.epoch, arrival.line - lines, arrival.layout)
                    # A free-running camera shows a belt that has not started yet.
                    if until_stop and source.live and len(parts) == 1 and (at != first or is_still(parts[0], pixels)):
                        parts, lines = [], 0
                    if not parts:
                        first = arrival.epoch, arrival.line, arrival.layout
                    elif at != first:
                        raise StemlineError(f"the picture breaks off before block {arrival.name}; try again")
                    parts.append(pixels)
                    if (lines := lines + len(pixels)) >= most_lines or lines * pixels.shape[1] >= MAX_PIXELS:
                        return Capture(np.concatenate(parts), None)
                elif arrival is Halt.PAUSE and until_stop and len(parts) > 1:
                    exact = isinstance(source, Camera) and source.knows_rest
                    rest_line = (source.position.belt_mm or 0) / cell.pixel.along_mm - first[1]
                    return Capture(np.concatenate(parts), rest_line if exact else None)
            if source.live:
                raise StemlineError(source.condition().detail)
            return Capture(np.concatenate(parts), lines)
        finally:
            over.set()
