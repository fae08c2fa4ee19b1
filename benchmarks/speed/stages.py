"""Each stage of the CPU pipeline by itself on one core, beside the least that its bytes or operations would take."""

import math
import os
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import onnx
import zmq
from timing import seconds

from stemline.belt.blocks import Block, Colours, PixelSize
from stemline.belt.settle import Settler, picks_from
from stemline.belt.stitch import Stitcher
from stemline.belt.strip import Strip
from stemline.belt.tiling import TILE_PX
from stemline.calibration.cell import Cell
from stemline.daemon.pipeline import Pipeline
from stemline.daemon.reporter import Reporter
from stemline.detect.card import ANCHORS_PER_CELL, OBJECTNESS
from stemline.detect.cpu import CpuDetector
from stemline.detect.decode import Decoder
from stemline.detect.model import INPUT, load_model
from stemline.detect.tuned import openvino
from stemline.link.publisher import Publisher
from stemline.monitor.metrics import Metrics
from stemline.monitor.view import View
from stemline.settings import PublishSettings, RobotSettings
from stemline.sources.source import Source

BLOCKS = 150
DENSE_CHANNELS, DENSE_PX = 128, 52


@contextmanager
def one_core():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    yield
    os.sched_setaffinity(0, cores)


def convolutions(content):
    """For one tile: the operations, and the numbers that go in and out of convolutions; and how many those are."""
    graph = onnx.load_model_from_string(content)
    next(each for each in graph.graph.input if each.name == INPUT).type.tensor_type.shape.dim[0].dim_value = 1
    graph = onnx.shape_inference.infer_shapes(graph).graph
    shapes = {
        each.name: [dim.dim_value or 1 for dim in each.type.tensor_type.shape.dim]
        for each in (*graph.value_info, *graph.output)
    }
    shapes |= {each.name: each.dims for each in graph.initializer}
    layers = [
        [shapes[name] for name in (*node.input[:2], node.output[0])] for node in graph.node if node.op_type == "Conv"
    ]
    operations = sum(2 * math.prod(out) * math.prod(weights[1:]) for _, weights, out in layers)
    return operations, sum(math.prod(shape) for layer in layers for shape in layer), len(layers)


def peak_operations_s(precision):
    """What OpenVINO reaches on one core in a chain of dense 3×3 convolutions."""
    features = start = openvino.opset13.parameter([1, DENSE_CHANNELS, DENSE_PX, DENSE_PX], np.float32)
    for _ in range(8):
        weights = np.random.default_rng(0).normal(0, 0.03, (DENSE_CHANNELS, DENSE_CHANNELS, 3, 3)).astype(np.float32)
        features = openvino.opset13.convolution(features, weights, [1, 1], [1, 1], [1, 1], [1, 1])
    config = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": 1}
    request = openvino.Core().compile_model(openvino.Model([features], [start]), "CPU", config).create_infer_request()
    request.get_input_tensor().data[:] = 1
    return 8 * 2 * 9 * (DENSE_CHANNELS * DENSE_PX) ** 2 / seconds(request.infer)


def publishing(source, detector, mm_per_px):
    """Through the reporter, and as bare sends of as many messages."""
    pipeline = Pipeline(source, detector, mm_per_px)
    rows = [replace(each, findings=replace(each.findings, classes=["stem"])) for each in pipeline.run()]
    body = b"x" * 350
    with (
        closing(Publisher(PublishSettings(address="tcp://127.0.0.1:0"))) as publisher,
        Reporter(publisher, Metrics(), View(), source.cell, RobotSettings()) as reporter,
        zmq.Context.instance().socket(zmq.PUB) as bare,
    ):
        reporter.follow(pipeline)
        return (
            seconds(lambda: [reporter.report(settled) for settled in rows]),
            seconds(lambda: [bare.send_multipart([b"pick", body]) for settled in rows for _ in settled.picks]),
        )


def measure(args, report):
    belt, model = args.belts[0], load_model()
    raw, pixel = np.array(np.load(belt.raw, "r")[: 256 * BLOCKS]), PixelSize(*[belt.camera.mm_per_px] * 2)
    blocks = [Block(raw[top : top + 256], "", colours=Colours.RGB) for top in range(0, len(raw), 256)]
    scale, decoder, tile = model.card.mm_per_px, Decoder(model.card), np.empty((TILE_PX, TILE_PX, 3), np.uint8)

    def stitch():
        stitcher = Stitcher(blocks[0], pixel, scale)
        return (row for block in blocks for row in stitcher.push(block))

    def settle():
        settler = Settler()
        return [picks_from(settler.settle(row, each.tiles)) for row, each in zip(rows, found, strict=True)]

    def network():
        for row in rows:
            detector.submit(row.strip, row.lefts)()

    with one_core(), closing(CpuDetector(model)) as detector:
        rows = list(stitch())
        pictures = [[row.strip.picture()[:, left : left + TILE_PX] for left in row.lefts] for row in rows]
        maps = [[detector.maps(Strip.of(each)) for each in row] for row in pictures]
        found, count = [detector.submit(row.strip, row.lefts)() for row in rows], sum(map(len, maps))
        heads = [head.reshape(ANCHORS_PER_CELL, model.card.fields, -1) for row in maps for each in row for head in each]
        cutting_s = seconds(lambda: [row.strip.cut(left, tile) for row in rows for left in row.lefts])
        decoding_s = seconds(lambda: [decoder.findings(each) for row in maps for each in row])
        operations, numbers, layers = convolutions(model.content)
        times_s = {
            "Check the picture": (seconds(lambda: list(Source(blocks, Cell(pixel)).arrivals())), None, ""),
            "Scale and stitch": (seconds(lambda: sum(1 for _ in stitch())), seconds(raw.max), "reading the pixels"),
            "Cut tiles": (
                cutting_s,
                seconds(lambda: [np.copyto(tile, row[0]) for row in pictures for _ in row]),
                "one copy",
            ),
            f"Network, {detector.precision}": (
                seconds(network) - cutting_s - decoding_s,
                count * operations / peak_operations_s(detector.precision),
                "its operations at the rate of dense convolutions",
            ),
            "Decode and NMS": (
                decoding_s,
                seconds(lambda: [head[:, OBJECTNESS].max() for head in heads]),
                "reading objectness",
            ),
            "Settle": (seconds(settle), None, ""),
            "Publish": (*publishing(Source(blocks, Cell(pixel)), detector, scale), "bare sends"),
        }
    total_s = sum(taken_s for taken_s, _, _ in times_s.values())
    report.table(
        f"Stages on one CPU core, on `{belt.name}`", "Stage", "µs a tile", "Share", "Floor, µs", "The floor is"
    )
    for name, (taken_s, floor_s, floor) in times_s.items():
        report.row(
            name, 1e6 * taken_s / count, f"{taken_s / total_s:.0%}", 1e6 * floor_s / count if floor_s else "", floor
        )
    print(f"\nA tile: {layers} convolutions, {operations / 1e9:.2f} GFLOPs, {numbers / 1e6:.1f} M numbers in and out.")
