"""The outlines of blades and stalks, in millimetres. The base is at the origin and the tip towards +y."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.random import Generator

from stemline.arrays import Floats, Mask
from stemline.simulator.noise import log_uniform, wobble

Kind = Literal["tobacco", "oval", "heart", "round", "kite", "lance", "lobed"]
MARGIN_POINTS = 400
STALK_POINTS = 48
SHORTEST_STEM_MM = 32
JUNCTION_MM = 3.0
"""The stem is the bare stalk, so it stops this far short of where stalk and blade join."""


@dataclass(frozen=True)
class Form:
    """The ranges from which one kind of leaf is drawn."""

    length_mm: tuple[float, float]
    aspect: tuple[float, float]
    base_taper: tuple[float, float]  # 0.4 is blunt, 1 a wedge
    tip_taper: tuple[float, float]
    stalk_mm: tuple[float, float]
    stalk_width_mm: tuple[float, float]
    notch: tuple[float, float] = (0, 0)  # how far the blade falls back beside the stalk
    drip_tip: float = 0.0  # the share of leaves with each feature
    toothed: float = 0.0
    lean: float = 0.25  # the spread, in radians, of the angle at which a thin stalk leaves the blade


FORMS: dict[Kind, Form] = {
    "tobacco": Form((240, 580), (0.3, 0.9), (0.6, 1.3), (0.35, 1.2), (36, 135), (4.2, 18), drip_tip=0.1, lean=0.35),
    "oval": Form((200, 540), (0.3, 0.62), (0.45, 0.9), (0.55, 1.0), (34, 100), (4, 15), (0, 0.05), 0.3, 0.3),
    "heart": Form((130, 440), (0.6, 1.05), (0.3, 0.5), (0.5, 0.9), (70, 150), (3, 12), (0.03, 0.3), 0.9, 0.6, 0.45),
    "round": Form((90, 260), (0.65, 1.1), (0.35, 0.6), (0.4, 0.65), (80, 145), (2.6, 8), (0, 0.1), 0.15, 0.9),
    "kite": Form((80, 280), (0.45, 0.95), (0.4, 0.9), (1.0, 1.7), (80, 145), (2.2, 7), (0, 0.05), 0.4, 0.7),
    "lance": Form((240, 600), (0.08, 0.22), (0.6, 1.15), (0.8, 1.7), (26, 50), (3.5, 10), (0, 0), 0.5, 0.1),
    "lobed": Form((200, 520), (0.4, 0.75), (0.2, 0.5), (0.4, 0.7), (45, 120), (5, 13), toothed=0.7),
}


@dataclass(frozen=True)
class Blade:
    length_mm: float
    margins: tuple[Floats, Floats]  # left and right, each from base to tip
    palmate: bool  # whether the main veins fan out from the base
    leaflets: tuple[Floats, ...] = ()  # each outline starts at the rib, and has its tip half way round

    @property
    def outline(self) -> Floats:
        return np.vstack([self.margins[0], self.margins[1][::-1], *self.leaflets])

    @property
    def pieces(self) -> list[Floats]:
        """Polygons that may overlap one another, but not themselves."""
        halves = (np.vstack([margin, other[[-1, 0]]]) for margin, other in (self.margins, self.margins[::-1]))
        return [*halves, *self.leaflets]

    def slim_mm(self, stalk_width_mm: float) -> float:
        """How far from its base the blade is still hardly wider than the stalk. Leaflets reach back past it."""
        wide = (margin[np.argmax(np.abs(margin[:, 0]) > 0.6 * stalk_width_mm + 2.2)] for margin in self.margins)
        return -2 if self.leaflets else float(np.clip(min(point[1] for point in wide), 0, 19))


@dataclass(frozen=True)
class Stalk:
    axis: Floats  # from base to butt
    outline: Floats
    width_mm: float  # at the base
    neck_mm: float  # the same, with its wings
    wings: Floats | None = None  # strips of blade that run down the stalk

    def stem(self, over_blade: Mask, slim_mm: float) -> tuple[Floats, Floats]:
        """The bare part's outline, and its axis from butt to base.

        `over_blade` is for each point of the axis. The stem runs on into a blade that is slim for `slim_mm`.
        """
        step_mm = float(np.linalg.norm(self.axis[1]))
        covered = np.flatnonzero(over_blade[: -round(SHORTEST_STEM_MM / step_mm)]).max(initial=0)
        if slim_mm > JUNCTION_MM and covered * step_mm < 2 * JUNCTION_MM:
            base = np.array([0, slim_mm - JUNCTION_MM])
            outline = np.vstack([self.outline[0] + base, self.outline, self.outline[-1] + base])
            return outline, np.vstack([self.axis[::-1], base])
        joined = covered + max(round((JUNCTION_MM - slim_mm) / step_mm), 1)
        return self.outline[joined:-joined], self.axis[joined:][::-1]


def _normals(points: Floats) -> Floats:
    tangents = np.gradient(points, axis=0)
    normals: Floats = tangents[:, ::-1] * (1, -1) / (np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-9)
    return normals


def _lobes(rng: Generator, t: Floats, count: float, depth: tuple[float, float]) -> Floats:
    """The share of the width left between lobes. Past a depth of 1 the lobes are separate leaflets."""
    phase = np.pi * count * (t + 0.012 * wobble(rng, len(t), 6)).clip(0) ** 0.9
    cut = (1 - np.abs(np.sin(phase))) ** rng.uniform(1, 2.5)
    share: Floats = (1 - cut * np.interp(t, (0.12, 0.6), depth)).clip(0.01)
    return share


def _roughen(rng: Generator, margin: Floats, tooth_mm: float, teeth: float, rough_mm: float) -> Floats:
    steps = np.linalg.norm(np.diff(margin, axis=0, prepend=margin[:1]), axis=1)
    run = np.cumsum(steps) / steps.sum()
    offset = tooth_mm * ((run * teeth + 0.4 * wobble(rng, len(run), 9)) % 1 - 0.5)
    offset += rough_mm * (wobble(rng, len(run), 14) + 0.45 * wobble(rng, len(run), 70))
    fade = np.interp(run, (0, 0.1, 0.85, 0.96), (0, 1, 1, 0.1))
    rough: Floats = margin + _normals(margin) * (offset * fade)[:, None]
    return rough


def draw_blade(rng: Generator, kind: Kind, neck_mm: float) -> Blade:
    """A blade that starts `neck_mm` wide, so that it grows out of its stalk."""
    form = FORMS[kind]
    length = rng.uniform(*form.length_mm)
    t = (1 - np.cos(np.linspace(0, np.pi, MARGIN_POINTS))) / 2
    profile = t ** rng.uniform(*form.base_taper) * (1 - t) ** rng.uniform(*form.tip_taper)
    profile /= profile.max()
    y = t.copy()
    half_width = length * rng.uniform(*form.aspect) / 2
    if rng.random() < form.drip_tip:
        flare = min(rng.uniform(3, 22) / half_width, 0.5)
        y += rng.uniform(10, 65) / length * (t > 0.6) * np.exp(-profile / flare)
    # A worn or rounded tip looks much like a short stalk.
    blunt_mm = rng.uniform(0, 3.8) * t**4
    hook_mm = rng.normal(0, 7) * np.exp((y - y[-1]) * length / rng.uniform(12, 35))
    notch = rng.uniform(*form.notch)
    tooth_mm = length * rng.uniform(0.008, 0.04) * (rng.random() < form.toothed)
    teeth = np.clip(length * 0.45 / max(tooth_mm, 1), 9, 55)
    rough_mm = length * (log_uniform(rng, 0.003, 0.016) if kind == "tobacco" else log_uniform(rng, 0.001, 0.007))
    lobe_count, lobe_depth = rng.uniform(3.5, 9), (rng.uniform(0.5, 1.7), rng.uniform(0.15, 0.6))
    sweep = rng.uniform(0.1, 0.8)
    closing = rng.uniform(0.3, 1.7) * (kind == "heart" and rng.random() < 0.55)
    margins = []
    for side in (-1, 1):
        x = profile * half_width * rng.uniform(0.85, 1.1)
        fall = notch * rng.uniform(0.6, 1.3) * np.tanh(profile * 3) * (1 - t) ** 3
        # The lobes beside a deep notch may swing in until they touch the stalk, or each other.
        x -= closing * rng.uniform(0.5, 1.2) * fall * length * np.exp(-((profile / 0.75) ** 4)) * (t < 0.4)
        rise = 0.0
        if kind == "lobed":
            x = x * _lobes(rng, t, lobe_count, lobe_depth)
            rise = x * sweep * np.interp(t, (0, 0.4, 1), (0.4, 1, 0.7))
        margin = np.column_stack([x + neck_mm / 2 * (1 - t) ** 3 + blunt_mm, (y - fall) * length + rise])
        margin[:, 0] += side * hook_mm
        if kind == "tobacco":  # each half shrivels in its own way, so the blade meets the stalk lopsided
            near_base = (
                np.exp(-margin[:, 0].clip(0) / 50) * (t < 0.4) * np.minimum((margin[:, 0] - margin[0, 0]) / 5, 1)
            )
            margin[:, 1] += near_base * (rng.uniform(-6, 22) * rng.integers(2) + 3 * wobble(rng, len(t), 50))
        margins.append(_roughen(rng, margin, tooth_mm, teeth, rough_mm * min(1, 4 * half_width / length)) * (side, 1))
    blade = Blade(length, (margins[0], margins[1]), kind in ("heart", "round"))
    return _with_leaflets(rng, blade, neck_mm) if kind == "lobed" and rng.random() < 0.75 else blade


def _with_leaflets(rng: Generator, blade: Blade, neck_mm: float) -> Blade:
    """Move the blade up a bare rib, and put a few pairs of leaflets below it."""
    t = np.linspace(0, 1, 40)
    size = np.abs(blade.outline[:, 0]).max()
    gaps = rng.uniform(0.25, 0.7, rng.integers(1, 4)) * size
    margins, leaflets = [], []
    for side, margin in zip((-1, 1), blade.margins, strict=True):
        for height in np.cumsum(gaps) - gaps:
            reach = size * rng.uniform(0.6, 1.15)
            half = reach * rng.uniform(0.17, 0.3) * np.sin(np.pi * t).clip(0) ** 0.75 + 1
            edge = np.concatenate([t * reach - 1j * half, (t * reach + 1j * half)[::-1]]) * np.exp(
                1j * rng.normal(0.2, 0.35)
            )
            leaflet = np.column_stack([edge.real + neck_mm / 2.5, edge.imag + height])
            leaflets.append(_roughen(rng, leaflet, rng.uniform(0, 3), 20, 0.5) * (side, 1))
        margins.append(np.vstack([(side * neck_mm / 2.5, 0), margin * (1, 0.8) + (0, gaps.sum())]))
    return Blade(blade.length_mm * 0.8 + float(gaps.sum()), (margins[0], margins[1]), False, tuple(leaflets))


def _ribbon(axis: Floats, left: Floats, right: Floats) -> Floats:
    normals = _normals(axis)
    return np.vstack([axis + normals * left[:, None], (axis - normals * right[:, None])[::-1]])


def draw_stalk(rng: Generator, kind: Kind) -> Stalk:
    form = FORMS[kind]
    cured = kind == "tobacco"
    length = (log_uniform(rng, *form.stalk_mm) if cured else rng.uniform(*form.stalk_mm)) + JUNCTION_MM
    width = min(log_uniform(rng, *form.stalk_width_mm), length / 3.5)
    s = np.linspace(0, 1, STALK_POINTS)
    limpness = min(1.0, 6 / width)
    angle = rng.normal(0, form.lean * limpness) + rng.normal(0, 0.75 * limpness) * s ** rng.uniform(0.7, 2.5)
    angle += rng.uniform(0, 0.45 if cured else 0.12) * wobble(rng, STALK_POINTS, 3 + cured * int(rng.integers(4)))
    if cured:  # it bends out of the blade, with no joint to give the base away
        angle *= np.minimum(s * length / width, 1)
    steps = np.column_stack([np.sin(angle), -np.cos(angle)]) * length / (STALK_POINTS - 1)
    axis = np.cumsum(steps, axis=0) - steps[0]
    swelling = rng.uniform(0, 1.1) * (rng.random() < 0.65) * limpness * np.exp((s - 1) / rng.uniform(0.04, 0.16))
    half = width / 2 * (1 + rng.uniform(-0.35, 0.35) * s + swelling)
    if cured and rng.random() < 0.6:  # snapped off rather than cut
        half *= np.minimum(0.2 + (1 - s) * length / (width * rng.uniform(0.3, 0.8)), 1) ** 0.6
    knobbly = rng.uniform(0.03, 0.2) if cured else 0.03
    left, right = (half * (1 + knobbly * wobble(rng, STALK_POINTS, 9)) for _ in range(2))
    stalk = Stalk(axis, _ribbon(axis, left, right), width, width)
    if not cured or rng.random() < 0.25:
        return stalk
    spans = [12 * rng.random() ** 2 * (1 - s * rng.uniform(0.7, 3)).clip(0) for _ in range(2)]
    left, right = (half + (span + 2.5 * wobble(rng, STALK_POINTS, 7) * (1 - s)).clip(0) for span in spans)
    lump_at = rng.uniform(0.1, 0.65)
    for side in (left, right):
        if rng.random() < 0.45:  # a shred of wing that has dried into a lump
            side += rng.uniform(3, 15) * np.exp(-(((s - rng.normal(lump_at, 0.1)) * length / rng.uniform(4, 12)) ** 4))
    return replace(stalk, neck_mm=left[0] + right[0], wings=_ribbon(axis, left, right))
