"""The engine's life (built, checked, cached, rebuilt) on stand-ins; then the whole path on a real GPU."""

import logging
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import pytest

from stemline.belt.blocks import Block, PixelSize
from stemline.belt.stitch import Stitcher
from stemline.belt.strip import Strip
from stemline.belt.tiling import TILE_PX, tile_lefts
from stemline.daemon.device import load_detector
from stemline.daemon.service import serve
from stemline.detect.cpu import CpuDetector
from stemline.errors import StemlineError, StoppedError
from stemline.gpu import detector as gpu
from stemline.gpu import graph
from stemline.gpu.half import to_half
from stemline.settings import DetectorSettings, load_settings
from tests.gpu.stand_ins import HostTensorRt
from tests.support.belts import cut, picks_of
from tests.support.processes import PATIENCE_S, json_lines, stemline


@pytest.fixture
def trt(monkeypatch, host_cuda, caplog):
    trt = HostTensorRt(host_cuda)

    def build_plan(_, model, precision, cancel):
        trt.built.append(precision)
        return to_half(model.content) if precision == "FP16" else model.content

    monkeypatch.setattr(gpu, "import_cuda", lambda: host_cuda)
    for module in (gpu, graph):
        monkeypatch.setattr(module, "import_driver", lambda: host_cuda)
    monkeypatch.setattr(gpu, "import_tensorrt", lambda: trt)
    monkeypatch.setattr(gpu, "build_plan", build_plan)
    monkeypatch.setattr(gpu.kernels, "compile_kernels", lambda _: b"cubin")
    caplog.set_level(logging.INFO)
    yield trt
    assert (host_cuda.pushed, host_cuda.live, host_cuda.misuses) == (0, 0, [])
    assert threading.get_ident() not in host_cuda.threads


def start(model, folder, **options):
    with closing(gpu.GpuDetector(model, folder, **options)) as detector:
        return detector


def places(picks):
    return np.array([(pick.along_mm, pick.across_mm, pick.clearance_mm) for pick in picks])


def test_an_fp16_graph_and_the_kernels_give_the_cpus_picks(trt, model, tmp_path, short_belt):
    with closing(gpu.GpuDetector(model, tmp_path)) as on_gpu, closing(CpuDetector(model, exact=True)) as on_cpu:
        ours, expected = (picks_of(cut(short_belt.picture, [256]), detector, 0.75) for detector in (on_gpu, on_cpu))
    assert len(expected) > 5
    assert places(ours) == pytest.approx(places(expected), abs=1)


def test_each_pixel_goes_up_once_and_each_row_is_one_launch(trt, host_cuda, model, tmp_path, short_belt):
    blocks = list(cut(short_belt.picture, [256]))
    with closing(gpu.GpuDetector(model, tmp_path)) as detector:
        host_cuda.uploaded = host_cuda.downloaded = host_cuda.graph_launches = 0
        stitcher, trt.batches = Stitcher(blocks[0], PixelSize(0.75, 0.75), 1.5, prepare=detector.prepare), []
        rows = len([detector.submit(row.strip, row.lefts)() for block in blocks for row in stitcher.push(block)])
    assert (host_cuda.graph_launches, trt.batches) == (rows, [3] * rows)
    assert 1 <= host_cuda.uploaded / short_belt.picture.nbytes < 1.01
    assert host_cuda.downloaded < 3000 * rows


@pytest.mark.parametrize("eager_uploads", [False, True])
def test_a_backlog_runs_in_full_batches_with_the_same_answers(
    trt, host_cuda, model, tmp_path, short_belt, eager_uploads
):
    block = Block(short_belt.picture, "")
    rows = list(Stitcher(block, PixelSize(0.75, 0.75), 1.5, prepare=lambda _: None).push(block))
    wide = Strip.of(np.hstack([row.strip.picture() for row in rows * 2][:6]))
    orders = [(row.strip, row.lefts) for row in rows * 2] + [(wide, tile_lefts(wide.width_px))]
    host_cuda.eager_uploads, queued = eager_uploads, threading.Event()
    with closing(gpu.GpuDetector(model, tmp_path)) as detector:
        alone = [detector.submit(*order)().tiles for order in orders]
        trt.spoil, trt.batches = lambda _: queued.wait(PATIENCE_S), []
        answers = [detector.submit(*order) for order in orders]
        queued.set()
        together = [answer().tiles for answer in answers]
    assert trt.batches.count(16) >= 2
    assert any(alone[-1][16:])
    assert [[tile.rows.tolist() for tile in row] for row in together] == [
        [tile.rows.tolist() for tile in row] for row in alone
    ]


def test_a_batch_that_cannot_be_recorded_is_launched_piece_by_piece(trt, host_cuda, model, tmp_path, caplog):
    host_cuda.records = False
    assert "FP16" in start(model, tmp_path).description
    assert host_cuda.graph_launches == 0
    assert "slower: CAPTURE_INVALIDATED" in caplog.text


def test_an_engine_is_built_once_unless_asked_again(trt, model, tmp_path):
    assert start(model, tmp_path).engine_path == start(model, tmp_path).engine_path
    assert trt.built == ["FP16"]
    start(model, tmp_path, rebuild=True)
    assert trt.built == ["FP16", "FP16"]


def test_a_stale_engine_is_rebuilt(trt, host_cuda, model, tmp_path, caplog):
    start(model, tmp_path)
    host_cuda.driver_version += 10
    start(model, tmp_path)
    assert len(trt.built) == 2
    assert "is stale: its driver changed" in caplog.text


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-99], lambda b: b[:9000] + b"junk" + b[9004:]])
def test_a_damaged_engine_is_rebuilt(trt, model, tmp_path, caplog, damage):
    path = start(model, tmp_path).engine_path
    path.write_bytes(damage(path.read_bytes()))
    start(model, tmp_path)
    assert len(trt.built) == 2
    assert "is damaged" in caplog.text


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [(lambda output: output.fill(np.nan), "NaN"), (lambda output: output.fill(-9), "differ from the CPU's")],
)
def test_fp32_is_built_and_kept_when_fp16_misbehaves(trt, model, tmp_path, caplog, spoil, reason):
    trt.spoil = spoil
    start(model, tmp_path)
    assert reason in caplog.text
    assert reason in start(model, tmp_path).description
    assert trt.built == ["FP16", "FP32"]


def test_a_cached_engine_that_has_gone_wrong_is_not_used(trt, model, tmp_path):
    start(model, tmp_path)
    trt.spoil = lambda output: output.fill(np.nan)
    assert "FP32" in start(model, tmp_path).description


def test_an_engine_that_cannot_be_saved_is_still_used(trt, model, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert start(model, tmp_path / "file").engine_path is None
    assert "cannot be saved" in caplog.text


def test_a_daemon_told_to_stop_during_a_build_stops_cleanly(trt, monkeypatch, caplog):
    stop = threading.Event()

    def endless_build(_, model, precision, cancel):
        stop.set()
        assert cancel.wait(10)
        raise StoppedError

    monkeypatch.setattr(gpu, "build_plan", endless_build)
    serve(load_settings, stop, threading.Event())
    assert [message for message in caplog.messages if message.startswith(("state", "device"))] == ["state: stopped"]


def test_a_fault_while_running_is_one_message(trt, model, tmp_path):
    with closing(gpu.GpuDetector(model, tmp_path)) as detector:
        trt.spoil = lambda _: 1 / 0
        for _ in range(2):
            with pytest.raises(StemlineError, match="GPU fault: division by zero"):
                detector.submit(Strip.of(np.zeros((TILE_PX, TILE_PX, 3), np.uint8)), (0,))()


def test_a_detector_that_is_never_closed_does_not_hold_up_the_exit():
    script = """
from stemline.gpu.detector import GpuDetector
GpuDetector._open = lambda self, *_: setattr(self, "_runner", "runner") or ("", None)
GpuDetector._release = lambda _: print("released")
GpuDetector(None, None)
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=PATIENCE_S) == b"released\n"


def test_auto_takes_a_gpu_that_works_and_says_so(trt, caplog):
    with load_detector(DetectorSettings()) as loaded:
        assert loaded.device == "gpu"
    assert "device: gpu (Host, sm_75, host 1, FP16), because" in caplog.text


def test_without_a_working_gpu_auto_says_why_and_gpu_refuses(trt, monkeypatch, caplog):
    monkeypatch.setattr(gpu, "build_plan", lambda *_: b"not an engine")
    with load_detector(DetectorSettings()) as loaded:
        assert loaded.device == "cpu"
    assert "device: cpu, because the GPU cannot be used" in caplog.text
    with pytest.raises(StemlineError, match="the GPU cannot be used"):
        load_detector(DetectorSettings(device="gpu"))


def test_a_real_gpu_gives_the_cpus_picks(real_cuda, short_belt):
    assert stemline("engine").stdout.strip().endswith(".engine")
    ours, expected = (
        [
            (pick["along_mm"], pick["across_mm"])
            for pick in json_lines(stemline("replay", short_belt.folder, "--device", on))
        ]
        for on in ("gpu", "cpu")
    )
    assert np.array(ours) == pytest.approx(np.array(expected), abs=1)
