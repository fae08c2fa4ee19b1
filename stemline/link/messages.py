"""The wire format, as docs/wire-format.md describes it."""

import json
from collections.abc import Sequence
from typing import Any, Literal, get_args

from stemline.belt.settle import Pick

VERSION = 1
PICK, STATUS = "pick", "status"

State = Literal["starting", "running", "stalled", "stopped", "fault"]
STATES: tuple[State, ...] = get_args(State)
Message = dict[str, Any]


def encode(message: Message) -> str:
    return json.dumps(message, allow_nan=False)


class Messages:
    """Numbers one run's messages. Each topic counts from 1."""

    def __init__(self, run: str) -> None:
        self.run = run
        self._seq = {PICK: 0, STATUS: 0}

    def _next(self, topic: str) -> Message:
        self._seq[topic] += 1
        return {"version": VERSION, "run": self.run, "seq": self._seq[topic]}

    def pick(self, pick: Pick, classes: Sequence[str], mm_per_line: float) -> Message:
        return self._next(PICK) | {
            "id": f"{self.run}-{self._seq[PICK]}",
            "along_mm": round(pick.along_mm, 2),
            "across_mm": round(pick.across_mm, 2),
            "heading_deg": pick.heading_deg and round(pick.heading_deg, 1),
            "length_mm": pick.length_mm and round(pick.length_mm, 1),
            "grip_along_mm": round(pick.grip_along_mm, 2),
            "grip_across_mm": round(pick.grip_across_mm, 2),
            "score": round(pick.score, 3),
            "class": classes[pick.class_index],
            "line": int(pick.along_mm / mm_per_line),
        }

    def status(self, state: State, detail: str, scanned_mm: float, inspected_mm: float, calibrated: bool) -> Message:
        return self._next(STATUS) | {
            "state": state,
            "detail": detail,
            "last_pick_seq": self._seq[PICK],
            "scanned_mm": round(scanned_mm, 2),
            "inspected_mm": round(inspected_mm, 2),
            "calibrated": calibrated,
        }
