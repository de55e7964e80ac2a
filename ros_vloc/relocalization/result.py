"""A frame gets a fix or a named reason for none. Never a guess."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from ros_vloc.geometry.pose import Pose, covariance_at_offset


class Reason(Enum):
    FEATURELESS = "the image has too few features: it is dark, covered or blank"
    UNKNOWN_PLACE = "nothing in the map matches"
    WEAK = "too few matches agree"
    BUNCHED = "the matches are bunched in one part of the image"
    IMPRECISE = "the matches do not pin the pose down, as when all are far away"
    AMBIGUOUS = "two poses explain the image about equally well"
    SCENE_CHANGED = "parts of the image disagree on the pose, as when something large has moved"
    MIRRORED = "the image fits the map as well when mirrored"
    CALIBRATION = "the image does not bear out the calibration's focal length"
    OFF_THE_FLOOR = "in planar mode, the pose is not level on the map's floor"
    UNCONFIRMED = "the pose contradicts the robot's motion, and awaits confirmation"

    @property
    def label(self) -> str:
        return self.name.lower()


@dataclass(frozen=True, eq=False)
class Evidence:
    """What was looked at, for pictures and reports."""

    #: Retrieved keyframes, best first.
    candidates: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    #: Of the best pose's matches: pixels in the frame, landmarks, and errors in sigmas.
    pixels: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    landmark_ids: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    errors: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: The keyframes that gave those matches, most first.
    keyframes: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Fix:
    map_from_camera: Pose
    #: 6x6, of position and then orientation along the map's axes, as in ROS.
    covariance: np.ndarray
    inliers: int
    #: The step of the cascade that gave it.
    stage: str
    evidence: Evidence = field(default_factory=Evidence)

    def of_base(self, base_from_camera: Pose) -> tuple[Pose, np.ndarray]:
        """map_from_base and its covariance: an error in heading swings the base about the camera."""
        map_from_base = self.map_from_camera @ base_from_camera.inverse()
        lever = map_from_base.translation - self.map_from_camera.translation
        return map_from_base, covariance_at_offset(self.covariance, lever)


@dataclass(frozen=True, eq=False)
class Refusal:
    reason: Reason
    evidence: Evidence = field(default_factory=Evidence)


Result = Fix | Refusal
