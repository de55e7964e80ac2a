"""Where a frame's time went."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

#: The stage that only the first frame to need an engine has, and only if that was not prepared.
LOADING = "loading"


class Stopwatch:
    def __init__(self) -> None:
        self._seconds: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[stage] += time.perf_counter() - start

    def take(self) -> dict[str, float]:
        """The seconds in each stage since the last call."""
        seconds, self._seconds = self._seconds, defaultdict(float)
        return dict(seconds)
