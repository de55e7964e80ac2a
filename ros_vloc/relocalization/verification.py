"""The checks that every pose passes, cold or tracked, before anyone sees it."""

from __future__ import annotations

import cv2
import numpy as np

from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.pose import largest_sigmas
from ros_vloc.relocalization.hypothesis import Hypothesis
from ros_vloc.relocalization.result import Reason
from ros_vloc.store.reader import Map

#: Chance gives another place's image up to about this many matches that agree.
CHANCE_SUPPORT = 10
MIN_SUPPORT = 24
#: The same, with each inlier counted by how well it fits.
MIN_WORTH = 18
#: The matches' spread, as a share of the image's longer side.
MIN_SPREAD = 0.06
#: With no prior, inliers within less than this share of the textured area may be one moved object.
MIN_COVER = 0.2
#: A fix is refused beyond these sigmas of its matches, which keep half a metre and ten degrees
#: five sigmas out, and beyond this one with the map's errors added.
MAX_SIGMA_METRES, MAX_SIGMA_DEGREES = 0.1, 1.4
MAX_TOTAL_METRES = 0.15
#: A focal length is doubted when the image would change it by a significant share between these.
MIN_FOCAL_ERROR, MAX_FOCAL_ERROR = 0.06, 0.25
#: How far an unproven focal length may have moved the pose.
MAX_FOCAL_METRES = 0.4
UNDERSTATEMENT = 2.0


def spread(pixels: np.ndarray) -> float:
    """The geometric mean of the points' sigmas along their two axes."""
    return float(max(np.linalg.det(np.cov(pixels.T)), 0) ** 0.25) if len(pixels) > 2 else 0.0


def outline(pixels: np.ndarray) -> np.ndarray:
    return np.asarray(cv2.convexHull(pixels.astype(np.float32))[:, 0])


def may_be_one_object(pixels: np.ndarray, inliers: np.ndarray) -> bool:
    """Of all a frame's keypoints, and the rows of those that fit its pose."""
    return cv2.contourArea(outline(pixels[inliers])) < MIN_COVER * cv2.contourArea(outline(pixels))


def objection_to(
    map_: Map,
    hypothesis: Hypothesis,
    measured: np.ndarray,
    covariance: np.ndarray,
    support: int,
    pixels: np.ndarray,
    camera: Camera,
) -> Reason | None:
    """What is wrong with a pose in itself.

    `measured` is the matches' part of its covariance, and `pixels` are its inliers' in the frame.
    """
    if support < MIN_SUPPORT or hypothesis.worth < MIN_WORTH:
        return Reason.WEAK
    if spread(pixels) < MIN_SPREAD * max(camera.size):
        return Reason.BUNCHED
    metres, degrees = largest_sigmas(measured)
    if not (
        metres < MAX_SIGMA_METRES
        and degrees < MAX_SIGMA_DEGREES
        and largest_sigmas(covariance)[0] < MAX_TOTAL_METRES
    ):
        return Reason.IMPRECISE
    return None if _focal_holds(map_, hypothesis, camera) else Reason.CALIBRATION


def is_the_map_s_lens(map_: Map, hypothesis: Hypothesis, camera: Camera) -> bool:
    """If so, making the map has already borne its focal length out."""
    mapped = map_.keyframe(hypothesis.keyframes[0]).camera
    return abs(camera.focal / max(camera.size) / (mapped.focal / max(mapped.size)) - 1) < 0.02


def _focal_holds(map_: Map, hypothesis: Hypothesis, camera: Camera) -> bool:
    """A wrong focal length moves the pose along the line of sight, and barely shows."""
    error, sigma, step = hypothesis.reprojection.free_focal(hypothesis.pose)
    sigma *= max(hypothesis.noise, 0.5)
    if abs(error) > np.clip(4 * sigma, MIN_FOCAL_ERROR, MAX_FOCAL_ERROR):
        return False
    if is_the_map_s_lens(map_, hypothesis, camera):
        return True
    # The inliers were chosen to fit the stated focal length, so they understate its error.
    doubt = min(UNDERSTATEMENT * (abs(error) + 2 * sigma), MAX_FOCAL_ERROR)
    return bool(doubt * np.linalg.norm(step[:3]) < MAX_FOCAL_METRES)
