"""`stemline run`: the pipeline between a source and the robot."""

import logging
from contextlib import closing, suppress
from threading import Event

from stemline.daemon.device import load_detector
from stemline.daemon.pipeline import Pipeline
from stemline.daemon.reporter import Reporter
from stemline.errors import StoppedError
from stemline.link.messages import STATES
from stemline.link.publisher import Publisher
from stemline.monitor.metrics import Metrics
from stemline.settings import Settings
from stemline.sources.source import open_source, paced

log = logging.getLogger(__name__)


def serve(settings: Settings, stop: Event) -> None:
    """Returns when `stop` is set and the work in hand is published, or when the source ends."""
    with (
        closing(Publisher(settings.publish)) as publisher,
        closing(Metrics(settings.metrics, STATES)) as metrics,
        Reporter(publisher, metrics, settings.source.calibrated) as reporter,
    ):
        log.info("run %s: picks on %s, metrics on %s", reporter.messages.run, publisher.address, metrics.url)
        source = paced(open_source(settings), settings.source.speed_m_s, stop)
        with suppress(StoppedError), load_detector(settings.detector, stop) as loaded:
            card = loaded.model.card
            metrics.run.info(
                {"run": reporter.messages.run, "device": loaded.device, "model": loaded.model.checksum[:12]}
            )
            pipeline = Pipeline(source, loaded.detector, card.mm_per_px, stop)
            reporter.follow(pipeline, source.pixel.along_mm)
            with closing(pipeline.run()) as rows:
                for settled in rows:
                    reporter.report(settled, card.classes)
