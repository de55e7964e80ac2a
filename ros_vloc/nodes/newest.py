"""Each camera's newest image, handed to the worker in turn. Nothing ever queues."""

from __future__ import annotations

import threading
import time

from ros_vloc.sources.synchroniser import Arrival


class Newest:
    def __init__(self, max_rate: float) -> None:
        self._arrivals: dict[str, Arrival] = {}
        self._changed = threading.Condition()
        self._period, self._due = 1 / max_rate if max_rate else 0.0, 0.0
        self.skipped = 0

    def put(self, arrival: Arrival) -> None:
        with self._changed:
            self.skipped += arrival.camera.topic in self._arrivals
            # A replaced image keeps its camera's place in the line.
            self._arrivals[arrival.camera.topic] = arrival
            self._changed.notify()

    def take(self, timeout: float) -> Arrival | None:
        if (wait := self._due - time.monotonic()) > 0:
            time.sleep(min(wait, timeout))
            return None
        with self._changed:
            if not self._changed.wait_for(lambda: self._arrivals, timeout):
                return None
            self._due = time.monotonic() + self._period
            return self._arrivals.pop(next(iter(self._arrivals)))
