"""Makes a model from the simulator alone: anchors, training, export and the score threshold."""

import io
import logging
import warnings
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from tqdm import tqdm

from stemline.atomic import write_atomically
from stemline.belt.tiling import TILE_PX
from stemline.detect.card import ANCHORS_PER_CELL, STRIDES, Card
from stemline.detect.cpu import CpuDetector
from stemline.detect.model import INPUT, OUTPUTS, Model, open_model, seal
from stemline.errors import StemlineError
from stemline.training.drawn import MM_PER_PX, Sample, Studio
from stemline.training.fit import fit
from stemline.training.loss import CENTRE_STRETCH, CLEAR
from stemline.training.network import Network

log = logging.getLogger(__name__)

HIT_PX = 10.0
FALSE_PICK_COST = 2
"""In misses: a missed stem only rides on, while a false pick has the robot grip a blade or the belt."""
THRESHOLDS = np.arange(0.2, 0.8, 0.01)


def fit_anchors(samples: list[Sample]) -> tuple[tuple[float, float], ...]:
    """k-means on the logarithms of box sizes, smallest first."""
    boxes = np.concatenate([sample.points[sample.visible >= CLEAR] for sample in samples])
    sizes = np.log(boxes[:, 1] - boxes[:, 0])
    cv2.setRNGSeed(0)
    count, rounds = ANCHORS_PER_CELL * len(STRIDES), (cv2.TERM_CRITERIA_MAX_ITER, 100, 0)
    labels = np.zeros(len(sizes), np.int32)
    centres = cv2.kmeans(sizes, count, labels, rounds, 5, cv2.KMEANS_PP_CENTERS)[2]
    return tuple((round(w, 1), round(h, 1)) for w, h in np.exp(centres[centres.sum(1).argsort()]).tolist())


def export(network: Network) -> onnx.ModelProto:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(
            network,
            (torch.zeros((1, TILE_PX, TILE_PX, 3), dtype=torch.uint8),),
            buffer,  # type: ignore[arg-type]
            input_names=[INPUT],
            output_names=list(OUTPUTS),
            dynamic_axes={name: {0: "batch"} for name in (INPUT, *OUTPUTS)},
            opset_version=17,
            dynamo=False,
        )
    return onnx.load_model_from_string(buffer.getvalue())


def best_threshold(model: Model, samples: list[Sample]) -> float:
    """The score at which misses and false picks together cost least."""
    detector = CpuDetector(model.with_threshold(THRESHOLDS[0]))
    errors = np.zeros(len(THRESHOLDS))
    for sample in tqdm(samples, "choosing the threshold", unit="tile", mininterval=5):
        found = detector.submit(sample.picture, (0,))().tiles[0]
        stems = list(zip(sample.points[:, :2].mean(1), sample.visible, strict=True))
        for centre, score in zip(found.centre, found.score, strict=True):
            misses = [np.hypot(*(centre - at)) / (1 if visible >= CLEAR else 2.5) for at, visible in stems]
            if min(misses, default=np.inf) > HIT_PX:
                errors += FALSE_PICK_COST * (score >= THRESHOLDS)
            elif stems.pop(int(np.argmin(misses)))[1] >= CLEAR:
                errors += score < THRESHOLDS
    detector.close()
    return round(float(THRESHOLDS[errors <= 1.02 * errors.min()].mean()), 2)


def train_on_simulator(out: Path, steps: int, seed: int) -> None:
    if out.is_dir() or not out.parent.is_dir():
        raise StemlineError(f"--out {out} must name a file in a folder that exists")
    held_out = Studio(seed, steps + 1).samples(TILE_PX, uses_per_scene=1)
    count = int(np.clip(steps // 10, 30, 1500))
    samples = list(tqdm(islice(held_out, count), "drawing validation tiles", count, unit="tile", mininterval=5))
    card = Card(
        classes=("stem",),
        anchors=fit_anchors(samples),
        centre_stretch=CENTRE_STRETCH,
        mm_per_px=MM_PER_PX,
        score_threshold=0.5,
        trained_on=f"the simulator, {steps} steps, seed {seed}",
    )
    checkpoint = out.with_name(f"{out.name}.checkpoint")
    graph = export(fit(card, steps, seed, checkpoint))
    threshold = best_threshold(open_model(out, seal(graph, card)), samples)
    write_atomically(out, seal(graph, card.model_copy(update={"score_threshold": threshold})))
    checkpoint.unlink()
    log.info("wrote %s, with a score threshold of %.2f", out, threshold)
