"""Where the base is, by the word of the cameras and of odometry, and whether that is worth acting on."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose, largest_sigmas
from ros_vloc.relocalization.result import Reason
from ros_vloc.settings import LocalizationSettings
from ros_vloc.tracking.correction import Belief, Correction, described, is_jump
from ros_vloc.tracking.dispute import Dispute, Doubt, is_close
from ros_vloc.tracking.measurement import Measurement, isotropic
from ros_vloc.tracking.mounts import MountCheck
from ros_vloc.tracking.odometry import Odometer, Reading, motion, sizes
from ros_vloc.tracking.pace import MOST_FRESH, Pace
from ros_vloc.tracking.reckoning import Reckoning
from ros_vloc.tracking.trail import Trail
from ros_vloc.tracking.witness import Witness

#: The radius, in sigmas, of the region that holds 95% of errors in three dimensions.
SIGMAS_95 = 2.8
#: Odometry slips while its motion differs from vision's by this share of the limits in a second.
SLIP_SHARE = 0.4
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


class Event(NamedTuple):
    text: str
    #: Whether the pose was set anew, as opposed to a remark on a witness.
    is_jump: bool = False


class Estimator:
    """Not thread-safe."""

    def __init__(self, settings: LocalizationSettings) -> None:
        self._settings = settings
        #: How often the estimate has jumped or been set anew. Autopilots must be told of each time.
        self.resets = 0
        #: Whether no frames are being looked at, by choice.
        self.resting = False
        #: What has happened, for the log to take.
        self.events: deque[Event] = deque(maxlen=100)
        self._mounts: dict[str, MountCheck] = defaultdict(MountCheck)
        self.restart_clock()

    def restart_clock(self) -> None:
        """Time has gone back, as when a bag loops."""
        self.odometer, self.pace = Odometer(), Pace()
        self.reset()

    def reset(self) -> None:
        """Drop the pose. What is known of the cameras' mounts stays."""
        self._found = False
        self._drop()

    def sense(self, stamp: int, odom_from_base: Pose | None) -> Reading | None:
        """Take a sample of odometry, in or out of order."""
        if odom_from_base is None:
            return None
        leaps = self.odometer.leaps
        reading = self.odometer.read(stamp, odom_from_base)
        if self.odometer.leaps > leaps:
            self.events.append(
                Event("odometry leapt, as when it is reset; that step is not believed")
            )
        if self._witness:
            self._witness.keep_up()
        return reading

    def expected(
        self, camera: str, stamp: int, reading: Reading | None
    ) -> tuple[Pose, np.ndarray, np.ndarray] | None:
        """Where a frame should find the base, the covariance of that, and the limits there."""
        if self._witness and reading:
            self._witness.advance(reading)
        dispute = self._disputes.get(camera)
        trail = dispute.trail if dispute and dispute.is_gradual else self._trail
        if trail is None:
            return None
        recent = stamp - trail.last.stamp <= MOST_FRESH
        by_sight = recent and (trail is not self._trail or self._slip.any())
        if self._witness and reading and not by_sight:
            fused = self._witness.fused
            slip = BLIND_SLIP * np.minimum(fused.coasted[:2], (np.inf, 1))
            pose, covariance = fused.map_from_base, self._covariance(fused) + isotropic(slip)
        elif recent:
            pose, covariance = trail.extrapolated(stamp, MOST_FRESH)
        else:
            return None
        return pose, covariance + isotropic(PRIOR_SLACK * trail.last.limits), trail.last.limits

    def offer(self, measured: Measurement) -> Reason | None:
        """Take a fix, or say why not."""
        if self._witness and measured.odometry:
            self._witness.advance(measured.odometry)
        if not self._mount_holds(measured):
            return Reason.MOUNT
        self._seen[measured.camera] = measured.stamp
        if self._trail is None:
            self._start(measured, None)
        elif self._fits(measured):
            if not self._outvotes_the_others(measured):
                return Reason.UNCONFIRMED
            self._take(measured)
        elif not self._prevails(measured):
            return Reason.UNCONFIRMED
        self._believed[measured.camera] = measured.stamp
        return None

    def object_to(self, measured: Measurement, doubt: Doubt) -> None:
        """Take a pose that is no fix, but shows that the estimate may be wrong."""
        self._seen[measured.camera] = measured.stamp
        if self._trail and measured.camera not in self._outvoted:
            self._dispute(measured).doubt = doubt

    def adopt(self, measured: Measurement) -> None:
        """Believe this fix alone."""
        if self._witness and measured.odometry:
            self._witness.advance(measured.odometry)
        if self._trail and self._fits(measured):
            self._disputes.clear()
            self._trail.add(measured)
            self._reckon_from(measured)
        else:
            self._start(measured, None)

    def contradicted(self, map_from_base: Pose) -> Pose | None:
        """Where odometry alone puts the base, if that is some way from this pose."""
        if not (self._witness and self._trail) or self._slip.any():
            return None
        own = self._witness.unaided.map_from_base
        return own if is_jump(2 * own.step_to(map_from_base), self._trail.last.limits) else None

    def scene_moved(self, camera: str) -> None:
        """An image's background bears odometry out, so what contradicted it has been moved."""
        if self._witness:
            self._witness.retract()
            self._witness.suspect_an_object()
            self._disputes.pop(camera, None)
            self.events.append(
                Event(f"something large has moved before {camera}; following odometry")
            )

    def belief(self, stamp: int, odom_from_base: Pose | None) -> Belief | None:
        """The estimate at an instant; None while searching, lost or contradicted."""
        if self._trail is None or self._disputes:
            return None
        if self._witness is None or odom_from_base is None:
            # A pose from one instant must not be paired with odometry from another.
            pose, covariance = self._trail.extrapolated(stamp, MOST_FRESH)
            return Belief(stamp, pose, covariance, None) if self._is_fresh(stamp) else None
        reading = self.sense(stamp, odom_from_base)
        assert reading
        reckoning = self._witness.at(reading)
        if self._has_run_out(reckoning):
            return None
        return Belief(stamp, reckoning.map_from_base, self._covariance(reckoning), reading)

    def published(self, stamp: int, odom_from_base: Pose | None, step: bool) -> Belief | None:
        """The belief as TF has it. Each broadcast takes one `step` of easing."""
        belief = self.belief(stamp, odom_from_base)
        if belief is None or belief.odometry is None:
            return None
        assert self._trail
        limits = self._trail.last.limits
        if is_jump(gap := self._correction.gap(belief), limits):
            self._jump(f"the pose jumped by {described(gap)}, too far to ease")
        if step:
            self._correction.ease(belief, limits)
        return self._correction.applied(belief)

    def bears_out(self, belief: Belief, map_from_base: Pose) -> bool:
        """Whether someone else's estimate is near enough to this belief to be passed on."""
        assert self._trail
        own = replace(self._trail.last, map_from_base=belief.map_from_base)
        return own.share_off(map_from_base) < 1 and own.agrees_with(
            map_from_base, belief.covariance
        )

    def state(self, stamp: int, odom_from_base: Pose | None) -> State:
        if self._trail is None:
            return State.LOST if self._found else State.SEARCHING
        fresh, disputes = self._is_fresh(stamp), self._disputes.values()
        if disputes and (not fresh or any(dispute.lasted for dispute in disputes)):
            return State.LOST
        if fresh:
            return State.TRACKING if all(d.is_gradual for d in disputes) else State.COASTING
        waiting = self.resting and (self._witness is None or odom_from_base is None)
        return State.COASTING if waiting or self.belief(stamp, odom_from_base) else State.LOST

    def suspects(self) -> list[str]:
        """Which witnesses are in doubt now, and why."""
        found = [
            f"the mount of {camera} in TF is wrong by about {math.degrees(np.linalg.norm(check.error)):.0f}°, "
            "so it is not used"
            for camera, check in self._mounts.items()
            if check.error is not None
        ]
        found += [f"{dispute.doubt.value} ({camera})" for camera, dispute in self._disputes.items()]
        found += [
            f"{camera} disagrees with the other cameras, so it is not used"
            for camera in self._outvoted
            if not self._mounts[camera].is_wrong
        ]
        if self._slip.any():
            found.append(
                f"odometry slips by {self._slip[0]:.2f} m and {math.degrees(self._slip[1]):.0f}° "
                "a second; following the camera"
            )
        return found

    def _drop(self) -> None:
        self._trail: Trail | None = None
        self._witness: Witness | None = None
        self._correction, self._slip = Correction(), np.zeros(2)
        self._disputes: dict[str, Dispute] = {}
        self._outvoted: set[str] = set()
        #: By camera, the stamps of its last fix and of its last that was believed.
        self._seen: dict[str, int] = {}
        self._believed: dict[str, int] = {}

    def _others(self, stamps: dict[str, int], measured: Measurement) -> list[str]:
        """The other cameras whose stamps are recent."""
        return [
            camera
            for camera, stamp in stamps.items()
            if camera != measured.camera
            and measured.stamp - stamp <= self.pace.patience
            and not self._mounts[camera].is_wrong
        ]

    def _is_fresh(self, stamp: int) -> bool:
        assert self._trail
        return stamp - self._trail.last.stamp <= self.pace.patience + self.pace.delay

    def _covariance(self, reckoning: Reckoning) -> np.ndarray:
        assert self._trail
        last = self._trail.last
        seconds = abs(reckoning.odometry.stamp - last.stamp) / SECOND + SHELF_LIFE
        # Fixes share the map's errors, so no number of them is surer than one.
        return reckoning.covariance + last.covariance + isotropic(self._slip * seconds / 2)

    def _has_run_out(self, reckoning: Reckoning) -> bool:
        assert self._trail
        last, settings = self._trail.last, self._settings
        limits = np.array([last.limits[0], math.degrees(last.limits[1])]) / SIGMAS_95
        limits[0] = settings.max_coast_sigma or limits[0]
        fresh = self._is_fresh(reckoning.odometry.stamp)
        if fresh:  # a fix that is good enough to publish is good enough for TF
            limits = np.maximum(limits, 1.6 * np.array(largest_sigmas(last.covariance)))
        overdue = reckoning.coasted[2] > settings.max_coast_time and not (fresh or self.resting)
        return overdue or bool(np.any(largest_sigmas(self._covariance(reckoning)) > limits))

    def _mount_holds(self, measured: Measurement) -> bool:
        check, seconded = self._mounts[measured.camera], self._others(self._believed, measured)
        check.add(measured)
        if check.is_wrong and seconded and is_close(measured, self._predicted(measured)):
            check.error = None
        if check.is_wrong:
            self._disputes.pop(measured.camera, None)
            if self._believed.pop(measured.camera, None) is not None and not self._believed:
                self._drop()  # the estimate rests on this camera alone
        return not check.is_wrong

    def _predicted(self, measured: Measurement) -> Pose:
        assert self._trail
        if self._witness and measured.odometry and not self._slip.any():
            return self._witness.fused.map_from_base
        return self._trail.extrapolated(measured.stamp, self.pace.step)[0]

    def _fits(self, measured: Measurement) -> bool:
        assert self._trail
        dispute = self._disputes.get(measured.camera)
        if self._witness and measured.odometry and not self._slip.any():
            # Once they have parted, it is not enough that odometry has grown vague.
            fits, strictly = self._witness.bears_out(measured), bool(dispute and dispute.lasted)
        else:
            # Inertia is a poor witness: where there is another camera, a surprise waits for it.
            fits = self._trail.leads_to(measured, self.pace.step)
            strictly = self._trail.has_speed and bool(self._others(self._seen, measured))
        return fits and (not strictly or is_close(measured, self._predicted(measured)))

    def _outvotes_the_others(self, measured: Measurement) -> bool:
        """A fix that fits closes the other cameras' disputes, unless its own mount is as doubtful."""
        self._disputes.pop(measured.camera, None)
        self._outvoted.discard(measured.camera)
        live = self._others(self._seen, measured)
        for camera, dispute in list(self._disputes.items()):
            theirs = dispute.trail.last
            mount = theirs.base_from_camera
            error = motion(self._predicted(theirs) @ mount, theirs.map_from_base @ mount)
            shift, turn = sizes(error) / theirs.limits
            if camera in live and shift < 1 and turn > 0.7:
                if camera not in self._believed and not self._mounts[measured.camera].is_proven:
                    return False
                self._mounts[camera].error, self._mounts[camera].is_proven = error[3:], False
            if camera in live and not is_close(theirs, self._predicted(theirs)):
                self._outvoted.add(camera)
            del self._disputes[camera]
        return True

    def _dispute(self, measured: Measurement) -> Dispute:
        assert self._trail
        dispute = self._disputes.get(measured.camera)
        if not (dispute and self._follows_on(dispute.trail, measured)):
            gradual = (
                not dispute
                and measured.stamp - self._trail.last.stamp <= self.pace.patience
                and self._trail.leads_to(measured, self.pace.step)
                and (not measured.odometry or measured.share_off(self._predicted(measured)) < 1)
            )
            dispute = Dispute(measured, self._trail if gradual else None)
            self._disputes[measured.camera] = dispute
            if gradual and self._witness and measured.odometry:
                self._witness.retract()
        dispute.add(measured)
        return dispute

    def _follows_on(self, trail: Trail, measured: Measurement) -> bool:
        """By inertia; or by odometry, which tells more between frames that are far apart."""
        if trail.leads_to(measured, self.pace.step):
            return True
        if not (trail.last.odometry and measured.odometry):
            return False
        carried = Reckoning.start(trail.last).carried_to(measured.odometry, self.odometer)
        return measured.agrees_with(carried.map_from_base, carried.covariance)

    def _prevails(self, measured: Measurement) -> bool:
        """Count a fix that contradicts the estimate, and let it take over if it is borne out."""
        if measured.camera in self._outvoted and self._others(self._believed, measured):
            return False
        dispute, witness = self._dispute(measured), self._witness
        others = [self._disputes.get(camera) for camera in self._others(self._seen, measured)]
        alternative = witness and measured.odometry and not self._has_run_out(witness.fused)
        if doubt := dispute.open_doubt(others, witness if alternative else None):
            dispute.doubt = doubt
            if witness and doubt is Doubt.MOVABLE:
                witness.suspect_an_object()
            return False
        self._start(measured, dispute)
        return True

    def _take(self, measured: Measurement) -> None:
        assert self._trail
        step = self._predicted(measured).step_to(measured.map_from_base)
        interrupted = measured.stamp - self._trail.last.stamp > self.pace.patience
        self._trail.add(measured)
        if self._witness and measured.odometry and not self._slip.any():
            self._witness.take(measured)
        else:
            self._reckon_from(measured)
            if self._slip.any():
                self._measure_slip()
        if interrupted and is_jump(step, measured.limits):
            self._jump(f"the pose jumped by {described(step)}, after a time without a fix")

    def _start(self, measured: Measurement, dispute: Dispute | None) -> None:
        """Set the estimate anew, from a first fix or from one that has won a dispute."""
        last, predicted = (
            self._trail and self._trail.last,
            self._trail and self._predicted(measured),
        )
        self._trail, self._found = dispute.trail if dispute else Trail(measured), True
        self._disputes, self._outvoted = {}, set()
        self._reckon_from(measured, doubt=1.0 if dispute and dispute.is_gradual else 0.0)
        self._measure_slip()
        if last is None or predicted is None:
            x, y, z = measured.map_from_base.translation
            self._jump(f"first fix, at {x:.2f}, {y:.2f}, {z:.2f}")
            return
        step = predicted.step_to(measured.map_from_base)
        if not (dispute and dispute.is_gradual):
            self._jump(
                f"the pose jumped by {described(step)}: the robot is not where it was thought"
            )
        elif measured.odometry:
            self.events.append(Event(f"odometry was {described(step)} off; following the camera"))
            if dispute.lasted and is_jump(step, measured.limits):
                self._jump(f"the pose jumped by {described(step)}")

    def _reckon_from(self, measured: Measurement, doubt: float = 0.0) -> None:
        learned = self._witness and self._witness.fused
        self._witness = measured.odometry and Witness(
            self.odometer, Reckoning.start(measured, learned, doubt)
        )

    def _measure_slip(self) -> None:
        assert self._trail
        slip = self._trail.slip()
        self._slip = slip * np.any(slip > SLIP_SHARE * self._trail.last.limits)
        if self._slip.any():  # map -> odom must move as fast as the wheels slip
            self._correction.drop()

    def _jump(self, event: str) -> None:
        self.resets += 1
        self._correction.drop()
        self.events.append(Event(event, is_jump=True))
