"""What one camera says of where the base is, and the limits by which a pose is judged."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization.result import Fix, wrong_beyond
from ros_vloc.tracking.odometry import Reading

#: Two poses contradict each other beyond this squared Mahalanobis distance: one time in a thousand,
GATE = 22.5
#: once this share of what makes a pose wrong has been allowed for errors that no covariance holds.
SLACK_SHARE = 0.06
#: An object's far side is less than this many times as deep as its near one, and it is less than
#: this many times as large as the error that makes a pose wrong.
OBJECT_DEPTHS, OBJECT_SIZE = 1.6, 8.0


@dataclass(frozen=True, eq=False)
class Measurement:
    stamp: int
    map_from_base: Pose
    covariance: np.ndarray
    #: The metres and radians beyond which a pose is wrong, in this scene.
    limits: np.ndarray
    odometry: Reading | None = None
    camera: str = "camera"
    base_from_camera: Pose = field(default_factory=Pose)
    #: Whether optical flow gave it, with no fresh look at the rest of the image.
    followed: bool = False
    #: Whether all that it rests on could be one object, which may have been moved.
    movable: bool = False

    @staticmethod
    def of(fix: Fix, frame: Frame, odometry: Reading | None) -> Measurement:
        limits, mount = Measurement.limits_at(fix.scene_distance), frame.base_from_camera
        return Measurement(
            *(frame.stamp, *fix.of_base(mount), limits, odometry, frame.camera_name, mount),
            followed=fix.stage == "tracked",
            movable=fix.stage != "tracked" and _could_be_one_object(fix, limits[0]),
        )

    @staticmethod
    def limits_at(scene_distance: float) -> np.ndarray:
        metres, degrees = wrong_beyond(scene_distance)
        return np.array([metres, math.radians(degrees)])

    def share_off(self, pose: Pose) -> float:
        """How far a pose is from this one, as a share of the limits."""
        metres, degrees = self.map_from_base.distance_to(pose)
        return float(max(metres / self.limits[0], math.radians(degrees) / self.limits[1]))

    def agrees_with(self, pose: Pose, covariance: np.ndarray) -> bool:
        surprise = pose.step_to(self.map_from_base)
        both = covariance + self.covariance + isotropic(SLACK_SHARE * self.limits)
        return bool(surprise @ np.linalg.solve(both, surprise) <= GATE)


def _could_be_one_object(fix: Fix, wrong_metres: float) -> bool:
    assert fix.evidence.refined
    local = fix.map_from_camera.apply_inverse(fix.evidence.refined.inliers.seen.points)
    low, high = np.sort(local, axis=0)[[len(local) // 20, -1 - len(local) // 20]]
    small = np.linalg.norm(high - low) < OBJECT_SIZE * wrong_metres
    return bool(small and high[2] < OBJECT_DEPTHS * low[2])


def isotropic(sigmas: np.ndarray) -> np.ndarray:
    """A pose's covariance, from one sigma in metres and one in radians."""
    return np.diag(np.repeat(sigmas, 3) ** 2)
