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
    if rng.random() < 0.12:
        return rng.uniform(20, 235) + rng.normal(0, 25, 3)
    if rng.random() < 0.15:  # canvas, or a belt that tobacco has stained
        blue = rng.uniform(0.4, 0.85)
        return np.asarray(np.array([blue, blue + (1 - blue) * rng.uniform(0.3, 0.6), 1]) * rng.uniform(140, 235))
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


def with_weave(rng: Generator, belt: Image, mm_per_px: float) -> Image:
    """The threads and creases of cloth."""
    shape, grain_px, strength = belt.shape[:2], rng.uniform(1.5, 5) / mm_per_px, rng.uniform(0.01, 0.05)
    shade = 1 + strength * (field(rng, shape, grain_px, 12) + field(rng, shape[::-1], grain_px, 12).T)
    shade += rng.uniform(0, 0.06) * np.abs(field(rng, shape, rng.uniform(40, 150) / mm_per_px, log_uniform(rng, 1, 5)))
    return np.asarray(cv2.convertScaleAbs(belt * shade[..., None]))


def draw_seam(rng: Generator, belt: Image, mm_per_px: float) -> None:
    """The joint of the belt: a glued line, a zigzag or a row of metal clips."""
    pitch_px, half_px = rng.uniform(6, 30) / mm_per_px, rng.uniform(5, 40) * (rng.random() < 0.65) / mm_per_px
    x = np.arange(0, belt.shape[1] + pitch_px, pitch_px)
    y = rng.uniform(0, len(belt)) + rng.normal(0, 0.15) * x
    above, below = (np.column_stack([x, y + side * half_px]).astype(np.int32) for side in (-1, 1))
    lines = [np.where(np.arange(len(x))[:, None] % 2, above, below)]
    if rng.random() < 0.4:
        lines = [(above + below) // 2, *np.stack([above, below], 1)]
    tone = (belt[0, 0] * rng.uniform(0.3, 0.8) if rng.random() < 0.7 else np.full(3, 200.0)).tolist()
    cv2.polylines(belt, lines, False, tone, max(1, round(rng.uniform(1, 6) / mm_per_px)), cv2.LINE_AA)


def draw_fixture(rng: Generator, picture: Image, mm_per_px: float) -> None:
    """Rails, boards and struts that meet at corners. They may be as brown as a leaf and as thin as a stem."""
    brown = np.array([0.35, 0.65, 1]) * rng.uniform(60, 210) + rng.uniform(0, 40)
    size = np.array(picture.shape[1::-1])
    corner = rng.beta(0.4, 0.4, 2) * size  # mostly near an edge, where the end of a rail looks most like a stem
    angle = np.arctan2(*(size / 2 - corner)[::-1]) + rng.normal(0, 0.8)
    for _ in range(rng.integers(2, 7)):
        along, aside = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) / mm_per_px
        run, edge = along * log_uniform(rng, 60, 900), corner
        for _ in range(rng.integers(1, 6)):  # its faces, gaps and glints lie side by side
            across = aside * log_uniform(rng, 2, 60)
            outline = edge + np.array([0 * run, run, run + across * rng.choice((0, 1, 1, 1)), across])
            tone = brown * rng.uniform(0.45, 1.25) if rng.random() < 0.6 else np.full(3, 240 * rng.random() ** 3)
            cv2.fillPoly(picture, [outline.astype(np.int32)], tone.tolist(), cv2.LINE_AA)
            if rng.random() < 0.25:
                cv2.polylines(picture, [outline.astype(np.int32)], False, (tone / 3).tolist(), 1, cv2.LINE_AA)
            edge = edge + across
        corner = (corner + run * rng.integers(2) + rng.normal(0, 12, 2) / mm_per_px).clip(0, size)
        angle += np.radians(rng.choice((0, 5, 45, 90, 135, 180))) * rng.choice((-1, 1))
    shade = 1 + rng.uniform(0, 0.1) * field(rng, picture.shape[:2], log_uniform(rng, 4, 60) / mm_per_px)
    picture[:] = cv2.convertScaleAbs(cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.3, 1.3)) * shade[..., None])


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
