"""From the network's maps to stems, in NumPy. This is the reference that the CUDA kernels follow."""

from collections.abc import Sequence

import numpy as np

from stemline.arrays import Floats
from stemline.belt.detections import BUTT_BASE, CLASS, COLUMNS, POINTS, SCORE, Detections, Findings, same_stem
from stemline.belt.tiling import TILE_PX
from stemline.detect.card import (
    ANCHORS_PER_CELL,
    CENTRE,
    ENDS,
    FIRST_CLASS,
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


def sigmoid(logits: Floats) -> Floats:
    chance: Floats = 0.5 + 0.5 * np.tanh(logits / 2)
    return chance


def suppress(candidates: Detections) -> Detections:
    """Greedy NMS over candidates in order of score; each survivor becomes the weighted mean of its group."""
    if len(candidates) < 2:
        return candidates
    same = same_stem(candidates, candidates)
    leader = np.full(len(candidates), -1)
    for index in range(len(candidates)):
        if leader[index] < 0:
            leader[same[index] & (leader < 0)] = leader[index] = index
    rows, run = candidates.rows.astype(np.float64), candidates.base - candidates.butt
    backwards = (run * run[leader]).sum(1) < 0
    rows[backwards, BUTT_BASE] = rows[backwards, BUTT_BASE][:, [2, 3, 0, 1]]
    leaders = np.unique(leader)
    weights = (leader == leaders[:, None]) * (candidates.score - LEAST_SAY * candidates.score[leaders, None]).clip(0)
    merged = rows[leaders]
    merged[:, POINTS] = weights @ rows[:, POINTS] / weights.sum(1, keepdims=True)
    return Detections(merged)


class Decoder:
    def __init__(self, card: Card) -> None:
        self._card = card
        self._slots = slot_table(card.anchors, TILE_PX)

    def findings(self, tiles: Sequence[Sequence[Floats]]) -> Findings:
        """Each tile is its three maps, finest first."""
        found, overflow, broken = [], 0, 0
        for maps in tiles:
            slots, fields = self._gather(maps)
            finite = np.isfinite(fields).all(1)
            candidates = self._decode(slots[finite], fields[finite]) if finite.any() else Detections.none()
            found.append(suppress(Detections(candidates.rows[:MAX_CANDIDATES])))
            overflow += max(len(candidates) - MAX_CANDIDATES, 0)
            broken += int((~finite).sum())
        return Findings(found, overflow, broken)

    def _gather(self, maps: Sequence[Floats]) -> tuple[Floats, Floats]:
        """The slots whose objectness leaves them a chance, or is NaN, and their fields."""
        slots, fields = [], []
        for first, head in zip(FIRST_SLOTS, maps, strict=False):
            planes = head.reshape(ANCHORS_PER_CELL, self._card.fields, -1)
            hopeful = np.flatnonzero(~(planes[:, OBJECTNESS] < self._card.least_objectness))
            anchor, cell = np.divmod(hopeful, planes.shape[2])
            slots.append(first + hopeful)
            fields.append(planes[anchor, :, cell])
        return np.concatenate(slots), np.concatenate(fields)

    def _decode(self, slots: Floats, fields: Floats) -> Detections:
        """Those that pass the threshold, best first; of equals, the earlier slot first."""
        cell, stride, anchor = np.split(self._slots[slots], (2, 3), axis=1)
        chances = sigmoid(fields)
        centre = cell + (chances[:, CENTRE] - 0.5) * self._card.centre_stretch * stride
        half = anchor * np.exp(fields[:, SIZE].clip(-MAX_LOG_SIZE, MAX_LOG_SIZE)) / 2
        rows = np.empty((len(slots), COLUMNS), np.float32)
        rows[:, CLASS] = fields[:, FIRST_CLASS:].argmax(1)
        reach = half * (rows[:, CLASS, None] < self._card.stem_classes)
        ends = centre[:, None] + fields[:, ENDS].reshape(-1, 2, 2).clip(-MAX_END, MAX_END) * reach[:, None]
        grip = ends.mean(1) + fields[:, GRIP].clip(-MAX_END, MAX_END) * reach
        rows[:, POINTS] = np.hstack([centre - half, centre + half, ends.reshape(-1, 4), grip])
        rows[:, SCORE] = chances[:, OBJECTNESS] * chances[:, FIRST_CLASS:].max(1)
        rows = rows[rows[:, SCORE] >= self._card.score_threshold]
        return Detections(rows[np.argsort(-rows[:, SCORE], kind="stable")])
