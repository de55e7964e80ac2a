"""A user's word on where the robot is, which helps to choose between look-alikes."""

from __future__ import annotations

from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization.result import Evidence
from ros_vloc.relocalization.scoring import Prior, by_chance
from ros_vloc.tracking.odometry import Reading

#: It is believed for this long, this far round it, and by these log odds.
LIFE = 10 * SECOND
METRES, DEGREES, NATS = 1.0, 35.0, 11.0


class Hint:
    def __init__(self, map_from_base: Pose) -> None:
        self._map_from_base = map_from_base
        #: The stamp and odometry of the first frame that it met.
        self._met: tuple[int, Reading | None] | None = None

    def agrees_with(self, map_from_base: Pose) -> bool:
        metres, degrees = self._map_from_base.distance_to(map_from_base)
        return metres <= METRES and degrees <= DEGREES

    def prior(self, frame: Frame, reading: Reading | None) -> Prior | None:
        """It goes along with the robot, if odometry tells how."""
        self._met = self._met or (frame.stamp, reading)
        (stamp, start), pose = self._met, self._map_from_base
        if frame.stamp - stamp > LIFE:
            return None
        if start and reading:
            pose = pose @ start.path_from_base.inverse() @ reading.path_from_base
        return Prior.within(pose @ frame.base_from_camera, METRES, DEGREES, NATS)


def is_outvoted(prior: Prior, evidence: Evidence) -> bool:
    """Whether a prior's own place has been weighed, with its favour, and has lost to another."""
    favoured = [
        prior.favour(each) > prior.nats / 2
        for each in evidence.hypotheses
        if each.score > 2 * by_chance(each)
    ]
    return any(favoured) and not favoured[0]
