"""How the camera's lines become the model's. This is the reference that the GPU's `scale` kernel follows."""

import math
from dataclasses import dataclass
from itertools import count

import cv2
import numpy as np

from stemline.arrays import Floats, Image
from stemline.belt.blocks import PixelSize
from stemline.errors import SettingsError

SCALE_TOLERANCE = 0.01
"""The network's view may be this far off the model's scale. Positions use the scale really reached."""
MAX_SCALED_WIDTH_PX = 16384
CHUNK_PX = 16


@dataclass(frozen=True)
class FlatField:
    """For each of the camera's columns, and channels if it has them: a pixel becomes (pixel - dark) * gain."""

    dark: Floats
    gain: Floats


def in_colour(picture: Image) -> Image:
    return cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR) if picture.ndim == 2 else picture


def _halved(picture: Image, times: int) -> Image:
    for _ in range(times):
        picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return picture


class Scaling:
    """Works in fixed chunks of lines, counted from line 0, so that block boundaries cannot show.

    A chunk is `lines_in` of the camera's lines, of which the first `columns` pixels count, and `lines_out` scaled ones.
    """

    def __init__(self, width_px: int, camera: PixelSize, model_mm_per_px: float, flat: FlatField | None = None) -> None:
        across, along = model_mm_per_px / camera.across_mm, model_mm_per_px / camera.along_mm
        # OpenCV halves an image many times faster than it averages by any other factor.
        self._halvings = max(0, math.floor(math.log2(min(across, along, width_px))))
        self.step = step = 1 << self._halvings
        self.columns = width_px // step * step
        self.width_px = max(1, round(self.columns / across))
        if self.width_px > MAX_SCALED_WIDTH_PX:
            raise SettingsError(
                f"{width_px} pixels at {camera.across_mm:g} mm/px make a belt {width_px * camera.across_mm:.0f} mm"
                f" wide, and the limit is {MAX_SCALED_WIDTH_PX * model_mm_per_px:.0f} mm; is mm_per_px right?"
            )
        self.lines_out, self.lines_in = next(
            (lines, taken)
            for lines in count(CHUNK_PX)
            if abs((taken := round(lines * along / step) * step) / (lines * along) - 1) <= SCALE_TOLERANCE
        )
        self.pixel = PixelSize(
            camera.across_mm * self.columns / self.width_px, camera.along_mm * self.lines_in / self.lines_out
        )
        self._filter = cv2.INTER_AREA if max(across, along) > 2 * step else cv2.INTER_LINEAR
        self.flat = None  # for a scaled chunk in BGR: evening that out is the same, and there are fewer pixels
        if flat:
            dark, light = (
                in_colour(self.resized(np.repeat(line[None, : self.columns], step, axis=0), self.width_px, 1))
                for line in (flat.dark.astype(np.float32), 1 / flat.gain.astype(np.float32))
            )
            self.flat = FlatField(
                *(np.repeat(line, self.lines_out, axis=0) for line in (dark.round().astype(np.uint8), 1 / light))
            )

    def scaled_px(self, line: int) -> int:
        """The scaled line that starts where this one of the camera's does."""
        chunks, rest = divmod(line, self.lines_in)
        return chunks * self.lines_out + round(rest * self.lines_out / self.lines_in)

    def resized(self, picture: Image, width_px: int, height_px: int) -> Image:
        return self._fitted(_halved(picture, self._halvings), width_px, height_px)

    def apply(self, chunks: Image, is_rgb: bool = False) -> Image:
        """Whole chunks in mono, BGR or RGB, to BGR. The result may be `chunks` itself."""
        lines = _halved(chunks, self._halvings)
        height = self.lines_in // self.step
        if (height, lines.shape[1]) != (self.lines_out, self.width_px):
            each = (lines[top : top + height] for top in range(0, len(lines), height))
            lines = np.concatenate([self._fitted(chunk, self.width_px, self.lines_out) for chunk in each])
        lines = cv2.cvtColor(lines, cv2.COLOR_RGB2BGR) if is_rgb else in_colour(lines)
        if self.flat is None:
            return lines
        even = np.empty(lines.shape, np.uint8)
        for top in range(0, len(lines), self.lines_out):
            chunk = slice(top, top + self.lines_out)
            cv2.multiply(cv2.subtract(lines[chunk], self.flat.dark), self.flat.gain, even[chunk], dtype=cv2.CV_8U)
        return even

    def _fitted(self, picture: Image, width_px: int, height_px: int) -> Image:
        # OpenCV averages only if neither side grows, so a side that does grow waits for a second pass.
        shrunk = min(width_px, picture.shape[1]), min(height_px, len(picture))
        for size, kind in ((shrunk, self._filter), ((width_px, height_px), cv2.INTER_LINEAR)):
            if picture.shape[1::-1] != size:
                picture = cv2.resize(picture, size, interpolation=kind)
        return picture
