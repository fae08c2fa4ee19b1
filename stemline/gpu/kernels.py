"""Compiles kernels.cu, with the constants that it shares with the NumPy reference."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from stemline.belt import detections
from stemline.belt.tiling import TILE_PX
from stemline.detect import card
from stemline.detect.decode import LEAST_SAY, MAX_CANDIDATES
from stemline.errors import StemlineError

SOURCE = Path(__file__).with_name("kernels.cu")
SLOTS = card.FIRST_SLOTS[-1]
CONSTANTS = {
    "TILE_PX": TILE_PX,
    "SLOTS": SLOTS,
    "MAX_CANDIDATES": MAX_CANDIDATES,
    "ANCHORS_PER_CELL": card.ANCHORS_PER_CELL,
    "OBJECTNESS": card.OBJECTNESS,
    "ENDS": card.ENDS.start,
    "GRIP_FIELD": card.GRIP.start,
    "FIRST_CLASS": card.FIRST_CLASS,
    "MAX_LOG_SIZE": card.MAX_LOG_SIZE,
    "MAX_END": card.MAX_END,
    "COLUMNS": detections.COLUMNS,
    "BUTT": detections.BUTT_BASE.start,
    "BASE": detections.BUTT_BASE.start + 2,
    "GRIP": detections.BUTT_BASE.stop,
    "SCORE": detections.SCORE,
    "CLASS": detections.CLASS,
    "APART_PX": detections.APART_PX,
    "SURE_SCORE": detections.SURE_SCORE,
    "BLUR_PX": detections.BLUR_PX,
    "NO_LENGTH": detections.NO_LENGTH,
    "SAME_BOX_IOU": detections.SAME_BOX_IOU,
    "LEAST_SAY": LEAST_SAY,
    "ASKEW": detections.ASKEW,
    "SHARED_LENGTH": detections.SHARED_LENGTH,
}


def source() -> str:
    """The constants, then the kernels. CUDA's own headers come first, so they never see these names."""
    return "".join(f"#define {name} {value}\n" for name, value in CONSTANTS.items()) + SOURCE.read_text("utf-8")


def compile_kernels(architecture: str) -> bytes:
    """A cubin for an architecture such as sm_75."""
    nvcc = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
    if nvcc is None:
        raise StemlineError("nvcc, from the CUDA toolkit, is neither on PATH nor in /usr/local/cuda/bin")
    with tempfile.TemporaryDirectory() as folder:
        text, cubin = Path(folder, SOURCE.name), Path(folder, "kernels.cubin")
        text.write_text(source(), "utf-8")
        result = subprocess.run(
            [nvcc, "-cubin", f"-arch={architecture}", "-o", cubin, text], capture_output=True, text=True
        )
        if result.returncode:
            raise StemlineError(f"nvcc could not compile the kernels for {architecture}: {result.stderr.strip()}")
        return cubin.read_bytes()
