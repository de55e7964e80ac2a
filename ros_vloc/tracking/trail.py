"""Vision's own account of the motion: recent fixes that follow on from each other."""

from __future__ import annotations

import numpy as np

from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose
from ros_vloc.tracking.measurement import Measurement, isotropic
from ros_vloc.tracking.odometry import DEADBAND, motion, sizes

#: Speeds are measured over this long, and the two witnesses' motions are compared over this long.
SPEED_SPAN, COMPARED_SPAN = SECOND // 10, SECOND * 3 // 10
#: With nothing to measure it, the sigmas of a body's speed and acceleration, in metres and radians.
UNKNOWN_SPEED, UNKNOWN_ACCELERATION = np.array([1.5, 1.5]), np.array([2.0, 4.0])
#: The most seconds for which it is taken to keep its speed.
INERTIA = 1.5
#: The share of its last speed by which a body may differ from it.
SPEED_CHANGE = 0.3
#: Within this share of the limits of a wrong pose, vision shows no motion.
STILL_SHARE = 0.1
#: Nor within twice that, if odometry shows this many times as much.
OUTRUN = 3.0


class Trail:
    def __init__(self, first: Measurement) -> None:
        self._recent = [first]
        #: The first fix at the spot that vision has not left since.
        self._arrived = first
        #: Where the base last stood for a while.
        self.stood: Pose | None = None

    @property
    def last(self) -> Measurement:
        return self._recent[-1]

    @property
    def has_speed(self) -> bool:
        return self._recent[0].stamp < self.last.stamp

    def branch(self) -> Trail:
        """A copy, for fixes that are not yet believed."""
        branch = Trail(self._arrived)
        branch._recent, branch.stood = list(self._recent), self.stood
        return branch

    def add(self, measured: Measurement) -> None:
        has_left = measured.share_off(self._arrived.map_from_base) > STILL_SHARE
        if has_left and not self._is_outrun(measured):
            self._arrived = measured
        elif measured.stamp - self._arrived.stamp >= SECOND // 2:
            self.stood = self._arrived.map_from_base
        if measured.stamp >= self.last.stamp:
            self._recent.append(measured)
        while len(self._recent) > 2 and self._recent[1].stamp < measured.stamp - COMPARED_SPAN:
            del self._recent[0]

    def extrapolated(self, stamp: int, unseen: int) -> tuple[Pose, np.ndarray]:
        """The pose at an instant, by inertia alone. Speed is taken to change for at most `unseen`."""
        last, before = self.last, self._before(SPEED_SPAN)
        seconds, changing = (x / SECOND for x in (stamp - last.stamp, unseen))
        changing = min(abs(seconds), changing)
        if not self.has_speed:
            velocity, sigmas = np.zeros(6), UNKNOWN_SPEED * changing
        else:
            velocity = before.map_from_base.step_to(last.map_from_base)
            velocity *= SECOND / max(last.stamp - before.stamp, SPEED_SPAN // 4)
            sigmas = SPEED_CHANGE * sizes(velocity) * abs(seconds)
        sigmas = sigmas + UNKNOWN_ACCELERATION * changing**2 / 2
        ahead = min(max(seconds, -INERTIA), INERTIA)
        return last.map_from_base.moved(velocity * ahead), last.covariance + isotropic(sigmas)

    def leads_to(self, measured: Measurement, unseen: int) -> bool:
        pose, covariance = self.extrapolated(measured.stamp, unseen)
        if self.last.followed and not measured.followed and measured.share_off(pose) < 1:
            return True  # a fresh look puts right what flow has let drift
        return measured.agrees_with(pose, covariance)

    def speed(self) -> np.ndarray:
        """Metres and radians a second."""
        last, before = self.last, self._before(COMPARED_SPAN)
        step = sizes(before.map_from_base.step_to(last.map_from_base))
        return step * SECOND / max(last.stamp - before.stamp, COMPARED_SPAN)

    def slip(self) -> np.ndarray:
        """The metres and radians a second by which odometry's motion has lately differed from this."""
        last, before = self.last, self._before(COMPARED_SPAN)
        if not (last.odometry and before.odometry and last.stamp > before.stamp):
            return np.zeros(2)
        felt = motion(before.odometry.path_from_base, last.odometry.path_from_base)
        difference = sizes(motion(before.map_from_base, last.map_from_base) - felt)
        return difference * SECOND / max(last.stamp - before.stamp, COMPARED_SPAN)

    @property
    def at_rest(self) -> int:
        """For how long vision has shown no motion."""
        return self.last.stamp - self._arrived.stamp

    @property
    def stalled(self) -> bool:
        """Whether odometry has moved on since vision came to rest."""
        return self._is_outrun(self.last)

    def stalls_at(self, measured: Measurement) -> bool:
        """Whether this fix would leave vision at rest while the wheels go on."""
        branch = self.branch()
        branch.add(measured)
        return branch.stalled and branch.wheels_turn

    @property
    def wheels_turn(self) -> bool:
        return _felt(self._before(COMPARED_SPAN), self.last, DEADBAND)

    def _is_outrun(self, measured: Measurement) -> bool:
        """Whether vision has shown no more than its noise might, and odometry far more."""
        seen, noise = measured.share_off(self._arrived.map_from_base), 2 * STILL_SHARE
        least = max(noise, OUTRUN * seen) * measured.limits
        return seen <= noise and _felt(self._arrived, measured, least)

    def _before(self, span: int) -> Measurement:
        """The newest fix that is so much older than the last, or else the oldest."""
        older = [other for other in self._recent if other.stamp <= self.last.stamp - span]
        return older[-1] if older else self._recent[0]


def _felt(start: Measurement, end: Measurement, least: np.ndarray) -> bool:
    if not (start.odometry and end.odometry):
        return False
    step = start.odometry.path_from_base.step_to(end.odometry.path_from_base)
    return bool(np.any(sizes(step) > least))
