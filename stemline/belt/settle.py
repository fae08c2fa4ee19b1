"""Turns what overlapping tiles found into one pick per stem."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stemline.arrays import Mask
from stemline.belt.detections import Detections, same_stem
from stemline.belt.stitch import Edge, Row
from stemline.belt.tiling import CONTEXT_PX, MIDDLE_PX, SLACK_PX, TILE_PX

WHOLE_PX = 1
CLEAR_PX = 8
"""Beside unseen belt there is no other tile to wait for, and a box this far from it counts as whole."""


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
    edges = (Edge.TILE if left else Edge.NOTHING, row.above, Edge.NOTHING if left == row.lefts[-1] else Edge.TILE)
    seams, unseen = np.array([(edge is not Edge.NOTHING, edge is Edge.UNSEEN) for edge in (*edges, row.below)]).T
    depth = np.hstack([found.centre, size - found.centre])
    clearance = np.hstack([found.xyxy[:, :2], size - found.xyxy[:, 2:]])
    whole = (clearance >= WHOLE_PX) & (depth >= MIDDLE_PX - SLACK_PX)
    clear = clearance >= np.where(unseen, CLEAR_PX, CONTEXT_PX)
    return np.asarray(np.where(seams, (depth >= MIDDLE_PX) | whole | clear, depth >= 0).all(1))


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
        self._decided_px = 0

    def settle(self, row: Row, tiles: Sequence[Detections]) -> Detections:
        """The stems that this row makes certain, in millimetres across and along the belt."""
        self._known = self._known[self._known.xyxy[:, 3] >= row.top_px]
        remembered = len(self._known)
        for left, found in zip(row.lefts, tiles, strict=True):
            if len(found):
                # Findings that the tile cannot speak for are paired too, or a neighbour would take their place.
                on_belt = found.moved(offset=(left, row.top_px))
                undecided = on_belt.centre[:, 1] >= self._decided_px
                fresh = _unmatched(on_belt, self._known) & trusted(found, row, left) & undecided
                self._known = Detections.join([self._known, on_belt[fresh]])
        self._decided_px = row.decided_px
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
