"""`stemline replay`."""

import logging
import time
from argparse import Namespace
from collections import defaultdict
from contextlib import closing

from stemline.daemon.device import load_detector
from stemline.daemon.stored import StoredBelt
from stemline.errors import StemlineError
from stemline.link.messages import encode
from stemline.settings import Settings, load_settings

log = logging.getLogger(__name__)


def stored_settings(args: Namespace) -> Settings:
    source = {key: getattr(args, key) for key in ("path", "mm_per_px", "mm_per_line", "calibration")}
    return load_settings(
        args.config, source={"kind": "files"} | source, detector={"model": args.model, "device": args.device}
    )


def main(args: Namespace) -> None:
    belt, tiles, picks = StoredBelt(stored_settings(args)), 0, 0
    skipped_mm: defaultdict[str, float] = defaultdict(float)
    with load_detector(belt.detector_settings()) as loaded, closing(belt.play(loaded)) as rows:
        started_s = time.monotonic()
        for messages, settled in rows:
            for pick in settled.picks:
                print(encode(messages.pick(pick, loaded.model.card.classes, settled.counter)), flush=True)
            if settled.skipped:
                skipped_mm[settled.skipped.cause] += messages.skipped.add(settled.skipped)
            tiles, picks = tiles + settled.tiles, picks + len(settled.picks)
    for cause, mm in skipped_mm.items():
        log.warning("%.1f m of belt was not inspected, because of the %s", mm / 1000, cause)
    log.info("%d picks on %.1f m of belt, %.0f tiles/s", picks, belt.metres, tiles / (time.monotonic() - started_s))
    if belt.damage:
        raise StemlineError("; ".join(belt.damage))
