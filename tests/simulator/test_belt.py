from typing import get_args

import numpy as np
import pytest

from stemline.settings import SimulatorSettings
from stemline.simulator.belt import SimulatedBelt
from stemline.simulator.leaf import draw_leaf
from stemline.simulator.scene import Placed, Shadow, paint, place, showing
from stemline.simulator.shapes import Kind


def belt(**settings):
    return SimulatedBelt(SimulatorSettings(width_px=600, **settings), 1.5)


def test_a_seed_gives_the_same_belt_whatever_was_drawn_before():
    used = belt(seed=4)
    used.lines(0, 300)
    assert np.array_equal(used.lines(10**9, 200), belt(seed=4).lines(10**9, 200))
    assert not np.array_equal(used.lines(0, 200), belt(seed=5).lines(0, 200))


def test_blocks_join_without_a_seam():
    drawn = belt(leaves_per_metre=10)
    pieces = np.concatenate([drawn.lines(top, 100) for top in range(1800, 2300, 100)])
    assert np.abs(pieces.astype(int) - drawn.lines(1800, 500)).max() < 20  # the sensor's noise differs


@pytest.mark.parametrize("kind", get_args(Kind))
def test_the_truth_lies_on_the_painted_stem(kind):
    rng = np.random.default_rng(1)
    for _ in range(5):
        placed = place(rng, draw_leaf(rng, kind, 1.5), np.array([200, 200]), 1.5)
        if placed.has_stem:
            on_top = paint(np.zeros((400, 400, 3), np.uint8), [placed], Shadow(0.5, 2))
            x, y = placed.apply(placed.leaf.stem_axis[1:]).round().astype(int).T
            assert on_top[y, x].all()
            low, high, *along_it = placed.stem_geometry(1.5)
            assert ((low < along_it) & (along_it < high)).all()
            assert on_top[tuple(along_it[-1].astype(int)[::-1])]


def test_a_stem_under_a_blade_does_not_show():
    rng = np.random.default_rng(1)
    under = place(rng, draw_leaf(rng, "oval", 1.5), np.array([200, 200]), 1.5)
    cover = draw_leaf(rng, "round", 1.5)
    middle = np.argwhere(cover.bgra[..., 3] > 0).mean(0)[::-1]
    over = Placed(cover, np.column_stack([4 * np.eye(2), 200 - 4 * middle]))
    for leaves, number, share in (([under, over], 1, 0), ([over, under], 2, 1)):
        assert showing(under, number, paint(np.zeros((400, 400, 3), np.uint8), leaves, Shadow(0.5, 2))).mean() == share


def test_a_mono_belt_has_one_channel_and_an_empty_one_no_stems():
    assert belt(mono=True).lines(0, 10).shape == (10, 600)
    assert belt(leaves_per_metre=0).stems(5000) == []
