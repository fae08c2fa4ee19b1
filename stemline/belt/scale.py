"""Brings scan lines to the model's scale."""

import math
from collections.abc import Iterator
from itertools import count

import cv2
import numpy as np

from stemline.arrays import Image
from stemline.belt.blocks import PixelSize
from stemline.errors import SettingsError

SCALE_TOLERANCE = 0.01
"""The network's view may be this far off the model's scale. Positions use the scale really reached."""
MAX_SCALED_WIDTH_PX = 16384


class Scaler:
    """Scales fixed chunks of lines, counted from the first, so that block boundaries cannot show."""

    def __init__(self, width_px: int, camera: PixelSize, model_mm_per_px: float) -> None:
        across, along = model_mm_per_px / camera.across_mm, model_mm_per_px / camera.along_mm
        # OpenCV halves an image many times faster than it averages by any other factor.
        self._halvings = max(0, math.floor(math.log2(min(across, along, width_px))))
        step = 1 << self._halvings
        self._columns = width_px // step * step
        self.width_px = max(1, round(self._columns / across))
        if self.width_px > MAX_SCALED_WIDTH_PX:
            raise SettingsError(
                f"{width_px} pixels at {camera.across_mm:g} mm/px make a belt {width_px * camera.across_mm:.0f} mm"
                f" wide, and the limit is {MAX_SCALED_WIDTH_PX * model_mm_per_px:.0f} mm; is mm_per_px right?"
            )
        self._lines_out, lines_in = next(
            (lines, taken)
            for lines in count(16)
            if abs((taken := round(lines * along / step) * step) / (lines * along) - 1) <= SCALE_TOLERANCE
        )
        self.pixel = PixelSize(
            camera.across_mm * self._columns / self.width_px, camera.along_mm * lines_in / self._lines_out
        )
        self._lines_in = lines_in
        self._filter = cv2.INTER_AREA if max(across, along) > 2 * step else cv2.INTER_LINEAR
        self._waiting: list[Image] = []
        self._waiting_lines = 0

    def push(self, pixels: Image) -> Iterator[Image]:
        """Scaled BGR lines. Lines short of a chunk are copied, so `pixels` is free once this is exhausted."""
        pixels = pixels[:, : self._columns]
        while self._waiting_lines + len(pixels) >= self._lines_in:
            needed = self._lines_in - self._waiting_lines
            chunk = np.concatenate([*self._waiting, pixels[:needed]]) if self._waiting else pixels[:needed]
            pixels, self._waiting, self._waiting_lines = pixels[needed:], [], 0
            yield self._scale(chunk)
        if len(pixels):
            self._waiting.append(pixels.copy())
            self._waiting_lines += len(pixels)

    def flush(self) -> Iterator[Image]:
        if self._waiting:
            lines = np.concatenate(self._waiting)
            chunk = cv2.copyMakeBorder(lines, 0, self._lines_in - len(lines), 0, 0, cv2.BORDER_REPLICATE)
            yield self._scale(chunk)[: round(len(lines) * self._lines_out / self._lines_in)]

    def _scale(self, chunk: Image) -> Image:
        for _ in range(self._halvings):
            chunk = cv2.resize(chunk, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        # OpenCV averages only if neither side grows, so a side that does grow waits for a second pass.
        shrunk = min(self.width_px, chunk.shape[1]), min(self._lines_out, len(chunk))
        for size, kind in ((shrunk, self._filter), ((self.width_px, self._lines_out), cv2.INTER_LINEAR)):
            if chunk.shape[1::-1] != size:
                chunk = cv2.resize(chunk, size, interpolation=kind)
        return cv2.cvtColor(chunk, cv2.COLOR_GRAY2BGR) if chunk.ndim == 2 else chunk
