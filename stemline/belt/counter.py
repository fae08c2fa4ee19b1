"""The encoder's count at any line."""

from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class Counter:
    """With no encoder, the count is the line's own number."""

    count: int = 0
    line: int = 0  # where the encoder read `count`
    per_line: Fraction = Fraction(1)
    bits: int = 64
    is_encoder: bool = False

    def signed(self, counts: int) -> int:
        """A difference of two counts, the shorter way round."""
        half = 1 << self.bits - 1
        return (counts + half) % (2 * half) - half

    def nearest(self, line: float) -> tuple[int, float]:
        """The count nearest to a line, wrapped as the encoder wraps it, and the line at which it is exact."""
        counts = round((Fraction(line) - self.line) * self.per_line)
        return (self.count + counts) % (1 << self.bits), float(self.line + counts / self.per_line)


LINE_COUNT = Counter()
