"""The stretches of belt that were not inspected."""

from dataclasses import dataclass

REMEMBERED = 32


@dataclass(frozen=True)
class Stretch:
    """A stem whose centre lies here may have no pick."""

    from_mm: float
    to_mm: float
    cause: str


class Stretches:
    """The latest few, joined where they touch and in order along the belt, and the length of them all."""

    def __init__(self) -> None:
        self.latest: list[tuple[float, float]] = []
        self.total_mm = 0.0

    def add(self, stretch: Stretch) -> float:
        """How much of it is new."""
        low, high, apart, known_mm = stretch.from_mm, stretch.to_mm, [], 0.0
        for start, end in self.latest:
            if end < stretch.from_mm or start > stretch.to_mm:
                apart.append((start, end))
            else:
                low, high, known_mm = min(low, start), max(high, end), known_mm + end - start
        self.latest = sorted([*apart, (low, high)])[-REMEMBERED:]
        new_mm = max(high - low - known_mm, 0)
        self.total_mm += new_mm
        return new_mm
