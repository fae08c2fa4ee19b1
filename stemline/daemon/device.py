"""Chooses between the GPU and the CPU, and says why."""

import logging
from dataclasses import dataclass
from threading import Event
from typing import Self

from stemline.belt.detections import Detector
from stemline.detect.cpu import CpuDetector
from stemline.detect.model import Model, load_model
from stemline.errors import StemlineError
from stemline.gpu.detector import GpuDetector
from stemline.settings import DetectorSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loaded:
    model: Model
    detector: Detector
    device: str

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
            return Loaded(model, detector, "gpu")
    tell("device: cpu, %s", reason)
    return Loaded(model, CpuDetector(model), "cpu")
