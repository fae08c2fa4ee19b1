"""What the live view shows. The pipeline only leaves references here; the viewers' own threads do the work."""

import base64
import time
import uuid
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2

from stemline.belt.detections import Detections
from stemline.belt.stitch import Row
from stemline.states import ADVICE

WATCHED_S = 3
"""Rows are kept only for this long after a viewer last asked."""
KEPT_ROWS, KEPT_BYTES = 24, 256 << 20
WIDEST_PX = 1024
STEM_KEYS = ("box", "butt", "base", "grip", "score", "clearance_mm")


@dataclass(frozen=True)
class _Kept:
    name: str
    run: str
    row: Row
    from_px: int  # earlier rows showed the belt before this
    stems_mm: Detections

    @cached_property
    def shown(self) -> dict[str, Any]:
        row, strip, found = self.row, self.row.strip, self.stems_mm
        top_px, bottom_px = max(self.from_px, strip.top_px), strip.bottom_px
        lines, picture = strip.picture()[top_px - strip.top_px : strip.height_px, : strip.width_px], None
        if len(lines):
            shrink = min(WIDEST_PX / strip.width_px, 1)
            lines = cv2.resize(
                lines,
                (round(strip.width_px * shrink), max(round(len(lines) * shrink), 1)),
                interpolation=cv2.INTER_AREA,
            )
            picture = base64.b64encode(cv2.imencode(".jpg", lines, (cv2.IMWRITE_JPEG_QUALITY, 75))[1].data).decode()
        parts = (found.xyxy, found.butt, found.base, found.grip, found.score)
        stems = zip(*(part.round(2).tolist() for part in parts), found.clearances(), strict=True)
        return {
            "name": self.name,
            "run": self.run,
            "from_mm": top_px * row.pixel.along_mm,
            "to_mm": bottom_px * row.pixel.along_mm,
            "width_mm": strip.width_px * row.pixel.across_mm,
            "jpeg": picture,
            "stems": [dict(zip(STEM_KEYS, stem, strict=True)) for stem in stems],
        }


class View:
    def __init__(self) -> None:
        self._rows: deque[_Kept] = deque(maxlen=KEPT_ROWS)
        self._watched_s = -float("inf")
        self._prefix = uuid.uuid4().hex[:8]  # a viewer may outlive the daemon
        self._totals = {"rows": 0, "tiles": 0, "picks": 0, "latency_s": 0.0}
        self.status: dict[str, Any] = {"state": "starting", "detail": ""}

    def add(self, run: str, row: Row, stems_mm: Detections, latency_s: float) -> None:
        if time.monotonic() - self._watched_s > WATCHED_S:
            self._rows.clear()
        elif len(self._rows) * sum(piece.nbytes for piece in row.strip.pieces) > KEPT_BYTES:
            self._rows.popleft()
        last = self._rows[-1] if self._rows else None
        from_px = last.row.strip.bottom_px if last and last.run == run else 0
        self._rows.append(_Kept(f"{self._prefix}-{self._totals['rows']}", run, row, from_px, stems_mm))
        added = (1, len(row.lefts), len(stems_mm), latency_s)
        self._totals = {key: total + more for (key, total), more in zip(self._totals.items(), added, strict=True)}

    def since(self, name: str) -> dict[str, Any]:
        """The status, and the belt after the row of this name."""
        self._watched_s, rows, status = time.monotonic(), list(self._rows), self.status
        names = [row.name for row in rows]
        return {
            "status": status,
            "advice": ADVICE[status["state"]],
            "totals": self._totals,
            "pieces": [row.shown for row in rows[names.index(name) + 1 if name in names else 0 :]],
        }
