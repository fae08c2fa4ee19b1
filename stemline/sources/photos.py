"""Reads photos, whose size is known from the header before any memory is spent on them."""

import warnings
from pathlib import Path

import PIL.Image
from PIL.ExifTags import Base

from stemline.arrays import Image
from stemline.errors import StemlineError
from stemline.sources.images import read_image

MAX_PIXELS = 210_000_000
"""The largest phone cameras have 200 million."""

PIL.Image.MAX_IMAGE_PIXELS = None  # Pillow reads only headers here


def _header(path: Path) -> tuple[int, int, int]:
    """Width, height and EXIF orientation."""
    try:
        with warnings.catch_warnings(action="ignore"), PIL.Image.open(path) as photo:
            (exif := PIL.Image.Exif()).load(photo.info.get("exif", b""))
            return *photo.size, getattr(photo, "tag_v2", exif).get(Base.Orientation, 1)
    except (OSError, SyntaxError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "it is damaged, cut short or not an image"
        raise StemlineError(f"image {path}: {reason}") from error


def exif_orientation(path: Path) -> int:
    return _header(path)[2]


def read_photo(path: Path) -> Image:
    """Mono or BGR, and upright."""
    width, height, _ = _header(path)
    if width * height > MAX_PIXELS:
        raise StemlineError(f"image {path} is {width} × {height}, beyond the limit of {MAX_PIXELS // 10**6} megapixels")
    return read_image(path)
