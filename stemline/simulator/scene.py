"""Lays leaves on a picture of belt and says how much of each stem still shows."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from stemline.arrays import Floats, Image, Mask
from stemline.simulator.leaf import Leaf

BOX_MARGIN_MM = 6.0
"""A stem's box stands this far clear of the stem, so that a thin upright one still has some width."""


@dataclass(frozen=True)
class Placed:
    """A leaf and the affine map from its sprite to a picture's pixel centres."""

    leaf: Leaf
    matrix: Floats

    def apply(self, points: Floats) -> Floats:
        moved: Floats = points @ self.matrix[:, :2].T + self.matrix[:, 2]
        return moved

    def shifted(self, x: float, y: float) -> "Placed":
        return Placed(self.leaf, self.matrix + np.array([[0, 0, x], [0, 0, y]]))

    @property
    def has_stem(self) -> bool:
        return len(self.leaf.stem_axis) > 0

    @property
    def corners(self) -> Floats:
        height, width = self.leaf.bgra.shape[:2]
        return self.apply(np.array([(0, 0), (width, 0), (0, height), (width, height)]))

    def stem_geometry(self, mm_per_px: float) -> Floats:
        """Box, butt, base and the stem's own middle as x, y pairs, measured from the picture's corner."""
        outline, margin = self.apply(self.leaf.stem_outline), BOX_MARGIN_MM / mm_per_px
        ends = self.apply(self.leaf.stem_axis[[0, -1, len(self.leaf.stem_axis) // 2]])
        geometry: Floats = np.vstack([outline.min(0) - margin, outline.max(0) + margin, ends]) + 0.5
        return geometry


@dataclass(frozen=True)
class Shadow:
    depth: float
    blur_px: float
    offset_px: tuple[int, int] = (0, 0)


def place(rng: Generator, leaf: Leaf, at_px: Floats, mm_per_px: float, size: float = 1.0) -> Placed:
    """A random turn, mirror and narrowing that puts the stem's middle at `at_px`."""
    turn = rng.uniform(0, 2 * np.pi)
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    linear = rotation @ np.diag([rng.uniform(0.8, 1.1) * rng.choice((-1, 1)), 1]) * size * leaf.mm_per_px / mm_per_px
    middle = leaf.stem_axis.mean(0) if len(leaf.stem_axis) else np.array(leaf.bgra.shape[1::-1]) / 2
    return Placed(leaf, np.column_stack([linear, at_px - linear @ middle]))


def paint(picture: Image, leaves: Sequence[Placed], shadow: Shadow) -> Image:
    """Paint the leaves in order, and return which lies on top at each pixel: 1 for the first, 0 for none."""
    on_top = np.zeros(picture.shape[:2], np.uint16)
    reach = 3 * shadow.blur_px + max(map(abs, shadow.offset_px)) + 1
    for number, placed in enumerate(leaves, 1):
        corners = placed.corners
        x0, y0 = np.maximum(corners.min(0) - reach, 0).astype(int)
        x1, y1 = np.minimum(corners.max(0) + reach, picture.shape[1::-1]).astype(int)
        if x1 <= x0 or y1 <= y0:
            continue
        sprite = cv2.warpAffine(placed.leaf.bgra, placed.shifted(-x0, -y0).matrix, (int(x1 - x0), int(y1 - y0)))
        alpha = cv2.extractChannel(sprite, 3)
        shift = np.array([[1, 0, shadow.offset_px[0]], [0, 1, shadow.offset_px[1]]], np.float32)
        cast = cv2.warpAffine(alpha, shift, alpha.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
        lit = cv2.convertScaleAbs(cv2.GaussianBlur(cast, (0, 0), shadow.blur_px), alpha=-shadow.depth, beta=255)
        showing = cv2.cvtColor(cv2.multiply(lit, 255 - alpha, scale=1 / 255), cv2.COLOR_GRAY2BGR)
        beneath = cv2.multiply(picture[y0:y1, x0:x1], showing, scale=1 / 255)
        picture[y0:y1, x0:x1] = cv2.add(beneath, cv2.cvtColor(sprite, cv2.COLOR_BGRA2BGR))
        on_top[y0:y1, x0:x1][alpha > 100] = number
    return on_top


def showing(placed: Placed, number: int, on_top: Image) -> Mask:
    """For each point of a stem's axis, whether it is in the picture with no later leaf over it."""
    points = placed.apply(placed.leaf.stem_axis).round().astype(int)
    inside = np.asarray(((points >= 0) & (points < on_top.shape[::-1])).all(1))
    inside[inside] = on_top[points[inside, 1], points[inside, 0]] <= number
    return inside
