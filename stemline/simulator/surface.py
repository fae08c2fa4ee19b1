"""The empty belt, and what the lamp and camera do to a picture of it."""

import cv2
import numpy as np
from numpy.random import Generator

from stemline.arrays import Floats, Image
from stemline.simulator.noise import field, log_uniform

BELTS_BGR = {
    "white": (226, 228, 226),
    "black": (34, 34, 36),
    "green": (78, 120, 44),
    "blue": (172, 108, 40),
    "grey": (128, 128, 126),
}


def any_belt_colour(rng: Generator) -> Floats:
    if rng.random() < 0.15:
        return rng.uniform(20, 235) + rng.normal(0, 25, 3)
    colour: Floats = rng.choice(list(BELTS_BGR.values())) * rng.uniform(0.8, 1.12) + rng.normal(0, 6, 3)
    return colour


def draw_belt(rng: Generator, shape: tuple[int, int], colour: Floats, mm_per_px: float, wear: float) -> Image:
    """Belt with stains, weave and scratches; `wear` runs from 0, new, to 1."""
    shade = 1 + 0.07 * wear * field(rng, shape, rng.uniform(60, 250) / mm_per_px)
    grain_px, stretch = log_uniform(rng, 2, 14) / mm_per_px, log_uniform(rng, 1, 30)
    shade += 0.05 * wear**2 * rng.random() * field(rng, shape, grain_px, stretch)
    belt = cv2.merge([cv2.convertScaleAbs(shade, alpha=float(level)) for level in colour.clip(0, 255)])
    area_m2 = shape[0] * shape[1] * mm_per_px**2 / 1e6
    for _ in range(rng.poisson(30 * wear * area_m2)):
        start = rng.uniform((0, 0), shape[::-1])
        run = rng.normal(0, (30, 70)) / mm_per_px * (8 if rng.random() < 0.08 else 1)
        points = start + np.outer((0, 0.5, 1), run) + rng.normal(0, 1.5, (3, 2)) * (rng.random() < 0.3)
        tone = (colour + rng.uniform(-70, 70)).clip(0, 255).tolist()
        width = max(1, round(rng.uniform(0.5, 2.8) / mm_per_px))
        cv2.polylines(belt, [points.astype(np.int32)], False, tone, width, cv2.LINE_AA)
    return belt


def draw_fixture(rng: Generator, picture: Image, mm_per_px: float) -> None:
    """A rail, seam or board with straight edges, which may be as brown as a leaf."""
    brown = np.array([0.35, 0.65, 1]) * rng.uniform(60, 210) + rng.uniform(0, 40)
    centre, angle = rng.uniform((0, 0), picture.shape[1::-1]), rng.uniform(0, 180)
    for _ in range(rng.integers(1, 4)):
        size = (rng.uniform(250, 1200) / mm_per_px, log_uniform(rng, 4, 90) / mm_per_px)
        corners = cv2.boxPoints((centre.tolist(), size, angle)).astype(np.int32)
        tone = brown * rng.uniform(0.7, 1.2) if rng.random() < 0.6 else np.full(3, rng.uniform(0, 240))
        cv2.fillPoly(picture, [corners], tone.tolist(), cv2.LINE_AA)
        centre, angle = centre + rng.normal(0, 30, 2) / mm_per_px, angle + rng.choice((0, 0, 4, 45, 90))


def lamp_profile(rng: Generator, width: int) -> Floats:
    """Each column's gain: the lamp's fall-off towards the edges, and the sensor's own streaks."""
    across = np.linspace(rng.uniform(-1, 1), rng.uniform(-1, 1), width)
    profile: Floats = (1 - rng.uniform(0, 0.3) * across**2) * rng.normal(1, rng.uniform(0, 0.015), width)
    return profile.astype(np.float32)


def photograph(rng: Generator, scene: Image, gain: Floats, noise: float) -> Image:
    """`gain` is (columns, 3): per column and channel."""
    grain = rng.integers(0, 256, scene.shape, np.uint8)  # even noise is far cheaper than normal noise
    lit = cv2.multiply(scene, np.repeat(gain[None], len(scene), axis=0), dtype=cv2.CV_32F)
    weight = noise / 74  # the deviation of `grain`
    return cv2.addWeighted(lit, 1, grain, weight, -127.5 * weight, dtype=cv2.CV_8U)
