"""One engine with its kernels, and the check that it gives the CPU's answer."""

from collections.abc import Sequence
from contextlib import closing
from types import ModuleType

import numpy as np

from stemline.arrays import Image
from stemline.belt.detections import Detections, Findings
from stemline.belt.tiling import TILE_PX, tile_lefts
from stemline.detect.cpu import CpuDetector
from stemline.detect.decode import sigmoid
from stemline.detect.model import Model
from stemline.errors import StemlineError
from stemline.gpu.cache import Built
from stemline.gpu.engine import Engine
from stemline.gpu.launcher import MAX_BATCH, Launcher
from stemline.settings import SimulatorSettings
from stemline.simulator.belt import SimulatedBelt

KNOWN_BELTS = (
    SimulatorSettings(seed=1, width_px=1024, leaves_per_metre=12, colour="white"),
    SimulatorSettings(seed=2, width_px=1024, leaves_per_metre=12, colour="black"),
)
KNOWN_MM_PER_PX = 1.5
OUTPUT_TOLERANCE = 0.05
"""After a sigmoid, for every one of the network's outputs."""
CLEAR_SCORE_MARGIN = 0.1
CENTRE_TOLERANCE_PX = 3.0


class Runner:
    """Raises on creation unless the engine passes its check."""

    def __init__(self, cuda: ModuleType, trt: ModuleType, model: Model, built: Built) -> None:
        self._model, self.built = model, built
        self._launcher = Launcher(cuda, built.cubin, model.card)
        self._engine = Engine(trt, built.plan, self._launcher.tiles, self._launcher.heads)
        try:
            self._check()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Free the engine before the buffers and the stream that it uses."""
        try:
            self._launcher.stream.synchronize()
        finally:
            del self._engine, self._launcher

    def detect(self, strip: Image, lefts: Sequence[int]) -> Findings:
        self._launcher.upload(strip, lefts)
        tiles, overflow, broken = [], 0, 0
        for first in range(0, len(lefts), MAX_BATCH):
            count = min(len(lefts) - first, MAX_BATCH)
            self._launcher.cut(first, count)
            self._engine.enqueue(count, self._launcher.stream)
            batch = self._launcher.findings(count)
            tiles += batch.tiles
            overflow, broken = overflow + batch.overflow, broken + batch.broken
        return Findings(tiles, overflow, broken)

    def _check(self) -> None:
        """Compare raw outputs, which differ even if a model finds nothing on these tiles, and then stems."""
        with closing(CpuDetector(self._model)) as cpu:
            for settings in KNOWN_BELTS:
                strip = SimulatedBelt(settings, KNOWN_MM_PER_PX).lines(TILE_PX, TILE_PX)
                lefts = tile_lefts(settings.width_px)
                ours, theirs = self.detect(strip, lefts), cpu.submit(strip, lefts)()
                maps = np.concatenate(self._launcher.maps())
                if ours.broken or not np.isfinite(maps).all():
                    raise StemlineError("it gives NaN or infinity on known tiles")
                expected = np.concatenate([head.ravel() for head in cpu.maps(strip[:, :TILE_PX])])
                if (gap := np.abs(sigmoid(maps) - sigmoid(expected)).max()) > OUTPUT_TOLERANCE:
                    raise StemlineError(f"its outputs on known tiles differ from the CPU's by {gap:.2f}")
                for a, b in zip(ours.tiles, theirs.tiles, strict=True):
                    if self._lacks(a, b) or self._lacks(b, a):
                        raise StemlineError("it finds other stems on known tiles than the CPU does")

    def _lacks(self, found: Detections, expected: Detections) -> bool:
        clear = expected[expected.score >= self._model.card.score_threshold + CLEAR_SCORE_MARGIN]
        distance = np.linalg.norm(clear.centre[:, None] - found.centre, axis=2)
        return bool((distance.min(1, initial=np.inf) > CENTRE_TOLERANCE_PX).any())
