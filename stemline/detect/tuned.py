"""Rewrites a model's graph for one tile on the CPU. The answers are the same."""

import math
import sys
from typing import Any

import numpy as np

from stemline.belt.tiling import TILE_PX
from stemline.detect.model import INPUT, OUTPUTS

# OpenVINO's model converter reports usage to Intel as it loads. The runtime does without it if it cannot be imported.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino as openvino  # noqa: E402

ops = openvino.opset13
CHANNELS_FIRST, CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def _first_layer(convolution: Any) -> tuple[Any, Any, int]:
    """The same convolution on bytes that have their border of zeros already: its input, its output, and that border.

    It takes pixels in pairs where its stride allows, since three channels fill a CPU's registers badly.
    """
    weights, shape = convolution.input_value(1).get_node().data, convolution.get_attributes()
    (stride, _), (border, _) = shape["strides"], shape["pads_begin"]
    pair, side_px = math.gcd(stride, 2), TILE_PX + 2 * border
    weights = np.pad(weights.transpose(0, 2, 3, 1), ((0, 0), (0, 0), (0, -weights.shape[3] % pair), (0, 0)))
    weights = weights.reshape(*weights.shape[:2], -1, 3 * pair).transpose(CHANNELS_FIRST)
    tile = ops.parameter([1, side_px, side_px // pair, 3 * pair], np.uint8)
    # OpenVINO would transpose the bytes before it widens them, and then back. A ReLU in between keeps it from that.
    pixels = ops.transpose(ops.relu(ops.convert(tile, np.float32)), CHANNELS_FIRST)
    steps = [stride, stride // pair]
    return tile, ops.convolution(pixels, np.ascontiguousarray(weights), steps, [0, 0], [0, 0], [1, 1]), border


def tuned(graph: Any) -> tuple[Any, int]:
    """With channels last throughout, so that no layer only moves bytes; and the border that its input must have."""
    graph.reshape({INPUT: [1, TILE_PX, TILE_PX, 3]})
    first = next(layer for layer in graph.get_ordered_ops() if layer.get_type_name() == "Convolution")
    tile, replacement, border = _first_layer(first)
    first.output(0).replace(replacement.output(0))
    maps = [ops.transpose(graph.output(name).get_node().input_value(0), CHANNELS_LAST) for name in OUTPUTS]
    return openvino.Model(maps, [tile]), border
