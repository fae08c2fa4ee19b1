"""The colours and markings of cured tobacco."""

import cv2
import numpy as np
from numpy.random import Generator

from stemline.arrays import Floats
from stemline.simulator.noise import field, log_uniform

DARK_BROWN_BGR = np.array((28, 42, 72), np.float32)
PALE = np.array((0.55, 0.77, 1), np.float32)


def cured_colour(rng: Generator, is_dark: bool) -> Floats:
    """From lemon through orange to dark brown, and sometimes greenish."""
    red = rng.uniform(62, 150) if is_dark else rng.uniform(140, 232)
    green = rng.uniform(0.75, 0.98) if rng.random() < 0.06 else rng.triangular(0.5, 0.6, 0.8)
    return np.array((rng.uniform(0.1, 0.4) + 0.06 * is_dark, green, 1), np.float32) * np.float32(red)


def pale(colour: Floats) -> Floats:
    """The same leaf where it is bleached, or on its underside."""
    paler: Floats = PALE * min(colour[2] * 1.2 + 20, 245)
    return paler


def draw_veins(rng: Generator, shape: tuple[int, int], mm_per_px: float) -> Floats:
    """Half a flat blade, from 0 to 1, with the midrib in column 0. Veins open away from the butt, in row 0."""
    plane, share = np.zeros(shape, np.uint8), np.linspace(0, 1, 8)
    count, angle, curl = rng.integers(7, 15), rng.uniform(0.5, 1.15), rng.uniform(0, 0.5)
    for start in (np.arange(count) + rng.uniform(0, 0.7, count)) / count * shape[0]:
        turn = (angle + rng.normal(0, 0.07, len(share)) - curl * share).clip(0.25)
        vein = np.cumsum(np.column_stack([np.sin(turn), np.cos(turn)]) * (share[:, None] > 0), 0) * shape[1] / 4
        points = (vein + np.array([0, start])).astype(np.int32)
        strength = rng.uniform(110, 255)
        cv2.polylines(plane, [points], False, 0.7 * strength, 1, cv2.LINE_AA)
        cv2.polylines(plane, [points[:3]], False, strength, round(rng.uniform(1, 1.9) / mm_per_px) or 1, cv2.LINE_AA)
    return plane.astype(np.float32) / 255


def mix(picture: Floats, colour: Floats, share: Floats) -> Floats:
    """Towards `colour`, by each pixel's share."""
    share = share.clip(0, 1).astype(np.float32, copy=False)
    mixed: Floats = cv2.blendLinear(picture, filled(share.shape, colour), 1 - share, share)
    return mixed


def filled(shape: tuple[int, ...], colour: Floats) -> Floats:
    return np.repeat(np.tile(colour.astype(np.float32), (1, shape[1], 1)), shape[0], axis=0)


def draw_blade_colours(rng: Generator, shape: tuple[int, ...], colour: Floats, mm_per_px: float) -> Floats:
    """BGR, with patches, freckles and blemishes."""

    def noise(low_mm: float, high_mm: float, stretch: float = 1) -> Floats:
        return field(rng, shape, log_uniform(rng, low_mm, high_mm) / mm_per_px, stretch)

    brown = (colour * rng.uniform(0.45, 0.75) * np.array((1.2, 0.85, 1))).astype(np.float32)
    browning = rng.uniform(0, 0.35) * (noise(30, 120, 2) + 0.5 * noise(8, 20, 2) + 0.3).clip(0)
    if rng.random() < 0.6:
        browning += rng.uniform(0.2, 0.9) * (noise(2, 5) - rng.uniform(0.5, 1.4)).clip(0, 1)
    picture = mix(filled(shape, colour), brown, browning)
    if rng.random() < 0.22:  # scorched or bleached in patches
        patches = noise(15, 45, 2.5) + 0.5 * noise(4, 9)
        picture = mix(picture, pale(colour), (patches - rng.uniform(0, 1)).clip(0, 1) * rng.uniform(0.2, 0.9))
        picture = mix(picture, brown, (-patches - rng.uniform(0, 1)) * 2)
    if rng.random() < 0.3:
        picture = mix(picture, DARK_BROWN_BGR, (noise(7, 18, 1.5) + 0.3 * noise(3, 5) - rng.uniform(2, 2.7)) * 6)
    return picture


def draw_wrinkles(rng: Generator, shape: tuple[int, ...], mm_per_px: float) -> Floats:
    """Light and shade, around 1."""
    shade = 1 + log_uniform(rng, 0.01, 0.09) * field(rng, shape, rng.uniform(1.5, 4) / mm_per_px, rng.uniform(1, 2))
    shade += log_uniform(rng, 0.01, 0.08) * field(rng, shape, rng.uniform(6, 16) / mm_per_px)
    shade += log_uniform(rng, 0.01, 0.11) * field(rng, shape, rng.uniform(2, 6) / mm_per_px, rng.uniform(4, 14))
    lines = field(rng, shape, rng.uniform(7, 22) / mm_per_px, log_uniform(rng, 0.7, 6))
    shade -= 0.3 * rng.random() ** 2 * (1 - 7 * np.abs(lines)).clip(0)
    return shade
