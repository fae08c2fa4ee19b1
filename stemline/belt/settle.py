"""Turns what overlapping tiles found into one pick per stem."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stemline.belt.detections import GRIP, NO_LENGTH, Detections
from stemline.belt.stem import Stem, same_stem, stems_in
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


def _is_clear(edge: Edge, depth: float, clearance: float) -> bool:
    """Given how far a finding's centre and its box are from that edge of the tile."""
    if edge is Edge.NOTHING:
        return depth >= 0
    whole = clearance >= WHOLE_PX and depth >= MIDDLE_PX - SLACK_PX
    return depth >= MIDDLE_PX or whole or clearance >= (CLEAR_PX if edge is Edge.UNSEEN else CONTEXT_PX)


def _is_trusted(stem: Stem, row: Row, left: int) -> bool:
    """Whether a tile's finding lies on the belt, and clear enough of every seam that another tile covers."""
    strip, x, y, box = row.strip, stem.centre.real, stem.centre.imag, stem.row
    right = left + min(strip.width_px, TILE_PX)
    return (
        _is_clear(row.below, strip.bottom_px - y, strip.bottom_px - box[3])
        and _is_clear(row.above, y - strip.top_px, box[1] - strip.top_px)
        and _is_clear(Edge.TILE if left else Edge.NOTHING, x - left, box[0] - left)
        and _is_clear(Edge.NOTHING if left == row.lefts[-1] else Edge.TILE, right - x, right - box[2])
    )


def _unmatched(found: list[Stem], known: list[Stem]) -> list[Stem]:
    """Pair findings with known stems one to one, nearest first, so that one stem cannot hide its neighbour."""
    leftmost = min(finding.centre.real - finding.reach for finding in found)
    rightmost = max(finding.centre.real + finding.reach for finding in found)
    near = [stem for stem in known if leftmost - stem.reach <= stem.centre.real <= rightmost + stem.reach]
    pairs = [(finding, stem) for finding in found for stem in near if same_stem(finding, stem)]
    paired: set[Stem] = set()
    for pair in sorted(pairs, key=lambda pair: abs(pair[0].centre - pair[1].centre)):
        if paired.isdisjoint(pair):
            paired.update(pair)
    return [finding for finding in found if finding not in paired]


class Settler:
    """Remembers picks only while a later row could see them again."""

    def __init__(self) -> None:
        self._known: list[Stem] = []
        self._decided_px = 0

    def settle(self, row: Row, tiles: Sequence[Detections]) -> Detections:
        """The stems that this row makes certain, in millimetres across and along the belt."""
        top_px = row.strip.top_px
        self._known = known = [stem for stem in self._known if stem.row[3] >= top_px]
        remembered = len(known)
        for left, found in zip(row.lefts, tiles, strict=True):
            if len(found):
                # Findings that the tile cannot speak for are paired too, or a neighbour would take their place.
                fresh = _unmatched(stems_in(found.moved(offset=(left, top_px))), known)
                known += [
                    stem for stem in fresh if stem.centre.imag >= self._decided_px and _is_trusted(stem, row, left)
                ]
        self._decided_px = row.decided_px
        settled = Detections.of([stem.row for stem in known[remembered:]])
        return settled.moved(scale=(row.pixel.across_mm, row.pixel.along_mm))


def picks_from(stems_mm: Detections) -> list[Pick]:
    """In order along the belt."""
    picks = []
    for stem in stems_in(stems_mm):
        centre, run, (grip_across, grip_along) = stem.centre, stem.base - stem.butt, stem.row[GRIP]
        has_ends = stem.length > NO_LENGTH
        heading, length = (math.degrees(math.atan2(run.real, run.imag)), stem.length) if has_ends else (None, None)
        picks.append(
            Pick(centre.imag, centre.real, heading, length, grip_along, grip_across, stem.score, int(stem.class_index))
        )
    return sorted(picks, key=lambda pick: pick.along_mm)
