"""Where the base is: fixes fused with odometry, and whether that is still worth acting on."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose, covariance_at_offset, largest_sigmas
from ros_vloc.settings import LocalizationSettings

#: Without a fix for this long, the state is no longer tracking.
FRESH = SECOND // 2
#: Odometry's sigma: a share of each metre and radian, radians for each metre, and a second's creep.
DRIFT_SHARE, VEER, CREEP = 0.04, 0.02, 0.01
#: With no odometry, the sigmas in metres and radians of a second's unknown motion.
UNKNOWN_SPEED, UNKNOWN_SPIN = 2.0, 2.0
#: A fix contradicts the estimate beyond this squared Mahalanobis distance, after this much slack.
GATE = 30.0
SLACK = np.diag([0.03] * 3 + [0.02] * 3) ** 2
#: A jump takes this many fixes that agree, over at least this long.
JUMP_FIXES, JUMP_TIME = 4, SECOND * 3 // 10


class State(Enum):
    SEARCHING = "searching"
    TRACKING = "tracking"
    COASTING = "coasting"
    LOST = "lost"


@dataclass(frozen=True)
class Belief:
    stamp: int
    map_from_base: Pose
    covariance: np.ndarray
    odom_from_base: Pose | None

    def carried_to(self, stamp: int, odom_from_base: Pose | None) -> Belief:
        seconds = abs(stamp - self.stamp) / SECOND
        if odom_from_base is None or self.odom_from_base is None:
            sigmas = np.repeat([UNKNOWN_SPEED * seconds, UNKNOWN_SPIN * seconds], 3)
            return Belief(
                stamp, self.map_from_base, self.covariance + np.diag(sigmas**2), odom_from_base
            )
        pose = self.map_from_base @ self.odom_from_base.inverse() @ odom_from_base
        metres, degrees = self.map_from_base.distance_to(pose)
        # Over a long coast drift is steady, and grows with the distance; over a step it is random.
        position = DRIFT_SHARE**2 * (metres**2 + metres / 4) + (VEER * metres**2 / 2) ** 2
        angle = (DRIFT_SHARE * math.radians(degrees) + VEER * metres) ** 2 + VEER**2 * metres / 4
        noise = np.repeat([position, angle], 3) + CREEP**2 * seconds
        covariance = covariance_at_offset(
            self.covariance, pose.translation - self.map_from_base.translation
        )
        return Belief(stamp, pose, covariance + np.diag(noise), odom_from_base)

    def fused_with(self, fix: Belief) -> Belief | None:
        """None if the fix contradicts this belief."""
        prior = self.carried_to(fix.stamp, fix.odom_from_base)
        surprise = prior.map_from_base.step_to(fix.map_from_base)
        both = prior.covariance + fix.covariance
        if surprise @ np.linalg.solve(both + SLACK, surprise) > GATE:
            return None
        gain = np.linalg.solve(both, prior.covariance).T
        covariance = prior.covariance - gain @ prior.covariance
        pose = prior.map_from_base.moved(gain @ surprise)
        return replace(fix, map_from_base=pose, covariance=(covariance + covariance.T) / 2)


class Estimator:
    """Not thread-safe."""

    def __init__(self, settings: LocalizationSettings) -> None:
        self._settings = settings
        #: How often the estimate has been set anew. Autopilots must be told of each time.
        self.resets = 0
        self._belief: Belief | None = None
        #: Fixes share the map's errors, so no number of them is surer than one.
        self._floor = np.zeros((6, 6))
        self._challenger: Belief | None = None
        self._challenges: list[int] = []

    def reset(self) -> None:
        self._belief, self._challenger, self._challenges = None, None, []

    def replace(self, fix: Belief) -> None:
        """Believe this fix alone."""
        if self._belief is None or self._belief.fused_with(fix) is None:
            self.resets += 1
        self._belief = fix

    @property
    def challenged(self) -> bool:
        return self._challenger is not None

    def offer(self, fix: Belief, unaided: bool) -> bool:
        """Fuse a fix, or refuse it. Only `unaided` ones, found with no prior, can make a jump."""
        fused = self._belief.fused_with(fix) if self._belief else fix
        if self._belief and self._challenger and fix.odom_from_base is None:
            # With no odometry the gate soon widens enough to pass a jump off as motion.
            recent = fix.stamp - self._belief.stamp < 2 * FRESH
            fused = None if recent and self._challenger.fused_with(fix) else fused
        if fused is None and not (unaided and self._challenge(fix)):
            return False
        if self._belief is None or fused is None:
            self.resets += 1
        self._belief, self._floor = fused or self._challenger, fix.covariance
        self._challenger, self._challenges = None, []
        return True

    def belief(self, stamp: int, odom_from_base: Pose | None) -> Belief | None:
        """The estimate carried to an instant; None while searching or lost."""
        if self._belief is None or len(self._challenges) > 1:
            return None
        carried = self._belief.carried_to(stamp, odom_from_base)
        age = stamp - self._belief.stamp
        if odom_from_base is None or self._belief.odom_from_base is None:
            # A pose from one instant must not be paired with odometry from another.
            usable, carried = age <= FRESH, replace(carried, odom_from_base=None)
        else:
            in_time = age <= max(self._settings.max_coast_time * SECOND, FRESH)
            usable = (
                in_time and largest_sigmas(carried.covariance)[0] <= self._settings.max_coast_sigma
            )
        return replace(carried, covariance=carried.covariance + self._floor) if usable else None

    def state(self, stamp: int, odom_from_base: Pose | None) -> State:
        if self._belief is None:
            return State.SEARCHING
        if self.belief(stamp, odom_from_base) is None:
            return State.LOST
        fresh = stamp - self._belief.stamp <= FRESH and not self.challenged
        return State.TRACKING if fresh else State.COASTING

    def _challenge(self, fix: Belief) -> bool:
        """Count a fix that contradicts the estimate; say whether enough such now agree."""
        agreed = self._challenger and self._challenger.fused_with(fix)
        # Having once reported lost, a newcomer does not bring the old estimate back.
        self._challenges = (
            [*self._challenges, fix.stamp]
            if agreed
            else [fix.stamp] * min(len(self._challenges) or 1, 2)
        )
        self._challenger = agreed or fix
        return (
            len(set(self._challenges)) >= JUMP_FIXES
            and fix.stamp - self._challenges[0] >= JUMP_TIME
        )
