"""The detector on the CPU, through OpenVINO."""

import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from stemline.arrays import Floats, Image
from stemline.belt.detections import Detector, Findings
from stemline.belt.strip import Strip
from stemline.belt.tiling import TILE_PX
from stemline.detect.decode import Decoder
from stemline.detect.model import INPUT, OUTPUTS, Model
from stemline.errors import StemlineError

# OpenVINO's model converter reports usage to Intel as it loads. The runtime does without it if it cannot be imported.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

MAX_CORES = 8
"""One Python thread cannot feed more, and each takes memory."""


def _in_the_cpus_order(graph: Any) -> Any:
    """The same network for one tile, with channels last throughout, so that no layer only moves bytes."""
    graph.reshape({INPUT: [1, TILE_PX, TILE_PX, 3]})
    for reader in graph.input(INPUT).get_target_inputs():
        # OpenVINO would transpose the bytes before it widens them, and then back. It leaves a ReLU in between alone.
        widened = reader.get_node().output(0)
        users, kept = widened.get_target_inputs(), openvino.opset13.relu(widened).output(0)
        for user in users:
            user.replace_source_output(kept)
    maps = [openvino.opset13.transpose(graph.output(name).get_node().input_value(0), [0, 2, 3, 1]) for name in OUTPUTS]
    return openvino.Model(maps, graph.get_parameters())


class _Job:
    """One tile's buffers. They are OpenVINO's from `start` until `wait` returns."""

    def __init__(self, network: Any) -> None:
        self._request = request = network.create_infer_request()
        self.start, self.wait = request.start_async, request.wait
        self.tile: Image = request.get_input_tensor().data[0]
        self.maps: list[Floats] = [tensor.data[0].transpose(2, 0, 1) for tensor in request.output_tensors]


class CpuDetector(Detector):
    """Runs each tile on one core: the network is too small to share out well within a tile.

    It works in bfloat16 where the CPU has it, unless `exact`, and otherwise in float32.
    """

    def __init__(self, model: Model, exact: bool = False) -> None:
        core, cores = openvino.Core(), min(len(os.sched_getaffinity(0)), MAX_CORES)
        has_bf16 = core.get_property("CPU", "INFERENCE_PRECISION_HINT") == openvino.Type.bf16
        self.precision = "bf16" if has_bf16 and not exact else "f32"
        config = {
            "INFERENCE_PRECISION_HINT": self.precision,
            "NUM_STREAMS": cores,
            "INFERENCE_NUM_THREADS": cores,
            "ENABLE_CPU_PINNING": False,  # or two lines' daemons would crowd onto the same cores
        }
        try:
            self._network = core.compile_model(_in_the_cpus_order(core.read_model(model.content)), "CPU", config)
        except RuntimeError as error:
            raise StemlineError(f"model {model.path} cannot be run: {' '.join(str(error).split())}") from error
        self._decoder = Decoder(model.card)
        # OpenVINO's bindings can deadlock if two threads are the first to use them, so one job runs here.
        self._idle = deque([first := _Job(self._network)])
        first.start()
        first.wait()

    def maps(self, strip: Strip) -> list[Floats]:
        """The network's outputs for the first tile."""
        (job := self._start(strip, 0)).wait()
        maps = [head.copy("K") for head in job.maps]
        self._idle.append(job)
        return maps

    def submit(self, strip: Strip, lefts: Sequence[int]) -> Callable[[], Findings]:
        jobs = [self._start(strip, left) for left in lefts]
        return lambda: Findings.join(list(map(self._finish, jobs)))

    def close(self) -> None:
        self._idle.clear()

    def _start(self, strip: Strip, left: int) -> _Job:
        try:
            job = self._idle.pop()
        except IndexError:
            job = _Job(self._network)
        strip.cut(left, job.tile)
        job.start()
        return job

    def _finish(self, job: _Job) -> Findings:
        """Each tile is decoded while the later ones still run."""
        job.wait()
        findings = self._decoder.findings(job.maps)
        self._idle.append(job)
        return findings
