"""The robot's odometry as one unbroken path, whatever resets its source goes through."""

from __future__ import annotations

import copy
import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field, replace

import numpy as np

from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose

#: Readings are kept this long, for images that come late.
HISTORY = 10 * SECOND
#: The path is followed in steps of about this long.
STRIDE = SECOND // 10
#: Metres and radians of trembling that are not travel, so that a parked robot stays parked.
DEADBAND = np.array([0.01, math.radians(0.3)])
#: A step that departs from the one before by more than this slack and acceleration is no motion.
SLACK, TOP_ACCELERATION = np.array([0.05, math.radians(3)]), np.array([5.0, 6.0])
#: Within these seconds, a leap to odometry's origin is a reset, and no drive back to the start.
SUDDEN = 0.6


def sizes(step: np.ndarray) -> np.ndarray:
    """Of a step's shift and of its turn, in metres and radians."""
    return np.array([math.hypot(*step[:3]), math.hypot(*step[3:])])


def motion(start: Pose, end: Pose) -> np.ndarray:
    """The step from one pose to another, along the first one's own axes."""
    return Pose().step_to(start.inverse() @ end)


@dataclass(frozen=True, eq=False)
class Reading:
    stamp: int
    #: As reported, and as it would have been with no resets.
    odom_from_base: Pose
    path_from_base: Pose
    #: Running totals of metres, radians and seconds in motion.
    travel: np.ndarray = field(default_factory=lambda: np.zeros(3))
    #: Running totals of the metres and radians by which the leaps may be wrong.
    guesswork: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def continued(self, stamp: int, odom_from_base: Pose) -> Reading:
        pose = self.path_from_base @ self.odom_from_base.inverse() @ odom_from_base
        return replace(self, stamp=stamp, odom_from_base=odom_from_base, path_from_base=pose)


class Odometer:
    def __init__(self) -> None:
        #: How many steps have been no motion that a robot could make.
        self.leaps = 0
        self._readings: list[Reading] = []
        self._stamps: list[int] = []
        self._path_from_odom = Pose()
        #: The last reading that counted as travel.
        self._milestone: Reading | None = None

    @property
    def newest(self) -> int:
        return self._stamps[-1] if self._stamps else 0

    def read(self, stamp: int, odom_from_base: Pose) -> Reading:
        """Take a new sample, or place an older one, such as a late image's, on the path."""
        if not self._readings:
            reading = Reading(stamp, odom_from_base, odom_from_base)
        elif stamp > self.newest:
            reading = self._counted(self._next(stamp, odom_from_base))
        else:
            # If a reset lies between its neighbours, it belongs with the one that it is nearer to.
            after = bisect_left(self._stamps, stamp)
            return min(
                self._readings[max(after - 1, 0) : after + 1],
                key=lambda other: sum(other.odom_from_base.distance_to(odom_from_base)),
            ).continued(stamp, odom_from_base)
        self._milestone = self._milestone or reading
        self._readings.append(reading)
        self._stamps.append(stamp)
        stale = min(bisect_left(self._stamps, stamp - HISTORY), max(len(self._stamps) - 2, 0))
        del self._readings[:stale], self._stamps[:stale]
        return reading

    def copy(self) -> Odometer:
        """For work that goes on while more samples come."""
        other = copy.copy(self)
        other._readings, other._stamps = list(self._readings), list(self._stamps)
        return other

    def between(self, start: int, end: int) -> list[Reading]:
        """Readings a stride apart, and at least half a stride from either end."""
        found: list[Reading] = []
        index = bisect_right(self._stamps, start + STRIDE)
        while index < len(self._stamps) and self._stamps[index] < end - STRIDE // 2:
            found.append(self._readings[index])
            index = bisect_right(self._stamps, self._stamps[index] + STRIDE)
        return found

    def _next(self, stamp: int, odom_from_base: Pose) -> Reading:
        last = self._readings[-1]
        pose = self._path_from_odom @ odom_from_base
        reading = replace(last, stamp=stamp, odom_from_base=odom_from_base, path_from_base=pose)
        before = self._readings[max(bisect_right(self._stamps, last.stamp - STRIDE) - 1, 0)]
        if before is last:
            return reading
        seconds = (stamp - last.stamp) / SECOND
        share = (stamp - last.stamp) / (last.stamp - before.stamp)
        expected = motion(before.path_from_base, last.path_from_base) * share
        surprise = sizes(motion(last.path_from_base, pose) - expected)
        # Stamps jitter and wheels reverse, so a step may differ from the last by twice its length.
        steady, possible = SLACK + 2 * sizes(expected), TOP_ACCELERATION * seconds**2
        at_origin = np.all(sizes(Pose().step_to(odom_from_base)) <= sizes(expected) + DEADBAND)
        at_origin &= seconds < SUDDEN
        if np.all(surprise <= steady + possible * (not at_origin)):
            return reading
        self.leaps += 1
        if not at_origin:  # it may have been a reset or a jolt, and only a fix can tell
            return replace(reading, guesswork=last.guesswork + surprise)
        pose = last.path_from_base @ Pose().moved(expected)
        self._path_from_odom = pose @ odom_from_base.inverse()
        doubt = sizes(expected) / 4 + possible / 8
        return replace(reading, path_from_base=pose, guesswork=last.guesswork + doubt)

    def _counted(self, reading: Reading) -> Reading:
        assert self._milestone
        moved = sizes(self._milestone.path_from_base.step_to(reading.path_from_base))
        if np.all(moved < DEADBAND):
            return reading
        seconds = (reading.stamp - self.newest) / SECOND
        if reading.stamp - self._milestone.stamp < SECOND:  # it has been creeping, not standing
            seconds = (reading.stamp - self._milestone.stamp) / SECOND
        self._milestone = replace(reading, travel=reading.travel + np.append(moved, seconds))
        return self._milestone
