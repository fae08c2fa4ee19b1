"""Turns what overlapping tiles found into one pick per stem."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stemline.arrays import Mask
from stemline.belt.detections import Detections, same_stem
from stemline.belt.stitch import Row
from stemline.belt.tiling import OVERLAP_PX, TILE_PX

MIDDLE_PX = OVERLAP_PX / 2
"""Every point of the belt is at least this deep in some tile."""
SLACK_PX = 10
"""Two tiles place a centre a little differently, so each also speaks for this much beyond its middle."""
WHOLE_PX = 1
CONTEXT_PX = 32
"""A box this far from a seam is whole and in its surroundings, so it need not wait for the next tile."""


@dataclass(frozen=True)
class Pick:
    along_mm: float
    across_mm: float
    heading_deg: float | None  # None, as is the length, for a class with no ends
    length_mm: float | None
    grip_along_mm: float
    grip_across_mm: float
    score: float
    class_index: int


def trusted(found: Detections, row: Row, left: int) -> Mask:
    """Which of a tile's findings lie on the belt, and clear enough of every seam that another tile covers."""
    size = np.array([min(row.width_px, TILE_PX), row.height_px])
    seams = np.array([left > 0, row.top_px > 0, left != row.lefts[-1], not row.ends_belt])
    depth = np.hstack([found.centre, size - found.centre])
    clearance = np.hstack([found.xyxy[:, :2], size - found.xyxy[:, 2:]])
    whole = (clearance >= WHOLE_PX) & (depth >= MIDDLE_PX - SLACK_PX)
    return np.asarray(np.where(seams, (depth >= MIDDLE_PX) | whole | (clearance >= CONTEXT_PX), depth >= 0).all(1))


def inspected_mm(row: Row) -> float:
    """Once `row` is settled, no pick before this point can follow."""
    return max(row.top_px + row.height_px - (0 if row.ends_belt else OVERLAP_PX - CONTEXT_PX), 0) * row.pixel.along_mm


def _unmatched(found: Detections, known: Detections) -> Mask:
    """Pair findings with known stems one to one, nearest first, so that one stem cannot hide its neighbour."""
    pairs = np.argwhere(same_stem(found, known))
    distance = np.linalg.norm(found.centre[pairs[:, 0]] - known.centre[pairs[:, 1]], axis=1)
    new, unclaimed = np.ones(len(found), bool), np.ones(len(known), bool)
    for finding, stem in pairs[distance.argsort(kind="stable")]:
        if new[finding] and unclaimed[stem]:
            new[finding] = unclaimed[stem] = False
    return new


class Settler:
    """Remembers picks only while a later row could see them again."""

    def __init__(self) -> None:
        self._known = Detections.none()

    def settle(self, row: Row, tiles: Sequence[Detections]) -> Detections:
        """The stems that this row makes certain, in millimetres across and along the belt."""
        self._known = self._known[self._known.xyxy[:, 3] >= row.top_px]
        remembered = len(self._known)
        for left, found in zip(row.lefts, tiles, strict=True):
            if len(found):
                # Findings that the tile cannot speak for are paired too, or a neighbour would take their place.
                on_belt = found.moved(offset=(left, row.top_px))
                fresh = _unmatched(on_belt, self._known) & trusted(found, row, left)
                self._known = Detections.join([self._known, on_belt[fresh]])
        return Detections(self._known.rows[remembered:]).moved(scale=(row.pixel.across_mm, row.pixel.along_mm))


def picks_from(stems_mm: Detections) -> list[Pick]:
    """In order along the belt."""
    runs = stems_mm.base - stems_mm.butt
    columns = (stems_mm.centre, runs, stems_mm.has_ends, stems_mm.grip, stems_mm.score, stems_mm.class_index)
    picks = []
    for (across, along), run, has_ends, grip, score, index in zip(*(each.tolist() for each in columns), strict=True):
        heading, length = (math.degrees(math.atan2(*run)), math.hypot(*run)) if has_ends else (None, None)
        picks.append(Pick(along, across, heading, length, grip[1], grip[0], score, index))
    return sorted(picks, key=lambda pick: pick.along_mm)
