"""Chooses between the GPU and the CPU, and says why."""

import logging
from dataclasses import dataclass
from threading import Event
from typing import Self

from stemline.belt.detections import Detector
from stemline.belt.strip import Strip
from stemline.belt.tiling import TILE_PX, tile_lefts
from stemline.detect.cpu import CpuDetector
from stemline.detect.model import Model, load_model
from stemline.errors import SettingsError, StemlineError
from stemline.gpu.detector import GpuDetector
from stemline.settings import DetectorSettings, SimulatorSettings
from stemline.simulator.belt import SimulatedBelt

log = logging.getLogger(__name__)

MOST_ON_EMPTY_BELT = 10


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
    tell("precision: %s", (cpu := CpuDetector(model)).precision)
    return Loaded(model, cpu, "cpu", reason)


def _count_on_drawn_belt(loaded: Loaded, leaves_per_metre: float, width_px: int) -> int:
    drawn = SimulatorSettings(width_px=width_px, leaves_per_metre=leaves_per_metre)
    strip = Strip.of(SimulatedBelt(drawn, 1.5).lines(0, TILE_PX))
    findings = loaded.detector.submit(strip, tile_lefts(width_px))().checked()
    return sum(map(len, findings.tiles)) + findings.overflow


def try_out(loaded: Loaded) -> None:
    """Warms the detector up. Raises for a model that would send the robot after nothing."""
    if _count_on_drawn_belt(loaded, 0, TILE_PX) > MOST_ON_EMPTY_BELT:
        raise SettingsError(f"model {loaded.model.path} finds stems all over an empty belt")


def finds_drawn_stems(loaded: Loaded) -> bool:
    return _count_on_drawn_belt(loaded, 25, 1024) > 0
