"""A camera as a source: a thread that takes its blocks as they come, and finds it again when it is lost."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Event, Thread

from stemline.belt.blocks import Arrival, Block
from stemline.calibration.cell import Cell
from stemline.errors import SettingsError
from stemline.settings import Settings
from stemline.sources.aravis import CameraLostError, Connection, import_aravis
from stemline.sources.scan import Scan
from stemline.sources.source import Source
from stemline.states import SILENCE_S, Condition

log = logging.getLogger(__name__)

TICK_S = 0.1
RETRY_S = 0.5
LONGEST_ATTEMPT_S = 120
"""Aravis gives up on an absent camera, and the resolver on its name, well within this."""
MAX_WAITING_BYTES, MAX_WAITING_BLOCKS = 256 << 20, 4096
"""Past either, blocks are dropped; the pipeline then meets a gap."""


class Camera(Source):
    """Settings that the camera refuses at the first attempt end the arrivals. Later they leave it lost."""

    live = True

    def __init__(self, settings: Settings, cell: Cell, stop: Event) -> None:
        super().__init__((), cell)
        import_aravis()
        self._settings, self._stop, self._closed = settings, stop, Event()
        self._queue: SimpleQueue[Arrival | Exception] = SimpleQueue()
        self._thread = Thread(target=self._run, name="camera", daemon=True)
        self._scan: Scan | None = None
        self._lost = ""
        self._asked_s = self._tried_s = time.monotonic()
        self.knows_rest = False  # whether its position is exact while the belt stands between two blocks

    def condition(self) -> Condition:
        if self._lost:
            return Condition("camera_lost", self._lost)
        if self._scan is None:  # a camera may take seconds to describe itself
            return Condition("starting")
        if self._heard_s and time.monotonic() - self._heard_s > SILENCE_S:
            return Condition("camera_lost", f"camera {self._settings.source.address} does not answer")
        return self._scan.condition

    def is_turning(self) -> bool:
        now_s = time.monotonic()
        return now_s - self._asked_s < SILENCE_S and now_s - max(self._tried_s, self._heard_s or 0) < LONGEST_ATTEMPT_S

    def arrivals(self) -> Iterator[Arrival]:
        self._thread.start()
        while not self._stop.is_set():
            self._asked_s = time.monotonic()
            try:
                arrival = self._queue.get(timeout=TICK_S)
            except Empty:
                continue
            if isinstance(arrival, Exception):
                raise arrival
            yield arrival

    def discard(self) -> None:
        with suppress(Empty):
            while not isinstance(arrival := self._queue.get_nowait(), Exception):
                pass
            raise arrival

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join(1)  # long enough to let go of a camera that answers

    def _run(self) -> None:
        try:
            while not self._closed.is_set():
                self._tried_s = time.monotonic()
                try:
                    self._connect()
                except (CameraLostError, SettingsError) as error:
                    if isinstance(error, SettingsError) and not self._lost and self._scan is None:
                        raise
                    if str(error) != self._lost:
                        log.warning("%s; trying again", error)
                    if self._scan and not self._lost:
                        self._put(self._scan.lost())
                    self._lost = str(error)
                self._closed.wait(RETRY_S)
        except Exception as error:
            self._queue.put(error)

    def _connect(self) -> None:
        connection = Connection(self._settings)
        try:
            self._stream(connection)
        finally:
            if self._closed.is_set() or self._scan is None:
                connection.close()
            else:  # letting go of a camera that has gone must not delay finding it again
                Thread(target=connection.close, name="camera-close", daemon=True).start()

    def _stream(self, connection: Connection) -> None:
        form = connection.form
        self.cell.calibration.admit(form.width_px, form.mono)
        self.vet(form.delivery)
        if self._scan and form != self._scan.form:
            raise SettingsError(f"the camera was {self._scan.form}, and is now {form}; restart Stemline to use it")
        connection.start()
        log.info("camera: %s", form)
        self._heard_s = time.monotonic()
        if self._scan:
            self._put(self._scan.reconnected(self._heard_s))
        else:
            self._scan = Scan(form, self.cell.pixel.along_mm, self._tracker, self.check, self._heard_s)
            self._queue.put(form.delivery)
        self._lost, self.knows_rest = "", bool(connection.count_feature or (form.counter and form.free_running))
        while not self._closed.is_set():
            frame = connection.receive(TICK_S)
            count = connection.probe() if frame is None else None
            self._heard_s = now_s = time.monotonic()
            if frame is None:
                self._put(self._scan.idle(count, now_s))
            elif isinstance(frame, str):
                detail = f"every block arrives broken ({frame}); check the cable, the packet size and net.core.rmem_max"
                self._put(self._scan.broken(Condition("camera_lost", detail), now_s))
            else:
                self._put(self._scan.frame(frame, now_s))

    def _put(self, arrivals: Iterable[Arrival]) -> None:
        for arrival in arrivals:
            size = arrival.raw.nbytes if isinstance(arrival, Block) else 1
            if self._queue.qsize() < min(MAX_WAITING_BYTES // size, MAX_WAITING_BLOCKS):
                self._queue.put(arrival)
