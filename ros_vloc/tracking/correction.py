"""map_from_odom as consumers get it: eased toward the estimate, so that a controller sees no jerk."""

from __future__ import annotations

from ros_vloc.geometry.pose import Pose
from ros_vloc.tracking.estimator import Belief

#: The most that one step may move the base.
STEP_METRES, STEP_DEGREES = 0.015, 0.5


class Correction:
    def __init__(self) -> None:
        self.map_from_odom: Pose | None = None
        self._resets = -1

    def step(self, belief: Belief | None, resets: int) -> Pose | None:
        """After a loss or a reset there is nothing to ease from, and the estimate is taken whole."""
        if belief is None or belief.odom_from_base is None:
            self.map_from_odom = None
            return None
        target = belief.map_from_base
        if self.map_from_odom and resets == self._resets:
            current = self.map_from_odom @ belief.odom_from_base
            metres, degrees = current.distance_to(target)
            share = 1 / max(1, metres / STEP_METRES, degrees / STEP_DEGREES)
            target = current.moved(current.step_to(target) * share)
        self.map_from_odom, self._resets = target @ belief.odom_from_base.inverse(), resets
        return self.map_from_odom

    def is_current(self, resets: int) -> bool:
        return self.map_from_odom is not None and resets == self._resets
