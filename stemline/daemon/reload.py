"""A detector whose model can be changed between two rows."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from threading import Event, Lock, Thread
from typing import Self

from stemline.belt.detections import Findings
from stemline.belt.strip import Piece, Strip
from stemline.daemon.device import Loaded, finds_drawn_stems, load_detector, try_out
from stemline.daemon.systemd import notify
from stemline.errors import StemlineError, StoppedError
from stemline.settings import DetectorSettings

log = logging.getLogger(__name__)

TRIAL_ROWS = 3
"""The latest rows with stems in them are kept, to try a new model on."""


class Reloading:
    """When `asked` is set, it loads the model that `settings()` then names, and uses it if it passes its checks.

    `told` is given the model in use, and why the latest was refused, if it was.
    """

    def __init__(
        self,
        first: DetectorSettings,
        settings: Callable[[], DetectorSettings],
        asked: Event,
        stop: Event,
        told: Callable[[Loaded, str], None],
    ) -> None:
        self._settings, self._asked, self._stop, self._told = settings, asked, stop, told
        self._lock, self._closed = Lock(), False
        self._with_stems: deque[tuple[Strip, Sequence[int]]] = deque(maxlen=TRIAL_ROWS)
        self._thread = Thread(target=self._watch, name="reload", daemon=True)
        self.loaded = load_detector(first, stop)
        self.rows_ahead = self.loaded.detector.rows_ahead

    def __enter__(self) -> Self:
        try:
            try_out(self.loaded)
        except BaseException:
            self.close()
            raise
        self._told(self.loaded, "")
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self._stop.set()  # abandons a build
        self._asked.set()
        self._thread.join()
        self.close()

    def prepare(self, piece: Piece) -> None:
        with self._lock:
            self.loaded.detector.prepare(piece)

    def submit(self, strip: Strip, lefts: Sequence[int]) -> Callable[[], Findings]:
        with self._lock:
            answer, classes = self.loaded.detector.submit(strip, lefts), self.loaded.model.card.classes

        def named() -> Findings:
            if any(map(len, (findings := answer()).tiles)):
                self._with_stems.append((strip, lefts))
            return replace(findings, classes=classes)

        return named

    def close(self) -> None:
        self.loaded.detector.close()

    def _watch(self) -> None:
        while self._asked.wait() and not self._closed:
            self._asked.clear()
            notify(RELOADING=1)
            try:
                self._swap()
            except StoppedError:
                return
            except Exception as error:  # whatever a new model does, the old one goes on
                log.error("reload refused, and the old model goes on: %s", error)
                self._told(self.loaded, str(error))
            else:
                log.info("reloaded: model %s", self.loaded.model.checksum[:12])
                self._told(self.loaded, "")
            notify(READY=1)
            if self._closed:
                return

    def _swap(self) -> None:
        # The device stays, so that a model that the GPU refuses cannot quietly move the line to the CPU.
        spare = load_detector(self._settings().model_copy(update={"device": self.loaded.device}), self._stop)
        try:
            new_mm, old_mm = (each.model.card.mm_per_px for each in (spare, self.loaded))
            if new_mm != old_mm:
                raise StemlineError(f"it works at {new_mm:g} mm/px and not {old_mm:g}, which needs a restart")
            try_out(spare)
            on_belt = (spare.detector.submit(*row)().checked().tiles for row in list(self._with_stems))
            if not (any(len(found) for tiles in on_belt for found in tiles) or finds_drawn_stems(spare)):
                raise StemlineError("it finds no stem, on simulated leaves or where the old model did")
            with self._lock:
                self.loaded, spare = spare, self.loaded
        finally:
            spare.detector.close()  # which first finishes the rows that it was given
