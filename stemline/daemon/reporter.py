"""Tells the robot and Prometheus what is happening: picks as they settle, status ten times a second."""

import logging
import math
import time
import uuid
from collections.abc import Sequence
from threading import Event, Lock, Thread
from typing import Self

from stemline.belt.stretches import Stretch
from stemline.calibration.cell import Cell
from stemline.daemon.pipeline import Pipeline, Settled
from stemline.errors import DetectorError
from stemline.link.messages import PICK, STATUS, Messages
from stemline.link.publisher import Publisher
from stemline.monitor.metrics import Metrics
from stemline.settings import RobotSettings
from stemline.sources.position import Position
from stemline.states import Condition, State

log = logging.getLogger(__name__)

STATUS_PERIOD_S = 0.1
LATE_S = 1.0
"""The state stays `overloaded` this long after a pick that came later than the decision distance that was set."""
UNREMARKABLE = ("starting", "running", "belt_stopped", "stopped", "fault")


class Reporter:
    """Says `starting` on entry and, on exit, `stopped` or `fault` with the cause.

    When the source loses the belt's position, it starts a new run.
    """

    def __init__(self, publisher: Publisher, metrics: Metrics, cell: Cell, robot: RobotSettings) -> None:
        self._publisher, self._metrics, self._cell, self._robot = publisher, metrics, cell, robot
        self.messages = self._new_run("")
        self._lock = Lock()  # over all below, so that a status never claims belt whose picks are not out
        self._done = Event()
        self._heartbeat = Thread(target=self._beat, name="status", daemon=True)
        self._pipeline: Pipeline | None = None
        self._labels: dict[str, str] = {}
        self._position = Position()
        self._state: State = "starting"
        self._lines, self._late_s = 0, -math.inf

    def __enter__(self) -> Self:
        self._heartbeat.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._done.set()
        self._heartbeat.join()
        if isinstance(error, DetectorError):
            self._status(Condition("detector_fault", str(error)))
        self._status(Condition("fault" if error else "stopped", str(error or "")))

    def follow(self, pipeline: Pipeline, **labels: str) -> None:
        self._pipeline, self._labels = pipeline, labels
        self._metrics.run.info({"run": self.messages.run} | labels)

    def report(self, settled: Settled, classes: Sequence[str]) -> None:
        assert self._pipeline is not None
        with self._lock:
            position = self._look()
            if settled.epoch != position.epoch:
                return
            if settled.skipped:
                self._skip(settled.skipped)
            live, decision = self._pipeline.source.live, self._pipeline.rows.decision
            for pick in settled.picks:
                if live and position.scanned_mm - pick.along_mm >= self._robot.reach_mm:
                    self._skip(Stretch(pick.along_mm - 1, position.scanned_mm - self._robot.reach_mm + 1, "overload"))
                    continue
                self._publisher.send(PICK, self.messages.pick(pick, classes, position.counter))
                self._metrics.picks.inc()
                travel_mm = (position.estimate_mm(time.monotonic()) or 0) - pick.along_mm
                self._metrics.travel.observe(travel_mm / 1000)
                if decision and travel_mm > decision.distance_mm:
                    self._metrics.late.inc()
                    self._late_s = time.monotonic() if self._robot.decision_mm else self._late_s
            self.messages.inspected_mm = settled.inspected_mm
        if settled.tiles:
            self._metrics.latency.observe(time.monotonic() - settled.arrived_s)
        self._metrics.tiles.inc(settled.tiles)
        self._metrics.overflow.inc(settled.overflow)
        self._metrics.inspected.set(settled.inspected_mm / 1000)

    def _new_run(self, cause: str) -> Messages:
        return Messages(uuid.uuid4().hex[:12], self._cell, self._robot.reach_mm, cause)

    def _look(self) -> Position:
        position = self._pipeline.source.position if self._pipeline else self._position
        if position.epoch != self._position.epoch:
            inspected_mm = self.messages.inspected_mm
            self._skip(Stretch(inspected_mm, max(self._position.scanned_mm, inspected_mm), "camera"))
            self._send_status(Condition("camera_lost", position.cause))
            self.messages = self._new_run(position.cause)
            log.warning("run %s: earlier positions no longer hold, as %s", self.messages.run, position.cause)
            self._metrics.run.info({"run": self.messages.run} | self._labels)
            self._metrics.positions_lost.inc()
        self._position = position
        return position

    def _skip(self, stretch: Stretch) -> None:
        self._metrics.skipped.labels(stretch.cause).inc(self.messages.skipped.add(stretch) / 1000)

    def _beat(self) -> None:
        while True:
            condition = self._pipeline.condition() if self._pipeline else Condition("starting")
            if condition.state == "running" and time.monotonic() - self._late_s < LATE_S:
                condition = Condition("overloaded", "picks are later than robot.decision_mm")
            self._status(condition)
            if self._done.wait(STATUS_PERIOD_S - time.monotonic() % STATUS_PERIOD_S):
                return

    def _status(self, condition: Condition) -> None:
        with self._lock:
            position = self._look()
            self._send_status(condition)
        if condition.state != self._state:
            self._state = condition.state
            if condition.state in UNREMARKABLE:
                log.info("state: %s", condition.state)
            else:
                log.warning("state: %s: %s", *condition)
            self._metrics.state.state(condition.state)
        lines = self._pipeline.rows.lines if self._pipeline else 0
        self._metrics.lines.inc(lines - self._lines)
        self._metrics.speed.set(position.speed_mm_s / 1000)
        self._lines = lines

    def _send_status(self, condition: Condition) -> None:
        position, decision = self._position, self._pipeline and self._pipeline.rows.decision
        belt_mm = None if condition.state == "camera_lost" else position.estimate_mm(time.monotonic())
        decision_mm = decision.distance_mm if decision else None
        self._publisher.send(
            STATUS,
            self.messages.status(
                condition, position.counter, position.scanned_mm, belt_mm, position.speed_mm_s, decision_mm
            ),
        )
