"""Blocks in, picks out. `run`, `replay`, the tests and the benchmarks all go through here."""

import logging
import math
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from queue import Queue
from threading import Event, Thread

from stemline.belt.detections import Detector, Findings
from stemline.belt.settle import Pick, Settler, picks_from
from stemline.belt.stitch import Row
from stemline.belt.stretches import Stretch
from stemline.daemon.rows import Drain, Item, Rows
from stemline.errors import DetectorError, StemlineError
from stemline.settings import RobotSettings
from stemline.sources.source import Source
from stemline.states import SILENCE_S, Condition

log = logging.getLogger(__name__)

ROWS_WAITING = 2
"""Enough to keep every core busy while the row before is settled."""
OVERLOAD_S = 2.0
"""The state stays `overloaded` this long after belt was shed, so that it holds from one shedding to the next."""


@dataclass(frozen=True)
class Settled:
    """The outcome of one row of tiles, or of a stretch with none."""

    epoch: int
    inspected_mm: float
    arrived_s: float  # time.monotonic() when the row's last block came in
    picks: list[Pick] = field(default_factory=list)
    tiles: int = 0
    overflow: int = 0
    skipped: Stretch | None = None


@dataclass(frozen=True)
class _Queued:
    work: tuple[Row, Callable[[], Findings]] | Stretch
    epoch: int
    arrived_s: float


class Pipeline:
    """One thread reads, scales and stitches while the caller's thread settles.

    Setting `stop` ends it once the lines already taken in are inspected; so does a bad block, whose
    error is raised after the last picks before it.
    """

    def __init__(
        self,
        source: Source,
        detector: Detector,
        model_mm_per_px: float,
        stop: Event | None = None,
        robot: RobotSettings | None = None,
    ) -> None:
        self.source, self._detector, self._stop = source, detector, stop or Event()
        self.rows = Rows(source, model_mm_per_px, robot or RobotSettings(), self._stop)
        self._queue: Queue[_Queued | None] = Queue(ROWS_WAITING)
        self._failure: Exception | None = None
        self._awaited_s, self._shed_s = math.inf, -math.inf
        self._overflowed = False

    def condition(self) -> Condition:
        now_s, condition = time.monotonic(), self.source.condition()
        if now_s - self._awaited_s > SILENCE_S:
            return Condition("detector_fault", f"the detector has not answered for {SILENCE_S:g} s")
        if condition.state == "running" and now_s - self._shed_s < OVERLOAD_S:
            return Condition("overloaded", "this machine cannot keep up, so stretches of belt are skipped")
        return condition

    def run(self) -> Generator[Settled, None, None]:
        Thread(target=self._read, name="source", daemon=True).start()
        settler, epoch, inspected_mm = Settler(), 0, 0.0
        pending = iter(self._queue.get, None)
        try:
            for queued in pending:
                try:
                    if queued.epoch != epoch:
                        settler, epoch, inspected_mm = Settler(), queued.epoch, 0.0
                    if isinstance(queued.work, Stretch):
                        yield Settled(epoch, inspected_mm, queued.arrived_s, skipped=queued.work)
                        continue
                    row, findings = queued.work[0], self._await(queued.work[1])
                    picks = picks_from(settler.settle(row, findings.tiles))
                    inspected_mm = row.decided_px * row.pixel.along_mm
                    yield Settled(epoch, inspected_mm, queued.arrived_s, picks, len(row.lefts), findings.overflow)
                finally:
                    self._queue.task_done()
        except BaseException:
            self._stop.set()
            for _ in pending:  # frees the reader, which must not outlive the detector
                self._queue.task_done()
            raise
        if self._failure:
            raise self._failure

    def _await(self, answer: Callable[[], Findings]) -> Findings:
        self._awaited_s = time.monotonic()
        try:
            findings = answer().checked()
        except StemlineError as error:
            raise DetectorError(error) from error
        self._awaited_s = math.inf
        if findings.overflow and not self._overflowed:
            self._overflowed = True
            log.warning("a tile has more candidates than fit, so stems may be missed; raise the threshold")
        return findings

    def _read(self) -> None:
        try:
            self.rows.feed(self._take)
        except Exception as error:
            self._failure = error
        finally:
            self._queue.put(None)

    def _take(self, item: Item) -> None:
        if isinstance(item, Drain):
            self._shed_s = math.inf
            self._queue.join()
            self._shed_s = time.monotonic()
            return
        work = (item, self._detector.submit(item.strip, item.lefts)) if isinstance(item, Row) else item
        self._queue.put(_Queued(work, self.rows.epoch, self.rows.arrived_s))
