"""Problems reach the console too, without flooding it."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence

from ros_vloc.sources.source import kind_of

log = logging.getLogger(__name__)

#: A problem is logged once it has lasted this long, and again at this interval.
GRACE, REPEAT = 3.0, 30.0


class ProblemLog:
    def __init__(self) -> None:
        self._due: dict[str, float] = {}

    def update(self, problems: Sequence[str]) -> None:
        now = time.monotonic()
        self._due = {kind: self._due.get(kind, now + GRACE) for kind in map(kind_of, problems)}
        for problem in problems:
            if now >= self._due[kind_of(problem)]:
                log.warning("%s", problem)
                self._due[kind_of(problem)] = now + REPEAT
