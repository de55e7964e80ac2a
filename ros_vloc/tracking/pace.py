"""How often frames are looked at and how late, so that a slow computer is not taken for a lost one."""

from __future__ import annotations

from collections import deque
from statistics import median

from ros_vloc.geometry.frame import SECOND

#: A fix is fresh for this many of the longest recent gaps between frames, within these bounds.
FRESH_GAPS, LEAST_FRESH, MOST_FRESH = 2.5, SECOND // 2, 3 * SECOND
#: With frames further apart than this, waiting for the next one confirms little.
SPARSE = SECOND // 3
#: A fast camera that misses a few frames is held to no more than a slow one that misses none.
LEAST_STEP = SECOND // 5


class Pace:
    def __init__(self) -> None:
        self._stamps: dict[str, int] = {}
        self._gaps: deque[int] = deque(maxlen=9)
        self._delays: deque[int] = deque([0], maxlen=9)
        #: The stamp of the frame that is being looked at.
        self._in_hand: int | None = None

    def runs_backward(self, camera: str, stamp: int) -> bool:
        return stamp < self._stamps.get(camera, stamp)

    def add(self, camera: str, stamp: int) -> None:
        """A frame is being looked at."""
        if stamp > self._stamps.get(camera, stamp):
            self._gaps.append(stamp - self._stamps[camera])
        self._stamps[camera] = self._in_hand = stamp

    def answered(self, delay: int) -> None:
        self._delays.append(min(max(delay, 0), MOST_FRESH))
        self._in_hand = None

    def seen_until(self, now: int) -> int:
        """The cameras' present. It stands at a frame until that is answered, or for as long as is fair."""
        return now if self._in_hand is None else min(now, max(self._in_hand, now - MOST_FRESH))

    @property
    def patience(self) -> int:
        """How long after one fix's stamp the next is still in time."""
        # The longest gap may be an outage, and no measure of the rate.
        gaps = sorted(self._gaps)
        usual = gaps[-2 if len(gaps) > 2 else -1] if gaps else LEAST_FRESH
        return round(min(max(FRESH_GAPS * usual, LEAST_FRESH), MOST_FRESH))

    @property
    def delay(self) -> int:
        """How long after its stamp a frame's result may come."""
        return max(self._delays)

    @property
    def step(self) -> int:
        """The time in which any motion may come between two frames. Blindness does not add to it."""
        usual = round(median(self._gaps)) if self._gaps else 0
        if usual > SPARSE:
            return max(usual, self._gaps[-1])
        return max(usual, LEAST_STEP, min(self._gaps[-1], SPARSE)) if self._gaps else SPARSE
