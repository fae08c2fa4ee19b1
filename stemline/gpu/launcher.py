"""The kernels' buffers and launches, through PyCUDA."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from stemline.arrays import Floats, Image
from stemline.belt.detections import COLUMNS, Detections, Findings
from stemline.belt.tiling import TILE_PX
from stemline.detect.card import ANCHORS_PER_CELL, FIRST_SLOTS, STRIDES, Card, slot_table
from stemline.detect.decode import MAX_CANDIDATES
from stemline.gpu.kernels import SLOTS

MAX_BATCH = 16
BLOCK_THREADS = 256
TILE_BYTES = TILE_PX * TILE_PX * 3
WORDS = MAX_CANDIDATES // 32
KERNELS = ("cut_tiles", "decode", "rank_candidates", "compare", "group", "merge")
COUNTERS = 3
"""The integers in kernels.cu's `Totals`, and in each of its `TileCounts`."""


class Launcher:
    """Everything before and after the network, on one stream.

    `tiles` and `heads` are the network's input and outputs on the device, and hold one batch until the next.
    """

    def __init__(self, cuda: ModuleType, cubin: bytes, card: Card) -> None:
        self._cuda, self._card = cuda, card
        self.stream = cuda.Stream()
        self._module = cuda.module_from_buffer(cubin)
        self._kernels = {name: self._module.get_function(name) for name in KERNELS}
        self._cells = [(TILE_PX // stride) ** 2 for stride in STRIDES]

        def per_tile(words: int) -> Any:
            return cuda.mem_alloc(MAX_BATCH * words * 4)

        self.tiles = cuda.mem_alloc(MAX_BATCH * TILE_BYTES)
        self.heads = [per_tile(ANCHORS_PER_CELL * card.fields * cells) for cells in self._cells]
        self._candidates, self._candidate_slots = per_tile(SLOTS * COLUMNS), per_tile(SLOTS)
        self._ranked, self._same = per_tile(MAX_CANDIDATES * COLUMNS), per_tile(MAX_CANDIDATES * WORDS)
        self._leaders, self._survivors = per_tile(MAX_CANDIDATES), per_tile(MAX_CANDIDATES * (COLUMNS + 1))
        self._counts, self._totals = per_tile(COUNTERS), cuda.mem_alloc(COUNTERS * 4)
        self._host_totals = cuda.pagelocked_empty(COUNTERS, np.int32)
        self._host_survivors = cuda.pagelocked_empty((MAX_BATCH * MAX_CANDIDATES, COLUMNS + 1), np.float32)
        self._slot_table = self._constant(slot_table(card.anchors, TILE_PX))
        self._layout: tuple[int, tuple[int, ...]] = (0, ())

    def upload(self, strip: Image, lefts: Sequence[int]) -> None:
        """Send a strip up once; the tiles' overlap is copied on the device."""
        if self._layout != (layout := (strip.shape[1], tuple(lefts))):
            self._host_strip = self._cuda.pagelocked_empty(strip.shape, np.uint8)
            self._strip, self._lefts = self._cuda.mem_alloc(strip.size), self._constant(np.array(lefts, np.int32))
            self._layout = layout
        np.copyto(self._host_strip, strip, casting="no")
        self._cuda.memcpy_htod_async(self._strip, self._host_strip, self.stream)

    def cut(self, first: int, count: int) -> None:
        """Fill `tiles` with `count` of the strip's tiles."""
        lefts = np.uintp(int(self._lefts) + 4 * first)
        self._launch("cut_tiles", count * TILE_BYTES, self._strip, np.int32(self._layout[0]), lefts, self.tiles)

    def findings(self, count: int) -> Findings:
        """Decode and suppress `heads`, wait, and fetch the survivors alone."""
        card, counts, totals = self._card, self._counts, self._totals
        self._cuda.memset_d32_async(counts, 0, count * COUNTERS, self.stream)
        self._cuda.memset_d32_async(totals, 0, COUNTERS, self.stream)
        limits = np.array([card.centre_stretch, card.least_objectness, card.score_threshold], np.float32)
        lists = (self._candidates, self._candidate_slots, counts)
        for head, cells, first_slot in zip(self.heads, self._cells, FIRST_SLOTS, strict=False):
            shape = np.array([cells, card.fields, card.stem_classes, first_slot], np.int32)
            self._launch(
                "decode", count * ANCHORS_PER_CELL * cells, head, *shape, self._slot_table, *limits, *lists, totals
            )
        self._launch("rank_candidates", count * SLOTS, *lists, self._ranked)
        self._launch("compare", count * MAX_CANDIDATES * WORDS, self._ranked, counts, self._same)
        self._launch("group", count, self._same, counts, self._leaders, totals)
        self._launch("merge", count * MAX_CANDIDATES, self._ranked, self._same, counts, self._leaders, self._survivors)
        survivors, overflow, broken = self._fetch(self._host_totals, totals).tolist()
        rows = self._fetch(self._host_survivors[:survivors], self._survivors)
        tiles = [Detections(rows[rows[:, COLUMNS] == tile, :COLUMNS]) for tile in range(count)]
        return Findings(tiles, overflow, broken)

    def maps(self) -> list[Floats]:
        """The first tile's raw outputs, flat; for checking an engine."""
        sizes = (ANCHORS_PER_CELL * self._card.fields * cells for cells in self._cells)
        return [self._fetch(np.empty(size, np.float32), head) for size, head in zip(sizes, self.heads, strict=True)]

    def _constant(self, array: Floats) -> Any:
        buffer = self._cuda.mem_alloc(array.nbytes)
        self._cuda.memcpy_htod_async(buffer, array, self.stream)
        self.stream.synchronize()
        return buffer

    def _fetch(self, host: Floats, device: Any) -> Floats:
        if host.size:
            self._cuda.memcpy_dtoh_async(host, device, self.stream)
            self.stream.synchronize()
        return host

    def _launch(self, name: str, threads: int, *arguments: Any) -> None:
        grid = (-(-threads // BLOCK_THREADS), 1)
        self._kernels[name](np.int32(threads), *arguments, block=(BLOCK_THREADS, 1, 1), grid=grid, stream=self.stream)
