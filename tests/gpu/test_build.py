"""What can be built with no GPU: the kernels for sm_75, and a real SM75 engine."""

import shutil
from threading import Event

import onnx
import pytest

from stemline.errors import StemlineError, StoppedError
from stemline.gpu.engine import build_plan
from stemline.gpu.half import to_half
from stemline.gpu.kernels import ARGUMENTS, compile_kernels
from tests.support.networks import untrained


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_kernels_compile_for_a_gtx_1660():
    cubin = compile_kernels("sm_75")
    assert cubin.startswith(b"\x7fELF")
    assert all(f".text.{name}".encode() in cubin for name in ARGUMENTS)


def test_the_half_graph_has_half_weights_between_the_same_input_and_outputs(model):
    half, full = (onnx.load_model_from_string(content) for content in (to_half(model.content), model.content))
    onnx.checker.check_model(half, full_check=True)
    weights = {name for node in half.graph.node if node.op_type == "Conv" for name in node.input}
    assert {each.data_type for each in half.graph.initializer if each.name in weights} == {onnx.TensorProto.FLOAT16}
    assert (half.graph.input, half.graph.output) == (full.graph.input, full.graph.output)


@pytest.mark.parametrize(("precision", "bytes_per_weight"), [("FP16", 2), ("FP32", 4)])
def test_tensorrt_rtx_builds_an_sm75_engine_from_the_bundled_model(model, precision, bytes_per_weight):
    plan = build_plan(pytest.importorskip("tensorrt_rtx"), model, precision, Event(), rtx_target="SM75")
    assert len(plan) > 0.9 * bytes_per_weight * len(model.content) / 4


@pytest.mark.parametrize("network", ["paper", "darknet53"])
def test_the_large_networks_build_too(network):
    model = untrained(network)[1]
    plan = build_plan(pytest.importorskip("tensorrt_rtx"), model, "FP16", Event(), rtx_target="SM75")
    assert len(plan) > 0.9 * len(model.content) / 2


def test_a_build_can_be_cancelled(model):
    (cancel := Event()).set()
    with pytest.raises(StoppedError):
        build_plan(pytest.importorskip("tensorrt_rtx"), model, "FP16", cancel, rtx_target="SM75")


def test_a_graph_that_tensorrt_cannot_read_is_named(model):
    graph = onnx.load_model_from_string(model.content)
    graph.graph.node[5].op_type = "Unheard"
    odd = type(model)(model.path, graph.SerializeToString(), model.card, model.checksum)
    with pytest.raises(StemlineError, match=r"TensorRT cannot read model .*stem\.onnx"):
        build_plan(pytest.importorskip("tensorrt_rtx"), odd, "FP16", Event(), rtx_target="SM75")
