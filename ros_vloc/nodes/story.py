"""The log's account of a run: the first fix, each loss with its reason, and each jump."""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Callable

from ros_vloc.sources.source import kind_of
from ros_vloc.tracking.arbiter import Event
from ros_vloc.tracking.estimator import State

log = logging.getLogger(__name__)

#: Seconds for which a remark on a witness is not made again. Jumps and losses are always told.
REPEAT = 5.0


class Story:
    def __init__(self) -> None:
        self._state = State.SEARCHING
        self._due: dict[str, float] = {}

    def tell(self, events: deque[Event], state: State, reasons: Callable[[], list[str]]) -> None:
        while events:
            event, now = events.popleft(), time.monotonic()
            if event.is_jump:
                (log.info if self._state is State.SEARCHING else log.warning)("%s", event.text)
            elif now >= self._due.get(kind_of(event.text), now):
                self._due[kind_of(event.text)] = now + REPEAT
                log.warning("%s", event.text)
        if state is State.LOST and self._state is not State.LOST:
            log.warning("lost: %s", "; ".join(reasons()) or "no frame has come in time")
        elif state is State.TRACKING and self._state is State.LOST:
            log.info("tracking again")
        self._state = state
