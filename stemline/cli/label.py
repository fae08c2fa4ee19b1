"""`stemline label`."""

import logging
import shlex
from argparse import Namespace
from contextlib import closing

from stemline.cli.replay import stored_settings
from stemline.daemon.device import load_detector
from stemline.daemon.stored import StoredBelt
from stemline.detect.model import load_model
from stemline.errors import StemlineError
from stemline.recording.tiles import FAINTEST_SCORE, DoubtfulTiles

log = logging.getLogger(__name__)

MAX_TILES = 5000


def main(args: Namespace) -> None:
    if args.count > MAX_TILES:
        raise StemlineError(f"--count is {args.count}, and the limit is {MAX_TILES}")
    if args.out.exists() and any(args.out.iterdir()):
        raise StemlineError(f"{args.out} is not empty, and may hold corrected labels; name a new folder")
    belt = StoredBelt(settings := stored_settings(args))
    card = load_model(settings.detector.model).with_threshold(settings.detector.score_threshold).card
    faint = settings.detector.model_copy(update={"score_threshold": min(FAINTEST_SCORE, card.score_threshold)})
    tiles = DoubtfulTiles(card, args.count)
    with load_detector(faint) as loaded, closing(belt.play(loaded, as_live=False)) as rows:
        for messages, settled in rows:
            if settled.row:
                tiles.consider(messages.run, settled.row, settled.findings.tiles)
    for damage in belt.damage:
        log.warning("%s; the rest of it is passed over", damage)
    if not belt.metres:
        raise StemlineError(f"{args.path} holds no belt")
    log.info(
        "%s has %d tiles from %.0f m of belt, the least certain first",
        args.out,
        tiles.write(args.out.resolve()),
        belt.metres,
    )
    start = f" --start {shlex.quote(str(settings.detector.model))}" if settings.detector.model else ""
    log.info("correct them in labelImg; then: stemline train %s --out plant.onnx%s", shlex.quote(str(args.out)), start)
