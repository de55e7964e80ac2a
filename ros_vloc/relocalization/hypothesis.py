"""A candidate pose with the matches that fit it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ros_vloc.geometry.pnp import MEDIAN_ERROR, MIN_POINTS, Reprojection, ransac_pose
from ros_vloc.geometry.pose import Pose, exp_rotation
from ros_vloc.relocalization.matches import Matches

#: A match fits a pose when its error is under this many sigmas.
INLIER_SIGMAS = 4.0
RANSAC_SIGMAS = 6.0
WORTH_FINDING = 10
#: Poses closer than this in both metres and degrees are one answer.
SAME_METRES, SAME_DEGREES = 0.3, 7.0


@dataclass(frozen=True)
class Hypothesis:
    pose: Pose
    #: One to a keypoint and to a landmark.
    inliers: Matches

    def __len__(self) -> int:
        return len(self.inliers)

    @cached_property
    def reprojection(self) -> Reprojection:
        return Reprojection(self.inliers.seen, self.pose)

    @cached_property
    def errors(self) -> np.ndarray:
        return self.reprojection.errors(self.pose)

    @cached_property
    def noise(self) -> float:
        """The errors' real sigma over their assumed one."""
        return float(np.median(self.errors)) / MEDIAN_ERROR

    @cached_property
    def keyframes(self) -> list[int]:
        """Those that gave the inliers, most first."""
        return self.inliers.sources()

    @cached_property
    def worth(self) -> float:
        """The inliers, each counted by its likelihood: a vague landmark fits any pose, and says little."""
        surprise = self.errors**2 + 2 * np.log(self.reprojection.vagueness)
        return float(np.sum(np.maximum(0, 1 - surprise / INLIER_SIGMAS**2)))

    def differs_from(self, other: Hypothesis) -> bool:
        metres, degrees = self.pose.distance_to(other.pose)
        return metres > SAME_METRES or degrees > SAME_DEGREES


def errors_under(matches: Matches, pose: Pose) -> np.ndarray:
    return Reprojection(matches.seen, pose).errors(pose)


def fitting(matches: Matches, pose: Pose, sigmas: float = INLIER_SIGMAS) -> Matches:
    errors = errors_under(matches, pose)
    return matches[errors < sigmas].one_to_one(-errors[errors < sigmas])


def refined(
    matches: Matches, pose: Pose, reach: float = 2 * INLIER_SIGMAS, least: int = 0
) -> Hypothesis | None:
    """The pose that best fits those matches which are within `reach` sigmas of `pose`."""
    least = max(least, MIN_POINTS)
    near = fitting(matches, pose, reach)
    if len(near) < least:
        return None
    reprojection = Reprojection(near.seen, pose)
    pose = reprojection.refine(pose)
    inliers = near[reprojection.errors(pose) < INLIER_SIGMAS]
    return Hypothesis(pose, inliers) if len(inliers) >= least else None


def propose(matches: Matches, iterations: int) -> Hypothesis | None:
    # Among few matches, far fewer draws than this find any pose that is worth having.
    enough = 5 * math.comb(len(matches), 3) // math.comb(WORTH_FINDING, 3)
    pose = ransac_pose(matches.seen, RANSAC_SIGMAS, min(iterations, enough + 20))
    return refined(matches, pose) if pose else None


def seen_from_the_other_side(hypothesis: Hypothesis) -> Pose:
    """A small flat patch, such as a poster, looks almost the same from as far to its other side."""
    points, pose = hypothesis.inliers.seen.points, hypothesis.pose
    centre = np.median(points, axis=0)
    offsets = points - centre
    lengths = np.linalg.norm(offsets, axis=1, keepdims=True)
    offsets = offsets / np.maximum(
        lengths / (np.median(lengths) + 1e-9), 1
    )  # strays must not tilt it
    normal = np.linalg.eigh(offsets.T @ offsets)[1][:, 0]
    sight = centre - pose.translation
    round_normal = exp_rotation(np.pi * normal)
    round_sight = exp_rotation(np.pi * sight / (np.linalg.norm(sight) + 1e-12))
    return Pose(round_normal @ round_sight @ pose.rotation, centre - round_normal @ sight)
