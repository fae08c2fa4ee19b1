"""`stemline run`: the pipeline between a source and the robot."""

import logging
from contextlib import closing, suppress
from threading import Event

from stemline.calibration.cell import load_cell
from stemline.daemon.device import load_detector
from stemline.daemon.pipeline import Pipeline
from stemline.daemon.reporter import Reporter
from stemline.errors import StoppedError
from stemline.link.publisher import Publisher
from stemline.monitor.metrics import Metrics
from stemline.settings import Settings
from stemline.sources.choose import open_source
from stemline.sources.source import paced
from stemline.states import STATES

log = logging.getLogger(__name__)


def serve(settings: Settings, stop: Event) -> None:
    """Returns when `stop` is set and the work in hand is published, or when the source ends."""
    cell = load_cell(settings.source)
    with (
        closing(Publisher(settings.publish)) as publisher,
        closing(Metrics(settings.metrics, STATES)) as metrics,
        Reporter(publisher, metrics, cell, settings.robot) as reporter,
    ):
        log.info("run %s: picks on %s, metrics on %s", reporter.messages.run, publisher.address, metrics.url)
        source = open_source(settings, cell, stop)
        source = source if source.live else paced(source, settings.source.speed_m_s, stop)
        with suppress(StoppedError), closing(source), load_detector(settings.detector, stop) as loaded:
            card = loaded.model.card
            pipeline = Pipeline(source, loaded.detector, card.mm_per_px, stop, settings.robot)
            reporter.follow(pipeline, device=loaded.device, model=loaded.model.checksum[:12])
            with closing(pipeline.run()) as rows:
                for settled in rows:
                    reporter.report(settled, card.classes)
