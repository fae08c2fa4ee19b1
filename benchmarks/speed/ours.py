"""Stemline's entrant: the daemon's own pipeline, reporter and publisher."""

from contextlib import closing
from itertools import cycle
from threading import Event

import entrant
import numpy as np

from stemline.belt.blocks import Block, Colours, PixelSize
from stemline.belt.detections import Detector
from stemline.calibration.cell import Cell
from stemline.calibration.file import Calibration
from stemline.daemon.pipeline import Pipeline
from stemline.daemon.reload import Reloading
from stemline.daemon.reporter import Reporter
from stemline.gpu.detector import GpuDetector
from stemline.link.publisher import Publisher
from stemline.monitor.metrics import Metrics
from stemline.monitor.view import View
from stemline.settings import DetectorSettings, PublishSettings, RobotSettings
from stemline.sources.source import Source


class HostAlone(Detector):
    """A bound on any GPU: it only copies each pixel once, as an upload must, and repeats the CPU's answers."""

    rows_ahead = GpuDetector.rows_ahead

    def __init__(self, answers):
        self._answers, self._staging = cycle(answers), np.empty(16 << 20, np.uint8)

    def prepare(self, piece):
        for block, first, end in piece.parts:
            np.copyto(self._staging[: block.raw[first:end].size], block.raw[first:end].ravel())

    def submit(self, strip, lefts):
        answer = next(self._answers)
        return lambda: answer


def cell_for(given):
    pixel, shape = PixelSize(given.camera.mm_per_px, given.camera.mm_per_px), np.load(given.raw, "r").shape
    if not given.camera.flat_field:
        return Cell(pixel)
    dark, light = (level.T.tolist() for level in entrant.levels(shape[1:]))
    return Cell(pixel, calibration=Calibration(width_px=shape[1], dark=dark, light=light))


def main():
    given, metrics, answers = entrant.orders(), Metrics(), []
    settings, cell, colours = DetectorSettings(device=given.device), cell_for(given), Colours[given.camera.colours]

    def run(blocks):
        source, tiles, arrivals_s = Source((Block(raw, "", colours=colours) for raw in blocks), cell), 0, []
        remembers = given.model == "host" and not answers
        chosen = HostAlone(answers) if answers else detector
        with Reporter(publisher, metrics, View(), cell, RobotSettings()) as reporter:
            reporter.follow(pipeline := Pipeline(source, chosen, detector.loaded.model.card.mm_per_px))
            for settled in pipeline.run():
                reporter.report(settled)
                tiles += settled.tiles
                arrivals_s += settled.times_s[:1] * len(settled.picks)
                if remembers and settled.row:
                    answers.append(settled.findings)
        return tiles, arrivals_s

    with (
        closing(Publisher(PublishSettings(address="tcp://127.0.0.1:0"))) as publisher,
        Reloading(settings, lambda: settings, Event(), Event(), lambda *_: None) as detector,
    ):
        entrant.take_turns(given, publisher.address, run)


if __name__ == "__main__":
    main()
