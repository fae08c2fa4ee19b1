"""Tells the robot, the monitors and systemd what is happening: picks as they settle, status ten times a second."""

import logging
import math
import time
import uuid
from itertools import count, pairwise
from threading import Event, Lock, Thread
from typing import Self

from stemline.belt.stretches import Stretch
from stemline.calibration.cell import Cell
from stemline.daemon.device import Loaded
from stemline.daemon.pipeline import Pipeline, Settled
from stemline.daemon.systemd import notify
from stemline.errors import DetectorError
from stemline.link.messages import PICK, STATUS, Messages
from stemline.link.publisher import Publisher
from stemline.monitor.metrics import Metrics
from stemline.monitor.view import View
from stemline.settings import RobotSettings
from stemline.sources.position import Position
from stemline.states import Condition, State

log = logging.getLogger(__name__)

STATUS_PERIOD_S = 0.1
WATCHDOG_BEATS = 3
LATE_S = 1.0
"""The state stays `overloaded` this long after a pick that came later than the decision distance that was set."""
UNREMARKABLE = ("starting", "running", "belt_stopped", "stopped", "fault")


class Reporter:
    """Says `starting` on entry and, on exit, `stopped` or `fault` with the cause.

    When the source loses the belt's position, it starts a new run.
    """

    def __init__(self, publisher: Publisher, metrics: Metrics, view: View, cell: Cell, robot: RobotSettings) -> None:
        self._publisher, self._metrics, self._cell, self._robot = publisher, metrics, cell, robot
        self.messages, self._view = self._new_run(""), view
        metrics.subscribers.set_function(lambda: publisher.subscribers)
        self._lock = Lock()  # over all below, so that a status never claims belt whose picks are not out
        self._done = Event()
        self._heartbeat = Thread(target=self._beat, name="status", daemon=True)
        self._pipeline: Pipeline | None = None
        self._labels: dict[str, str] = {}
        self._position = Position()
        self._state: State = "starting"
        self._blocks, self._lines, self._late_s = 0, 0, -math.inf
        self._refused = self._summary = ""

    def __enter__(self) -> Self:
        self._heartbeat.start()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._done.set()
        self._heartbeat.join()
        notify(STOPPING=1)
        if isinstance(error, DetectorError):
            self._status(Condition("detector_fault", str(error)))
        self._status(Condition("fault" if error else "stopped", str(error or "")))

    def follow(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    def name_model(self, loaded: Loaded, refused: str) -> None:
        with self._lock:
            self._labels, self._refused = {"device": loaded.device, "model": loaded.model.checksum[:12]}, refused
            self._metrics.run.info({"run": self.messages.run} | self._labels)
        self._metrics.refused.set(bool(refused))

    def report(self, settled: Settled) -> None:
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
                self._publisher.send(PICK, self.messages.pick(pick, settled.findings.classes, settled.counter))
                self._metrics.score.observe(pick.score)
                self._metrics.picks.inc()
                travel_mm = (position.estimate_mm(time.monotonic()) or 0) - pick.along_mm
                self._metrics.travel.observe(travel_mm / 1000)
                if decision and travel_mm > decision.distance_mm:
                    self._metrics.late.inc()
                    self._late_s = time.monotonic() if self._robot.decision_mm else self._late_s
            self.messages.inspected_mm = settled.inspected_mm
            run = self.messages.run
        if settled.row:
            times_s = (*settled.times_s, time.monotonic())
            self._view.add(run, settled.row, settled.stems_mm, times_s[-1] - times_s[0])
            self._metrics.latency.observe(times_s[-1] - times_s[0])
            for stage, (from_s, to_s) in zip(self._metrics.stages, pairwise(times_s), strict=True):
                stage.observe(to_s - from_s)
        self._metrics.tiles.inc(settled.tiles)
        self._metrics.overflow.inc(settled.findings.overflow)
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
        for beat in count():
            condition = self._pipeline.condition() if self._pipeline else Condition("starting")
            if condition.state == "running" and time.monotonic() - self._late_s < LATE_S:
                condition = Condition("overloaded", "picks are later than robot.decision_mm")
            self._status(condition)
            if beat % WATCHDOG_BEATS == 0 and self._pipeline and self._pipeline.is_progressing():
                notify(WATCHDOG=1)
            if self._done.wait(STATUS_PERIOD_S - time.monotonic() % STATUS_PERIOD_S):
                return

    def _status(self, condition: Condition) -> None:
        self._metrics.state.state(condition.state)
        with self._lock:
            position = self._look()
            self._send_status(condition)
        if condition.state != self._state:
            self._state = condition.state
            if condition.state in UNREMARKABLE:
                log.info("state: %s", condition.state)
            else:
                log.warning("state: %s: %s", *condition)
        refusal = self._refused and f"reload refused: {self._refused}"
        if (summary := "; ".join(filter(None, (*condition, refusal)))) != self._summary:
            notify(STATUS=summary)
            self._summary = summary
        self._metrics.speed.set(position.speed_mm_s / 1000)
        if self._pipeline:
            blocks, lines = self._pipeline.rows.blocks, self._pipeline.rows.lines
            self._metrics.blocks.inc(blocks - self._blocks)
            self._metrics.lines.inc(lines - self._lines)
            self._metrics.brightness.set(self._pipeline.source.check.level / 255)
            self._blocks, self._lines = blocks, lines

    def _send_status(self, condition: Condition) -> None:
        position, decision = self._position, self._pipeline and self._pipeline.rows.decision
        belt_mm = None if condition.state == "camera_lost" else position.estimate_mm(time.monotonic())
        decision_mm = decision.distance_mm if decision else None
        status = self.messages.status(
            condition, position.counter, position.scanned_mm, belt_mm, position.speed_mm_s, decision_mm
        )
        self._publisher.send(STATUS, status)
        self._view.status = (
            status | self._labels | {"subscribers": self._publisher.subscribers, "refused": self._refused}
        )
