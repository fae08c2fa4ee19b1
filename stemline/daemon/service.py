"""`stemline run`: the pipeline between a source and the robot."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from threading import Event

from stemline.calibration.cell import Cell, load_cell
from stemline.daemon.pipeline import Pipeline
from stemline.daemon.reload import Reloading
from stemline.daemon.reporter import Reporter
from stemline.daemon.systemd import notify
from stemline.detect.model import Model
from stemline.errors import StoppedError
from stemline.link.publisher import Publisher
from stemline.monitor.metrics import Metrics
from stemline.monitor.server import Server
from stemline.monitor.view import View
from stemline.recording.format import Header
from stemline.recording.writer import Recorder
from stemline.settings import Settings
from stemline.sources.choose import open_source
from stemline.sources.source import paced

log = logging.getLogger(__name__)


def _recorder(settings: Settings, cell: Cell, model: Model) -> Recorder | None:
    if (folder := settings.record.path) is None:
        return None
    header = Header(
        mm_per_px=cell.pixel.across_mm if cell.calibrated else None,
        mm_per_line=cell.pixel.along_mm if cell.calibrated else settings.source.mm_per_line,
        calibration=cell.calibration,
        robot=settings.robot,
        model=model.checksum,
        score_threshold=model.card.score_threshold,
    )
    return Recorder(folder, settings.record.max_gb * 1e9, header)


def serve(read_settings: Callable[[], Settings], stop: Event, reload: Event, metres: float | None = None) -> bool:
    """Returns when `stop` is set and the work in hand is published, after `metres` of belt, or when the source ends.

    The result is whether any belt was recorded.
    """
    settings, metrics, view = read_settings(), Metrics(), View()
    cell, recorder = load_cell(settings.source), None
    with ExitStack() as unhurried, ExitStack() as stack:  # the robot hears `stopped` before any slow closing
        publisher = stack.enter_context(closing(Publisher(settings.publish)))
        server = stack.enter_context(closing(Server(settings.metrics, metrics, view)))
        reporter = stack.enter_context(Reporter(publisher, metrics, view, cell, settings.robot))
        stack.enter_context(suppress(StoppedError))
        log.info("run %s: picks on %s, metrics on %smetrics", reporter.messages.run, publisher.address, server.url)
        if settings.metrics.view != "off":
            log.info("live view: %s", server.url)
        source = open_source(settings, cell, stop)
        source = stack.enter_context(closing(source if source.live else paced(source, settings.source.speed_m_s, stop)))
        detector = Reloading(settings.detector, lambda: read_settings().detector, reload, stop, reporter.name_model)
        model = unhurried.enter_context(detector).loaded.model
        if recorder := _recorder(settings, cell, model):
            unhurried.callback(recorder.close)
            metrics.recording.set_function(lambda: recorder.is_on)
        pipeline = Pipeline(
            source, detector, model.card.mm_per_px, stop, settings.robot, recorder.offer if recorder else None
        )
        reporter.follow(pipeline)
        notify(READY=1)
        for settled in stack.enter_context(closing(pipeline.run())):
            reporter.report(settled)
            if metres and pipeline.rows.lines * cell.pixel.along_mm >= metres * 1000:
                stop.set()
    return bool(recorder and recorder.has_belt)
