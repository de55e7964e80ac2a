"""Where the base is at any instant, and whether that is still worth acting on."""

from __future__ import annotations

import math
from dataclasses import replace
from enum import Enum

import numpy as np

from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose, largest_sigmas
from ros_vloc.settings import LocalizationSettings
from ros_vloc.tracking.arbiter import Arbiter
from ros_vloc.tracking.correction import Belief, Correction, described, is_jump
from ros_vloc.tracking.measurement import Measurement, isotropic
from ros_vloc.tracking.odometry import Reading
from ros_vloc.tracking.pace import MOST_FRESH
from ros_vloc.tracking.reckoning import Reckoning

#: The radius, in sigmas, of the region that holds 95% of errors in three dimensions.
SIGMAS_95 = 2.8
#: Seconds for which a consumer goes on using what it was sent.
SHELF_LIFE = 0.25
#: In telling look-alikes apart, the share of a blind path by which the wheels may have slipped.
BLIND_SLIP = 0.12
#: A prior only tells places apart, so its sigmas are at least this share of the limits.
PRIOR_SLACK = 0.2


class State(Enum):
    SEARCHING = "searching"
    TRACKING = "tracking"
    COASTING = "coasting"
    LOST = "lost"


class Estimator:
    """Not thread-safe."""

    def __init__(self, settings: LocalizationSettings) -> None:
        self._settings, self.arbiter = settings, Arbiter()
        #: Whether no frames are being looked at, by choice.
        self.resting = False
        self._correction = Correction()
        #: The count of resets when easing began, and the stamp of its last step.
        self._eased_since = self._eased_at = 0
        #: The last fix, once the state has left it behind.
        self._lapsed: Measurement | None = None

    def expected(
        self, camera: str, stamp: int, reading: Reading | None
    ) -> tuple[Pose, np.ndarray, np.ndarray] | None:
        """Where a frame should find the base, the covariance of that, and the limits there."""
        arbiter = self.arbiter
        if arbiter.witness and reading:
            arbiter.witness.advance(reading)
        dispute = arbiter.disputes.get(camera)
        trail = dispute.trail if dispute and dispute.is_gradual else arbiter.trail
        if trail is None:
            return None
        recent = stamp - trail.last.stamp <= MOST_FRESH
        by_sight = recent and (trail is not arbiter.trail or arbiter.slip.any())
        if arbiter.witness and reading and not by_sight:
            fused = arbiter.witness.fused
            slip = BLIND_SLIP * np.minimum(fused.coasted[:2], (np.inf, 1))
            pose, covariance = fused.map_from_base, self._covariance(fused) + isotropic(slip)
        elif recent:
            pose, covariance = trail.extrapolated(stamp, MOST_FRESH)
        else:
            return None
        return pose, covariance + isotropic(PRIOR_SLACK * trail.last.limits), trail.last.limits

    def belief(self, stamp: int, odom_from_base: Pose | None) -> Belief | None:
        """The estimate at an instant; None while searching, lost or contradicted."""
        arbiter = self.arbiter
        if arbiter.trail is None or arbiter.disputes:
            return None
        if arbiter.witness is None or odom_from_base is None:
            # A pose from one instant must not be paired with odometry from another.
            pose, covariance = arbiter.trail.extrapolated(stamp, MOST_FRESH)
            return Belief(stamp, pose, covariance, None) if self._is_fresh(stamp) else None
        reading = arbiter.sense(stamp, odom_from_base)
        assert reading
        reckoning = arbiter.witness.at(reading)
        if self._has_run_out(reckoning):
            return None
        return Belief(stamp, reckoning.map_from_base, self._covariance(reckoning), reading)

    def published(self, stamp: int, odom_from_base: Pose | None, step: bool) -> Belief | None:
        """The belief as TF has it. Each broadcast takes one `step` of easing."""
        arbiter = self.arbiter
        belief = self.belief(stamp, odom_from_base)
        if belief is None or belief.odometry is None:
            return None
        assert arbiter.trail
        limits = arbiter.trail.last.limits
        gap = self._correction.gap(belief)
        if self._eased_since == arbiter.resets and is_jump(gap, limits):
            arbiter.announce_jump(f"the pose jumped by {described(gap)}, too far to ease")
        # While the wheels slip, map -> odom must move as fast as they do; and after a silence
        # there is nothing to ease from.
        whole = step and (arbiter.slip.any() or stamp - self._eased_at > SECOND)
        if whole or self._eased_since != arbiter.resets:
            self._correction, self._eased_since = Correction(), arbiter.resets
        if step:
            self._correction.ease(belief, limits)
            self._eased_at = stamp
        return self._correction.applied(belief)

    def bears_out(self, belief: Belief, map_from_base: Pose) -> bool:
        """Whether someone else's estimate is near enough to this belief to be passed on."""
        arbiter = self.arbiter
        assert arbiter.trail
        own = replace(arbiter.trail.last, map_from_base=belief.map_from_base)
        return own.share_off(map_from_base) < 1 and own.agrees_with(
            map_from_base, belief.covariance
        )

    def state(self, stamp: int, odom_from_base: Pose | None) -> State:
        arbiter = self.arbiter
        if arbiter.trail is None:
            return State.LOST if arbiter.found else State.SEARCHING
        last, disputes = arbiter.trail.last, arbiter.disputes.values()
        # A slow answer is no sign of trouble, and a change of pace is no sign of its end.
        fresh = last is not self._lapsed and self._is_fresh(arbiter.pace.seen_until(stamp))
        self._lapsed = None if fresh else last
        if disputes and (not fresh or any(dispute.lasted for dispute in disputes)):
            return State.LOST
        if fresh:
            return State.TRACKING if all(d.is_gradual for d in disputes) else State.COASTING
        waiting = self.resting and (arbiter.witness is None or odom_from_base is None)
        return State.COASTING if waiting or self.belief(stamp, odom_from_base) else State.LOST

    def _is_fresh(self, stamp: int) -> bool:
        arbiter = self.arbiter
        assert arbiter.trail
        return stamp - arbiter.trail.last.stamp <= arbiter.pace.patience + arbiter.pace.delay

    def _covariance(self, reckoning: Reckoning) -> np.ndarray:
        arbiter = self.arbiter
        assert arbiter.trail
        last = arbiter.trail.last
        seconds = abs(reckoning.odometry.stamp - last.stamp) / SECOND + SHELF_LIFE
        # Fixes share the map's errors, so no number of them is surer than one.
        return reckoning.covariance + last.covariance + isotropic(arbiter.worst_slip * seconds / 2)

    def _has_run_out(self, reckoning: Reckoning) -> bool:
        arbiter = self.arbiter
        assert arbiter.trail
        last, settings = arbiter.trail.last, self._settings
        limits = np.array([last.limits[0], math.degrees(last.limits[1])]) / SIGMAS_95
        limits[0] = settings.max_coast_sigma or limits[0]
        fresh = self._is_fresh(reckoning.odometry.stamp)
        if fresh:  # a fix that is good enough to publish is good enough for TF
            limits = np.maximum(limits, 1.6 * np.array(largest_sigmas(last.covariance)))
        overdue = reckoning.coasted[2] > settings.max_coast_time and not (fresh or self.resting)
        return overdue or bool(np.any(largest_sigmas(self._covariance(reckoning)) > limits))
