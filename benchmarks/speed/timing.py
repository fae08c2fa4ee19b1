"""Times a piece of work."""

import time
from statistics import median


def seconds(work, repeats=7):
    """The median."""
    times_s = []
    for _ in range(repeats):
        started_s = time.perf_counter()
        work()
        times_s.append(time.perf_counter() - started_s)
    return median(times_s)
