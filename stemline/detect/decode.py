"""From the network's maps to stems. This is the reference that the CUDA kernels follow."""

from collections.abc import Sequence

import numpy as np

from stemline.arrays import Floats
from stemline.belt.detections import MAX_CLEARANCE_MM, SCORE, Detections, Findings
from stemline.belt.stem import Stem, same_stem, stems_in
from stemline.belt.tiling import TILE_PX
from stemline.detect.card import (
    ANCHORS_PER_CELL,
    CENTRE,
    CLEARANCE_FIELD,
    ENDS,
    FIRST_SLOTS,
    GRIP,
    MAX_END,
    MAX_LOG_SIZE,
    OBJECTNESS,
    SIZE,
    Card,
    slot_table,
)

MAX_CANDIDATES = 1024
"""Suppression looks at this many candidates a tile, the best; a stem has about ten."""
LEAST_SAY = 0.7
"""A candidate counts by its score above this share of its group's best, so the threshold hardly moves a stem."""
ALIKE_PX = 3.0
"""A candidate whose grip point is further than this beside the best one's has no say: it may be on the next stem."""


def sigmoid(logits: Floats) -> Floats:
    chance: Floats = 0.5 + 0.5 * np.tanh(logits / 2)
    return chance


def _merged(leader: Stem, group: Sequence[Stem]) -> list[float]:
    """The weighted mean of those that agree with the leader."""
    against, floor = leader.direction.conjugate(), LEAST_SAY * leader.score
    alike = [
        stem
        for stem in group
        if stem.score > floor
        and abs(((stem.grip - leader.grip) * against).imag) <= ALIKE_PX
        and ((stem.base - stem.butt) * against).real >= 0
    ]
    weights = [stem.score - floor for stem in alike]
    means: list[float] = (np.dot(weights, [stem.row for stem in alike]) / sum(weights)).tolist()
    return means[:SCORE] + leader.row[SCORE:]


def suppress(candidates: Detections) -> Detections:
    """Greedy NMS over candidates in order of score; each survivor becomes the weighted mean of its group."""
    if len(candidates) < 2:
        return candidates
    waiting, survivors = stems_in(candidates), []
    while waiting:
        leader, *others = waiting
        group, waiting = [leader], []
        for stem in others:
            (group if same_stem(leader, stem) else waiting).append(stem)
        survivors.append(_merged(leader, group))
    return Detections.of(survivors)


class Decoder:
    def __init__(self, card: Card) -> None:
        self._card = card
        self._slots = slot_table(card.anchors, TILE_PX)

    def findings(self, maps: Sequence[Floats]) -> Findings:
        """For one tile, from its three maps, finest first. They are free again when this returns."""
        slots, fields = [], []
        for first, head in zip(FIRST_SLOTS, maps, strict=False):
            planes = head.reshape(ANCHORS_PER_CELL, self._card.fields, -1)
            (hopeful,) = (~(planes[:, OBJECTNESS].ravel() < self._card.least_objectness)).nonzero()  # or NaN
            if len(hopeful):
                anchor, cell = np.divmod(hopeful, planes.shape[2])
                slots.append(first + hopeful)
                fields.append(planes[anchor, :, cell])
        if not slots:
            return Findings([Detections.none()])
        finite = np.asarray(np.isfinite(hopefuls := np.concatenate(fields)).all(1))
        rows = self._decode(np.concatenate(slots)[finite], hopefuls[finite])
        passed = rows[rows[:, SCORE] >= self._card.score_threshold]
        best = passed[np.argsort(-passed[:, SCORE], kind="stable")[:MAX_CANDIDATES]]  # of equals, the earlier slot
        return Findings([suppress(Detections(best))], len(passed) - len(best), len(finite) - len(rows))

    def _decode(self, slots: Floats, fields: Floats) -> Floats:
        """Rows of `Detections`."""
        priors, chances = self._slots[slots], sigmoid(fields)
        centre = priors[:, :2] + (chances[:, CENTRE] - 0.5) * self._card.centre_stretch * priors[:, 2:3]
        half = priors[:, 3:] * np.exp(fields[:, SIZE].clip(-MAX_LOG_SIZE, MAX_LOG_SIZE)) / 2
        classes = fields[:, self._card.class_fields].argmax(1, keepdims=True)
        reach, bounded = half * (classes < self._card.stem_classes), fields.clip(-MAX_END, MAX_END)
        butt, base = centre + bounded[:, ENDS][:, :2] * reach, centre + bounded[:, ENDS][:, 2:] * reach
        grip = (butt + base) / 2 + bounded[:, GRIP] * reach
        score = chances[:, OBJECTNESS, None] * chances[:, self._card.class_fields].max(1, keepdims=True)
        clearance = fields[:, CLEARANCE_FIELD, None].clip(0, 1) * (
            MAX_CLEARANCE_MM if self._card.has_clearance else np.nan
        )
        columns = [centre - half, centre + half, butt, base, grip, clearance, score, classes]
        return np.concatenate(columns, 1, dtype=np.float32)
