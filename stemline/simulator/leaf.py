"""Paints one leaf: colour, veins, wrinkles, folds, tears and the stalk."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from stemline.arrays import Floats, Image
from stemline.simulator.noise import field, log_uniform, wobble
from stemline.simulator.shapes import Blade, Kind, Stalk, draw_blade, draw_stalk

CURES_BGR = np.array([(22, 40, 66), (36, 72, 120), (24, 92, 176), (48, 150, 212), (60, 125, 140)], np.float32)
CURE_SHARES = (0.25, 0.7, 0.7, 0.7, 0.12)  # dark, brown, orange, lemon, greenish
EVEN_CURE_SHARES = (0.01, 1, 1, 1, 0.01)
"""Leaves of one grade are much alike, so a stem hardly stands out from the blade beneath it."""
AIR_CURED_BGR = np.array((48, 62, 100), np.float32)
STEMLESS_SHARE = 0.06
SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class Leaf:
    """A sprite and where its stem is, in the sprite's pixels (the first pixel's centre is 0, 0)."""

    bgra: Image  # colour premultiplied by alpha
    mm_per_px: float
    stem_outline: Floats  # empty for a leaf with no stem
    stem_axis: Floats  # from butt to base


class _Canvas:
    """Draws shapes given in millimetres into planes of 0 to 1."""

    def __init__(self, points_mm: Floats, border_mm: Floats, mm_per_px: float) -> None:
        self.mm_per_px = mm_per_px
        self.origin_mm = points_mm.min(0) - border_mm
        width, height = self.to_px(points_mm.max(0) + border_mm).astype(int) + 1
        self.shape = (int(height), int(width))

    def to_px(self, points_mm: Floats) -> Floats:
        points_px: Floats = (points_mm - self.origin_mm) / self.mm_per_px
        return points_px

    def _fixed(self, points_mm: Floats) -> Floats:
        return np.asarray(np.round(self.to_px(points_mm) * 2**SUBPIXEL_BITS), np.int32)

    def fill(self, *polygons_mm: Floats) -> Floats:
        plane = np.zeros(self.shape, np.uint8)
        for polygon in polygons_mm:
            cv2.fillPoly(plane, [self._fixed(polygon)], 255, cv2.LINE_AA, SUBPIXEL_BITS)
        return plane.astype(np.float32) / 255

    def lines(self, curves_mm: list[Floats], root_mm: float) -> Floats:
        """Each starts `root_mm` thick and thins to a pixel."""
        plane = np.zeros(self.shape, np.uint8)
        for thickness in range(1, max(round(root_mm / self.mm_per_px), 1) + 1):
            curves = [self._fixed(curve[: 2 * len(curve) // (thickness + 1)]) for curve in curves_mm]
            cv2.polylines(plane, curves, False, 255, thickness, cv2.LINE_AA, SUBPIXEL_BITS)
        return plane.astype(np.float32) / 255

    def blur(self, plane: Floats, sigma_mm: float) -> Floats:
        return cv2.GaussianBlur(plane, (0, 0), sigma_mm / self.mm_per_px)

    def noise(self, rng: Generator, grain_mm: float, stretch: float = 1.0) -> Floats:
        return field(rng, self.shape, grain_mm / self.mm_per_px, stretch)


def _veins(rng: Generator, blade: Blade) -> list[Floats]:
    reach = np.abs(blade.outline[:, 0]).max() * 1.25
    u = np.linspace(0, 1, 10)[:, None]
    count, angle, curl = rng.integers(5, 15), rng.uniform(0.6, 1.25), rng.uniform(0, 0.7)
    veins = [leaflet[0] + u * (leaflet[len(leaflet) // 2] - leaflet[0]) for leaflet in blade.leaflets]
    for side in (-1, 1):
        heights = (np.arange(count) + rng.uniform(0, 0.7, count)) / count * blade.length_mm
        starts = [(y, angle) for y in heights if y >= blade.margins[0][1, 1] or not blade.leaflets]
        if blade.palmate:
            starts += [(0, fan) for fan in np.linspace(0.6, 2.0, rng.integers(2, 5))]
        for y, lean in starts:
            turn = lean + rng.normal(0, 0.06) - curl * u
            vein = np.cumsum(np.hstack([side * np.sin(turn), np.cos(turn)]) * (u > 0), axis=0) * reach / 7 + (0, y)
            twigs = [vein[at] + u[:4] * reach * (side * np.sin(lean + 0.6), np.cos(lean + 0.6)) for at in (3, 5)]
            veins += [vein, *(twigs if blade.palmate else [])]
    return veins


def _relief(rng: Generator, canvas: _Canvas, veins: Floats, alpha: Floats, crumpled: bool) -> Floats:
    """How much light each point of a wrinkled blade gets from a lamp off to one side."""
    height = -canvas.blur(veins, rng.uniform(1.5, 4.5)) * rng.uniform(0, 14) / canvas.mm_per_px
    height += np.abs(canvas.noise(rng, rng.uniform(14, 50), log_uniform(rng, 0.5, 4))) * rng.uniform(
        0, 2 + 3 * crumpled
    )
    height += np.abs(canvas.noise(rng, rng.uniform(4, 9))) * rng.uniform(0, 0.7)
    height += canvas.noise(rng, rng.uniform(35, 90)) * rng.uniform(0, 9)
    rim = 1 - canvas.blur(alpha, 8)
    height += rim * canvas.noise(rng, rng.uniform(7, 20)) * rng.uniform(0, 9)
    lamp = rng.uniform(0, 2 * np.pi)
    down, right = np.gradient(height, canvas.mm_per_px)
    light: Floats = 1 + 0.7 * np.tanh(float(np.cos(lamp)) * down + float(np.sin(lamp)) * right)
    return light


def _scrap(rng: Generator, centre: Floats, radius_mm: float) -> Floats:
    turn = np.linspace(0, 2 * np.pi, 30)
    radius = radius_mm * (1 + 0.3 * wobble(rng, 30, 6) + 0.1 * wobble(rng, 30, 20)).clip(0.2, 1.8)
    outline: Floats = centre + np.column_stack([np.cos(turn), np.sin(turn)]) * radius[:, None]
    return outline


def _paint_blade(rng: Generator, canvas: _Canvas, blade: Blade, rib_mm: float, crumpled: bool) -> Floats:
    """Planes of shade, rib cover and alpha."""
    alpha = canvas.fill(*blade.pieces)
    veins = canvas.lines(_veins(rng, blade), rib_mm * rng.uniform(0, 0.45 if blade.palmate else 0.2))
    y = np.linspace(0, blade.length_mm * 0.97, 12)
    half = rib_mm / 2 * np.linspace(1, 0.05, 12) ** rng.uniform(1, 4)
    midrib = canvas.fill(np.vstack([np.column_stack([-half, y]), np.column_stack([half, y])[::-1]]))
    shade = _relief(rng, canvas, np.maximum(veins, midrib / 2), alpha, crumpled)
    for grain_mm, most in ((60, 0.14), (12, 0.1), (3, 0.1)):
        shade *= 1 + rng.uniform(0.01, most) * canvas.noise(rng, grain_mm)
    network = (1 - np.abs(canvas.noise(rng, rng.uniform(5, 14))) * 6).clip(0) * rng.uniform(0, 0.4)
    ribs = np.maximum(np.maximum(veins * rng.uniform(0.1, 1), network), midrib * rng.uniform(0.3, 1))
    if crumpled and rng.random() < 0.4:
        side = rng.choice((-1, 1))
        crease_mm = side * np.abs(blade.outline[:, 0]).max() * rng.uniform(0.2, 0.7)
        crease = canvas.to_px(np.array([crease_mm, 0]))[0]
        columns = np.arange(canvas.shape[1])
        mirror = np.array([[-1, 0, 2 * crease], [0, 1, rng.normal(0, 8)]])
        beyond = (side * (columns - crease)).clip(0, 1).astype(np.float32)
        flap = cv2.warpAffine(alpha * beyond, mirror, canvas.shape[::-1])
        shade = shade * (1 - 0.5 * canvas.blur(flap, 3)) * (1 - flap) + flap * shade[::-1] * rng.uniform(0.75, 1.25)
        alpha, ribs = np.maximum(alpha * (1 - beyond), flap), ribs * (1 - flap)
    if rng.random() < (0.75 if crumpled else 0.2):
        spots = blade.outline[rng.integers(150, len(blade.outline) - 150, rng.integers(1, 5))]
        tears = [_scrap(rng, spot * (rng.uniform(0.5, 1.1), 1), log_uniform(rng, 2, 24)) for spot in spots]
        alpha *= 1 - canvas.fill(*tears) * (1 - midrib)
        for spot in spots[: 2 * crumpled]:  # and shreds that hang on, some by a thread
            shred, root = spot + rng.normal(0, 7, 2), spot * (0.8, 1) + rng.normal(0, 14, 2)
            thread = canvas.lines([np.linspace(root, shred, 6)], rng.uniform(2, 8)) * rng.integers(2)
            alpha = np.maximum.reduce([alpha, thread, canvas.fill(_scrap(rng, shred, rng.uniform(5, 18)))])
    return np.dstack([shade, ribs, alpha])


def _warp(rng: Generator, canvas: _Canvas, planes: Floats, length_mm: float, bend_mm: float) -> Floats:
    """Bend and ripple the blade, holding the base still so that the stalk meets it."""
    rows, columns = np.indices(canvas.shape, np.float32)
    base = canvas.to_px(np.zeros(2)).astype(np.float32)
    from_stalk = np.hypot(columns - base[0], (rows - base[1]).clip(0))
    loose = (from_stalk * (canvas.mm_per_px / 60)).clip(0, 1)
    ripple = loose * (rng.uniform(0.3, 2.2) / canvas.mm_per_px)
    bend = ((rows - base[1]).clip(0) * (canvas.mm_per_px / length_mm)) ** 2 * (bend_mm / canvas.mm_per_px)
    from_x, from_y = columns - bend + ripple * canvas.noise(rng, 35), rows + ripple * canvas.noise(rng, 35)
    return cv2.remap(planes, from_x, from_y, cv2.INTER_LINEAR)


def _tone(rng: Generator) -> Floats:
    shares, spread = (EVEN_CURE_SHARES, 0.015) if rng.random() < 0.5 else (CURE_SHARES, 0.05)
    tone: Floats = (rng.dirichlet(shares) @ CURES_BGR * rng.normal(1, spread, 3)).astype(np.float32)
    return tone


def _sprite(colour: Floats, alpha: Floats) -> Image:
    alpha = alpha.clip(0, 1)[..., None]
    return np.dstack([colour.clip(0, 255) * alpha, alpha * 255]).astype(np.uint8)


def _paint_stalk(rng: Generator, canvas: _Canvas, stalk: Stalk, tone: Floats, crumpled: bool) -> tuple[Floats, Floats]:
    """Colour and alpha: a lit, streaked cylinder."""
    alpha = canvas.fill(stalk.outline)
    body = canvas.blur(alpha, max(stalk.width_mm / 4, 0.6))
    shade = 1 + rng.uniform(-0.5, 0.5) * (body - 0.8) + rng.normal(0, 0.6) * np.gradient(body, axis=1)
    shade += rng.uniform(0, 0.14) * canvas.noise(rng, 2, 6) + rng.uniform(0, 0.16) * canvas.noise(rng, 30)
    shade += rng.uniform(0, 0.25 if crumpled else 0.05) * canvas.noise(rng, rng.uniform(2, 5))
    if rng.random() < 0.4:
        cut = canvas.blur(canvas.fill(_scrap(rng, stalk.axis[-1], rng.uniform(4, 14))), 3)
        shade *= 1 - cut * rng.uniform(0.1, 0.55)
    return shade[..., None] * tone, alpha


def draw_leaf(rng: Generator, kind: Kind, mm_per_px: float) -> Leaf:
    stalk = draw_stalk(rng, kind)
    blade = draw_blade(rng, kind, stalk.neck_mm)
    crumpled = kind == "tobacco"
    bend_mm = float(np.clip(rng.normal(0, 0.07), -0.15, 0.15)) * blade.length_mm
    bent = blade.outline + (blade.outline[:, 1:].clip(0) / blade.length_mm) ** 2 * (bend_mm, 0)
    canvas = _Canvas(np.vstack([blade.outline, bent, stalk.outline]), np.array([32 if crumpled else 20, 8]), mm_per_px)
    planes = _paint_blade(rng, canvas, blade, stalk.width_mm * rng.uniform(0.6, 1), crumpled)
    shade, ribs, alpha = cv2.split(_warp(rng, canvas, planes, blade.length_mm, bend_mm))
    tone = _tone(rng) * (rng.uniform(0.6, 1) if crumpled else 1)
    if crumpled and rng.random() < 0.35:
        tone += rng.uniform(0.4, 1) * (AIR_CURED_BGR - tone)
    pale = rng.random() < (0.3 if crumpled else 0.7)
    stalk_tone = tone * (rng.uniform(1.05, 1.4) if pale else rng.uniform(0.6, 1.1))
    if rng.random() < 0.25:
        stalk_tone = stalk_tone + np.float32(rng.uniform(0, 0.45)) * (stalk_tone.max() - stalk_tone)
    rib_tone = stalk_tone if rng.random() < 0.7 else tone * rng.uniform(0.6, 1.4)
    colour = shade.clip(0.25, rng.uniform(1.3, 1.8))[..., None] * tone
    colour += ribs[..., None] * ((0.6 + 0.4 * shade[..., None]) * rib_tone - colour)
    outline = axis = np.zeros((0, 2))
    if rng.random() >= STEMLESS_SHARE:
        x, y = canvas.to_px(stalk.axis).round().astype(int).T
        over_blade = canvas.blur(alpha, 1.5 + stalk.width_mm / 2)[y, x] > 0.3
        over_blade &= np.linalg.norm(stalk.axis, axis=1) > stalk.width_mm / 2
        beneath = alpha * (rng.random() < 0.35)  # a lobe may lie over its own stalk
        if stalk.wings is not None:
            alpha = np.maximum(alpha, canvas.fill(stalk.wings))
        stalk_colour, stalk_alpha = _paint_stalk(rng, canvas, stalk, stalk_tone, crumpled)
        showing = np.minimum(stalk_alpha / np.maximum(alpha, 1e-3), 1) * (1 - beneath)
        if crumpled:  # a dried stalk is often as wrinkled and dull as its blade
            showing = showing * min(rng.uniform(-0.1, 1.8), 1)
        colour += showing[..., None] * (stalk_colour - colour)
        alpha = np.maximum(alpha, stalk_alpha)
        outline, axis = map(canvas.to_px, stalk.stem(over_blade, blade.slim_mm(stalk.width_mm)))
    # Thin, curled margins let light through or turn from it.
    margin = (2 * (1 - canvas.blur(alpha, rng.uniform(0.8, 2)))).clip(0, 1)[..., None]
    colour += margin * rng.uniform(0, 1) * (tone * rng.uniform(0.8, 1.6) - colour)
    return Leaf(_sprite(colour, alpha), mm_per_px, outline, axis)


def draw_scrap(rng: Generator, mm_per_px: float) -> Leaf:
    """A torn piece of blade, from a crumb to a long shred."""
    outline = _scrap(rng, np.zeros(2), log_uniform(rng, 3, 45)) * (rng.uniform(0.35, 1), 1)
    canvas = _Canvas(outline, np.array([4, 4]), mm_per_px)
    shade = 1 + 0.15 * canvas.noise(rng, 12) + 0.1 * canvas.noise(rng, 3)
    nowhere = np.zeros((0, 2))
    return Leaf(_sprite(shade[..., None] * _tone(rng), canvas.fill(outline)), mm_per_px, nowhere, nowhere)
