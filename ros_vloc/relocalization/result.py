"""A frame gets a fix or a named reason for none. Never a guess."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import Enum
from typing import TYPE_CHECKING

import numpy as np

from ros_vloc.geometry.pose import Pose, covariance_at_offset

if TYPE_CHECKING:
    from ros_vloc.relocalization.hypotheses import Hypothesis
    from ros_vloc.relocalization.matching import Matches

#: A pose is wrong beyond these degrees, or beyond both these metres and this share of the
#: distance to the scene.
WRONG_DEGREES, WRONG_METRES, WRONG_SHARE = 10.0, 0.5, 0.02


def wrong_beyond(scene_distance: float) -> tuple[float, float]:
    """Metres and degrees."""
    return max(WRONG_METRES, WRONG_SHARE * scene_distance), WRONG_DEGREES


def is_wrong(pose: Pose, truth: Pose, scene_distance: float) -> bool:
    metres, degrees = pose.distance_to(truth)
    most_metres, most_degrees = wrong_beyond(scene_distance)
    return metres > most_metres or degrees > most_degrees


class Reason(Enum):
    FEATURELESS = "the image has too few features: it is dark, covered or blank"
    UNKNOWN_PLACE = "nothing in the map matches"
    WEAK = "too few matches agree"
    BUNCHED = "the matches are bunched in one part of the image"
    IMPRECISE = "the matches do not pin the pose down"
    AMBIGUOUS = "two poses explain the image about equally well"
    SCENE_CHANGED = "parts of the image disagree on the pose, as when something large has moved"
    MIRRORED = "the image fits the map as well when mirrored"
    CALIBRATION = "the image does not bear out the calibration"
    OFF_THE_FLOOR = "in planar mode, the pose is not level on the map's floor"
    FROZEN = "the camera repeats one picture, under new stamps"
    MOUNT = "the camera's mount in TF is not borne out by the robot's motion or its other cameras"
    UNCONFIRMED = "the pose contradicts the robot's motion, and awaits confirmation"

    @property
    def label(self) -> str:
        return self.name.lower()

    @property
    def advice(self) -> str:
        return _ADVICE[self]


_ADVICE = {
    Reason.FEATURELESS: "give the camera light, a clean lens or something to look at",
    Reason.UNKNOWN_PLACE: "map this view, facing this way and in this light",
    Reason.WEAK: "map this view again, in this light",
    Reason.BUNCHED: "clear the view, or map the rest of it",
    Reason.IMPRECISE: "give the camera a sharper view, with things both near and far",
    Reason.AMBIGUOUS: "give an initial pose, or put something distinctive in view",
    Reason.SCENE_CHANGED: "bring the map up to date with `vloc extend`, then `vloc remove --unseen-in`",
    Reason.MIRRORED: "turn off the camera driver's mirroring",
    Reason.CALIBRATION: "calibrate the camera again, at this image size",
    Reason.OFF_THE_FLOOR: "use a map with z up and its floor at odometry's height, or turn planar off",
    Reason.FROZEN: "restart the camera's driver, and check its cable",
    Reason.MOUNT: "measure the transform from the base to this camera again",
    Reason.UNCONFIRMED: "wait, as a real jump is soon confirmed; if it lasts, check the odometry and the mount",
}
FACE_THIS_WAY = "map this place facing this way too: the mapped views here face another way"
MAP_CLOSER = "map closer to here: the mapped views are far from this spot"


@dataclass(frozen=True, eq=False)
class Evidence:
    """What was looked at, for pictures, reports and tracking."""

    #: Retrieved keyframes, best first.
    candidates: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    #: Of the best pose's matches: pixels in the frame, landmarks, and errors in sigmas.
    pixels: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    landmark_ids: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    errors: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: The keyframes that gave those matches, most first.
    keyframes: tuple[int, ...] = ()
    #: The competing poses, the leader first, each over all the matches that no pose helped to find.
    hypotheses: tuple[Hypothesis, ...] = ()
    #: Those matches, even if they allow no pose, and the best pose of the mirrored image, if one was sought.
    matches: Matches | None = None
    mirrored: Hypothesis | None = None
    #: The leader, refitted to all the landmarks that are where it says.
    refined: Hypothesis | None = None


@dataclass(frozen=True, eq=False)
class Fix:
    map_from_camera: Pose
    #: 6x6, of position and then orientation along the map's axes, as in ROS.
    covariance: np.ndarray = field(repr=False)
    inliers: int
    #: What it took: "coarse", "fine" or "learned" matching, or "tracked" by flow.
    stage: str
    evidence: Evidence = field(default_factory=Evidence, repr=False)
    #: The median distance to the inliers' landmarks.
    scene_distance: float = math.nan
    #: Whether the image alone would have given this fix, with no prior.
    unaided: bool = True

    def of_base(self, base_from_camera: Pose) -> tuple[Pose, np.ndarray]:
        """map_from_base and its covariance: an error in heading swings the base about the camera."""
        map_from_base = self.map_from_camera @ base_from_camera.inverse()
        lever = map_from_base.translation - self.map_from_camera.translation
        return map_from_base, covariance_at_offset(self.covariance, lever)


@dataclass(frozen=True, eq=False, repr=False)
class Refusal:
    reason: Reason
    evidence: Evidence = field(default_factory=Evidence)
    #: What would help this frame, where more is known than the reason says.
    remedy: str = ""

    @property
    def advice(self) -> str:
        return self.remedy or self.reason.advice

    def __repr__(self) -> str:
        return f"Refusal({self.reason.label}: {self.reason.value}; {self.advice})"


Result = Fix | Refusal
