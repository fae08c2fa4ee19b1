"""One engine between its kernels, on two streams, so that lines go up while a batch runs."""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import NamedTuple

from stemline.arrays import Floats
from stemline.belt.detections import Findings
from stemline.belt.strip import Piece, Strip
from stemline.detect.card import Card
from stemline.detect.model import INPUT, OUTPUTS
from stemline.gpu.cache import Built
from stemline.gpu.engine import Engine
from stemline.gpu.graph import Graph
from stemline.gpu.kernels import Kernels
from stemline.gpu.launcher import BATCHES, Launcher
from stemline.gpu.lines import Lines, Scaled

NON_BLOCKING = 1
"""CU_STREAM_NON_BLOCKING: the stream is not tied to the default one."""


class Tile(NamedTuple):
    """A tile whose lines are on the GPU, or on their way."""

    starts: Floats
    held: list[Scaled]


class Runner:
    """Runs one batch at a time: `start`, then `finish`."""

    def __init__(self, cuda: ModuleType, trt: ModuleType, card: Card, built: Built) -> None:
        self.built = built
        self._uploads, self._batches = cuda.Stream(NON_BLOCKING), cuda.Stream(NON_BLOCKING)
        self._graphs: dict[int, Graph] = {}
        self._running: Sequence[Tile] = ()
        try:
            self._uploaded, kernels = cuda.Event(cuda.event_flags.DISABLE_TIMING), Kernels(cuda, built.cubin)
            self._lines = Lines(cuda, kernels, self._uploads)
            self._launcher = launcher = Launcher(cuda, kernels, self._batches, card)
            buffers = dict(zip((INPUT, *OUTPUTS), (launcher.tiles, *launcher.heads), strict=True))
            self._engine = Engine(cuda, trt, built.plan, buffers)
            launcher.starts[:] = self._lines.blank
            self._uploads.synchronize()
            for batch in BATCHES:
                self._graphs[batch] = Graph(self._batches, partial(self._work, batch))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """Frees each part before those that it uses."""
        try:
            self._uploads.synchronize()
            self._batches.synchronize()
        finally:
            for graph in self._graphs.values():
                graph.close()
            while vars(self):
                vars(self).popitem()

    def prepare(self, piece: Piece) -> None:
        self._lines.prepare(piece)

    def tiles(self, strip: Strip, lefts: Sequence[int]) -> list[Tile]:
        starts, held = self._lines.locate(strip)
        return [Tile(starts + 3 * left, held) for left in lefts]

    def start(self, tiles: Sequence[Tile]) -> None:
        self._running, starts = tiles, self._launcher.starts
        for index, tile in enumerate(tiles):
            starts[index] = tile.starts
        starts[len(tiles) : self._batch] = self._lines.blank
        self._batches.wait_for_event(self._uploaded.record(self._uploads))
        self._graphs[self._batch].launch()

    def finish(self) -> list[Findings]:
        """Each tile's."""
        findings, self._running = self._launcher.findings(self._batch)[: len(self._running)], ()
        return findings

    def maps(self) -> list[Floats]:
        return self._launcher.maps()

    @property
    def _batch(self) -> int:
        return next(batch for batch in BATCHES if batch >= len(self._running))

    def _work(self, batch: int) -> None:
        self._launcher.cut(batch)
        self._engine.enqueue(batch, self._batches)
        self._launcher.decode(batch)
