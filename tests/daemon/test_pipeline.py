import threading
import tracemalloc
from contextlib import closing
from itertools import count, islice, repeat

import numpy as np
import pytest

from stemline.belt.blocks import Block
from stemline.belt.detections import Findings
from stemline.daemon.pipeline import Pipeline
from stemline.detect.cpu import CpuDetector
from stemline.errors import StemlineError
from stemline.settings import SimulatorSettings
from stemline.simulator.belt import SimulatedBelt
from stemline.sources.choose import simulated_blocks
from tests.support.belts import MODEL_MM, PerfectDetector, cut, numbered, picks_of, source_of, stem, stems
from tests.support.scoring import score

BLOCK = Block(numbered(200, 416), "good")


@pytest.fixture(scope="module")
def cpu(model):
    with closing(CpuDetector(model)) as detector:
        yield detector


@pytest.mark.parametrize(
    ("settings", "mm_per_px"),
    [
        (SimulatorSettings(seed=11), 0.75),
        (SimulatorSettings(seed=12, colour="black", width_px=1300), 1.1),
        (SimulatorSettings(seed=13, colour="blue", width_px=700), 2.0),
        (SimulatorSettings(seed=14, mono=True, width_px=1000), 1.5),
    ],
    ids=["reference", "black", "coarse", "mono"],
)
def test_the_bundled_model_finds_the_simulators_stems(cpu, settings, mm_per_px):
    belt, blocks = SimulatedBelt(settings, mm_per_px), round(12_000 / mm_per_px / 256)
    picks = picks_of(islice(simulated_blocks(belt), blocks), cpu, mm_per_px)
    recall, precision = score(map(vars, picks), belt.stems(blocks * 256 * mm_per_px))
    assert recall >= 0.8
    assert precision >= 0.8


def test_the_cpus_fastest_precision_gives_the_picks_of_float32(cpu, model, short_belt):
    with closing(CpuDetector(model, exact=True)) as exact:
        fast, expected = (picks_of(cut(short_belt.picture, [256]), each, 0.75) for each in (cpu, exact))
    assert exact.precision == "f32"
    places = [np.array([(pick.along_mm, pick.across_mm) for pick in picks]) for picks in (fast, expected)]
    assert places[0] == pytest.approx(places[1], abs=1)


def test_the_networks_picks_do_not_depend_on_block_heights(cpu, short_belt):
    first, *others = (picks_of(cut(short_belt.picture, heights), cpu, 0.75) for heights in ([256], [4000], [1, 97, 30]))
    assert len(first) > 5
    assert others == [first, first]


@pytest.mark.parametrize("bad", [numbered(9, 400), numbered(9, 416)[..., None].repeat(3, 2)], ids=["width", "channels"])
def test_a_bad_block_ends_the_run_after_the_picks_before_it(bad):
    detector = PerfectDetector(stems(stem(100, 100), stem(100, 500)))
    rows = Pipeline(source_of([BLOCK, Block(bad, "odd"), *[BLOCK] * 3]), detector, MODEL_MM).run()
    assert [pick.along_mm for pick in next(rows).picks] == [150]
    with pytest.raises(StemlineError, match=r"block odd is .*, but good is 416 pixels wide in mono"):
        next(rows)


def test_stopping_finishes_the_lines_in_hand():
    stop = threading.Event()

    def blocks():
        for index in count():
            if index == 2:
                stop.set()
            yield Block(numbered(np.arange(200) + 200 * index, 416), "good")

    picks = picks_of(blocks(), PerfectDetector(stems(stem(100, 500), stem(200, 590), stem(300, 700))), stop=stop)
    assert [pick.along_mm for pick in picks] == [750]


def test_a_detector_fault_ends_an_endless_run_and_its_reader():
    detector = PerfectDetector(stems())
    detector.submit = lambda *_: lambda: Findings([stems()], broken=3)
    with pytest.raises(StemlineError, match="detector fault"):
        picks_of(repeat(BLOCK), detector)
    for thread in threading.enumerate():
        if thread.name == "source":
            thread.join(10)
            assert not thread.is_alive()


def test_memory_does_not_grow_with_the_belt():
    def peak(blocks):
        tracemalloc.start()
        picks_of(repeat(BLOCK, blocks), PerfectDetector(stems()))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(1500) < 8 * 416 * 416 * 3
