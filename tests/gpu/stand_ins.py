"""Stand-ins for a GPU: the real kernels compiled for the host, and the real graphs run by ONNX Runtime.

They check Stemline's own logic. They say nothing of how a driver or TensorRT behaves.
"""

import ctypes
import subprocess
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from stemline.detect.cpu import onnxruntime
from stemline.detect.model import INPUT, OUTPUTS
from stemline.gpu import kernels
from stemline.gpu.launcher import KERNELS

GUARD = 64
JUNK = 0xA5


def compile_for_host(folder):
    source, library = folder / "kernels.cpp", folder / "kernels.so"
    source.write_text(kernels.source() + "".join(f"EXPORT({name})\n" for name in KERNELS))
    shim = Path(__file__).with_name("host_cuda.h")
    subprocess.run(
        ["g++", "-std=c++17", "-O2", "-shared", "-fPIC", "-include", shim, "-o", library, source], check=True
    )
    return ctypes.CDLL(str(library))


def view(address, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(int(address)), dtype).reshape(shape)


class HostCuda:
    """`pycuda.driver` over host memory. It notes each thread that touches it, and each byte moved."""

    Error = RuntimeError

    def __init__(self, library):
        self.library, self.threads, self.pushed, self.live = library, set(), 0, 0
        self.driver_version, self.uploaded, self.downloaded, self.misuses = 13000, 0, 0, []

    def touch(self, pushed=0):
        self.threads.add(threading.get_ident())
        self.pushed += pushed

    def init(self):
        self.touch()

    def get_driver_version(self):
        return self.driver_version

    def Device(self, _):  # noqa: N802
        context = SimpleNamespace(push=lambda: self.touch(1), pop=lambda: self.touch(-1))
        return SimpleNamespace(
            name=lambda: "Host", compute_capability=lambda: (7, 5), retain_primary_context=lambda: context
        )

    def Stream(self):  # noqa: N802
        return SimpleNamespace(handle=1, synchronize=self.touch)

    def mem_alloc(self, size):
        return Allocation(self, size)

    def pagelocked_empty(self, shape, dtype):
        return np.empty(shape, dtype)

    def memcpy_htod_async(self, device, host, _):
        self.uploaded += host.nbytes
        view(device, host.shape, host.dtype)[:] = host

    def memcpy_dtoh_async(self, host, device, _):
        self.downloaded += host.nbytes
        host[:] = view(device, host.shape, host.dtype)

    def memset_d32_async(self, device, value, count, _):
        view(device, count, np.uint32)[:] = value

    def module_from_buffer(self, _):
        return SimpleNamespace(get_function=self._function)

    def _function(self, name):
        def launch(*arguments, block, grid, stream):
            self.touch()
            packed = [(np.uintp(int(a)) if isinstance(a, Allocation) else a).tobytes() for a in arguments]
            words = b"".join(argument.ljust(8, b"\0") for argument in packed)
            function = getattr(self.library, f"launch_{name}")
            function.restype = ctypes.c_bool
            assert function(grid[0], block[0], words, bytes(map(len, packed))), f"wrong arguments for {name}"

        return launch


class Allocation:
    """Starts full of junk, as device memory may, between guards that must stay as they are."""

    def __init__(self, cuda, size):
        self.cuda, self.memory = cuda, np.full(size + 2 * GUARD, JUNK, np.uint8)
        cuda.live += 1

    def __int__(self):
        return self.memory.ctypes.data + GUARD

    def __del__(self):
        self.cuda.touch()
        self.cuda.live -= 1
        if (self.memory[:GUARD] != JUNK).any() or (self.memory[-GUARD:] != JUNK).any():
            self.cuda.misuses.append("a write beyond a buffer")
        if self.cuda.pushed != 1:
            self.cuda.misuses.append("memory freed with no context")


class HostTensorRt:
    """The runtime half of TensorRT, for plans that are ONNX graphs. `spoil` changes FP16 outputs in place."""

    __name__, __version__ = "host", "1"
    ILogger = object

    def __init__(self):
        self.built, self.spoil = [], None

    def Runtime(self, _):  # noqa: N802
        return SimpleNamespace(
            deserialize_cuda_engine=lambda plan: SimpleNamespace(create_execution_context=lambda: Context(self, plan))
        )


class Context:
    def __init__(self, trt, plan):
        self.trt, self.half, self.addresses = trt, b"_half" in plan, {}
        self.session = onnxruntime.InferenceSession(plan)

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return True

    def set_input_shape(self, _, shape):
        self.shape = shape
        return True

    def execute_async_v3(self, _):
        outputs = self.session.run(OUTPUTS, {INPUT: view(self.addresses[INPUT], self.shape, np.uint8)})
        for name, output in zip(OUTPUTS, outputs, strict=True):
            if self.half and self.trt.spoil:
                self.trt.spoil(output)
            view(self.addresses[name], output.shape, np.float32)[:] = output
        return True
