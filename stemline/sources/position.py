"""Where the belt is and how fast it moves, for status and expiry. Picks never take their place from here."""

from collections import deque
from dataclasses import dataclass, replace

from stemline.belt.counter import LINE_COUNT, Counter

SPEED_WINDOW_S = 0.5


@dataclass(frozen=True)
class Position:
    epoch: int = 0
    cause: str = ""  # why the epoch began
    counter: Counter = LINE_COUNT
    scanned_mm: float = 0  # the furthest that the belt has come
    belt_mm: float | None = 0  # where it was at `seen_s`; None while that is not known
    seen_s: float = 0
    step_mm: float = 0  # since it was seen before
    speed_mm_s: float = 0

    def estimate_mm(self, now_s: float) -> float | None:
        """Carried on at its speed, but no further than the next block would have shown."""
        if self.belt_mm is None:
            return None
        return self.belt_mm + max(-self.step_mm, min(self.speed_mm_s * (now_s - self.seen_s), self.step_mm))


class Tracker:
    """One thread updates it; any may read `position`, which is replaced whole."""

    def __init__(self) -> None:
        self.position = Position()
        self._seen: deque[tuple[float, float]] = deque(maxlen=256)

    def begin(self, epoch: int, cause: str) -> None:
        self._seen.clear()
        self.position = Position(epoch, cause)

    def see(self, belt_mm: float, now_s: float, counter: Counter) -> None:
        before = self.position
        self._seen.append((now_s, belt_mm))
        while len(self._seen) > 2 and now_s - self._seen[1][0] >= SPEED_WINDOW_S:
            self._seen.popleft()
        then_s, then_mm = self._seen[0]
        self.position = replace(
            before,
            counter=counter,
            scanned_mm=max(before.scanned_mm, belt_mm),
            belt_mm=belt_mm,
            seen_s=now_s,
            step_mm=0 if before.belt_mm is None else abs(belt_mm - before.belt_mm),
            speed_mm_s=(belt_mm - then_mm) / (now_s - then_s) if now_s > then_s else 0,
        )

    def doubt(self) -> None:
        self.position = replace(self.position, belt_mm=None)

    def rest(self, known: bool = True) -> None:
        self._seen.clear()
        self.position = replace(self.position, speed_mm_s=0, belt_mm=self.position.belt_mm if known else None)
