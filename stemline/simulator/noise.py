"""Smooth random fields, from which every texture and ragged edge is made."""

import cv2
import numpy as np
from numpy.random import Generator

from stemline.arrays import Floats


def field(rng: Generator, shape: tuple[int, ...], grain_px: float, stretch: float = 1.0) -> Floats:
    """Blobs about `grain_px` wide and `stretch` times as tall, with a deviation near 1."""
    height, width = shape[:2]
    coarse = (int(height / max(grain_px * stretch, 1)) + 2, int(width / max(grain_px, 1)) + 2)
    return cv2.resize(rng.standard_normal(coarse, np.float32), (width, height), interpolation=cv2.INTER_CUBIC)


def wobble(rng: Generator, count: int, bumps: int) -> Floats:
    """A curve of `count` values with about `bumps` bumps."""
    return field(rng, (1, count), count / bumps).ravel()


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
