"""Follows a camera's frames and silences: where each block lies, and what state the line is in. It reads no clock."""

from dataclasses import dataclass, replace

from stemline.arrays import Image
from stemline.belt.blocks import Arrival, Delivery, Flaw, Halt, Skip, layout
from stemline.belt.counter import Counter
from stemline.belt.encoder import EncoderOdometer
from stemline.belt.odometer import Frame, Odometer
from stemline.belt.picture import PictureCheck, is_still
from stemline.sources.position import Tracker
from stemline.states import RUNNING, Condition

STOP_S = 1.0
"""The belt has stopped when it has shown nothing new for this long."""
STILL_S = 0.2
"""A free-running camera with no encoder has lost the position when its picture has stood for this long."""
UNSENT_BLOCKS = 4
"""A belt that moves this far with no block from the camera is not being looked at."""


@dataclass(frozen=True)
class Form:
    """What a camera sends."""

    width_px: int
    block_lines: int
    mono: bool
    counter: Counter | None = None  # if its blocks carry an encoder count
    at_last_line: bool = False
    free_running: bool = False

    @property
    def delivery(self) -> Delivery:
        return Delivery(self.block_lines, self.block_lines if self.counter and not self.at_last_line else 0)

    def __str__(self) -> str:
        position = (
            f"an encoder with {float(self.counter.per_line):g} counts a line" if self.counter else "the line count"
        )
        blocks = f"in {'free-running ' * self.free_running}blocks of {self.block_lines} lines"
        return f"{layout(self.width_px, self.mono)}, {blocks}, placed by {position}"


class Scan:
    def __init__(self, form: Form, mm_per_line: float, tracker: Tracker, check: PictureCheck, now_s: float) -> None:
        self.form, self._mm_per_line, self._tracker = form, mm_per_line, tracker
        self._odometer = (
            EncoderOdometer(form.block_lines, mm_per_line, form.counter, form.at_last_line, form.free_running)
            if form.counter
            else Odometer(form.block_lines, mm_per_line)
        )
        self._check = check
        self._before: Image | None = None
        self._flaw: Flaw | None = None
        self._moved_s = self._sent_s = self._whole_s = now_s
        self._idle_count: int | None = None  # the first that was read since the last block
        self._unsent = False
        self._broken = 0  # blocks since the last whole one
        self._adrift = False  # whether the belt has moved by an unknown length since it was last placed
        self._stopped = False
        self._unusable: Condition | None = None  # why blocks that arrive cannot be placed
        self.condition = RUNNING

    def frame(self, frame: Frame, now_s: float) -> list[Arrival]:
        if self.form.counter and frame.count is None:
            return self.broken(Condition("encoder_fault", "blocks carry no count; see encoder.chunk"), now_s)
        block, odometer = frame.block, self._odometer
        self._sent_s = self._whole_s = now_s
        self._unusable, self._flaw = None, self._check.flaw(block)
        self._idle_count, self._unsent, self._broken, self._adrift = None, False, 0, False
        still = False
        if self.form.free_running and not self.form.counter:
            block = block.showing(block.pixels) if block.is_mosaic else block  # its lines must be alike to compare
            before, self._before = self._before, block.raw
            still = not self._flaw and before is not None and is_still(before, block.raw)
            if still and now_s - self._moved_s > STILL_S:
                odometer.lose("the belt stopped under a free-running camera with no encoder")
                return self._review(now_s)
        blocks = odometer.push(replace(frame, block=replace(block, flaw=self._flaw, arrived_s=now_s)))
        return [*(replace(each, arrived_s=now_s) for each in blocks), *self._review(now_s, still)]

    def broken(self, why: Condition, now_s: float) -> list[Arrival]:
        if now_s - self._sent_s > STOP_S and not self._unusable:
            self._whole_s = now_s  # the first block after a stop
        self._sent_s = self._moved_s = now_s
        if now_s - self._whole_s > STOP_S:
            self._unusable = why
        self._idle_count, self._broken, self._adrift = None, self._broken + 1, True
        self._odometer.broken()
        return self._review(now_s)

    def idle(self, count: int | None, now_s: float) -> list[Arrival]:
        """No block came, but the camera answers, perhaps with its encoder's present count."""
        if count is not None and (counter := self.form.counter):
            self._odometer.glance(count)
            self._adrift, self._idle_count = False, count if self._idle_count is None else self._idle_count
            self._unsent |= (
                counter.signed(count - self._idle_count) / counter.per_line > UNSENT_BLOCKS * self.form.block_lines
            )
        return self._review(now_s)

    def lost(self) -> list[Arrival]:
        """The lines in hand are seconds old by now, and the belt may be anywhere."""
        self._tracker.rest(known=False)
        return [Skip(self._odometer.epoch, self._tracker.position.scanned_mm, "camera")]

    def reconnected(self, now_s: float) -> list[Arrival]:
        self._odometer.reconnect()
        self._moved_s = self._sent_s = self._whole_s = now_s
        self._flaw = self._unusable = self._idle_count = None
        self._unsent, self._broken, self._adrift = False, 0, False
        return self._review(now_s)

    def _review(self, now_s: float, still: bool = False) -> list[Arrival]:
        odometer, tracker = self._odometer, self._tracker
        if odometer.epoch != tracker.position.epoch:
            tracker.begin(odometer.epoch, odometer.cause)
        belt_mm = odometer.line * self._mm_per_line
        if belt_mm > tracker.position.scanned_mm and not still:
            self._moved_s = now_s
        known = odometer.known and not self._adrift
        if known and (belt_mm, odometer.counter) != (tracker.position.belt_mm, tracker.position.counter):
            tracker.see(belt_mm, now_s, odometer.counter)
        elif now_s - tracker.position.seen_s > STOP_S:
            tracker.rest(known)
        elif not known:
            tracker.doubt()
        was_stopped, self._stopped = self._stopped, now_s - self._moved_s > STOP_S
        self.condition = self._condition(now_s - self._sent_s > STOP_S, tracker.position.scanned_mm - belt_mm)
        if not self._stopped:
            return []
        held: list[Arrival] = [replace(block, arrived_s=now_s) for block in odometer.halt()]
        if was_stopped and not held:
            return []
        if not self._broken:
            return [*held, Halt.PAUSE]
        broken_mm = self._broken * self.form.block_lines * self._mm_per_line if self._adrift else 0
        return [*held, Halt.PAUSE, Skip(odometer.epoch, belt_mm + broken_mm, "camera")]

    def _condition(self, silent: bool, behind_mm: float) -> Condition:
        if self._unusable:
            return self._unusable
        if silent and (self.form.free_running or self._unsent):
            return Condition(
                "camera_lost", "the camera answers but its blocks do not arrive; check its trigger and any firewall"
            )
        if self._odometer.fault:
            return Condition("encoder_fault", self._odometer.fault)
        if self._flaw and not (silent and self._stopped):
            return Condition("picture_unusable", self._flaw)
        if self._stopped:
            ran_back = behind_mm > self.form.block_lines * self._mm_per_line
            return Condition("belt_stopped", f"the belt has run back {behind_mm:.0f} mm" if ran_back else "")
        return RUNNING
