"""Gathers rows of tiles into batches. A row starts as soon as the GPU is free, so batches grow only under backlog."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue

from stemline.belt.detections import Findings
from stemline.belt.strip import Piece, Strip
from stemline.gpu.launcher import MAX_BATCH
from stemline.gpu.runner import Runner, Tile


@dataclass(frozen=True)
class Order:
    strip: Strip
    lefts: Sequence[int]
    answer: Future[Findings] = field(default_factory=Future)
    found: list[Findings] = field(default_factory=list)  # so far, a tile each


class Batches:
    """Any thread may put work in `jobs`, and None ends it. The GPU's thread calls the rest."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Piece | Order | None] = SimpleQueue()
        self._orders: deque[Order] = deque()  # taken and not yet answered
        self._open = True

    def serve(self, runner: Runner) -> None:
        waiting: list[Tile] = []
        running = False
        while self._open or self._orders:
            while self._open and len(waiting) < MAX_BATCH and not (self._orders and self.jobs.empty()):
                job = self._take()
                if isinstance(job, Piece):
                    runner.prepare(job)
                elif job:
                    waiting += runner.tiles(job.strip, job.lefts)
            finished = runner.finish() if running else []
            if running := bool(waiting):
                runner.start(waiting[:MAX_BATCH])
                del waiting[:MAX_BATCH]
            for findings in finished:
                (order := self._orders[0]).found.append(findings)
                if len(order.found) == len(order.lefts):
                    self._orders.popleft().answer.set_result(Findings.join(order.found))

    def refuse(self, error: Exception) -> None:
        """Answers every order with it, to the end."""
        while self._open or self._orders:
            if self._orders:
                self._orders.popleft().answer.set_exception(error)
            else:
                self._take()

    def _take(self) -> Piece | Order | None:
        job = self.jobs.get()
        self._open = job is not None
        if isinstance(job, Order):
            self._orders.append(job)
        return job
