"""Belts with known stems, a perfect detector for them, and a scorer."""

import cv2
import numpy as np

from stemline.belt.blocks import Block, PixelSize
from stemline.belt.detections import COLUMNS, POINTS, Detections, Findings
from stemline.belt.tiling import STRIDE_PX, TILE_PX
from stemline.daemon.pipeline import Pipeline
from stemline.sources.source import Source

MODEL_MM = 1.5


def stem(x, y, length=60, heading_deg=0, score=0.9, class_index=0):
    """A row of Detections for a straight stem centred on x, y."""
    turn = np.radians(heading_deg)
    half = np.array([np.sin(turn), np.cos(turn)]) * length / 2
    centre, reach = np.array([x, y]), np.abs(half) + 4
    return [*(centre - reach), *(centre + reach), *(centre - half), *(centre + half), *centre, score, class_index]


def stems(*rows):
    return Detections(np.array(rows, float).reshape(-1, COLUMNS))


class PerfectDetector:
    """Reports every stem that reaches into a tile, cut off at the tile's edges as a network would."""

    def __init__(self, truth, jitter_px=0.0):
        self.truth, self.rows, self.jitter_px = truth, 0, jitter_px
        self.rng = np.random.default_rng(0)

    def submit(self, strip, lefts):
        tiles = [self.tile(left, self.rows * STRIDE_PX) for left in lefts]
        self.rows += 1
        return lambda: Findings(tiles)

    def tile(self, left, top):
        found = self.truth.moved(offset=(-left, -top))
        found = found[(found.xyxy[:, 2:] > 0).all(1) & (found.xyxy[:, :2] < TILE_PX).all(1)]
        found = found.moved(offset=tuple(self.rng.uniform(-self.jitter_px, self.jitter_px, 2)))
        found.rows[:, POINTS] = found.rows[:, POINTS].clip(0, TILE_PX)
        return found

    def close(self):
        pass


def cut(picture, heights):
    """Blocks of these heights, over and over."""
    top = index = 0
    while top < len(picture):
        height = heights[index % len(heights)]
        yield Block(picture[top : top + height], str(index))
        top, index = top + height, index + 1


def blank(lines, width):
    return np.broadcast_to(np.zeros((1, width), np.uint8), (lines, width))


def picks_of(blocks, detector, mm_per_px=MODEL_MM, stop=None):
    pipeline = Pipeline(Source(blocks, PixelSize(mm_per_px, mm_per_px)), detector, MODEL_MM, stop)
    return [pick for settled in pipeline.run() for pick in settled.picks]


def write_blocks(folder, picture, heights=(256,), suffix="png"):
    folder.mkdir()
    for block in cut(picture, heights):
        cv2.imwrite(str(folder / f"block{block.name}.{suffix}"), block.pixels)
    return folder


def score(picks, truth):
    """Recall of the clear stems, and the share of picks (as messages) that are on a stem of their own."""
    free, hits, wrong = list(truth), 0, 0
    for pick in picks:
        misses = [
            np.hypot(pick["along_mm"] - true.along_mm, pick["across_mm"] - true.across_mm)
            / (15 if true.visible >= 0.85 else max(15, true.length_mm / 2))
            for true in free
        ]
        if min(misses, default=2) > 1:
            wrong += 1
        else:
            hits += free.pop(np.argmin(misses)).visible >= 0.85
    return hits / sum(true.visible >= 0.85 for true in truth), hits / (hits + wrong)
