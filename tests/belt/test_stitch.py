from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stemline.belt.blocks import Block, Colours, PixelSize
from stemline.belt.stitch import Edge, Stitcher
from stemline.belt.tiling import OVERLAP_PX, PADDING, TILE_PX, tile_lefts
from stemline.errors import StemlineError
from tests.support.belts import MODEL_MM, cut

heights = st.lists(st.integers(1, 700), min_size=1, max_size=4)
pixel_mm = st.one_of(st.sampled_from([0.375, 0.5, 0.75, 1.5]), st.floats(0.3, 3))


def rows_of(picture, heights, pixel):
    stitcher = Stitcher(Block(picture, "first"), pixel, MODEL_MM)
    return [row for block in cut(picture, heights) for row in stitcher.push(block)] + [*stitcher.flush(Edge.NOTHING)]


@pytest.mark.parametrize(
    ("width", "lefts"),
    [(100, (0,)), (416, (0,)), (417, (0, 1)), (720, (0, 304)), (721, (0, 152, 305)), (1024, (0, 304, 608))],
)
def test_tiles_lie_where_the_design_says(width, lefts):
    assert tile_lefts(width) == lefts


@given(st.integers(TILE_PX, 16384))
def test_tiles_span_any_width_with_full_overlap(width):
    lefts = tile_lefts(width)
    assert (lefts[0], lefts[-1]) == (0, width - TILE_PX)
    assert (np.diff(lefts) <= TILE_PX - OVERLAP_PX).all()


@settings(max_examples=40)
@given(st.integers(1, 500), st.integers(1, 2500), heights, pixel_mm, pixel_mm, st.booleans())
def test_rows_do_not_depend_on_how_the_belt_is_cut_into_blocks(width, lines, heights, across, along, mono):
    picture = np.random.default_rng(0).integers(0, 256, (lines, width) if mono else (lines, width, 3), np.uint8)
    pixel = PixelSize(across, along)
    for whole, pieces in zip(rows_of(picture, [lines], pixel), rows_of(picture, heights, pixel), strict=True):
        assert (whole.strip.top_px, whole.strip.height_px) == (pieces.strip.top_px, pieces.strip.height_px)
        assert np.array_equal(whole.strip.picture(), pieces.strip.picture())


@settings(max_examples=60)
@example(300, [256], 2.0, 0.375, 0.5, 0.5)
@given(st.integers(300, 1200), heights, pixel_mm, pixel_mm, st.floats(0.1, 0.9), st.floats(0.1, 0.9))
def test_a_mark_keeps_its_place_in_millimetres_at_any_pixel_size(width, heights, across, along, x, y):
    picture = np.zeros((5000, width), np.uint8)
    column, line = int(x * width), int(y * 5000)
    picture[line - 10 : line + 10, column - 10 : column + 10] = 255
    rows = rows_of(picture, heights, PixelSize(across, along))
    row = max(rows, key=lambda row: row.strip.picture()[: row.strip.height_px, : row.strip.width_px].sum())
    moments = cv2.moments(row.strip.picture()[: row.strip.height_px, : row.strip.width_px, 0])
    assert (moments["m10"] / moments["m00"] + 0.5) * row.pixel.across_mm == pytest.approx(column * across, abs=0.5)
    found_mm = (row.strip.top_px + moments["m01"] / moments["m00"] + 0.5) * row.pixel.along_mm
    assert found_mm == pytest.approx(line * along, abs=0.5)
    assert row.pixel.along_mm == pytest.approx(MODEL_MM, rel=0.011)


def test_a_belt_smaller_than_a_tile_is_padded_with_grey():
    (row,) = rows_of(np.full((50, 80), 7, np.uint8), [50], PixelSize(MODEL_MM, MODEL_MM))
    expected = np.full((TILE_PX, TILE_PX, 3), PADDING)
    expected[:50, :80] = 7
    assert np.array_equal(row.strip.picture(), expected)


@pytest.mark.parametrize("colours", list(Colours)[1:])
def test_a_cameras_own_colour_order_gives_the_rows_of_its_bgr_picture(colours):
    shape = (1000, 300, 3) if colours is Colours.RGB else (1000, 300)
    blocks = [
        replace(block, colours=colours)
        for block in cut(np.random.default_rng(0).integers(0, 256, shape, np.uint8), [250])
    ]
    stitcher = Stitcher(blocks[0], PixelSize(0.75, 0.75), MODEL_MM)
    (row,) = [row for block in blocks for row in stitcher.push(block)]
    expected = rows_of(np.concatenate([block.pixels for block in blocks]), [250], PixelSize(0.75, 0.75))[0]
    assert np.array_equal(row.strip.picture(), expected.strip.picture())


def test_an_absurd_scale_is_refused_before_memory_is_taken():
    with pytest.raises(StemlineError, match="is mm_per_px right"):
        Stitcher(Block(np.zeros((1, 8192), np.uint8), "0"), PixelSize(10, 10), MODEL_MM)
