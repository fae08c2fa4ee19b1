"""Draws what lies on a belt and has no stem: foreign matter, torn strips of blade, and crumbs."""

from collections.abc import Callable
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from stemline.arrays import Floats
from stemline.simulator.noise import field, log_uniform, wobble
from stemline.simulator.sprite import Sprite, premultiplied
from stemline.simulator.texture import cured_colour, draw_blade_colours, draw_wrinkles, filled

PATH_POINTS = 80
ALONG = np.linspace(0, 1, PATH_POINTS)


def _ribbon(
    rng: Generator, length_mm: float, half_mm: Floats, bending: float, mm_per_px: float
) -> tuple[Floats, Floats]:
    """The cover of a winding band of these half widths, and the points of its middle line."""
    angle = bending * (wobble(rng, PATH_POINTS, int(rng.integers(1, 7))) + rng.normal() * (ALONG - 0.5))
    ahead = 1j * np.exp(1j * angle)
    middle = np.cumsum(ahead) * length_mm / PATH_POINTS
    aside = 1j * ahead * np.reshape(half_mm, (-1, PATH_POINTS))
    edges = np.array([middle + aside[0], middle - aside[-1], middle])
    points = np.stack([edges.real, edges.imag], 2) / mm_per_px
    points -= points.min((0, 1)) - 3
    cover = np.zeros(points.max((0, 1)).astype(int)[::-1] + 4, np.uint8)
    left, right = (points[:2] * 16).astype(np.int32)
    for corners in np.stack([left[:-1], left[1:], right[1:], right[:-1]], 1):
        cv2.fillConvexPoly(cover, corners, 255, cv2.LINE_8, 4)
    return cv2.GaussianBlur(cover.astype(np.float32) / 255, (3, 3), 0.6), points[2]


def _even(width_mm: float) -> Floats:
    return np.full(PATH_POINTS, width_mm / 2)


def _fibre_colour(rng: Generator) -> Floats:
    """Straw, jute or cotton, which may be as brown as a leaf."""
    colour = cured_colour(rng, rng.random() < 0.2)
    paler: Floats = colour + rng.uniform(0, 0.9) * (colour[2] - colour)
    return paler


def _any_colour(rng: Generator) -> Floats:
    return (
        np.full(3, rng.choice((25, 130, 240))) + rng.normal(0, 6, 3)
        if rng.random() < 0.4
        else rng.beta(0.6, 0.6, 3) * 220 + 20
    )


def _lit(rng: Generator, colour: Floats, cover: Floats, shade: Floats, mm_per_px: float, opacity: float = 1) -> Sprite:
    shade = shade * (1 + rng.uniform(0, 0.4) * (cv2.GaussianBlur(cover, (0, 0), 2 / mm_per_px) - 0.8))
    return Sprite(premultiplied(filled(cover.shape, colour) * shade[..., None], cover * opacity), mm_per_px)


def _grain(rng: Generator, cover: Floats, mm_per_px: float, stretch: float = 1) -> Floats:
    return 1 + 0.14 * rng.random() ** 2 * field(rng, cover.shape, log_uniform(rng, 2, 20) / mm_per_px, stretch)


def _string(rng: Generator, mm_per_px: float) -> Sprite:
    cover, _ = _ribbon(rng, rng.uniform(70, 450), _even(rng.uniform(1, 4.5)), rng.uniform(0.1, 1.4), mm_per_px)
    colour = _fibre_colour(rng) if rng.random() < 0.7 else _any_colour(rng)
    return _lit(rng, colour, cover, _grain(rng, cover, mm_per_px), mm_per_px)


def _rope(rng: Generator, mm_per_px: float) -> Sprite:
    length_mm, width_mm = rng.uniform(80, 420), rng.uniform(5, 16)
    frayed = 1 + rng.uniform(0, 1) * np.exp(-ALONG * 20)
    cover, _ = _ribbon(rng, length_mm, _even(width_mm) * frayed, rng.uniform(0.1, 0.8), mm_per_px)
    rows, columns = np.indices(cover.shape, np.float32)
    strands = 1 + rng.uniform(0.05, 0.35) * np.sin((rows + columns) * mm_per_px * rng.uniform(5, 9) / width_mm)
    return _lit(rng, _fibre_colour(rng), cover, strands * _grain(rng, cover, mm_per_px), mm_per_px)


def _straw(rng: Generator, mm_per_px: float) -> Sprite:
    """Or a twig, or a midrib that has lost all its blade."""
    half = _even(log_uniform(rng, 2.5, 11)) * (1 - rng.uniform(0, 0.7) * ALONG + 0.06 * wobble(rng, PATH_POINTS, 20))
    cover, _ = _ribbon(rng, rng.uniform(50, 300), half, rng.uniform(0, 0.2), mm_per_px)
    return _lit(rng, _fibre_colour(rng), cover, _grain(rng, cover, mm_per_px, 8), mm_per_px)


def _plastic(rng: Generator, mm_per_px: float) -> Sprite:
    """Tape, or a crumpled piece of film or paper."""
    half = _even(log_uniform(rng, 4, 22))
    if rng.random() < 0.45:
        half = half * rng.uniform(1, 4) * np.abs([wobble(rng, PATH_POINTS, 6) + 0.8 for _ in range(2)])
    cover, _ = _ribbon(rng, rng.uniform(40, 300), half, rng.uniform(0, 0.6), mm_per_px)
    return _lit(rng, _any_colour(rng), cover, _grain(rng, cover, mm_per_px), mm_per_px, min(rng.uniform(0.5, 2), 1))


def _feather(rng: Generator, mm_per_px: float) -> Sprite:
    length_mm, vane = rng.uniform(50, 220), ((ALONG - rng.uniform(0.1, 0.3)).clip(0) * (1 - ALONG)) ** 0.45
    half = [1.2 + vane * length_mm * rng.uniform(0.1, 0.3) * (1 + 0.1 * rng.normal(size=PATH_POINTS)) for _ in range(2)]
    cover, quill = _ribbon(rng, length_mm, np.array(half), rng.uniform(0, 0.25), mm_per_px)
    shade = 1 + rng.uniform(0.03, 0.2) * field(rng, cover.shape, 15 / mm_per_px, 0.12)
    cv2.polylines(shade, [quill.astype(np.int32)], False, rng.uniform(0.7, 1.5), round(2 / mm_per_px) or 1)
    colour = _fibre_colour(rng) if rng.random() < 0.3 else np.full(3, rng.uniform(30, 245))
    return _lit(rng, colour, cover, shade, mm_per_px)


FOREIGN_MATTER: dict[str, Callable[[Generator, float], Sprite]] = {
    "string": _string, "rope": _rope, "straw": _straw, "plastic": _plastic, "feather": _feather,
}  # fmt: skip


def draw_foreign_matter(rng: Generator, mm_per_px: float) -> Sprite:
    return FOREIGN_MATTER[str(rng.choice(list(FOREIGN_MATTER)))](rng, mm_per_px)


def _torn_blade(rng: Generator, length_mm: float, width_mm: float, mm_per_px: float) -> Sprite:
    taper = ALONG ** rng.uniform(0.1, 0.9) * (1 - ALONG) ** rng.uniform(0.1, 0.9)
    ragged = [1 + 0.35 * wobble(rng, PATH_POINTS, 6) + 0.15 * wobble(rng, PATH_POINTS, 25) for _ in range(2)]
    half = width_mm / 2 * taper / taper.max() * np.clip(ragged, 0.1, None)
    cover, _ = _ribbon(rng, length_mm, half, rng.uniform(0, 0.4), mm_per_px)
    picture = draw_blade_colours(rng, cover.shape, cured_colour(rng, rng.random() < 0.35), mm_per_px)
    return Sprite(premultiplied(picture * draw_wrinkles(rng, cover.shape, mm_per_px)[..., None], cover), mm_per_px)


def draw_strip(rng: Generator, mm_per_px: float) -> Sprite:
    """A piece of blade that was torn from its midrib."""
    return replace(_torn_blade(rng, rng.uniform(60, 260), log_uniform(rng, 12, 90), mm_per_px), is_leaf=True)


def draw_crumb(rng: Generator, mm_per_px: float) -> Sprite:
    length_mm = log_uniform(rng, 4, 35)
    return _torn_blade(rng, length_mm, length_mm * rng.uniform(0.3, 0.9), mm_per_px)


def draw_stain(rng: Generator, mm_per_px: float) -> Sprite:
    """A blot with a smear, which has the outline of a leaf on its stalk."""
    length_mm = rng.uniform(60, 260)
    blot = (1 - ((ALONG - 0.7) / rng.uniform(0.1, 0.3)) ** 2).clip(0) ** 0.5 * rng.uniform(8, 60)
    half = np.maximum(
        blot * (1 + rng.uniform(0, 0.2) * wobble(rng, PATH_POINTS, 12)), rng.uniform(1, 6) * (ALONG < 0.7)
    )
    cover = np.pad(_ribbon(rng, length_mm, half, rng.uniform(0, 0.2), mm_per_px)[0], round(10 / mm_per_px))
    cover = cv2.GaussianBlur(cover, (0, 0), rng.uniform(0.6, 3.5) / mm_per_px) * _grain(rng, cover, mm_per_px)
    colour = filled(cover.shape, cured_colour(rng, rng.random() < 0.8))
    return Sprite(premultiplied(colour, cover * rng.uniform(0.2, 0.9)), mm_per_px)
