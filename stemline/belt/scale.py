"""Brings scan lines to the model's scale."""

import math
from collections.abc import Iterator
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


class Scaler:
    """Scales fixed chunks of lines, counted from line 0, so that block boundaries cannot show."""

    def __init__(self, width_px: int, camera: PixelSize, model_mm_per_px: float, flat: FlatField | None = None) -> None:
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
            for lines in count(CHUNK_PX)
            if abs((taken := round(lines * along / step) * step) / (lines * along) - 1) <= SCALE_TOLERANCE
        )
        self.pixel = PixelSize(
            camera.across_mm * self._columns / self.width_px, camera.along_mm * lines_in / self._lines_out
        )
        self._lines_in = lines_in
        self._filter = cv2.INTER_AREA if max(across, along) > 2 * step else cv2.INTER_LINEAR
        self._flat = None
        if flat:  # evening out the scaled lines is the same, and there are fewer
            dark, light = (
                self._scale(np.repeat(line[None, : self._columns].astype(np.float32), lines_in, axis=0))
                for line in (flat.dark, 1 / flat.gain)
            )
            self._flat = dark.round().astype(np.uint8), 1 / light
        self.start(0)

    def start(self, line: int) -> int:
        """Drops the lines in hand. The next line pushed is `line`; the result is the first scaled line's number."""
        chunks, self._skipped = divmod(line, self._lines_in)
        self._waiting: list[Image] = []
        self._waiting_lines = self._skipped
        return chunks * self._lines_out + self._scaled(self._skipped)

    def push(self, pixels: Image) -> Iterator[Image]:
        """Scaled BGR lines, which are the caller's to keep. `pixels` is free once this is exhausted."""
        pixels = pixels[:, : self._columns]
        while self._waiting_lines + len(pixels) >= self._lines_in:
            needed = self._lines_in - self._waiting_lines
            scaled = self._part(np.concatenate([*self._waiting, pixels[:needed]]) if self._waiting else pixels[:needed])
            yield scaled.copy() if np.may_share_memory(scaled, pixels) else scaled
            pixels, self._waiting, self._waiting_lines, self._skipped = pixels[needed:], [], 0, 0
        if len(pixels):
            self._waiting.append(pixels.copy())
            self._waiting_lines += len(pixels)

    def waiting(self) -> list[Image]:
        """The lines short of a chunk, scaled as well as can be. They come again when the chunk is whole."""
        return [self._part(np.concatenate(self._waiting))] if self._waiting else []

    def _scaled(self, lines: int) -> int:
        return round(lines * self._lines_out / self._lines_in)

    def _part(self, lines: Image) -> Image:
        end = self._skipped + len(lines)
        if len(lines) < self._lines_in:
            lines = cv2.copyMakeBorder(lines, self._skipped, self._lines_in - end, 0, 0, cv2.BORDER_REPLICATE)
        chunk = self._scale(lines)
        if self._flat:
            chunk = cv2.multiply(cv2.subtract(chunk, self._flat[0]), self._flat[1], dtype=cv2.CV_8U)
        return chunk[self._scaled(self._skipped) : self._scaled(end)]

    def _scale(self, chunk: Image) -> Image:
        for _ in range(self._halvings):
            chunk = cv2.resize(chunk, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        # OpenCV averages only if neither side grows, so a side that does grow waits for a second pass.
        shrunk = min(self.width_px, chunk.shape[1]), min(self._lines_out, len(chunk))
        for size, kind in ((shrunk, self._filter), ((self.width_px, self._lines_out), cv2.INTER_LINEAR)):
            if chunk.shape[1::-1] != size:
                chunk = cv2.resize(chunk, size, interpolation=kind)
        return cv2.cvtColor(chunk, cv2.COLOR_GRAY2BGR) if chunk.ndim == 2 else chunk
