"""Checks that an engine and its kernels give the CPU's answer."""

from contextlib import closing

import numpy as np

from stemline.belt.blocks import Block, Colours
from stemline.belt.detections import Detections, Findings
from stemline.belt.strip import Strip
from stemline.belt.tiling import TILE_PX, tile_lefts
from stemline.detect.cpu import CpuDetector
from stemline.detect.decode import sigmoid
from stemline.detect.model import Model
from stemline.errors import StemlineError
from stemline.gpu.launcher import BATCHES
from stemline.gpu.runner import Runner
from stemline.settings import SimulatorSettings
from stemline.simulator.belt import SimulatedBelt

KNOWN_WIDTH_PX, KNOWN_MM_PER_PX = 1024, 1.5
KNOWN_BELTS = (
    SimulatorSettings(seed=1, width_px=KNOWN_WIDTH_PX, leaves_per_metre=12, colour="white"),
    SimulatorSettings(seed=2, width_px=KNOWN_WIDTH_PX, leaves_per_metre=12, colour="black"),
)
OUTPUT_TOLERANCE = 0.05
"""After a sigmoid, for every one of the network's outputs."""
CLEAR_SCORE_MARGIN = 0.1
CENTRE_TOLERANCE_PX = 3.0


def _known_strips() -> tuple[Strip, Strip]:
    """One as it is drawn, and one as a Bayer camera would send it at half the pixel size."""
    white, black = (SimulatedBelt(settings, KNOWN_MM_PER_PX).lines(TILE_PX, TILE_PX) for settings in KNOWN_BELTS)
    cells = np.stack([black[..., [2, 1]], black[..., [1, 0]]], axis=1)
    mosaic = Block(cells.reshape(2 * TILE_PX, -1), "", colours=Colours.RGGB)
    return Strip.of(white), Strip.binned(mosaic, 2)


def _lacks(found: Detections, expected: Detections, threshold: float) -> bool:
    clear = expected[expected.score >= threshold + CLEAR_SCORE_MARGIN]
    distance = np.linalg.norm(clear.centre[:, None] - found.centre, axis=2)
    return bool((distance.min(1, initial=np.inf) > CENTRE_TOLERANCE_PX).any())


def check(runner: Runner, model: Model) -> None:
    """At each batch size: raw outputs, which differ even if a model finds nothing on these tiles, and then stems."""
    threshold = model.card.score_threshold
    with closing(CpuDetector(model, exact=True)) as cpu:
        for strip in _known_strips():
            lefts = tile_lefts(strip.width_px)
            theirs = cpu.submit(strip, lefts)().tiles
            expected = sigmoid(np.concatenate([head.ravel() for head in cpu.maps(strip)]))
            for batch in BATCHES:
                runner.start(runner.tiles(strip, (lefts * batch)[:batch]))
                ours, maps = Findings.join(runner.finish()), np.concatenate(runner.maps())
                if ours.broken or not np.isfinite(maps).all():
                    raise StemlineError("it gives NaN or infinity on known tiles")
                if (gap := np.abs(sigmoid(maps) - expected).max()) > OUTPUT_TOLERANCE:
                    raise StemlineError(f"its outputs on known tiles differ from the CPU's by {gap:.2f}")
                for a, b in zip(ours.tiles, theirs * batch, strict=False):
                    if _lacks(a, b, threshold) or _lacks(b, a, threshold):
                        raise StemlineError("it finds other stems on known tiles than the CPU does")
