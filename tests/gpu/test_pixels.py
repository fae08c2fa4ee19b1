"""Tiles made by the kernels against the CPU's: compiled for the host, and on a GPU where there is one."""

import numpy as np
import pytest

from stemline.belt.blocks import Block, Colours, PixelSize
from stemline.belt.scale import FlatField
from stemline.belt.stitch import Edge, Stitcher
from stemline.belt.tiling import TILE_PX
from tests.support.belts import MODEL_MM

FORMATS = {"mono": (1, Colours.PLAIN), "BGR": (3, Colours.PLAIN), "RGB": (3, Colours.RGB)}
FORMATS |= {name: (1, Colours[name]) for name in ("RGGB", "GRBG", "GBRG", "BGGR")}


def worst_gap(rig, form, width, heights, pixel, flat=None, first_line=0):
    """Over the rows of a belt of noise, which has a stop after its second block."""
    (depth, colours), rng = FORMATS[form], np.random.default_rng(width)
    shape = (width, 3) if depth == 3 else (width,)
    blocks = [Block(rng.integers(0, 256, (height, *shape), np.uint8), "", colours=colours) for height in heights]
    stitcher, rows = Stitcher(blocks[0], pixel, MODEL_MM, flat, prepare=rig.lines.prepare), []
    stitcher.resume(first_line)
    for index, block in enumerate(blocks):
        rows += [*stitcher.push(block), *(stitcher.flush(Edge.UNSEEN) if index in (1, len(blocks) - 1) else [])]
    assert rows
    return max(gap(rig, row) for row in rows)


def gap(rig, row):
    starts, _held = rig.lines.locate(row.strip)
    rig.launcher.starts[: len(row.lefts)] = [starts + 3 * left for left in row.lefts]
    rig.launcher.cut(len(row.lefts))
    tiles, picture = np.empty((len(row.lefts), TILE_PX, TILE_PX, 3), np.uint8), row.strip.picture()
    rig.cuda.memcpy_dtoh_async(tiles, rig.launcher.tiles, rig.stream)
    rig.stream.synchronize()
    return np.abs(tiles.astype(int) - [picture[:, left : left + TILE_PX] for left in row.lefts]).max()


@pytest.mark.parametrize("mm_per_px", [1.5, 0.75])
@pytest.mark.parametrize("form", FORMATS)
def test_every_pixel_format_gives_the_cpus_tiles_byte_for_byte(rig, form, mm_per_px):
    assert worst_gap(rig, form, 1001, [256, 33, 31, 3, 2, 1, 700, 64], PixelSize(mm_per_px, mm_per_px)) == 0


@pytest.mark.parametrize("seed", range(14))
def test_any_scale_and_flat_field_give_the_cpus_tiles_but_for_rounding(rig, seed):
    rng = np.random.default_rng(seed)
    form, width = list(FORMATS)[seed % len(FORMATS)], int(rng.integers(5, 900))
    pixel = PixelSize(*np.exp(rng.uniform(np.log(0.1), np.log(3)) + rng.uniform(-0.4, 0.4, 2)).tolist())
    shape = (width,) if form == "mono" else (width, 3)
    flat = FlatField(rng.uniform(0, 20, shape), rng.uniform(0.7, 1.4, shape)) if seed % 2 else None
    heights = rng.integers(1, 500, 4).tolist()
    assert worst_gap(rig, form, width, heights, pixel, flat, first_line=int(rng.integers(1 << 40))) <= 2 + seed % 2
