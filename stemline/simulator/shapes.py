"""The shape of one cured leaf, in millimetres: its flat outline, its midrib, and the way it has dried.

Every array has one value, or one row, for each step from the butt to the tip.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.random import Generator

from stemline.arrays import Floats
from stemline.simulator.noise import field, log_uniform, wobble

Kind = Literal["flat", "folded", "pleated", "twisted", "rolled", "broad"]
KIND_SHARES: dict[Kind, float] = {
    "flat": 0.16, "folded": 0.18, "pleated": 0.17, "twisted": 0.15, "rolled": 0.13, "broad": 0.21,
}  # fmt: skip
"""The first five are flue-cured leaves. `broad` is a cigar leaf."""


@dataclass(frozen=True)
class Shape:
    kind: Kind
    along_mm: Floats
    blade_mm: Floats  # (steps, 2): the width of the left and right half, when spread flat
    rib_mm: Floats  # half the width of the midrib
    path_mm: Floats  # how far the midrib lies to the right of the butt

    @property
    def length_mm(self) -> float:
        return float(self.along_mm[-1])


def any_kind(rng: Generator) -> Kind:
    return list(KIND_SHARES)[rng.choice(len(KIND_SHARES), p=list(KIND_SHARES.values()))]


def _rise(values: Floats, middle: float, width: float) -> Floats:
    """A smooth step from 0 to 1."""
    step: Floats = 0.5 + 0.5 * np.tanh((values - middle) / width)
    return step


def _blade(rng: Generator, kind: Kind, along: Floats, tail_mm: float) -> Floats:
    length, count, is_broad = along[-1], len(along), kind == "broad"
    bare_mm = log_uniform(rng, 12, 75 if is_broad else 150) * (rng.random() < 0.6)
    t = ((along - bare_mm) / (length - bare_mm - tail_mm)).clip(0, 1)
    if is_broad:
        aspect, base_taper, tip_taper = rng.uniform(0.42, 0.85), rng.uniform(0.55, 1.3), rng.uniform(0.35, 0.75)
    else:
        aspect, base_taper, tip_taper = rng.uniform(0.2, 0.46), rng.uniform(0.7, 2.2), rng.uniform(0.45, 1.25)
    if kind == "flat" and rng.random() < 0.5:  # from the top of the plant
        aspect, base_taper, tip_taper = rng.uniform(0.11, 0.25), rng.uniform(0.65, 1.3), rng.uniform(0.7, 1.5)
    profile = t**base_taper * (1 - t) ** tip_taper
    profile *= aspect * length / 2 / profile.max()
    if tail_mm:
        reach_mm, width_mm = tail_mm + rng.uniform(10, 50), rng.uniform(4, 20)
        tail = width_mm * ((length - along) / reach_mm).clip(0, 1) ** rng.uniform(0.3, 1.1) * (t > 0.6)
        profile = np.hypot(profile, tail * (1 + rng.uniform(0, 0.35) * wobble(rng, count, 24)))
    wing_mm, roughness = 15 * rng.random() ** 1.5 * (rng.random() < 0.7), log_uniform(rng, 0.015, 0.1)
    halves, ruffle_mm = [], rng.uniform(0, 2.5)
    for _ in range(2):
        wing = wing_mm * rng.uniform(0.2, 1.3) * _rise(along, bare_mm * rng.random(), log_uniform(rng, 4, 50)) * (1 - t)
        half = np.hypot(profile * rng.uniform(0.82, 1.12), wing * (1 + 0.3 * wobble(rng, count, 14)))
        half *= 1 + roughness * (wobble(rng, count, 9) + 0.4 * wobble(rng, count, 30))
        half += (half > 2) * rng.uniform(0, 0.9) * wobble(rng, count, 90)
        half += (half / 6).clip(0, 1) * ruffle_mm * t**3 * wobble(rng, count, 35)  # the thin blade near the tip curls
        if rng.random() < 0.3:  # stripped from the midrib, which leaves a shoulder
            half *= 1 - rng.uniform(0.5, 1) * (1 - _rise(along, rng.uniform(0.05, 0.4) * length, rng.uniform(1, 9)))
        if rng.random() < 0.2:  # a shred of wing that has dried into a lump
            half += rng.uniform(2, 10) * np.exp(-(((along - rng.uniform(12, 110)) / rng.uniform(4, 14)) ** 4))
        for _ in range(rng.poisson(0.7)):  # torn
            torn = (along - rng.uniform(0.25, 1) * length) * rng.choice((-1, 1))
            half *= 1 - rng.uniform(0.1, 0.55) * _rise(torn, 0, 2) * np.exp(-torn.clip(0) / rng.uniform(8, 70))
        halves.append(half.clip(0))
    return np.column_stack(halves)


def _midrib(rng: Generator, kind: Kind, along: Floats) -> Floats:
    count = len(along)
    half: Floats = log_uniform(rng, *((4, 11) if kind == "broad" else (5, 15))) / 2 * np.ones(count)
    half *= (1 - along / along[-1]) ** rng.uniform(0.8, 2.2) * (1 + rng.uniform(0, 0.14) * wobble(rng, count, 45))
    end = rng.random()
    if end < 0.25:  # swollen where it joined the plant
        half *= 1 + rng.uniform(0.1, 0.8) * np.exp(-along / rng.uniform(4, 16))
    elif end < 0.6:  # torn off at a slant, or shrunk
        half *= np.minimum(rng.uniform(0.35, 0.75) + along / log_uniform(rng, 6, 90), 1)
    return half


def _path(rng: Generator, kind: Kind, along: Floats, tail_mm: float) -> Floats:
    """The thick end bends in long arcs. The tip is limp, and kinks."""
    count, t = len(along), along / along[-1]
    bending = rng.uniform(0.1, 0.6) if kind in ("flat", "broad") else rng.uniform(0.4, 1.2)
    angle = bending * (
        rng.normal(0, 0.4) * (t - 0.5) + 0.09 * wobble(rng, count, 4) + 0.06 * t * wobble(rng, count, 12)
    )
    angle += bending * rng.normal(0, 0.4) * np.exp(-along / rng.uniform(30, 130))
    angle += rng.random() ** 3 * 0.3 * wobble(rng, count, 30) * np.exp(-along / 80)
    limp = _rise(along, along[-1] - tail_mm - 10, 25) * bending
    angle += limp * (rng.normal(0, 0.6) + rng.uniform(0, 0.6) * wobble(rng, count, 22))
    path: Floats = np.cumsum(np.tan(angle.clip(-1.1, 1.1))) * along[1]
    return path


def draw_shape(rng: Generator, kind: Kind, step_mm: float) -> Shape:
    length = rng.uniform(280, 500) if kind == "broad" else rng.uniform(360, 660)
    along = np.arange(0, length, step_mm)
    tail_mm = log_uniform(rng, 8, 35 if kind == "broad" else 85) * (rng.random() < (0.25 if kind == "broad" else 0.6))
    blade, rib, path = _blade(rng, kind, along, tail_mm), _midrib(rng, kind, along), _path(rng, kind, along, tail_mm)
    kept = len(along)
    if rng.random() < 0.3:  # the tip has broken off
        kept -= round(log_uniform(rng, 4, 70) / step_mm)
        distance = (kept - np.arange(len(along)))[:, None] * step_mm
        blade *= (distance / rng.uniform(1, 25, 2)).clip(0.02, 1) ** rng.uniform(0.3, 1, 2)
    return Shape(kind, along[:kept], blade[:kept], rib[:kept], path[:kept])


def draw_slopes(rng: Generator, shape: Shape, out_mm: Floats) -> Floats:
    """(2, steps, distances): the angle of each half against the belt, at each distance from the midrib.

    It is 0 where the blade lies flat and leads to the right, and pi where it leads to the left.
    """
    kind, along, count, step_mm = shape.kind, shape.along_mm, len(shape.along_mm), out_mm[1]
    t, size, is_open = along / shape.length_mm, (count, len(out_mm)), kind in ("flat", "broad")
    pleats = rng.uniform(*{"flat": (0.05, 0.5), "broad": (0.05, 0.4), "folded": (0.1, 0.7)}.get(kind, (0.7, 1.6)))
    gathered = pleats * (1 + 0.25 * wobble(rng, count, 4)).clip(0.3)
    gathered += rng.uniform(0, 1.2) * (rng.random() < 0.6) * (1 - _rise(t, rng.uniform(0.05, 0.4), 0.1))
    gathered += rng.uniform(0, 1.3) * (rng.random() < 0.4) * (kind != "broad") * _rise(t, rng.uniform(0.75, 0.95), 0.07)
    rolled = np.zeros(count)
    if kind == "rolled":
        opens = rng.uniform(0, 1) * (rng.random() < 0.7) * _rise(t, rng.uniform(0.35, 0.8), rng.uniform(0.03, 0.2))
        rolled = (1 - opens) * (1 + 0.2 * wobble(rng, count, 5)) / log_uniform(rng, 5, 24)
        gathered *= rng.uniform(0.2, 0.8)
    twist = 0.0 if is_open else rng.uniform(0, 0.4) * wobble(rng, count, 4)
    if kind == "twisted" or (not is_open and rng.random() < 0.25):
        for _ in range(rng.integers(1, 3)):
            twist = twist + rng.choice((-np.pi, np.pi)) * _rise(t, rng.uniform(0.3, 0.95), rng.uniform(0.05, 0.2))
    is_folded = kind == "folded" or (not is_open and rng.random() < 0.3)
    slopes = np.empty((2, *size), np.float32)
    for side, slope in enumerate(slopes):
        waves = field(rng, size, rng.uniform(7, 20) / step_mm, log_uniform(rng, 7, 22))
        slope[:] = gathered[:, None].astype(np.float32) * waves + np.outer(rolled * rng.choice((1, 1, -1)), out_mm)
        if side and is_folded:
            slope += (np.pi * rng.uniform(0.85, 1) + 0.2 * wobble(rng, count, 3))[:, None]
        if rng.random() < (0.2 if is_open else 0.5):  # the margin is turned over along a straight crease
            widest = shape.blade_mm[:, side].max()
            crease = widest * (rng.uniform(0.45, 0.95) + rng.normal(0, 0.9) * (t - rng.uniform(0.3, 0.8))).clip(0.2)
            slope += rng.choice((-3, 3, 3)) * ((out_mm - crease[:, None]).astype(np.float32) / 4).clip(0, 1)
    slopes[0] = np.pi - slopes[0]
    slopes += np.reshape(twist, (-1, 1))
    return slopes
