"""Finds the stems in a photo, fitted whole to one tile."""

import cv2
import numpy as np

from stemline.arrays import Image
from stemline.belt.detections import POINTS, Detections, Detector
from stemline.belt.tiling import PADDING, TILE_PX


def detect_photo(detector: Detector, photo: Image) -> Detections:
    """Best first, in the photo's pixels."""
    height, width = photo.shape[:2]
    scale = TILE_PX / max(height, width)
    columns, rows = max(round(width * scale), 1), max(round(height * scale), 1)
    tile = np.full((TILE_PX, TILE_PX, 3), PADDING, np.uint8)
    fitted = cv2.resize(photo, (columns, rows), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    tile[:rows, :columns] = np.atleast_3d(fitted)
    found = detector.submit(tile, (0,))().checked().tiles[0]
    found = found[np.asarray(((found.centre >= 0) & (found.centre < (columns, rows))).all(1))]
    found = found.moved(scale=(width / columns, height / rows))
    found.rows[:, POINTS] = found.rows[:, POINTS].clip(0, (width, height) * 4)
    return found
