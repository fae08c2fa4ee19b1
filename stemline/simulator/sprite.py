"""A picture of one thing that can lie on the belt."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from stemline.arrays import Floats, Image


def _no_points() -> Floats:
    return np.zeros((0, 2))


@dataclass(frozen=True)
class Sprite:
    """Points are in the sprite's pixels, and the first pixel's centre is 0, 0. Only a whole leaf has any."""

    bgra: Image  # colour premultiplied by alpha
    mm_per_px: float
    is_leaf: bool = False  # a whole leaf or a torn strip, which a gripper must keep clear of
    stem_outline: Floats = field(default_factory=_no_points)
    stem_axis: Floats = field(default_factory=_no_points)  # from butt to base
    tip: Floats = field(default_factory=_no_points)

    def scaled(self, mm_per_px: float) -> Sprite:
        zoom = self.mm_per_px / mm_per_px
        bgra = cv2.resize(self.bgra, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        outline, axis, tip = ((points + 0.5) * zoom - 0.5 for points in (self.stem_outline, self.stem_axis, self.tip))
        return replace(self, bgra=bgra, mm_per_px=mm_per_px, stem_outline=outline, stem_axis=axis, tip=tip)


def premultiplied(picture: Floats, alpha: Floats) -> Image:
    opaque = cv2.cvtColor(cv2.convertScaleAbs(picture), cv2.COLOR_BGR2BGRA)
    opaque[..., 3] = cv2.convertScaleAbs(alpha.clip(0, 1), alpha=255)
    return cv2.cvtColor(opaque, cv2.COLOR_RGBA2mRGBA)
