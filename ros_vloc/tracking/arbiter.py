"""Which fixes to believe. Each is held against odometry, inertia and the other cameras."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization.result import Reason
from ros_vloc.tracking.correction import described, is_jump
from ros_vloc.tracking.dispute import Dispute, Doubt, is_close
from ros_vloc.tracking.measurement import Measurement
from ros_vloc.tracking.mounts import MountCheck
from ros_vloc.tracking.odometry import Odometer, Reading, motion, sizes
from ros_vloc.tracking.pace import Pace
from ros_vloc.tracking.reckoning import Reckoning
from ros_vloc.tracking.trail import Trail
from ros_vloc.tracking.witness import Witness

#: Odometry slips while its motion differs from vision's by this share of the limits in a second.
SLIP_SHARE = 0.4


class Event(NamedTuple):
    text: str
    #: Whether the pose was set anew, as opposed to a remark on a witness.
    is_jump: bool = False


class Arbiter:
    """Not thread-safe."""

    def __init__(self) -> None:
        #: How often the estimate has jumped or been set anew. Autopilots must be told of each time.
        self.resets = 0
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
        #: Whether there has been a pose since.
        self.found = False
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
        if self.witness:
            self.witness.keep_up()
        return reading

    def pair_with_odometry(self, odometry_at: Callable[[int], Pose | None]) -> None:
        """Start reckoning from the last fix, if its image had overtaken its odometry."""
        if self.trail and not self.witness:
            last = self.trail.last
            self._reckon_from(
                replace(last, odometry=self.sense(last.stamp, odometry_at(last.stamp)))
            )

    def offer(self, measured: Measurement) -> Reason | None:
        """Take a fix, or say why not."""
        if self.witness and measured.odometry:
            self.witness.advance(measured.odometry)
        if not self._mount_holds(measured):
            return Reason.MOUNT
        self._seen[measured.camera] = measured.stamp
        if self.trail is None:
            self._start(measured, None)
        elif self._fits(measured):
            if not self._outvotes_the_others(measured):
                return Reason.UNCONFIRMED
            self._take(measured)
        elif self._shows_the_moved_object(measured):
            return Reason.SCENE_CHANGED
        elif not self._prevails(measured):
            return Reason.UNCONFIRMED
        self._believed[measured.camera] = measured.stamp
        return None

    def object_to(self, measured: Measurement, doubt: Doubt) -> None:
        """Take a pose that is no fix, but shows that the estimate may be wrong."""
        self._seen[measured.camera] = measured.stamp
        if self.trail and not self._is_overruled(measured):
            self._dispute(measured).doubt = doubt

    def adopt(self, measured: Measurement) -> None:
        """Believe this fix alone."""
        if self.witness and measured.odometry:
            self.witness.advance(measured.odometry)
        if self.trail and self._fits(measured):
            self.disputes.clear()
            self.trail.add(measured)
            self._reckon_from(measured)
        else:
            self._start(measured, None)

    def contradicted(self, map_from_base: Pose) -> Pose | None:
        """Where odometry alone puts the base, or with none where it last stood, if not near this pose."""
        if self.trail is None or self.slip.any():
            return None
        own = self.witness.unaided.map_from_base if self.witness else self.trail.stood
        if own is None:
            return None
        return own if is_jump(2 * own.step_to(map_from_base), self.trail.last.limits) else None

    def scene_moved(self, camera: str) -> None:
        """An image's background bears that pose out, so what contradicted it has been moved."""
        self.events.append(Event(f"something large has moved before {camera}, and is not followed"))
        if self.witness:
            self.witness.retract()
            self.witness.saw_it_move = True
            self.disputes.pop(camera, None)

    def suspects(self) -> list[str]:
        """Which witnesses are in doubt now, and why."""
        found = [
            f"the mount of {camera} in TF is wrong by about {check.degrees:.0f}°, so it is not used"
            for camera, check in self._mounts.items()
            if check.is_wrong
        ]
        found += [f"{dispute.doubt.value} ({camera})" for camera, dispute in self.disputes.items()]
        found += [
            f"{camera} disagrees with the other cameras, so it is not used"
            for camera in self._outvoted
            if not self._mounts[camera].is_wrong
        ]
        if self.slip.any():
            found.append(
                f"odometry slips by {self.slip[0]:.2f} m and {math.degrees(self.slip[1]):.0f}° "
                "a second; following the camera"
            )
        return found

    def _drop(self) -> None:
        #: The believed fixes, and odometry's account since they began.
        self.trail: Trail | None = None
        self.witness: Witness | None = None
        #: Metres and radians a second, while odometry is overruled.
        self.slip = np.zeros(2)
        #: The same at worst, until the next fix.
        self.worst_slip = np.zeros(2)
        self.disputes: dict[str, Dispute] = {}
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

    def _is_overruled(self, measured: Measurement) -> bool:
        return measured.camera in self._outvoted and bool(self._others(self._believed, measured))

    def _mount_holds(self, measured: Measurement) -> bool:
        check, seconded = self._mounts[measured.camera], self._others(self._believed, measured)
        check.add(measured)
        if check.is_wrong and seconded and is_close(measured, self._predicted(measured)):
            check.error = None
        if check.is_wrong:
            self.disputes.pop(measured.camera, None)
            if self._believed.pop(measured.camera, None) is not None and not self._believed:
                self._drop()  # the estimate rests on this camera alone
        return not check.is_wrong

    def _predicted(self, measured: Measurement) -> Pose:
        assert self.trail
        if self.witness and measured.odometry and not self.slip.any():
            return self.witness.fused.map_from_base
        return self.trail.extrapolated(measured.stamp, self.pace.step)[0]

    def _fits(self, measured: Measurement) -> bool:
        assert self.trail
        dispute = self.disputes.get(measured.camera)
        # Only a view that moves can overrule odometry, or end a dispute with it.
        trail = dispute.trail if dispute else self.trail
        if (dispute or self.slip.any()) and trail.stalls_at(measured):
            return False
        if self.witness and measured.odometry and not self.slip.any():
            # Once they have parted, it is not enough that odometry has grown vague.
            fits, strictly = self.witness.bears_out(measured), bool(dispute and dispute.lasted)
        else:
            # Inertia is a poor witness: where there is another camera, a surprise waits for it.
            fits = self.trail.leads_to(measured, self.pace.step)
            strictly = self.trail.has_speed and bool(self._others(self._seen, measured))
        return fits and (not strictly or is_close(measured, self._predicted(measured)))

    def _outvotes_the_others(self, measured: Measurement) -> bool:
        """A fix that fits closes the other cameras' disputes, unless its own mount is as doubtful."""
        self.disputes.pop(measured.camera, None)
        self._outvoted.discard(measured.camera)
        live = self._others(self._seen, measured)
        for camera, dispute in list(self.disputes.items()):
            theirs = dispute.trail.last
            mount = theirs.base_from_camera
            error = motion(self._predicted(theirs) @ mount, theirs.map_from_base @ mount)
            shift, turn = sizes(error) / theirs.limits
            if camera in live and shift < 1 and turn > 0.7:
                if camera not in self._believed and not self._mounts[measured.camera].is_proven:
                    return False
                self._mounts[camera].condemn(error[3:])
            if camera in live and not is_close(theirs, self._predicted(theirs)):
                self._outvoted.add(camera)
            del self.disputes[camera]
        return True

    def _dispute(self, measured: Measurement) -> Dispute:
        assert self.trail
        dispute = self.disputes.get(measured.camera)
        if not (dispute and self._follows_on(dispute.trail, measured)):
            gradual = (
                not dispute
                and measured.stamp - self.trail.last.stamp <= self.pace.patience
                and self.trail.leads_to(measured, self.pace.step)
                and (not measured.odometry or measured.share_off(self._predicted(measured)) < 1)
            )
            dispute = Dispute(measured, self.trail if gradual else None)
            self.disputes[measured.camera] = dispute
            if gradual and self.witness and measured.odometry:
                self.witness.retract()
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

    def _shows_the_moved_object(self, measured: Measurement) -> bool:
        """Then the dispute is not opened again in each frame whose background is too faint."""
        witness = self.witness
        seen = witness and witness.saw_it_move and witness.is_near_an_object(measured)
        return bool(seen and measured.movable and measured.odometry)

    def _prevails(self, measured: Measurement) -> bool:
        """Count a fix that contradicts the estimate, and let it take over if it is borne out."""
        if self._is_overruled(measured):
            return False
        dispute, witness = self._dispute(measured), self.witness
        others = [self.disputes.get(camera) for camera in self._others(self._seen, measured)]
        if doubt := dispute.open_doubt(others, witness if measured.odometry else None):
            dispute.doubt = doubt
            return False
        self._start(measured, dispute)
        return True

    def _take(self, measured: Measurement) -> None:
        assert self.trail
        step = self._predicted(measured).step_to(measured.map_from_base)
        interrupted = measured.stamp - self.trail.last.stamp > self.pace.patience
        self.trail.add(measured)
        if self.witness and measured.odometry and not self.slip.any():
            self.witness.take(measured)
        else:
            self._reckon_from(measured)
            if self.slip.any():
                self._measure_slip()
        if interrupted and is_jump(step, measured.limits):
            self.announce_jump(f"the pose jumped by {described(step)}, after a time without a fix")

    def _start(self, measured: Measurement, dispute: Dispute | None) -> None:
        """Set the estimate anew, from a first fix or from one that has won a dispute."""
        predicted = self._predicted(measured) if self.trail else None
        self.trail, self.found = dispute.trail if dispute else Trail(measured), True
        self.disputes, self._outvoted = {}, set()
        self._reckon_from(measured, doubt=1.0 if dispute and dispute.is_gradual else 0.0)
        self._measure_slip()
        if predicted is None:
            x, y, z = measured.map_from_base.translation
            self.announce_jump(f"first fix, at {x:.2f}, {y:.2f}, {z:.2f}")
            return
        step = predicted.step_to(measured.map_from_base)
        if not (dispute and dispute.is_gradual):
            self.announce_jump(
                f"the pose jumped by {described(step)}: the robot is not where it was thought"
            )
        elif measured.odometry:
            self.events.append(Event(f"odometry was {described(step)} off; following the camera"))
            if dispute.lasted and is_jump(step, measured.limits):
                self.announce_jump(f"the pose jumped by {described(step)}")

    def _reckon_from(self, measured: Measurement, doubt: float = 0.0) -> None:
        learned, self.witness = self.witness.fused if self.witness else None, None
        if measured.odometry:
            self.witness = Witness(self.odometer, Reckoning.start(measured, learned, doubt))

    def _measure_slip(self) -> None:
        assert self.trail
        slip, is_new = self.trail.slip(), not self.slip.any()
        self.slip = self.worst_slip = slip * np.any(slip > SLIP_SHARE * self.trail.last.limits)
        if (
            is_new and self.slip.any()
        ):  # it may have begun a moment ago, and the wheels may be stuck
            self.worst_slip = np.maximum(slip, self.trail.speed())

    def announce_jump(self, event: str) -> None:
        self.resets += 1
        self.events.append(Event(event, is_jump=True))
