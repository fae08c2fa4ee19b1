"""What a robot is told when the detector or the source is slow."""

import json
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import count, repeat
from types import SimpleNamespace

import numpy as np
import pytest
import zmq
from prometheus_client import generate_latest

from stemline.belt.blocks import Block, PixelSize
from stemline.belt.detections import Findings
from stemline.belt.odometer import Frame
from stemline.calibration.cell import Cell
from stemline.daemon.pipeline import Pipeline
from stemline.daemon.reporter import Reporter
from stemline.errors import DetectorError
from stemline.link.publisher import Publisher
from stemline.monitor.metrics import Metrics
from stemline.monitor.view import View
from stemline.settings import load_settings
from stemline.sources import camera
from stemline.sources.scan import Form
from tests.support.belts import PerfectDetector, cut, numbered, source_of, stem, stems
from tests.support.processes import PATIENCE_S


@contextmanager
def serving(source, detector, stop, **robot):
    settings, heard = load_settings(robot=robot), {b"pick": [], b"status": []}
    pipeline, metrics = Pipeline(source, detector, 1.5, stop, settings.robot), Metrics()

    def serve():
        with suppress(DetectorError), Reporter(publisher, metrics, View(), source.cell, settings.robot) as reporter:
            socket.poll(PATIENCE_S * 1000)
            subscribed.set()
            reporter.follow(pipeline)
            for settled in pipeline.run():
                reporter.report(replace(settled, findings=replace(settled.findings, classes=["stem"])))

    def until(wanted):
        deadline = time.monotonic() + PATIENCE_S
        while True:
            assert time.monotonic() < deadline
            topic, body = socket.recv_multipart()
            heard[topic].append(message := json.loads(body))
            if topic == b"status" and (wanted(message) if callable(wanted) else message["state"] == wanted):
                return message

    with (
        closing(Publisher(settings.publish)) as publisher,
        closing(source),
        zmq.Context() as context,
        context.socket(zmq.SUB) as socket,
    ):
        socket.rcvtimeo, subscribed = PATIENCE_S * 1000, threading.Event()
        socket.subscribe(b"")
        socket.connect(publisher.address)
        (worker := threading.Thread(target=serve, daemon=True)).start()
        subscribed.wait()
        try:
            yield SimpleNamespace(
                until=until, picks=heard[b"pick"], metrics=lambda: generate_latest(metrics.registry).decode()
            )
        finally:
            stop.set()
            worker.join(PATIENCE_S)


def delayed(detector, wait):
    submit = detector.submit
    detector.submit = lambda *row: lambda answer=submit(*row): (wait(), answer())[1]  # noqa: B008
    return detector


@pytest.mark.parametrize(("hanging", "state"), [("source", "stalled"), ("detector", "detector_fault")])
def test_a_part_that_hangs_is_named_until_it_answers(hanging, state):
    answering, detector = threading.Event(), PerfectDetector(stems())
    blocks = (Block(numbered(np.arange(250) + 250 * index, 416), "0") for index in count())
    if hanging == "source":
        blocks = (block for block in blocks if answering.wait())
    with serving(source_of(blocks), delayed(detector, answering.wait), threading.Event()) as robot:
        robot.until(state)
        assert f'stemline_state{{stemline_state="{state}"}} 1.0' in robot.metrics()
        answering.set()
        robot.until("running")


def test_a_detector_that_breaks_is_named_before_the_last_message():
    detector = PerfectDetector(stems())
    detector.submit = lambda *_: lambda: Findings([stems()], broken=3)
    with serving(source_of(repeat(next(cut(numbered(256, 416), [256])))), detector, threading.Event()) as robot:
        assert "NaN" in robot.until("detector_fault")["detail"]
        robot.until("fault")


class SteadyConnection:
    """A camera on a belt at 5 m/s."""

    form, count_feature = Form(416, 100, True), None

    def __init__(self, _):
        self.index = 0

    def start(self):
        pass

    close = start

    def receive(self, _):
        time.sleep(0.03)
        self.index += 1
        return Frame(Block(numbered(np.arange(-100, 0) + 100 * self.index, 416), ""), self.index, time.monotonic())


def test_overload_sheds_long_stretches_reports_them_and_publishes_nothing_stale(monkeypatch):
    monkeypatch.setattr(camera, "Connection", SteadyConnection)
    monkeypatch.setattr(camera, "import_aravis", lambda: None)
    truth, stop, delay = stems(*(stem(200, 100 + 130 * index) for index in range(3000))), threading.Event(), [0.25]
    source = camera.Camera(load_settings(), Cell(PixelSize(1.5, 1.5)), stop)
    with serving(source, delayed(PerfectDetector(truth), lambda: time.sleep(delay[0])), stop, reach_mm=4000) as robot:
        robot.until("overloaded")
        shed = robot.until(lambda status: len(status["not_inspected"]) >= 3)
        delay[0] = 0
        robot.until("running")
        last = robot.until(lambda status: status["inspected_mm"] > status["not_inspected"][-1][1] + 2000)
        assert 'stemline_not_inspected_meters_total{cause="overload"} 0.0' not in robot.metrics()
    picked = [pick["along_mm"] for pick in robot.picks]
    assert len(set(picked)) == len(picked)
    for along_mm in truth.centre[truth.centre[:, 1] * 1.5 < last["inspected_mm"], 1] * 1.5:
        assert along_mm in picked or any(start <= along_mm <= end for start, end in last["not_inspected"])
    assert shed["not_inspected"][1][0] - shed["not_inspected"][0][1] > 300
    started_s = last["sent_unix_s"] - last["scanned_mm"] / 5000
    assert all(
        (pick["sent_unix_s"] - started_s) * 5000 < pick["expires_mm"] + 0.1 * last["scanned_mm"] for pick in robot.picks
    )
