"""Finds the target's sheets in a picture of the belt, however they are turned and whatever a pixel's shape."""

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from stemline.arrays import Floats, Image
from stemline.calibration.target import COLUMNS, LEFT_OUT, MARKS, PITCH_MM, ROWS, dots_mm
from stemline.errors import StemlineError

DOTS = COLUMNS * ROWS - 1
THRESHOLDS = (0.5, 0.35, 0.65, 0.2)
"""Of the picture's white. The one that shows most sheets is used."""


def fit_affine(points: Floats, images: Floats) -> Floats:
    """The 3 × 2 matrix that takes x, y, 1 nearest to its image."""
    matrix: Floats = np.linalg.lstsq(np.column_stack([points, np.ones(len(points))]), images)[0]
    return matrix


@dataclass(frozen=True)
class Sheet:
    number: int
    dots_px: Floats  # in the order of `dots_mm`, from the picture's corner

    def marks_px(self) -> dict[str, Floats]:
        to_picture = fit_affine(dots_mm(self.number), self.dots_px)
        return {f"{self.number}{name}": np.append(mark, 1) @ to_picture for name, mark in MARKS.items()}


def _centre(grey: Image, outline: Floats) -> Floats:
    """Edge pixels count by how dark they are; all else counts fully or not at all, so uneven light cannot pull it."""
    left, top, width, height = cv2.boundingRect(outline)
    corner = np.maximum((left - width // 6 - 1, top - height // 6 - 1), 0)
    patch = grey[corner[1] : top + height + height // 6 + 1, corner[0] : left + width + width // 6 + 1]
    ink, paper = np.percentile(patch, (10, 90))
    moments = cv2.moments(((paper - patch) / max(paper - ink, 1) * 1.25 - 0.125).clip(0, 1))
    centre: Floats = corner + np.array([moments["m10"], moments["m01"]]) / max(moments["m00"], 1e-9) + 0.5
    return centre


def _identify(centres: Floats) -> Sheet | None:
    even = np.linalg.svd(centres - centres.mean(0), full_matrices=False)[0]  # a square, with its corners furthest out
    corners = sorted(np.argsort(np.hypot(*even.T))[-4:], key=lambda index: np.arctan2(*even[index]))
    for number, turn, way in product(LEFT_OUT, range(4), (1, -1)):
        to_sheet = fit_affine(centres[np.roll(corners, turn)[::way]], np.array(list(MARKS.values())))
        apart_mm = np.linalg.norm(dots_mm(number)[:, None] - (centres @ to_sheet[:2] + to_sheet[2]), axis=2)
        if apart_mm.min(1).max() < PITCH_MM / 3:
            return Sheet(number, centres[apart_mm.argmin(1)])
    return None


def _sheets_at(grey: Image, threshold: float) -> list[Sheet]:
    """A sheet is a patch of white with the right number of holes of one size."""
    outlines, tree = cv2.findContours((grey > threshold).view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    if tree is None:
        return []
    parents, areas, sheets = tree[0, :, 3].astype(int), np.array([cv2.contourArea(outline) for outline in outlines]), []
    for parent in np.flatnonzero(np.bincount(parents + 1)[1:] >= DOTS):
        dots = np.flatnonzero((parents == parent) & (areas > areas[parent] / 800)).tolist()
        if len(dots) == DOTS and (sheet := _identify(np.array([_centre(grey, outlines[dot]) for dot in dots]))):
            sheets.append(sheet)
    return sheets


def find_sheets(grey: Image) -> list[Sheet]:
    white = np.percentile(grey[::4, ::4], 99.9)
    sheets = max((_sheets_at(grey, share * white) for share in THRESHOLDS), key=len)
    if not sheets:
        raise StemlineError("no whole target was found; each sheet from `calibrate target` must pass flat and in focus")
    return sorted(sheets, key=lambda sheet: sheet.number)
