"""Blocks in, picks out. `run`, `replay`, the tests and the benchmarks all go through here."""

import logging
import math
import time
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from queue import Queue
from threading import Event, Thread

from stemline.belt.detections import Detector, Findings
from stemline.belt.settle import Pick, Settler, inspected_mm, picks_from
from stemline.belt.stitch import Row, Stitcher
from stemline.sources.source import Source

log = logging.getLogger(__name__)

ROWS_WAITING = 2
"""Enough to keep every core busy while the row before is settled."""


@dataclass(frozen=True)
class Settled:
    """The outcome of one row of tiles."""

    picks: list[Pick]
    tiles: int
    overflow: int
    inspected_mm: float
    arrived_s: float  # time.monotonic() when the row's last block came in


@dataclass(frozen=True)
class _Submitted:
    row: Row
    answer: Callable[[], Findings]
    arrived_s: float


class Pipeline:
    """One thread reads, scales and stitches while the caller's thread settles.

    Setting `stop` ends it once the lines already taken in are inspected; so does a bad block, whose
    error is raised after the last picks before it.
    """

    def __init__(self, source: Source, detector: Detector, model_mm_per_px: float, stop: Event | None = None) -> None:
        self._source, self._detector, self._model_mm_per_px = source, detector, model_mm_per_px
        self._stop = stop or Event()
        self._queue: Queue[_Submitted | None] = Queue(ROWS_WAITING)
        self._failure: Exception | None = None
        self.lines = 0
        self._arrived_s = time.monotonic()
        self._awaited_s = math.inf

    def stalled(self, limit_s: float) -> bool:
        """Whether the source, or the detector, has kept the pipeline waiting for longer than this."""
        return time.monotonic() - min(self._arrived_s, self._awaited_s) > limit_s

    def run(self) -> Generator[Settled, None, None]:
        Thread(target=self._read, name="source", daemon=True).start()
        settler, overflowed = Settler(), False
        pending = iter(self._queue.get, None)
        try:
            for submitted in pending:
                self._awaited_s = time.monotonic()
                row, findings = submitted.row, submitted.answer().checked()
                self._awaited_s = math.inf
                if findings.overflow and not overflowed:
                    overflowed = True
                    log.warning("a tile has more candidates than fit, so stems may be missed; raise the threshold")
                picks = picks_from(settler.settle(row, findings.tiles))
                yield Settled(picks, len(row.lefts), findings.overflow, inspected_mm(row), submitted.arrived_s)
        except BaseException:
            self._stop.set()
            for _ in pending:  # frees the reader, which must not outlive the detector
                pass
            raise
        if self._failure:
            raise self._failure

    def _read(self) -> None:
        try:
            self._stitch()
        except Exception as error:
            self._failure = error
        finally:
            self._queue.put(None)

    def _stitch(self) -> None:
        stitcher, ends_belt = None, False
        try:
            for block in self._source.blocks:
                self._arrived_s = time.monotonic()
                stitcher = stitcher or Stitcher(block, self._source.pixel, self._model_mm_per_px)
                rows = stitcher.push(block)
                self.lines += len(block.pixels)
                self._submit(rows)
                if self._stop.is_set():
                    return
            ends_belt = True
        finally:
            if stitcher:
                self._submit(stitcher.finish(ends_belt))

    def _submit(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._queue.put(_Submitted(row, self._detector.submit(row.strip, row.lefts), self._arrived_s))
