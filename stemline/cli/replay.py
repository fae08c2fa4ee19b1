"""`stemline replay`."""

import logging
import time
from argparse import Namespace
from contextlib import closing

from tqdm import tqdm

from stemline.calibration.cell import load_cell
from stemline.daemon.device import load_detector
from stemline.daemon.pipeline import Pipeline
from stemline.link.messages import Messages, encode
from stemline.settings import load_settings
from stemline.sources.choose import open_source

log = logging.getLogger(__name__)

PROGRESS = "{n:.0f} m of belt in {elapsed}, {rate_fmt}"


def main(args: Namespace) -> None:
    settings = load_settings(
        args.config,
        source={
            "kind": "files",
            "path": args.path,
            "mm_per_px": args.mm_per_px,
            "mm_per_line": args.mm_per_line,
            "calibration": args.calibration,
        },
        detector={"model": args.model, "device": args.device},
    )
    source = open_source(settings, cell := load_cell(settings.source))
    messages, tiles, picks = Messages("replay", cell, settings.robot.reach_mm), 0, 0
    with (
        load_detector(settings.detector) as loaded,
        closing(Pipeline(source, loaded.detector, loaded.model.card.mm_per_px, robot=settings.robot).run()) as rows,
        tqdm(unit=" m", bar_format=PROGRESS, delay=2, mininterval=1) as progress,
    ):
        started_s = time.monotonic()
        for settled in rows:
            for pick in settled.picks:
                print(encode(messages.pick(pick, loaded.model.card.classes, source.position.counter)), flush=True)
            if settled.skipped:
                messages.skipped.add(settled.skipped)
            tiles, picks = tiles + settled.tiles, picks + len(settled.picks)
            progress.update(settled.inspected_mm / 1000 - progress.n)
    if messages.skipped.latest:
        log.warning("the picture is dark, washed out or frozen over %.1f m of belt", messages.skipped.total_mm / 1000)
    log.info("%d picks on %.1f m of belt, %.0f tiles/s", picks, progress.n, tiles / (time.monotonic() - started_s))
