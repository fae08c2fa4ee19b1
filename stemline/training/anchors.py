"""Fits the nine anchors to the boxes that training will see."""

from collections.abc import Sequence
from itertools import permutations

import cv2
import numpy as np

from stemline.arrays import Floats
from stemline.detect.card import ANCHORS_PER_CELL, STRIDES

Anchors = tuple[tuple[float, float], ...]


def fit_anchors(sizes_px: Floats, like: Sequence[tuple[float, float]] | None = None) -> Anchors:
    """k-means on the logarithms of widths and heights, with the smallest on the finest grid.

    Within a grid they follow the order of `like`, so that a trained head keeps its shape of box.
    """
    turned = np.log(np.concatenate([sizes_px, sizes_px[:, ::-1]]))
    sizes = np.concatenate([turned + zoom for zoom in np.linspace(-0.1, 0.1, 5)]).astype(np.float32)
    cv2.setRNGSeed(0)
    count, rounds = ANCHORS_PER_CELL * len(STRIDES), (cv2.TERM_CRITERIA_MAX_ITER, 100, 0)
    centres = cv2.kmeans(sizes, count, np.zeros(len(sizes), np.int32), rounds, 5, cv2.KMEANS_PP_CENTERS)[2]
    grids = centres[centres.sum(1).argsort()].reshape(len(STRIDES), -1, 2)
    for grid, old in zip(grids, np.log(like).reshape(grids.shape) if like else (), strict=False):
        orders = np.array(list(permutations(grid)))
        grid[:] = orders[((orders - old) ** 2).sum((1, 2)).argmin()]
    return tuple((round(w, 1), round(h, 1)) for w, h in np.exp(grids.reshape(-1, 2)).tolist())
