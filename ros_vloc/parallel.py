"""Work spread over the cores. NumPy and OpenCV release the interpreter's lock while they compute."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
MAX_WORKERS = 4  # more only queue for the lock


def in_parallel(
    work: Callable[[T], R], items: Iterable[T], most_workers: int = MAX_WORKERS
) -> Generator[R, None, None]:
    """Like `map`, in order, and never more than a few items ahead of its reader.

    With one worker it is a stage of a pipeline. No work goes on once it has failed or is closed.
    """
    workers = min(len(os.sched_getaffinity(0)), most_workers)
    pool = ThreadPoolExecutor(workers)
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def meanwhile(work: Callable[[], R]) -> Iterator[Future[R]]:
    """Do the work while the block runs. It is done when the block has ended."""
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit(work)
