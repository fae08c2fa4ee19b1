"""The detector on the CPU, through OpenVINO."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from stemline.arrays import Floats, Image
from stemline.belt.detections import Detector, Findings
from stemline.belt.strip import Strip
from stemline.belt.tiling import TILE_PX
from stemline.detect.decode import Decoder
from stemline.detect.model import Model
from stemline.detect.tuned import openvino, tuned
from stemline.errors import StemlineError

MAX_CORES = 8
"""One Python thread cannot feed more, and each takes memory."""


class _Job:
    """One tile's buffers. They are OpenVINO's from `start` until `wait` returns."""

    def __init__(self, network: Any, border: int) -> None:
        self._request = request = network.create_infer_request()
        self.start, self.wait = request.start_async, request.wait
        (bordered := request.get_input_tensor().data.reshape(TILE_PX + 2 * border, -1, 3)).fill(0)
        self.tile: Image = bordered[border : border + TILE_PX, border : border + TILE_PX]
        self.maps: list[Floats] = [tensor.data[0].transpose(2, 0, 1) for tensor in request.output_tensors]


class CpuDetector(Detector):
    """Runs each tile on one core: the network is too small to share out well within a tile.

    It works in bfloat16 where the CPU has it, unless `exact`, and otherwise in float32.
    """

    def __init__(self, model: Model, exact: bool = False) -> None:
        core, cores = openvino.Core(), min(os.process_cpu_count() or 1, MAX_CORES)
        has_bf16 = core.get_property("CPU", "INFERENCE_PRECISION_HINT") == openvino.Type.bf16
        self.precision = "bf16" if has_bf16 and not exact else "f32"
        config = {
            "INFERENCE_PRECISION_HINT": self.precision,
            "NUM_STREAMS": cores,
            "INFERENCE_NUM_THREADS": cores,
            "ENABLE_CPU_PINNING": False,  # or two lines' daemons would crowd onto the same cores
        }
        try:
            graph, border = tuned(core.read_model(model.content))
            self._new_job = partial(_Job, core.compile_model(graph, "CPU", config), border)
        except RuntimeError as error:
            raise StemlineError(f"model {model.path} cannot be run: {' '.join(str(error).split())}") from error
        self._decoder = Decoder(model.card)
        # OpenVINO's bindings can deadlock if two threads are the first to use them, so one job runs here.
        self._idle = deque([first := self._new_job()])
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
            job = self._new_job()
        strip.cut(left, job.tile)
        job.start()
        return job

    def _finish(self, job: _Job) -> Findings:
        """Each tile is decoded while the later ones still run."""
        job.wait()
        findings = self._decoder.findings(job.maps)
        self._idle.append(job)
        return findings
