"""A camera on a belt that stops, runs back and loses blocks, with a perfect detector and a made-up clock."""

from fractions import Fraction

import numpy as np
import pytest

from stemline.belt.blocks import Block, PixelSize
from stemline.belt.counter import Counter
from stemline.belt.detections import Detections
from stemline.belt.odometer import Frame
from stemline.calibration.cell import Cell
from stemline.daemon.pipeline import Pipeline
from stemline.settings import RobotSettings
from stemline.sources.scan import Form, Scan
from stemline.sources.source import Source
from stemline.states import Condition
from tests.support.belts import MODEL_MM, PerfectDetector, numbered, stem, stems

MM, WIDTH_PX, LINES_S = 0.75, 1024, 4000
YEAR_LINES = LINES_S * 86400 * 365


def scattered(count, rng):
    """Stems of all lengths and headings, in lanes so that they do not touch, with one lane on a seam."""
    places = (
        (60 + 130 * (index % 4) + rng.uniform(-3, 3), 100 + 128 * (index // 4) + 31 * (index % 4))
        for index in range(count)
    )
    return stems(*(stem(x, y + rng.uniform(0, 12), rng.uniform(15, 104), rng.uniform(0, 360)) for x, y in places))


def travel(lines, sends, rng):
    """Runs of scanned lines, each with the line at which it stops. `sends` is its EncoderOutputMode."""
    yield np.arange(at := 1000), at
    furthest = at
    while furthest < lines:
        run = np.arange(at, at := at + rng.integers(1, rng.choice([200, 40_000])))
        yield run[run >= furthest] if sends == "PositionUp" else run, at
        furthest = max(furthest, at)
        if rng.random() < 0.5 and at > furthest - 1000:
            run = np.arange(at, at := max(at - rng.integers(1, rng.choice([10, 1500])), 0), -1)
            yield run[: len(run) * (sends == "Motion")], at


class Faulty(Source):
    def __init__(self, form, lines, sends, start_line, rng):
        super().__init__((), Cell(PixelSize(MM, MM)))
        self.form, self.runs, self.rng = form, travel(lines, sends, rng), rng
        self.scan = Scan(form, MM, self._tracker, self.check, 0)
        self.scan._odometer.line = self.start_line = start_line

    def arrivals(self):
        yield self.form.delivery
        height, counter, scanned, now_s, index, losing = self.form.block_lines, self.form.counter, [], 0, 0, 0
        for run, rest_line in self.runs:
            scanned = np.concatenate([scanned, run]).astype(int)
            while len(scanned) >= height:
                lines, scanned, now_s, index = scanned[:height], scanned[height:], now_s + height / LINES_S, index + 1
                losing = losing - 1 if losing else self.rng.integers(1, 5) * (self.rng.random() < height / 40_000)
                if not losing or index == 1:
                    line = int(lines[-1 if self.form.at_last_line else 0])
                    count = counter and int(12345 + line * counter.per_line) % (1 << counter.bits)
                    block = Block(numbered(lines, WIDTH_PX, 2), str(index))
                    yield from self.scan.frame(Frame(block, (index + 65000) % 65535 + 1, now_s, count), now_s)
                elif losing % 2:
                    yield from self.scan.broken(Condition("camera_lost"), now_s)
            count = counter and int(12345 + int(rest_line) * counter.per_line) % (1 << counter.bits)
            for wait_s in (0.1, self.rng.choice([0.1, 1.1])):  # a jog, or a stop
                yield from self.scan.idle(count, now_s := now_s + wait_s)
            assert not counter or abs(self.position.belt_mm / MM - self.start_line - rest_line) <= 1


def encoder(per_line, bits):
    return Counter(per_line=Fraction(per_line), bits=bits, is_encoder=True)


CASES = {  # 102,000 stems in all
    "no encoder": (15_000, Form(WIDTH_PX, 256, True), "PositionUp", 0, None),
    "scanned twice": (30_000, Form(WIDTH_PX, 256, True, encoder("7.5", 18)), "DirectionUp", 0, None),
    "scanned both ways": (25_000, Form(WIDTH_PX, 250, True, encoder(-4, 17), at_last_line=True), "Motion", 0, None),
    "after a year": (30_000, Form(WIDTH_PX, 300, True, encoder(1, 15)), "Motion", YEAR_LINES, None),
    "hurried": (2_000, Form(WIDTH_PX, 64, True, encoder(1, 16)), "DirectionUp", 0, 250),
}


@pytest.mark.parametrize("case", CASES)
def test_every_stem_is_picked_once_in_its_place_or_lies_in_a_reported_stretch(case):
    count, form, sends, start_line, decision_mm = CASES[case]
    rng = np.random.default_rng(1)
    truth = scattered(count, rng)
    source = Faulty(form, truth.centre[-1, 1] * 2 + 2000, sends, start_line, rng)
    pipeline = Pipeline(source, PerfectDetector(truth), MODEL_MM, robot=RobotSettings(decision_mm=decision_mm))
    picks, stretches = [], []
    for settled in pipeline.run():
        assert settled.epoch == 0
        picks += [(pick.across_mm, pick.along_mm - start_line * MM) for pick in settled.picks]
        stretches += [(settled.skipped.from_mm, settled.skipped.to_mm)] if settled.skipped else []
    across, along = (np.array(picks) / MODEL_MM).T
    lane = ((across - 60) / 130).round()
    nearest = (((along - 106 - 31 * lane) / 128).round() * 4 + lane).astype(int)
    assert np.hypot(*(truth.centre[nearest] - np.column_stack([across, along])).T).max() <= 1
    assert len(set(nearest)) == len(nearest)
    unpicked = Detections(np.delete(truth.rows, nearest, 0)).centre[:, 1, None] * MODEL_MM + start_line * MM
    low, high = np.array(stretches).T
    assert ((low <= unpicked) & (unpicked <= high)).any(1).all()
    assert 0 < len(unpicked) < 0.08 * count
