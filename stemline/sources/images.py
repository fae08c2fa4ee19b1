"""Reads one image file."""

from pathlib import Path

import cv2
import numpy as np

from stemline.arrays import Image
from stemline.errors import StemlineError

SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"})

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # a failure gets our one message instead


def read_image(path: Path) -> Image:
    """Mono or BGR, turned as its EXIF data says."""
    try:
        # Unlike imread, imdecode refuses a JPEG that was cut short rather than filling it with grey.
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    except OSError as error:
        raise StemlineError(f"image {path}: {error.strerror}") from error
    except cv2.error as error:
        raise StemlineError(f"image {path} is empty, or beyond the limit of 2^30 pixels or 2^20 a side") from error
    if image is None:
        raise StemlineError(f"image {path} is damaged, cut short or not an image")
    if image.dtype != np.uint8:
        raise StemlineError(
            f"image {path} has {8 * image.itemsize} bits a channel, of which any may be unused; save it with 8"
        )
    return image
