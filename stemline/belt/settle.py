"""Turns what overlapping tiles found into one pick per stem."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stemline.belt.detections import NO_LENGTH, XYXY, Detections
from stemline.belt.stem import Stem, same_stem, stems_in
from stemline.belt.stitch import Edge, Row
from stemline.belt.tiling import CONTEXT_PX, MIDDLE_PX, OVERLAP_PX, SLACK_PX, TILE_PX

WHOLE_PX = 1
CLEAR_PX = 8
"""Beside unseen belt there is no other tile to wait for, and a box this far from it counts as whole."""
MIN_SINE_OUT, MIN_SINE_IN = 0.35, 0.15
"""A butt is told from a tip by the leaf behind it. So a stem whose leaf leads over a seam this steeply is left to the
tile beyond. That tile takes it at a smaller angle, since tiles differ a little."""
BUTT_CLEAR_PX, BUTT_SLACK_PX = 3, 6
"""That tile needs the box this far inside it, and may place the butt this much differently."""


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
    clearance_mm: float | None = None  # None from a model that cannot tell


def _may_report(
    edge: Edge, near: float, far: float, inwards: float, overlap_px: int = OVERLAP_PX, undecided_px: float = math.inf
) -> bool:
    """Whether one edge of its tile lets a finding be reported.

    `near` and `far` are the distances from that edge to the two sides of its box. `inwards` is 1 if its leaf leads
    straight away from the edge, and -1 if it leads over it. The tile beyond takes no centre deeper than `undecided_px`.
    """
    depth = (near + far) / 2
    if edge is Edge.NOTHING:
        return depth >= 0
    is_in_next_tile = far + BUTT_CLEAR_PX + BUTT_SLACK_PX <= overlap_px and depth + BUTT_SLACK_PX <= undecided_px
    if edge is Edge.TILE and inwards < -MIN_SINE_OUT and is_in_next_tile:
        return False
    if edge is Edge.TILE and inwards > MIN_SINE_IN and near >= BUTT_CLEAR_PX:
        return True
    whole = near >= WHOLE_PX and depth >= MIDDLE_PX - SLACK_PX
    return depth >= MIDDLE_PX or whole or near >= (CLEAR_PX if edge is Edge.UNSEEN else CONTEXT_PX)


def _is_trusted(stem: Stem, row: Row, left: int) -> bool:
    """Whether a tile's finding lies on the belt, and no other tile has a better view of it."""
    (x0, y0, x1, y1), direction = stem.row[XYXY], stem.direction
    top, bottom, right = row.strip.top_px, row.strip.bottom_px, left + min(row.strip.width_px, TILE_PX)
    overlap_px = TILE_PX - row.lefts[1] if len(row.lefts) > 1 else 0
    on_left, on_right = (Edge.NOTHING if left == row.lefts[end] else Edge.TILE for end in (0, -1))
    return (
        _may_report(row.below, bottom - y1, bottom - y0, -direction.imag, undecided_px=bottom - row.decided_px)
        and _may_report(row.above, y0 - top, y1 - top, direction.imag)
        and _may_report(on_left, x0 - left, x1 - left, direction.real, overlap_px)
        and _may_report(on_right, right - x1, right - x0, -direction.real, overlap_px)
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
        self._deferred: list[Stem] = []  # what the last row found and left to this one
        self._decided_px = 0

    def settle(self, row: Row, tiles: Sequence[Detections]) -> Detections:
        """The stems that this row makes certain, in millimetres across and along the belt."""
        top_px = row.strip.top_px
        self._known = known = [stem for stem in self._known if stem.row[3] >= top_px]
        remembered, deferred = len(known), []
        for left, found in zip(row.lefts, tiles, strict=True):
            if not len(found):
                continue
            # Findings that the tile may not report are paired too, or a neighbour would take their place.
            for stem in _unmatched(stems_in(found.moved(offset=(left, top_px))), known):
                if not _is_trusted(stem, row, left):
                    deferred.append(stem)
                elif stem.centre.imag >= self._decided_px:
                    known.append(stem)
                else:  # it is shorter than the last row saw it, and so in belt that is decided; give that row's view
                    known += [earlier for earlier in self._deferred if same_stem(earlier, stem)][:1]
        self._decided_px = row.decided_px
        self._deferred = [stem for stem in deferred if stem.centre.imag >= row.decided_px]
        settled = Detections.of([stem.row for stem in known[remembered:]])
        return settled.moved(scale=(row.pixel.across_mm, row.pixel.along_mm))


def picks_from(stems_mm: Detections) -> list[Pick]:
    """In order along the belt."""
    picks = []
    for stem, clearance in zip(stems_in(stems_mm), stems_mm.clearances(), strict=True):
        centre, run, grip = stem.centre, stem.base - stem.butt, stem.grip
        has_ends = stem.length > NO_LENGTH
        heading, length = (math.degrees(math.atan2(run.real, run.imag)), stem.length) if has_ends else (None, None)
        place = centre.imag, centre.real, heading, length, grip.imag, grip.real
        picks.append(Pick(*place, stem.score, int(stem.class_index), clearance))
    return sorted(picks, key=lambda pick: pick.along_mm)
