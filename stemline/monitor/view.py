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
KEPT_ROWS = 24
WIDEST_PX = 1024


@dataclass(frozen=True)
class _Piece:
    name: str
    run: str
    row: Row
    from_px: int  # earlier rows showed the belt before this
    stems_mm: Detections

    @cached_property
    def shown(self) -> dict[str, Any]:
        row, found = self.row, self.stems_mm
        top_px, bottom_px = max(self.from_px, row.top_px), row.top_px + row.height_px
        lines, picture = row.strip[top_px - row.top_px : row.height_px, : row.width_px], None
        if len(lines):
            shrink = min(WIDEST_PX / row.width_px, 1)
            lines = cv2.resize(
                lines, (round(row.width_px * shrink), max(round(len(lines) * shrink), 1)), interpolation=cv2.INTER_AREA
            )
            picture = base64.b64encode(cv2.imencode(".jpg", lines, (cv2.IMWRITE_JPEG_QUALITY, 75))[1].data).decode()
        parts = (found.xyxy, found.centre, found.butt, found.base, found.score)
        stems = zip(*(part.round(2).tolist() for part in parts), strict=True)
        return {
            "name": self.name,
            "run": self.run,
            "from_mm": top_px * row.pixel.along_mm,
            "to_mm": bottom_px * row.pixel.along_mm,
            "width_mm": row.width_px * row.pixel.across_mm,
            "jpeg": picture,
            "stems": [dict(zip(("box", "centre", "butt", "base", "score"), stem, strict=True)) for stem in stems],
        }


class View:
    def __init__(self) -> None:
        self._pieces: deque[_Piece] = deque(maxlen=KEPT_ROWS)
        self._watched_s = -float("inf")
        self._prefix = uuid.uuid4().hex[:8]  # a viewer may outlive the daemon
        self._totals = {"rows": 0, "tiles": 0, "picks": 0, "latency_s": 0.0}
        self.status: dict[str, Any] = {"state": "starting", "detail": ""}

    def add(self, run: str, row: Row, stems_mm: Detections, latency_s: float) -> None:
        if time.monotonic() - self._watched_s > WATCHED_S:
            self._pieces.clear()
        last = self._pieces[-1] if self._pieces else None
        from_px = last.row.top_px + last.row.height_px if last and last.run == run else 0
        self._pieces.append(_Piece(f"{self._prefix}-{self._totals['rows']}", run, row, from_px, stems_mm))
        added = (1, len(row.lefts), len(stems_mm), latency_s)
        self._totals = {key: total + more for (key, total), more in zip(self._totals.items(), added, strict=True)}

    def since(self, name: str) -> dict[str, Any]:
        """The status, and the belt after the piece of this name."""
        self._watched_s, pieces, status = time.monotonic(), list(self._pieces), self.status
        names = [piece.name for piece in pieces]
        return {
            "status": status,
            "advice": ADVICE[status["state"]],
            "totals": self._totals,
            "pieces": [piece.shown for piece in pieces[names.index(name) + 1 if name in names else 0 :]],
        }
