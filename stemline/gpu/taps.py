"""The tables that the `scale` kernel reads. They are measured from the CPU's own scaling, so the two cannot part."""

import math
from collections.abc import Callable

import numpy as np

from stemline.arrays import Floats
from stemline.belt.scale import Scaling


def _taps(resize: Callable[[Floats], Floats], size_in: int, size_out: int, step: int) -> Floats:
    """A row for each output: its first input, then the weights from there on."""
    ratio = size_in / size_out
    window = math.ceil(ratio) + 3 * step + 2  # wider than any filter that is used
    inputs = ((np.arange(size_out) + 0.5) * ratio - window / 2).astype(int).clip(0)[:, None] + np.arange(window)
    # Each comb has one tooth in every window.
    answers = np.array([resize((np.arange(size_in) % window == at).astype(np.float32)) for at in range(window)])
    weights = answers[inputs % window, np.arange(size_out)[:, None]] * (inputs < size_in)
    first = (weights > 0).argmax(1)[:, None]
    count = (window - (weights[:, ::-1] > 0).argmax(1)[:, None] - first).max()
    kept = np.take_along_axis(np.pad(weights, ((0, 0), (0, count))), first + np.arange(count), 1)
    return np.hstack([inputs[:, :1] + first, kept]).astype(np.float32)


def tables(scaling: Scaling) -> tuple[Floats, Floats, Floats]:
    """Taps down a chunk, taps across it, and each column's dark levels and gains."""
    step, width_px, lines_out = scaling.step, scaling.width_px, scaling.lines_out

    def down(comb: Floats) -> Floats:
        return scaling.resized(np.repeat(comb[:, None], step, 1), 1, lines_out)[:, 0]

    def across(comb: Floats) -> Floats:
        return scaling.resized(np.repeat(comb[None], step, 0), width_px, 1).ravel()

    flat = np.tile(np.array([0, 0, 0, 1, 1, 1], np.float32), (width_px, 1))
    if scaling.flat:
        flat[:, :3], flat[:, 3:] = scaling.flat.dark[0], scaling.flat.gain[0]
    return _taps(down, scaling.lines_in, lines_out, step), _taps(across, scaling.columns, width_px, step), flat
