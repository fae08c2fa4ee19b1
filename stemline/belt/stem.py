"""One finding, and the test of whether two are the same stem.

A tile holds a few, and for so few NumPy's calls cost many times their arithmetic. So points are complex numbers here.
"""

from stemline.belt.detections import CLASS, NO_LENGTH, POINTS, SCORE, Detections

APART_PX = 7.0
"""A finding is another stem if its middle is further than this from the longer one's line."""
ASKEW = 0.35
"""It is also another stem if the sine of the angle between them is greater than this."""
SHARED_LENGTH = 0.25
"""It is also another stem if less than this share of it lies alongside the longer one."""
SURE_SCORE, SAME_GRIP_PX = 0.75, 9.0
"""But an unsure finding whose grip point is this near another's is most often the same stem at a wrong angle."""
SAME_BOX_IOU = 0.5
"""Objects with no ends have only their boxes to compare."""


class Stem:
    """A row of `Detections`. No finding is the same as it unless their reaches meet."""

    __slots__ = ("base", "butt", "centre", "class_index", "grip", "length", "reach", "row", "score")

    def __init__(self, row: list[float]) -> None:
        left, top, right, bottom, butt_x, butt_y, base_x, base_y, grip_x, grip_y = row[POINTS]
        self.row, self.score, self.class_index, self.grip = row, row[SCORE], row[CLASS], complex(grip_x, grip_y)
        self.centre = centre = complex(left + right, top + bottom) / 2
        self.butt, self.base = butt, base = complex(butt_x, butt_y), complex(base_x, base_y)
        self.length = abs(base - butt)
        radius = max(abs(butt - centre), abs(base - centre), abs(self.grip - centre), abs(complex(left, top) - centre))
        self.reach = (1 + ASKEW) * radius + max(APART_PX, SAME_GRIP_PX) / 2

    @property
    def direction(self) -> complex:
        """From butt to base, with length 1; or 0 for an object with no ends."""
        return (self.base - self.butt) / self.length if self.length > NO_LENGTH else 0j


def stems_in(found: Detections) -> list[Stem]:
    return list(map(Stem, found.rows.tolist()))


def same_stem(a: Stem, b: Stem) -> bool:
    """A stem of doubtful class is still one stem, but boxes may nest."""
    if abs(a.centre - b.centre) > a.reach + b.reach:
        return False
    longer, shorter = (a, b) if a.length >= b.length else (b, a)
    if shorter.length <= NO_LENGTH:
        return a.class_index == b.class_index and _share_a_box(a.row, b.row)
    is_unsure_repeat = abs(a.grip - b.grip) < SAME_GRIP_PX and min(a.score, b.score) < SURE_SCORE
    return is_unsure_repeat or _along_one_line(longer, shorter)


def _share_a_box(a: list[float], b: list[float]) -> bool:
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    return shared > SAME_BOX_IOU * ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def _along_one_line(longer: Stem, shorter: Stem) -> bool:
    """Whether they lie along one line and overlap on it, whichever way they point.

    Boxes cannot tell: two slim stems that cross, or lie side by side, share most of a box.
    """
    onto_real_axis = longer.length / (longer.base - longer.butt)
    butt, base = (shorter.butt - longer.butt) * onto_real_axis, (shorter.base - longer.butt) * onto_real_axis
    if abs(butt.imag + base.imag) / 2 > APART_PX or abs(base.imag - butt.imag) > ASKEW * shorter.length:
        return False
    low, high = (butt.real, base.real) if butt.real < base.real else (base.real, butt.real)
    return min(high, longer.length) - max(low, 0) >= SHARED_LENGTH * (high - low)
