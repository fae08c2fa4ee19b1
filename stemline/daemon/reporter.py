"""Tells the robot and Prometheus what is happening: picks as they settle, status ten times a second."""

import logging
import time
import uuid
from collections.abc import Sequence
from threading import Event, Lock, Thread
from typing import Self

from stemline.daemon.pipeline import Pipeline, Settled
from stemline.link.messages import PICK, STATUS, Messages, State
from stemline.link.publisher import Publisher
from stemline.monitor.metrics import Metrics

log = logging.getLogger(__name__)

STATUS_PERIOD_S = 0.1
STALL_S = 1.5


class Reporter:
    """Says `starting` on entry and, on exit, `stopped` or `fault` with the cause."""

    def __init__(self, publisher: Publisher, metrics: Metrics, calibrated: bool) -> None:
        self._publisher, self._metrics, self._calibrated = publisher, metrics, calibrated
        self.messages = Messages(uuid.uuid4().hex[:12])
        self._lock = Lock()  # over the socket, so that a status never claims belt whose picks are not out
        self._done = Event()
        self._heartbeat = Thread(target=self._beat, name="status", daemon=True)
        self._pipeline: Pipeline | None = None
        self._state: State = "starting"
        self._mm_per_line = self._inspected_mm = 0.0
        self._lines = 0

    def __enter__(self) -> Self:
        self._heartbeat.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._done.set()
        self._heartbeat.join()
        self._status("fault" if error else "stopped", str(error or ""))

    def follow(self, pipeline: Pipeline, mm_per_line: float) -> None:
        self._mm_per_line, self._pipeline = mm_per_line, pipeline

    def report(self, settled: Settled, classes: Sequence[str]) -> None:
        with self._lock:
            for pick in settled.picks:
                self._publisher.send(PICK, self.messages.pick(pick, classes, self._mm_per_line))
            self._inspected_mm = settled.inspected_mm
        self._metrics.latency.observe(time.monotonic() - settled.arrived_s)
        self._metrics.picks.inc(len(settled.picks))
        self._metrics.tiles.inc(settled.tiles)
        self._metrics.overflow.inc(settled.overflow)
        self._metrics.inspected.set(settled.inspected_mm / 1000)

    def _beat(self) -> None:
        while True:
            if self._pipeline is None:
                self._status("starting")
            elif self._pipeline.stalled(STALL_S):
                self._status("stalled", f"the source or the detector has not answered for {STALL_S:g} s")
            else:
                self._status("running")
            if self._done.wait(STATUS_PERIOD_S - time.monotonic() % STATUS_PERIOD_S):
                return

    def _status(self, state: State, detail: str = "") -> None:
        if state != self._state:
            self._state = state
            log.log(logging.WARNING if state == "stalled" else logging.INFO, "state: %s", state)
            self._metrics.state.state(state)
        with self._lock:
            lines = self._pipeline.lines if self._pipeline else 0
            status = self.messages.status(
                state, detail, lines * self._mm_per_line, self._inspected_mm, self._calibrated
            )
            self._publisher.send(STATUS, status)
        self._metrics.lines.inc(lines - self._lines)
        self._lines = lines
