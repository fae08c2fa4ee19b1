"""Drops the blocks of a camera that must not be inspected: those that come too late, and those that repeat."""

import time
from collections.abc import Callable, Iterator

from stemline.belt.blocks import Arrival, Block, Flaw, Halt, Skip
from stemline.sources.source import Source

MAX_WAIT_S = 0.5
"""A block that has waited longer than this shows that the machine is not keeping up."""


def sift(source: Source, drain: Callable[[], None]) -> Iterator[Arrival]:
    """`drain` returns once all that was given before it is settled."""

    def shed() -> Skip:
        position = source.position
        return Skip(position.epoch, position.scanned_mm, "overload")

    for arrival in source.arrivals():
        if not (source.live and isinstance(arrival, Block)):
            yield arrival
        elif time.monotonic() - arrival.arrived_s > MAX_WAIT_S:
            # Starting again with nothing in hand gives a long stretch; dropping block by block would give only scraps.
            yield Halt.PAUSE
            yield shed()
            drain()
            source.discard()
            yield shed()
        elif arrival.flaw is Flaw.REPEATED:
            # A blank block shows no false stem, and an empty white belt may be one; a repeated block would show many.
            yield Halt.PAUSE
            yield Skip(arrival.epoch, (arrival.line + arrival.lines) * source.cell.pixel.along_mm, "picture")
        else:
            yield arrival
