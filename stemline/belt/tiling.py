"""Where tiles lie."""

import math

import numpy as np

TILE_PX = 416
OVERLAP_PX = 112
"""The longest stem box that is whole in some tile wherever it lies."""
STRIDE_PX = TILE_PX - OVERLAP_PX
PADDING = 114
"""The grey that fills a tile beyond the picture. Repeating the edge would draw stalks."""


def tile_lefts(width_px: int) -> tuple[int, ...]:
    """The fewest tiles that span the width with full overlap, evenly spread."""
    spare = max(width_px - TILE_PX, 0)
    return tuple(np.linspace(0, spare, math.ceil(spare / STRIDE_PX) + 1).round().astype(int).tolist())
