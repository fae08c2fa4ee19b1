"""Builds and runs a TensorRT engine, with the calls that `tensorrt` and `tensorrt_rtx` share."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from threading import Event
from types import ModuleType
from typing import Any, Literal

from stemline.belt.tiling import TILE_PX
from stemline.detect.model import Model
from stemline.errors import StemlineError, StoppedError
from stemline.gpu.launcher import BATCHES

log = logging.getLogger(__name__)

Precision = Literal["FP16", "FP32"]
TILE_SHAPE = (TILE_PX, TILE_PX, 3)
WORKSPACE_BYTES = 2 << 30
"""A ceiling, not an allocation. The paper's network needs over 512 MiB for a full batch in FP16."""


def import_tensorrt() -> ModuleType:
    """`tensorrt` first: TensorRT-RTX does not list the GTX 16xx."""
    for name in ("tensorrt", "tensorrt_rtx"):
        if find_spec(name):
            return import_module(name)
    raise StemlineError("TensorRT is not installed (it comes with the `gpu` extra)")


@cache
def _logger(trt: ModuleType) -> Any:
    """TensorRT keeps the first logger it is given for the life of the process."""

    def forward(_: object, severity: Any, message: str) -> None:
        if int(severity) <= int(trt.ILogger.Severity.WARNING):
            log.warning("TensorRT: %s", message)

    return type("Logger", (trt.ILogger,), {"log": forward})()


def _monitor(trt: ModuleType, cancel: Event) -> Any:
    methods = {"phase_start": lambda *_: None, "phase_finish": lambda *_: None}
    return type("Monitor", (trt.IProgressMonitor,), methods | {"step_complete": lambda *_: not cancel.is_set()})()


def build_engine(
    trt: ModuleType, graph: bytes, tile_shape: Sequence[int], name: str, cancel: Event, rtx_target: str = "CURRENT"
) -> bytes:
    """A plan for batches of such tiles. `rtx_target` lets TensorRT-RTX build for an absent GPU, such as SM75."""
    builder = trt.Builder(_logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, _logger(trt))
    if not parser.parse(graph):
        faults = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise StemlineError(f"TensorRT cannot read {name}: {faults}")
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    config.progress_monitor = monitor = _monitor(trt, cancel)
    profile, tiles = builder.create_optimization_profile(), network.get_input(0)
    profile.set_shape(tiles.name, *((batch, *tile_shape) for batch in (BATCHES[0], BATCHES[0], BATCHES[-1])))
    config.add_optimization_profile(profile)
    if trt.__name__ == "tensorrt_rtx":
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or a CUDA graph cannot record it
        config.num_compute_capabilities = 1
        if not config.set_compute_capability(getattr(trt.ComputeCapability, rtx_target), 0):
            raise StemlineError(f"TensorRT-RTX {trt.__version__} does not support this GPU")
    plan = builder.build_serialized_network(network, config)
    del monitor  # held until here, as TensorRT has only a pointer to it
    if cancel.is_set():
        raise StoppedError
    if plan is None:
        raise StemlineError(f"TensorRT could not build an engine from {name}")
    return bytes(plan)


def build_plan(
    trt: ModuleType, model: Model, precision: Precision, cancel: Event, rtx_target: str = "CURRENT"
) -> bytes:
    from stemline.gpu.half import to_half  # slow to import, and needed only for a build

    graph = to_half(model.content) if precision == "FP16" else model.content
    return build_engine(trt, graph, TILE_SHAPE, f"model {model.path} in {precision}", cancel, rtx_target)


class Engine:
    """Reads the first of `buffers` and writes the rest. They are on the device, and must outlive it.

    A CUDA graph holds on to a context's state, so each batch size has its own. They share their working memory.
    """

    def __init__(
        self,
        cuda: ModuleType,
        trt: ModuleType,
        plan: bytes,
        buffers: Mapping[str, Any],
        tile_shape: Sequence[int] = TILE_SHAPE,
    ) -> None:
        runtime = trt.Runtime(_logger(trt))
        if (engine := runtime.deserialize_cuda_engine(plan)) is None:
            raise StemlineError("TensorRT could not load the engine")
        how = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if trt.__name__ == "tensorrt_rtx":
            # By default its first runs use slower kernels, which a graph would keep for good.
            config = engine.create_runtime_config()
            config.set_execution_context_allocation_strategy(how)
            config.dynamic_shapes_kernel_specialization_strategy = trt.DynamicShapesKernelSpecializationStrategy.EAGER
            how = config
        self._contexts = {batch: engine.create_execution_context(how) for batch in BATCHES}
        working = cuda.mem_alloc(max(size := engine.device_memory_size_v2, 1))
        self._used = runtime, engine, how, working  # the contexts have only pointers to these
        for batch, context in self._contexts.items():
            if context is None or not context.set_input_shape(next(iter(buffers)), (batch, *tile_shape)):
                raise StemlineError(f"the engine refuses a batch of {batch} tiles")
            context.set_device_memory(int(working), size)
            for name, buffer in buffers.items():
                if not context.set_tensor_address(name, int(buffer)):
                    raise StemlineError(f"the engine has no tensor named {name}")

    def enqueue(self, batch: int, stream: Any) -> None:
        if not self._contexts[batch].execute_async_v3(stream.handle):
            raise StemlineError("detector fault: TensorRT could not run the engine")
