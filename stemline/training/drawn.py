"""Training pictures from the simulator: crowded crops of many leaves, belts, lights and lenses."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from stemline.arrays import Floats, Image
from stemline.belt.tiling import PADDING
from stemline.simulator.leaf import Leaf, draw_leaf, draw_scrap
from stemline.simulator.noise import log_uniform
from stemline.simulator.scene import Placed, Shadow, paint, place, showing
from stemline.simulator.shapes import Kind
from stemline.simulator.surface import any_belt_colour, draw_belt, draw_fixture, lamp_profile, photograph

MM_PER_PX = 1.5
MAP_STRIDE = 4
KIND_SHARES: dict[Kind, float] = {
    "tobacco": 0.23, "oval": 0.13, "heart": 0.2, "round": 0.11, "kite": 0.1, "lance": 0.12, "lobed": 0.11,
}  # fmt: skip
STOCK_LEAVES = 1500
RECENT_SCENES = 2000
USES_PER_SCENE = 3
"""Laying out a scene costs a third of learning from it, so each is shown again, turned and relit."""


@dataclass(frozen=True)
class Sample:
    picture: Image
    points: Floats  # (stems, 4, 2): the box's two corners, butt, base
    visible: Floats  # the share of each stem that shows
    maps: Image  # at MAP_STRIDE: where stems show, and where one leaf ends over another or the belt


def _any_leaf(rng: Generator) -> Leaf:
    """Drawn fine and then shrunk, as a camera's picture is."""
    kind = list(KIND_SHARES)[rng.choice(len(KIND_SHARES), p=list(KIND_SHARES.values()))]
    leaf = draw_leaf(rng, kind, MM_PER_PX / 2)
    small = cv2.resize(leaf.bgra, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return Leaf(small, MM_PER_PX, leaf.stem_outline / 2 - 0.25, leaf.stem_axis / 2 - 0.25)


def _tip(leaf: Leaf) -> Floats:
    last_row = np.flatnonzero(leaf.bgra[..., 3].any(1))[-1]
    return np.array([leaf.bgra[last_row, :, 3].argmax(), last_row])


def _lay_out(rng: Generator, side_px: int, stock: list[Leaf], scraps: list[Leaf]) -> list[Placed]:
    """Some leaves lie with the stem in view, others with only a margin, or a tip that could pass for a stem."""
    spots = [*rng.uniform(10, side_px - 10, (rng.integers(1, 6), 2))]
    spots += [*rng.uniform(-200, side_px + 200, (rng.integers(0, 3), 2))]
    if rng.random() < 0.15:
        spots.append(spots[0] + rng.normal(0, 14, 2))
    leaves = [place(rng, stock[rng.integers(len(stock))], spot, MM_PER_PX, rng.uniform(0.85, 1.08)) for spot in spots]
    for spot in rng.uniform(0, side_px, (rng.integers(0, 4), 2)):
        placed = place(rng, stock[rng.integers(len(stock))], spot, MM_PER_PX, rng.uniform(0.85, 1.2))
        leaves.append(placed.shifted(*(spot - placed.apply(_tip(placed.leaf)))))
    for spot in rng.uniform(0, side_px, (rng.poisson(0.7), 2)):
        leaves.append(place(rng, scraps[rng.integers(len(scraps))], spot, MM_PER_PX))
    # Big leaves tend to go beneath, which gives many stems that lie on a blade.
    return sorted(leaves, key=lambda placed: -np.log(placed.leaf.bgra.size) + rng.normal(0, 1.2))


def _scene(rng: Generator, side_px: int, stock: list[Leaf], scraps: list[Leaf]) -> Sample:
    picture = draw_belt(rng, (side_px, side_px), any_belt_colour(rng), MM_PER_PX, rng.random())
    if rng.random() < 0.1:
        draw_fixture(rng, picture, MM_PER_PX)
    leaves = _lay_out(rng, side_px, stock, scraps)
    x, y = (rng.integers(-2, 3, 2) * (rng.random() < 0.4)).tolist()
    on_top = paint(picture, leaves, Shadow(rng.triangular(0, 0.55, 0.8), rng.uniform(0.8, 2.6), (x, y)))
    if rng.random() < 0.06:
        edge = rng.integers(side_px // 2, side_px)
        picture[edge:], on_top[edge:] = PADDING, len(leaves) + 1
    stems = np.zeros_like(on_top)
    points, visible = [], []
    for number, placed in enumerate(leaves, 1):
        if placed.has_stem and (share := showing(placed, number, on_top).mean()) > 0:
            points.append(placed.stem_geometry(MM_PER_PX).clip(0, side_px))
            visible.append(share)
            cv2.polylines(stems, [placed.apply(placed.leaf.stem_axis).round().astype(np.int32)], False, number, 3)
    edges = cv2.morphologyEx(on_top, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    maps: Image = np.dstack([(stems >= on_top) & (stems > 0), edges > 0]).astype(np.uint8) * 255
    maps = cv2.resize(maps, None, fx=1 / MAP_STRIDE, fy=1 / MAP_STRIDE, interpolation=cv2.INTER_AREA)
    return Sample(picture, np.array(points, np.float32).reshape(-1, 4, 2), np.array(visible, np.float32), maps)


def _turn(rng: Generator, sample: Sample) -> Sample:
    picture, maps, points = sample.picture, sample.maps, sample.points.copy()
    if rng.random() < 0.5:
        picture, maps, points = cv2.transpose(picture), cv2.transpose(maps), points[..., ::-1]
    for axis in (0, 1):
        if rng.random() < 0.5:
            picture, maps = cv2.flip(picture, 1 - axis), cv2.flip(maps, 1 - axis)
            points[..., axis] = len(picture) - points[..., axis]
    points[:, :2] = np.sort(points[:, :2], axis=1)
    return Sample(picture, points, sample.visible, maps)


def _relight(rng: Generator, picture: Image) -> Image:
    if rng.random() < 0.25:
        picture = cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.3, 0.9), sigmaY=rng.uniform(0.3, 1.3))
    elif rng.random() < 0.5:
        picture = cv2.addWeighted(picture, 1.5, cv2.blur(picture, (3, 3)), -0.5, 0)
    tint = rng.normal(1, 0.05, 3) * log_uniform(rng, 0.65, 1.25)
    gain = np.outer(lamp_profile(rng, len(picture)), tint).astype(np.float32)
    picture = photograph(rng, picture, gain, log_uniform(rng, 0.7, 6))
    if rng.random() < 0.12:
        picture = cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    return picture


class Studio:
    """A seeded stock of leaves, which grows from a few and is then renewed leaf by leaf."""

    def __init__(self, *seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._stock = [_any_leaf(self._rng) for _ in range(10)]
        self._scraps = [draw_scrap(self._rng, MM_PER_PX) for _ in range(100)]

    def samples(self, side_px: int, uses_per_scene: int = USES_PER_SCENE) -> Iterator[Sample]:
        rng = self._rng
        recent: list[Sample] = []
        while True:
            if rng.random() < (0.3 if len(self._stock) < STOCK_LEAVES else 0.025):
                self._stock = [*self._stock, _any_leaf(rng)][-STOCK_LEAVES:]
            recent = [*recent, _scene(rng, side_px, self._stock, self._scraps)][-RECENT_SCENES:]
            for index in (-1, *rng.integers(len(recent), size=uses_per_scene - 1)):
                turned = _turn(rng, recent[index])
                yield Sample(_relight(rng, turned.picture), turned.points, turned.visible, turned.maps)
