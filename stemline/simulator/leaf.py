"""Draws one cured leaf: a flat blade is folded about its midrib in three dimensions, and seen from above."""

import cv2
import numpy as np
from numpy.random import Generator

from stemline.arrays import Floats
from stemline.simulator.noise import field, log_uniform, wobble
from stemline.simulator.shapes import Kind, Shape, draw_shape, draw_slopes
from stemline.simulator.sprite import Sprite, premultiplied
from stemline.simulator.texture import (
    DARK_BROWN_BGR,
    cured_colour,
    draw_blade_colours,
    draw_veins,
    draw_wrinkles,
    mix,
    pale,
)

STEM_MM = (50, 120)
"""The stem is the bare stalk, but never shorter or longer than this."""
BARE_MM = 10
"""The stalk counts as bare while the leaf is at most this much wider than its midrib."""
AXIS_POINTS = 33
BORDER_MM = 10


def _fold(rng: Generator, shape: Shape, mm_per_px: float) -> tuple[Floats, Floats]:
    """Planes of cover, height, veins and underside, as seen from above; and the midrib's column in each row."""
    out_mm = np.arange(0, shape.blade_mm.max() + 2 * mm_per_px, mm_per_px, dtype=np.float32)
    slopes = draw_slopes(rng, shape, out_mm)
    cosines = np.cos(slopes)
    is_blade = out_mm < shape.blade_mm.T[..., None]
    path = (shape.path_mm / mm_per_px).astype(np.float32)
    x = (cosines.cumsum(2) - cosines + path[:, None])[is_blade]
    height = np.sin(slopes).cumsum(2)[is_blade] * mm_per_px
    veins = np.stack([draw_veins(rng, slopes.shape[1:], mm_per_px) for _ in range(2)])[is_blade]
    cosines[0] *= -1
    left = min(x.min(), path.min()) - BORDER_MM / mm_per_px
    size = (len(path), int(max(x.max(), path.max()) + BORDER_MM / mm_per_px - left) + 2)
    rows = np.repeat(np.tile(np.arange(size[0]), 2), is_blade.sum(2).ravel())
    # A depth buffer. Each point's height, veins and side are packed into one number, with the height first.
    packed = ((height + 512) * 16).astype(np.int32) << 9 | (veins * 255).astype(np.int32) << 1 | (cosines < 0)[is_blade]
    top = np.zeros(size, np.int32)
    np.maximum.at(top.ravel(), rows * size[1] + (x - left + 0.5).astype(int), packed)
    planes = [top > 0, ((top >> 9) - 512 * 16) * (top > 0) / 16, (top >> 1 & 255) / 255, top & 1]
    return np.array(planes, np.float32), path - left


def _blade_shade(rng: Generator, height: Floats, veins: Floats, cover: Floats, mm_per_px: float) -> Floats:
    """Slopes face a lamp or turn from it, and the bottoms of folds are dark."""

    def blurred(plane: Floats, sigma_mm: float) -> Floats:
        return cv2.blur(plane, (2 * round(1.5 * sigma_mm / mm_per_px) + 1,) * 2)

    around = blurred(height, 3) / (blurred(cover, 3) + 1e-4)
    surface = np.where(cover > 0, height, around) - blurred(veins, 2) * rng.uniform(0, 6)
    down, right = np.gradient(blurred(surface, 0.8), mm_per_px)
    shade = draw_wrinkles(rng, height.shape, mm_per_px)
    shade *= 1 + log_uniform(rng, 0.04, 0.3) * np.tanh(rng.normal() * right + rng.normal(0, 0.7) * down)
    shade *= 1 - log_uniform(rng, 0.1, 0.6) * np.tanh((around - surface).clip(0) / rng.uniform(1.5, 5))
    shade *= 1 + veins * (rng.uniform(0, 0.35) if rng.random() < 0.25 else -0.55 * rng.random() ** 1.5)
    return shade


def _rib_colour(rng: Generator, blade_colour: Floats) -> Floats:
    towards, most = (pale(blade_colour), 0.9) if rng.random() < 0.2 else (DARK_BROWN_BGR * rng.uniform(0.6, 1.2), 1)
    colour: Floats = blade_colour + most * rng.random() * (towards - blade_colour)
    return colour


def _stem(shape: Shape, cover: Floats, rib_px: Floats, mm_per_px: float) -> tuple[Floats, Floats]:
    """Its outline, and its axis from butt to base."""
    blade_mm = cv2.blur(cover.sum(1, keepdims=True), (1, round(25 / mm_per_px))).ravel() * mm_per_px
    run_mm = np.cumsum(np.hypot(np.gradient(rib_px), 1)) * mm_per_px
    length_mm = np.clip(run_mm[np.argmax(blade_mm > 2 * shape.rib_mm + BARE_MM)], *STEM_MM)
    rows = np.interp(np.linspace(0, length_mm, AXIS_POINTS), run_mm, np.arange(len(run_mm)))
    axis = np.column_stack([rib_px[rows.astype(int)], rows])
    half = np.outer(shape.rib_mm[rows.astype(int)] / mm_per_px, (1, 0))
    return np.vstack([axis - half, axis + half]), axis


def draw_leaf(rng: Generator, kind: Kind, mm_per_px: float) -> Sprite:
    shape = draw_shape(rng, kind, mm_per_px)
    (cover, height, veins, underside), rib_px = _fold(rng, shape, mm_per_px)
    size, along = cover.shape, (shape.along_mm / shape.length_mm).astype(np.float32)[:, None]
    aside_mm = (np.arange(size[1], dtype=np.float32) - rib_px[:, None]) * np.float32(mm_per_px)
    rib_mm = shape.rib_mm.astype(np.float32)[:, None]
    rib = ((rib_mm - np.abs(aside_mm)) / mm_per_px + 0.5).clip(0, 1) * (rib_mm / 0.6).clip(0, 1)

    colour = cured_colour(rng, rng.random() < (0.8 if kind == "broad" else 0.2))
    picture = draw_blade_colours(rng, size, colour, mm_per_px)
    picture = mix(picture, pale(colour), underside * 0.7 * rng.random() ** 2)
    shade = _blade_shade(rng, height, veins, cover, mm_per_px)
    shade *= 1 + rng.normal(0, 0.12) * (along - 0.5) - 0.4 * rng.random() ** 2 * along**10

    if rng.random() < 0.6:  # the blade is gathered at the butt, and its creases fan out from there
        ahead_mm = along * np.float32(shape.length_mm) + np.float32(rng.uniform(0, 40))
        ray = (np.arctan2(aside_mm, ahead_mm) * 100 + 160).astype(int)
        shade *= 1 + rng.uniform(0.03, 0.2) * np.exp(-ahead_mm / rng.uniform(60, 200)) * wobble(rng, 320, 45)[ray]
    crinkles = field(rng, size, rng.uniform(2, 5) / mm_per_px, rng.uniform(0.5, 1.5))
    shade *= 1 + rng.uniform(0, 0.14) * along**6 * crinkles

    # The blade may hide the midrib, or have the same colour and wrinkles.
    exposed = 1 - cover * ((height - rng.uniform(3, 25)) / 4).clip(0, 1)
    strength = min(rng.uniform(-0.1, 1.5), 1) * (1 + rng.uniform(0, 0.5) * wobble(rng, size[0], 9)).clip(0, 1)
    showing = (rib * exposed * strength[:, None] * (1 - along * rng.uniform(0, 1.6)).clip(0)).clip(0, 1)
    picture = mix(picture, _rib_colour(rng, colour), showing)
    if rng.random() < 0.3:  # the cut end has dried dark or pale
        end = np.exp(-((along * shape.length_mm / log_uniform(rng, 5, 60)) ** 2)) * np.ones(size[1], np.float32)
        picture = mix(picture, DARK_BROWN_BGR if rng.random() < 0.7 else pale(colour), end * rng.uniform(0.3, 0.9))
    across = aside_mm / (rib_mm + 1)
    ridge = np.exp(-(across**2)) * (rng.normal(0, 0.3) * across - rng.uniform(0, 0.45) * across**2)
    shade *= 1 + ridge * exposed * (rib_mm / 2).clip(0, 1)

    if rng.random() < 0.3:  # holes
        holes = field(rng, size, rng.uniform(14, 40) / mm_per_px) + 0.3 * field(rng, size, 5 / mm_per_px)
        cover = cover * (holes < rng.uniform(1.8, 2.6))
    alpha = np.maximum(cv2.GaussianBlur(cover, (3, 3), 0.6), rib)
    margin = (2 - 2 * cv2.GaussianBlur(alpha, (0, 0), rng.uniform(0.8, 2) / mm_per_px)).clip(0, 1)
    shade *= 1 + rng.normal(-0.08, 0.14) * margin
    picture = cv2.multiply(picture, cv2.cvtColor(shade.astype(np.float32).clip(0.2, 1.6), cv2.COLOR_GRAY2BGR))
    if rng.random() < 0.5:
        picture = cv2.GaussianBlur(picture, (0, 0), rng.uniform(0.5, 1.5) / mm_per_px)
    outline, axis = _stem(shape, alpha, rib_px, mm_per_px)
    border = round(2 * BORDER_MM / mm_per_px)
    bgra = _slanted(rng, premultiplied(picture, alpha), aside_mm, border, mm_per_px)
    corner, tip = np.array([0, border]), np.array([rib_px[-1], size[0]])
    return Sprite(bgra, mm_per_px, True, outline + corner, axis + corner, tip + corner)


def _slanted(rng: Generator, bgra: Floats, aside_mm: Floats, border: int, mm_per_px: float) -> Floats:
    """Move the blade up and down, so that cuts and tears do not all run along rows. The midrib stays in place."""
    bgra = cv2.copyMakeBorder(bgra, border, border, 0, 0, cv2.BORDER_CONSTANT)
    aside_mm = cv2.copyMakeBorder(aside_mm, border, border, 0, 0, cv2.BORDER_REPLICATE)
    rows, columns = np.mgrid[: len(bgra), : bgra.shape[1]].astype(np.float32)
    slant = rng.normal(0, 0.5) + 0.3 * field(rng, rows.shape, 60 / mm_per_px)
    ripple = rng.uniform(0, 2) * field(rng, rows.shape, rng.uniform(7, 20) / mm_per_px)
    shift_mm = np.tanh(aside_mm / 10) * (10 * slant.clip(-1.2, 1.2) + ripple)
    return cv2.remap(bgra, columns, rows + shift_mm / np.float32(mm_per_px), cv2.INTER_LINEAR)
