"""A camera contradicts the estimate. Which of them does the rest of the evidence bear out?"""

from __future__ import annotations

from enum import Enum

from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose
from ros_vloc.tracking.measurement import Measurement
from ros_vloc.tracking.trail import Trail
from ros_vloc.tracking.witness import Witness

#: A leap is believed once fixes have agreed on it for this long.
CONFIRMATION = SECOND * 3 // 10
#: Two cameras, or a camera and an estimate in doubt, agree within this share of the limits.
CLOSE_SHARE = 0.5


class Doubt(Enum):
    """Why a dispute is not yet settled."""

    LEAP = "the camera puts the robot somewhere else, and that is not yet confirmed"
    GLIMPSE = "optical flow disagrees with the robot's motion"
    CAMERAS = "the cameras disagree on the pose; check their mounts in TF"
    STALLED = "odometry moves but the view does not: the wheels spin, or the camera has frozen"
    MOVABLE = "the view moved but odometry did not: what the camera sees was moved, or odometry is at fault"
    LOOK_ALIKE = "the view is more like another place that resembles this one"
    OFF_THE_FLOOR = "the robot is not level on the map's floor, as planar mode needs"


class Dispute:
    def __init__(self, first: Measurement, trail: Trail | None) -> None:
        """`trail` is that of the believed fixes, if this one follows on from them with no leap."""
        self.is_gradual, self.first = trail is not None, first
        self.trail = trail.branch() if trail else Trail(first)
        self.doubt = Doubt.LEAP
        self._stalled = False

    @property
    def lasted(self) -> int:
        return self.trail.last.stamp - self.first.stamp

    def add(self, measured: Measurement) -> None:
        self.trail.add(measured)
        self._stalled |= self.trail.stalled

    def open_doubt(self, others: list[Dispute | None], witness: Witness | None) -> Doubt | None:
        """None if the camera is right.

        `others` are those of the other cameras that see, and `witness` is odometry's.
        """
        last = self.trail.last
        if not all(other and self._agrees_with(other) for other in others):
            return Doubt.CAMERAS
        if self.trail.stalled and self.trail.wheels_turn:
            return Doubt.STALLED
        if last.followed:
            return Doubt.GLIMPSE
        # An object cannot explain a view that stood still, nor what two cameras both see.
        if witness and not (self._stalled or others) and self._may_be_an_object(witness):
            return Doubt.MOVABLE
        return Doubt.LEAP if not self.is_gradual and self.lasted < CONFIRMATION else None

    def _may_be_an_object(self, witness: Witness) -> bool:
        last, own = self.trail.last, witness.unaided
        if not witness.is_near_an_object(last):
            return False
        # Until it has gone far, one pose can fit an object and some background too. A robot that is
        # parked loses nothing by waiting for that.
        starting = last.share_off(own.map_from_base) < 1.5 and self.trail.at_rest < SECOND
        return last.movable or (starting and not own.coasted.any())

    def _agrees_with(self, other: Dispute) -> bool:
        return any(
            is_close(one.last, two.extrapolated(one.last.stamp, SECOND)[0])
            for one, two in ((self.trail, other.trail), (other.trail, self.trail))
        )


def is_close(measured: Measurement, pose: Pose) -> bool:
    return measured.share_off(pose) < CLOSE_SHARE
