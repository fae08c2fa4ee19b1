import json
import threading
from contextlib import closing
from itertools import repeat

import pytest
import zmq

from stemline.belt.blocks import Block, PixelSize
from stemline.daemon import reporter as reporting
from stemline.daemon.pipeline import Pipeline
from stemline.link.messages import STATES
from stemline.link.publisher import Publisher
from stemline.monitor.metrics import Metrics
from stemline.settings import load_settings
from stemline.sources.source import Source
from tests.support.belts import PerfectDetector, blank, stems
from tests.support.processes import eventually, fetch


@pytest.mark.parametrize("hanging", ["source", "detector"])
def test_a_part_that_hangs_is_reported_as_stalled_until_it_answers(monkeypatch, hanging):
    monkeypatch.setattr(reporting, "STALL_S", 0.3)
    settings, answering, stop = load_settings(), threading.Event(), threading.Event()
    detector = PerfectDetector(stems())
    blocks = repeat(Block(blank(256, 416), "0"))
    if hanging == "source":
        blocks = (block for block in blocks if answering.wait())
    else:
        submit = detector.submit
        detector.submit = lambda *row: lambda: answering.wait() and submit(*row)()
    pipeline = Pipeline(Source(blocks, PixelSize(1.5, 1.5)), detector, 1.5, stop)
    with (
        closing(Publisher(settings.publish)) as publisher,
        closing(Metrics(settings.metrics, STATES)) as metrics,
        reporting.Reporter(publisher, metrics, calibrated=True) as reporter,
        zmq.Context() as context,
        context.socket(zmq.SUB) as socket,
    ):
        socket.subscribe(b"status")
        socket.connect(publisher.address)
        reporter.follow(pipeline, 1.5)
        worker = threading.Thread(target=lambda: list(pipeline.run()), daemon=True)
        worker.start()
        eventually(lambda: json.loads(socket.recv_multipart()[1])["state"] == "stalled")
        assert 'stemline_state{stemline_state="stalled"} 1.0' in fetch(metrics.url)
        answering.set()
        eventually(lambda: json.loads(socket.recv_multipart()[1])["state"] == "running")
        stop.set()
        worker.join()
