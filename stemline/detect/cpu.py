"""The detector on the CPU, through ONNX Runtime."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from stemline.arrays import Floats, Image
from stemline.belt.detections import Findings
from stemline.belt.tiling import TILE_PX
from stemline.detect.decode import Decoder
from stemline.detect.model import INPUT, OUTPUTS, Model
from stemline.errors import StemlineError

# Official builds report usage to Microsoft unless this is set before they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


class CpuDetector:
    """Runs each tile on one core: the network is too small to share out well within a tile."""

    def __init__(self, model: Model) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(model.content, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no narrower base
            raise StemlineError(f"model {model.path} cannot be run: {error}") from error
        self._decoder = Decoder(model.card)
        self._pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)), "network")

    def maps(self, tile: Image) -> list[Floats]:
        return [batch[0] for batch in self._session.run(OUTPUTS, {INPUT: tile[None]})]

    def submit(self, strip: Image, lefts: Sequence[int]) -> Callable[[], Findings]:
        tiles = [self._pool.submit(self.maps, strip[:, left : left + TILE_PX]) for left in lefts]
        return lambda: self._decoder.findings([tile.result() for tile in tiles])

    def close(self) -> None:
        self._pool.shutdown()
