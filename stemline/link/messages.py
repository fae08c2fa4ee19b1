"""The wire format, as docs/wire-format.md describes it."""

import json
import math
import time
from collections.abc import Sequence
from typing import Any

from stemline.belt.counter import Counter
from stemline.belt.settle import Pick
from stemline.belt.stretches import Stretches
from stemline.calibration.cell import Cell
from stemline.states import Condition

VERSION = 1
PICK, STATUS = "pick", "status"

Message = dict[str, Any]


def encode(message: Message) -> str:
    return json.dumps(message, allow_nan=False)


def stamped(message: Message) -> bytes:
    """As it is sent."""
    return encode(message | {"sent_unix_s": round(time.time(), 4)}).encode()


def _mm(value: float | None) -> float | None:
    return value and round(value, 2)


class Messages:
    """Numbers one run's messages, and keeps what its status reports. Each topic counts from 1."""

    def __init__(self, run: str, cell: Cell, reach_mm: float, cause: str = "") -> None:
        self.run, self._cell, self._reach_mm, self._cause = run, cell, reach_mm, cause
        self._seq = {PICK: 0, STATUS: 0}
        self.inspected_mm = 0.0
        self.skipped = Stretches()

    def _next(self, topic: str) -> Message:
        self._seq[topic] += 1
        return {"version": VERSION, "run": self.run, "seq": self._seq[topic]}

    def _count(self, counter: Counter, belt_mm: float) -> tuple[int, float]:
        count, line = counter.nearest(belt_mm / self._cell.pixel.along_mm)
        return count, line * self._cell.pixel.along_mm

    def _pose(self, pick: Pick, pose_belt_mm: float) -> Message:
        if (frame := self._cell.calibration.robot) is None:
            return {}
        x, y, z = grip = frame.point(pose_belt_mm - pick.grip_along_mm, pick.grip_across_mm)
        heading = None
        if pick.heading_deg is not None:
            turn = math.radians(pick.heading_deg)
            ahead = frame.point(
                pose_belt_mm - pick.grip_along_mm - math.cos(turn), pick.grip_across_mm + math.sin(turn)
            )
            heading = round(math.degrees(math.atan2(*(ahead - grip)[1::-1])), 1)
        return {"robot_x_mm": _mm(x), "robot_y_mm": _mm(y), "robot_z_mm": _mm(z), "robot_heading_deg": heading}

    def pick(self, pick: Pick, classes: Sequence[str], counter: Counter) -> Message:
        count, pose_belt_mm = self._count(counter, pick.grip_along_mm)
        return self._next(PICK) | {
            "id": f"{self.run}-{self._seq[PICK]}",
            "along_mm": _mm(pick.along_mm),
            "across_mm": _mm(pick.across_mm),
            "heading_deg": pick.heading_deg and round(pick.heading_deg, 1),
            "length_mm": pick.length_mm and round(pick.length_mm, 1),
            "grip_along_mm": _mm(pick.grip_along_mm),
            "grip_across_mm": _mm(pick.grip_across_mm),
            "clearance_mm": pick.clearance_mm,
            "score": round(pick.score, 3),
            "class": classes[pick.class_index],
            "line": int(pick.along_mm / self._cell.pixel.along_mm),
            "expires_mm": _mm(pick.along_mm + self._reach_mm),
            "encoder_count": count,
            "pose_belt_mm": _mm(pose_belt_mm),
            **self._pose(pick, pose_belt_mm),
        }

    def status(
        self,
        condition: Condition,
        counter: Counter,
        scanned_mm: float,
        belt_mm: float | None,
        speed_mm_s: float,
        decision_mm: float | None,
    ) -> Message:
        frame = self._cell.calibration.robot
        return self._next(STATUS) | {
            "state": condition.state,
            "detail": condition.detail,
            "run_cause": self._cause,
            "last_pick_seq": self._seq[PICK],
            "scanned_mm": _mm(scanned_mm),
            "inspected_mm": _mm(self.inspected_mm),
            "not_inspected": [[_mm(start), _mm(end)] for start, end in self.skipped.latest],
            "not_inspected_mm": _mm(self.skipped.total_mm),
            "belt_mm": _mm(belt_mm),
            "speed_mm_s": round(speed_mm_s, 1),
            "encoder_count": None if belt_mm is None else self._count(counter, belt_mm)[0],
            "counts_per_mm": float(counter.per_line / self._cell.pixel.along_mm),
            "counter_bits": counter.bits,
            "has_encoder": counter.is_encoder,
            "decision_mm": decision_mm,
            "calibrated": self._cell.calibrated,
            "robot_downstream": frame and frame.downstream,
        }
