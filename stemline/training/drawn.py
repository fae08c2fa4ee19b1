"""Training pictures from the simulator: crowded crops of many leaves, belts, lights and lenses."""

from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from stemline.arrays import Floats, Image
from stemline.belt.tiling import PADDING
from stemline.simulator.leaf import Leaf, draw_leaf, draw_scrap
from stemline.simulator.scene import Placed, Shadow, paint, place, showing
from stemline.simulator.shapes import Kind
from stemline.simulator.surface import any_belt_colour, draw_belt, draw_fixture
from stemline.training.sample import MAP_STRIDE, Sample, relight, turn

MM_PER_PX = 1.5
KIND_SHARES: dict[Kind, float] = {
    "tobacco": 0.23, "oval": 0.12, "heart": 0.18, "round": 0.09, "kite": 0.09, "lance": 0.19, "lobed": 0.1,
}  # fmt: skip
STOCK_LEAVES = 1500
RECENT_SCENES = 2000
USES_PER_SCENE = 3
"""Laying out a scene costs a third of learning from it, so each is shown again, turned and relit."""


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
    if rng.random() < 0.3:
        spots.append(spots[0] + rng.normal(0, 14, 2))
    leaves = [place(rng, stock[rng.integers(len(stock))], spot, MM_PER_PX, rng.uniform(0.85, 1.08)) for spot in spots]
    for spot in rng.uniform(0, side_px, (rng.integers(1, 4), 2)):
        placed = place(rng, stock[rng.integers(len(stock))], spot, MM_PER_PX, rng.uniform(0.85, 1.2))
        leaves.append(placed.shifted(*(spot - placed.apply(_tip(placed.leaf)))))
    for spot in rng.uniform(0, side_px, (rng.poisson(0.7), 2)):
        leaves.append(place(rng, scraps[rng.integers(len(scraps))], spot, MM_PER_PX))
    # Big leaves tend to go beneath, which gives many stems that lie on a blade.
    return sorted(leaves, key=lambda placed: -np.log(placed.leaf.bgra.size) + rng.normal(0, 1.2))


def _scene(rng: Generator, side_px: int, stock: list[Leaf], scraps: list[Leaf]) -> Sample:
    picture = draw_belt(rng, (side_px, side_px), any_belt_colour(rng), MM_PER_PX, rng.random())
    leaves = _lay_out(rng, side_px, stock, scraps)
    if rng.random() < 0.2:
        draw_fixture(rng, picture, MM_PER_PX)
        leaves = leaves[-rng.integers(1, len(leaves) + 1) :]  # or they would hide it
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
    geometry = np.array(points, np.float32).reshape(-1, 5, 2)
    return Sample(picture, geometry, np.array(visible, np.float32), np.zeros(len(visible), np.int64), maps)


def drawn_samples(side_px: int, *seed: int, uses_per_scene: int = USES_PER_SCENE) -> Iterator[Sample]:
    """From a stock of leaves that grows from a few and is then renewed leaf by leaf."""
    rng = np.random.default_rng([side_px, *seed])
    stock, scraps = [_any_leaf(rng) for _ in range(10)], [draw_scrap(rng, MM_PER_PX) for _ in range(100)]
    recent: list[Sample] = []
    while True:
        if rng.random() < (0.3 if len(stock) < STOCK_LEAVES else 0.025):
            stock = [*stock, _any_leaf(rng)][-STOCK_LEAVES:]
        recent = [*recent, _scene(rng, side_px, stock, scraps)][-RECENT_SCENES:]
        for index in (-1, *rng.integers(len(recent), size=uses_per_scene - 1)):
            turned = turn(rng, recent[index])
            yield replace(turned, picture=relight(rng, turned.picture))
