"""Blocks in, picks out. `run`, `replay`, the tests and the benchmarks all go through here."""

import logging
import math
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from queue import Queue
from threading import Event, Thread

from stemline.belt.blocks import Arrival, Halt
from stemline.belt.counter import Counter
from stemline.belt.detections import Detections, Detector, Findings
from stemline.belt.settle import Pick, Settler, picks_from
from stemline.belt.stitch import Row
from stemline.belt.stretches import Stretch
from stemline.daemon.rows import Rows
from stemline.daemon.sift import sift
from stemline.errors import DetectorError, StemlineError
from stemline.settings import RobotSettings
from stemline.sources.source import Source
from stemline.states import SILENCE_S, Condition

log = logging.getLogger(__name__)

OVERLOAD_S = 2.0
"""The state stays `overloaded` this long after belt was shed, so that it holds from one shedding to the next."""


@dataclass(frozen=True)
class Settled:
    """The outcome of one row of tiles, or of a stretch with none."""

    epoch: int
    counter: Counter
    times_s: tuple[float, ...]  # by time.monotonic(): the row's last block came in; it was stitched; detected; settled
    row: Row | None = None
    skipped: Stretch | None = None
    inspected_mm: float = 0
    findings: Findings = field(default_factory=lambda: Findings([]))
    stems_mm: Detections = field(default_factory=Detections.none)
    picks: list[Pick] = field(default_factory=list)

    @property
    def tiles(self) -> int:
        return len(self.findings.tiles)


class Pipeline:
    """One thread reads and stitches while the caller's thread settles.

    Setting `stop` ends it once the lines already taken in are inspected; so does a bad block, whose
    error is raised after the last picks before it. `tap` is shown all that is inspected, and must not block.
    """

    def __init__(
        self,
        source: Source,
        detector: Detector,
        model_mm_per_px: float,
        stop: Event | None = None,
        robot: RobotSettings | None = None,
        tap: Callable[[Arrival], None] | None = None,
    ) -> None:
        self.source, self._detector, self._stop, self._tap = source, detector, stop or Event(), tap
        self.rows = Rows(source, model_mm_per_px, robot or RobotSettings(), detector.prepare)
        self._queue: Queue[tuple[Settled, Callable[[], Findings] | None] | None] = Queue(detector.rows_ahead)
        self._failure: Exception | None = None
        self._awaited_s, self._shed_s, self._answered_s = math.inf, -math.inf, time.monotonic()
        self._overflowed = False

    def condition(self) -> Condition:
        now_s, condition = time.monotonic(), self.source.condition()
        if now_s - self._awaited_s > SILENCE_S:
            return Condition("detector_fault", f"the detector has not answered for {SILENCE_S:g} s")
        if condition.state == "running" and now_s - self._shed_s < OVERLOAD_S:
            return Condition("overloaded", "this machine cannot keep up, so stretches of belt are skipped")
        return condition

    def is_progressing(self) -> bool:
        """Waiting for a stopped belt or an absent camera is progress; only a hang is not."""
        now_s = time.monotonic()
        busy = now_s - self._answered_s < SILENCE_S
        return now_s - self._awaited_s < SILENCE_S and (busy or self.source.is_turning())

    def run(self) -> Generator[Settled]:
        Thread(target=self._read, name="source", daemon=True).start()
        settler, epoch, inspected_mm = Settler(), 0, 0.0
        pending = iter(self._queue.get, None)
        try:
            for queued, answer in pending:
                try:
                    if queued.epoch != epoch:
                        settler, epoch, inspected_mm = Settler(), queued.epoch, 0.0
                    if not (queued.row and answer):
                        yield replace(queued, inspected_mm=inspected_mm)
                        continue
                    row, findings = queued.row, self._await(answer)
                    stems_mm, inspected_mm = settler.settle(row, findings.tiles), row.decided_px * row.pixel.along_mm
                    picks = picks_from(stems_mm)
                    times_s = (*queued.times_s, self._answered_s, time.monotonic())
                    yield Settled(epoch, queued.counter, times_s, row, None, inspected_mm, findings, stems_mm, picks)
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
        self._awaited_s, self._answered_s = math.inf, time.monotonic()
        if findings.overflow and not self._overflowed:
            self._overflowed = True
            log.warning("a tile has more candidates than fit, so stems may be missed; raise the threshold")
        return findings

    def _read(self) -> None:
        try:
            self._feed()
        except Exception as error:
            self._failure = error
        finally:
            self._queue.put(None)

    def _feed(self) -> None:
        last: Arrival | None = None
        try:
            for last in sift(self.source, self._drain):
                self._take(last)
                if self._stop.is_set():
                    return
        finally:
            if not isinstance(last, Halt):
                self._take(Halt.PAUSE)

    def _take(self, arrival: Arrival) -> None:
        for item in self.rows.take(arrival):
            stamp = self.rows.epoch, self.rows.counter, (self.rows.arrived_s, time.monotonic())
            if isinstance(item, Row):
                self._queue.put((Settled(*stamp, row=item), self._detector.submit(item.strip, item.lefts)))
            else:
                self._queue.put((Settled(*stamp, skipped=item), None))
        if self._tap:
            self._tap(arrival)

    def _drain(self) -> None:
        self._shed_s = math.inf
        self._queue.join()
        self._shed_s = time.monotonic()
