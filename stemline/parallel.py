"""Works on a few pictures at once."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

MAX_WORKERS = 4
"""Each may hold a whole photo."""


@contextmanager
def in_order[T, Result](work: Callable[[T], Result], items: Iterable[T]) -> Iterator[Iterator[Future[Result]]]:
    """Each item's result to come. Work runs only a few items ahead, and none outlasts the `with`."""
    workers = min((os.process_cpu_count() or 1) + 1, MAX_WORKERS)  # one more, as each also waits for the detector

    def futures() -> Iterator[Future[Result]]:
        ahead: deque[Future[Result]] = deque()
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > workers:
                yield ahead.popleft()
        while ahead:
            yield ahead.popleft()

    pool = ThreadPoolExecutor(workers)
    try:
        yield futures()
    finally:
        pool.shutdown(cancel_futures=True)
