"""The detector on the GPU. One thread makes, uses and frees everything that PyCUDA and TensorRT own."""

import atexit
import hashlib
import logging
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from threading import Event, Thread
from types import ModuleType
from typing import Any

from stemline.belt.detections import Detector, Findings
from stemline.belt.strip import Piece, Strip
from stemline.detect.model import Model
from stemline.errors import StemlineError, StoppedError
from stemline.gpu import kernels
from stemline.gpu.batches import Batches, Order
from stemline.gpu.cache import Built, read_cached, write_cached
from stemline.gpu.check import check
from stemline.gpu.engine import build_plan, import_tensorrt
from stemline.gpu.graph import import_driver
from stemline.gpu.launcher import BATCHES, MAX_BATCH
from stemline.gpu.runner import Runner

log = logging.getLogger(__name__)

PROGRESS_S = 10


def import_cuda() -> ModuleType:
    if find_spec("pycuda") is None:
        raise StemlineError("PyCUDA is not installed (it comes with the `gpu` extra)")
    return import_module("pycuda.driver")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _checked(cuda: ModuleType, trt: ModuleType, model: Model, built: Built) -> Runner:
    runner = Runner(cuda, trt, model.card, built)
    try:
        check(runner, model)
    except BaseException:
        runner.close()
        raise
    return runner


def _build(cuda: ModuleType, trt: ModuleType, model: Model, cubin: bytes, cancel: Event) -> Runner:
    """FP16 if it gives the CPU's answer, which on some GTX 16xx cards it does not."""
    log.info("building an FP16 engine with %s %s; this can take minutes", trt.__name__, trt.__version__)
    try:
        return _checked(cuda, trt, model, Built(build_plan(trt, model, "FP16", cancel), cubin, "FP16"))
    except StemlineError as error:
        precision = f"FP32, as FP16 failed: {error}"
    log.warning("building the engine again in %s", precision)
    return _checked(cuda, trt, model, Built(build_plan(trt, model, "FP32", cancel), cubin, precision))


def _failure(what: str, work: Callable[[], None]) -> Exception | None:
    """Never the error itself: its traceback would carry GPU objects off this thread, to be freed on another."""
    try:
        work()
    except Exception as error:  # drivers and bindings raise kinds that cannot be imported without them
        traceback.clear_frames(error.__traceback__)
        return StoppedError() if isinstance(error, StoppedError) else StemlineError(f"{what}: {error}")
    return None


class GpuDetector(Detector):
    """Setting `stop` abandons a build. `engine_path` is None if the engine could not be saved."""

    rows_ahead = 2 * MAX_BATCH // BATCHES[0]

    def __init__(self, model: Model, cache_dir: Path, rebuild: bool = False, stop: Event | None = None) -> None:
        self._batches = Batches()
        self._context: Any = None
        self._runner: Runner | None = None
        opening: Future[tuple[str, Path | None]] = Future()
        started_s, stop = time.monotonic(), stop or Event()
        open_gpu = partial(self._open, model, cache_dir, rebuild, stop)
        self._thread = Thread(target=self._live, args=(open_gpu, opening), name="gpu", daemon=True)
        self._thread.start()
        atexit.register(self.close)
        try:
            while wait([opening], PROGRESS_S).not_done:
                log.info("still preparing the engine after %.0f s", time.monotonic() - started_s)
            self.description, self.engine_path = opening.result()
        except BaseException:
            if not opening.done():  # Ctrl-C
                stop.set()
            self.close()
            raise

    def prepare(self, piece: Piece) -> None:
        self._batches.jobs.put(piece)

    def submit(self, strip: Strip, lefts: Sequence[int]) -> Callable[[], Findings]:
        self._batches.jobs.put(order := Order(strip, lefts))
        return order.answer.result

    def close(self) -> None:
        """First answers the rows that it was given."""
        self._batches.jobs.put(None)
        self._thread.join()
        atexit.unregister(self.close)

    def _live(self, open_gpu: Callable[[], tuple[str, Path | None]], opening: Future[tuple[str, Path | None]]) -> None:
        if error := _failure("the GPU cannot be used", lambda: opening.set_result(open_gpu())):
            opening.set_exception(error)
        elif error := _failure("GPU fault", self._serve):
            self._batches.refuse(error)
        if error := _failure("the GPU could not be let go cleanly", self._release):
            log.debug("%s", error)  # after a fault every call fails, and that fault has been told

    def _open(self, model: Model, cache_dir: Path, rebuild: bool, stop: Event) -> tuple[str, Path | None]:
        cuda = import_cuda()
        cuda.init()
        import_driver()  # fails now, rather than after a build
        device, trt = cuda.Device(0), import_tensorrt()
        context = device.retain_primary_context()
        context.push()
        self._context = context
        architecture = "sm_{}{}".format(*device.compute_capability())
        key = {
            "model": model.checksum,
            "gpu": f"{device.name()}, {architecture}",
            "driver": str(cuda.get_driver_version()),
            "tensorrt": f"{trt.__name__} {trt.__version__}",
            "kernels": _digest(f"{kernels.source()}{BATCHES}"),
        }
        path = cache_dir / f"{model.checksum[:12]}-{_digest(key['gpu'])}.engine"
        if not rebuild and (built := read_cached(path, key)):
            try:
                self._runner = _checked(cuda, trt, model, built)
            except (StemlineError, cuda.Error) as error:
                log.warning("engine %s no longer works: %s", path, str(error))
        saved = True
        if self._runner is None:
            self._runner = _build(cuda, trt, model, kernels.compile_kernels(architecture), stop)
            saved = write_cached(path, key, self._runner.built)
        return f"{key['gpu']}, {key['tensorrt']}, {self._runner.built.precision}", path if saved else None

    def _serve(self) -> None:
        assert self._runner is not None
        self._batches.serve(self._runner)

    def _release(self) -> None:
        try:
            if self._runner is not None:
                self._runner.close()
        finally:
            if self._context is not None:
                self._context.pop()  # PyCUDA aborts the process if a thread ends with a context pushed
            self._runner = self._context = None
