"""Finds the stems in one picture: a photo fitted whole to a tile, or a piece of belt at a known scale."""

from collections.abc import Iterator

import cv2
import numpy as np

from stemline.arrays import Image
from stemline.belt.blocks import Block, PixelSize
from stemline.belt.detections import PAIRS, POINTS, Detections, Detector
from stemline.belt.scale import in_colour
from stemline.belt.settle import Settler
from stemline.belt.stitch import Edge, Row, Stitcher
from stemline.belt.strip import Strip
from stemline.belt.tiling import TILE_PX
from stemline.errors import StemlineError

MAX_SCALED_PIXELS = 1 << 28


def scaled_size(size_px: tuple[int, int], pixel: PixelSize | None, model_mm_per_px: float) -> tuple[int, int]:
    """The width and height at which the network sees a picture."""
    mm = np.array([pixel.across_mm, pixel.along_mm] if pixel else model_mm_per_px * TILE_PX / max(size_px))
    scaled = (np.array(size_px) * mm / model_mm_per_px).round().clip(1)
    if scaled.prod() > MAX_SCALED_PIXELS:
        width_m, height_m = mm * size_px / 1000
        raise StemlineError(f"at that scale a picture shows {width_m:.0f} × {height_m:.0f} m; is --mm-per-px right?")
    return int(scaled[0]), int(scaled[1])


def resized(picture: Image, size_px: tuple[int, int]) -> Image:
    """In BGR."""
    shrinks = size_px[0] * size_px[1] < picture.shape[0] * picture.shape[1]
    return in_colour(cv2.resize(picture, size_px, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR))


def _in_one_tile(detector: Detector, picture: Image, size_px: tuple[int, int]) -> Detections:
    found = detector.submit(Strip.of(resized(picture, size_px)), (0,))().checked().tiles[0]
    found = found[np.asarray(((found.centre >= 0) & (found.centre < size_px)).all(1))]
    return found.moved(scale=(picture.shape[1] / size_px[0], picture.shape[0] / size_px[1]))


def _as_belt(detector: Detector, picture: Image, pixel: PixelSize, model_mm_per_px: float) -> Detections:
    block, settler = Block(picture, "the picture"), Settler()
    stitcher = Stitcher(block, pixel, model_mm_per_px, prepare=detector.prepare)

    def rows() -> Iterator[Row]:
        yield from stitcher.push(block)
        yield from stitcher.flush(Edge.NOTHING)

    found = [settler.settle(row, detector.submit(row.strip, row.lefts)().checked().tiles) for row in rows()]
    return Detections.join(found).moved(scale=(1 / pixel.across_mm, 1 / pixel.along_mm))


def detect_photo(detector: Detector, photo: Image, pixel: PixelSize | None, model_mm_per_px: float) -> Detections:
    """Best first, in the photo's pixels."""
    height, width = photo.shape[:2]
    size_px = scaled_size((width, height), pixel, model_mm_per_px)
    if pixel and max(size_px) > TILE_PX:
        found = _as_belt(detector, photo, pixel, model_mm_per_px)
    else:
        found = _in_one_tile(detector, photo, size_px)
    found.rows[:, POINTS] = found.rows[:, POINTS].clip(0, (width, height) * PAIRS)
    return Detections(found.rows[np.argsort(-found.score, kind="stable")])
