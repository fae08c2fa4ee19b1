import re

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stemline.belt.blocks import Block, Delivery, PixelSize
from stemline.belt.decision import WORK_MM, plan
from stemline.belt.settle import Settler, picks_from
from stemline.belt.stitch import Edge, Stitcher
from stemline.belt.stretches import Stretch, Stretches
from stemline.errors import SettingsError
from tests.support.belts import MODEL_MM, PerfectDetector, cut, numbered, stem, stems


def least_mm(delivery, mm_per_line):
    with pytest.raises(SettingsError, match="the least that is possible is") as refusal:
        plan(1, delivery, mm_per_line, MODEL_MM)
    return int(re.search(r"possible is (\d+)", str(refusal.value))[1])


def test_the_reference_cell_reaches_250_mm_with_blocks_of_64_lines_with_or_without_an_encoder():
    assert [plan(250, Delivery(64, held), 0.75, MODEL_MM).stride_px for held in (0, 64)] == [64, 32]
    assert [least_mm(Delivery(64, held), 0.75) for held in (0, 64)] == [194, 242]
    assert vars(plan(None, Delivery(256), 0.75, MODEL_MM)) == {"distance_mm": 837, "stride_px": 304, "lead_mm": None}


@settings(max_examples=40)
@example(64, 2, 56, 0)
@given(st.integers(4, 700), st.sampled_from([1, 2, 4]), st.none() | st.integers(0, 700), st.integers(0, 9))
def test_no_stem_travels_further_than_the_stated_distance(block_lines, binning, above_least_mm, seed):
    mm, delivery, rng = MODEL_MM / binning, Delivery(block_lines), np.random.default_rng(seed)
    asked_mm = None if above_least_mm is None else least_mm(delivery, mm) + above_least_mm
    decision = plan(asked_mm, delivery, mm, MODEL_MM)
    assert decision.distance_mm <= (asked_mm or np.inf)
    truth = stems(*(stem(30 + index % 8 * 25, 70 + index * 17, rng.choice([20, 60, 104])) for index in range(100)))
    blocks = list(cut(numbered(3200 * binning, 240 * binning, binning), [block_lines]))
    stitcher = Stitcher(blocks[0], PixelSize(mm, mm), MODEL_MM, lead_mm=decision.lead_mm)
    detector, settler, travelled = PerfectDetector(truth), Settler(), []
    for block in blocks:
        for row in stitcher.push(block):
            picks = picks_from(settler.settle(row, detector.submit(row.strip, row.lefts)().tiles))
            travelled += [stitcher.line * mm - pick.along_mm for pick in picks]
    assert len(travelled) == len(truth)
    assert max(travelled) + WORK_MM <= decision.distance_mm


@pytest.mark.parametrize("lines", [90, 333, 416, 800])
def test_a_stop_gives_the_stems_seen_whole_and_moving_on_gives_the_rest(lines):
    truth = stems(stem(50, lines - 23, 20), stem(100, lines - 5, 20), stem(150, lines + 40, 20))
    belt, detector, settler = numbered(2000, 416), PerfectDetector(truth), Settler()
    stitcher = Stitcher(Block(belt, ""), PixelSize(MODEL_MM, MODEL_MM), MODEL_MM)

    def picked(block):
        rows = [*stitcher.push(Block(block, "")), *stitcher.flush(Edge.UNSEEN)]
        found = (settler.settle(row, detector.submit(row.strip, row.lefts)().tiles) for row in rows)
        return sorted(pick.across_mm for each in found for pick in picks_from(each))

    assert (picked(belt[:lines]), picked(belt[lines:])) == ([75], [150, 225])


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(1, 30)), max_size=30))
def test_stretches_are_joined_and_counted_once(spans):
    stretches, covered = Stretches(), {mm for start, length in spans for mm in range(start, start + length)}
    assert sum(stretches.add(Stretch(start, start + length, "")) for start, length in spans) == len(covered)
    assert [mm for start, end in stretches.latest for mm in range(start, end)] == sorted(covered)
