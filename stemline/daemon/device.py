"""Chooses between the GPU and the CPU, and says why."""

import logging
from dataclasses import dataclass
from threading import Event
from typing import Self

from stemline.belt.detections import Detector, Findings
from stemline.belt.tiling import TILE_PX
from stemline.detect.cpu import CpuDetector
from stemline.detect.model import Model, load_model
from stemline.errors import StemlineError
from stemline.gpu.detector import GpuDetector
from stemline.settings import DetectorSettings, SimulatorSettings
from stemline.simulator.belt import SimulatedBelt

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loaded:
    model: Model
    detector: Detector
    device: str
    reason: str

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.detector.close()


def load_detector(settings: DetectorSettings, stop: Event | None = None, quietly: bool = False) -> Loaded:
    tell = log.debug if quietly else log.info
    model = load_model(settings.model).with_threshold(settings.score_threshold)
    tell("model: %s, trained on %s", model.path, model.card.trained_on)
    reason = "as asked"
    if settings.device != "cpu":
        try:
            detector = GpuDetector(model, settings.cache_dir, stop=stop)
        except StemlineError as error:
            if settings.device == "gpu":
                raise
            reason = f"because {error}"
        else:
            why = "as asked" if settings.device == "gpu" else "because it is there and passed its check"
            tell("device: gpu (%s), %s", detector.description, why)
            return Loaded(model, detector, "gpu", detector.description)
    tell("device: cpu, %s", reason)
    return Loaded(model, CpuDetector(model), "cpu", reason)


def try_out(loaded: Loaded, leaves_per_metre: float = 8) -> Findings:
    """Warms the detector up on a tile of simulated belt. Raises if its answers are not numbers."""
    drawn = SimulatorSettings(width_px=TILE_PX, leaves_per_metre=leaves_per_metre)
    return loaded.detector.submit(SimulatedBelt(drawn, 1.5).lines(0, TILE_PX), (0,))().checked()
