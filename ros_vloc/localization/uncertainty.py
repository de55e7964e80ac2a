"""A fix's covariance: its matches' part, and the map's. `make stress` measures its calibration."""

from __future__ import annotations

import math

import numpy as np

from ros_vloc.geometry.pose import covariance_at_offset
from ros_vloc.localization.hypothesis import Hypothesis
from ros_vloc.store.reader import Map

#: Of the two estimates of the matches' part. The jackknife also counts independent noise.
INDEPENDENT_WEIGHT, JACKKNIFE_WEIGHT = 0.35, 1.75
#: The map's errors, in multiples of how far its given orientations disagreed with its images:
#: a turn of the camera, a turn about the scene, and a shift for each metre off the mapped path.
TURN, ORBIT, OFF_PATH = 4.0, 4.0, 80.0
PATH_WIDTH = 0.15


def of_matches(hypothesis: Hypothesis) -> np.ndarray:
    """From the keypoints' noise, the landmarks' covariances, and errors that neighbours share."""
    rays = hypothesis.inliers.seen.rays
    quartiles = np.sort(rays, axis=0)[[len(rays) // 4, len(rays) // 2, 3 * len(rays) // 4]]
    cells = np.sum(rays[:, None] > quartiles, axis=1) @ (1, 4)
    independent, jackknife = hypothesis.reprojection.covariances(hypothesis.pose, cells)
    return np.asarray(
        INDEPENDENT_WEIGHT * hypothesis.noise**2 * independent + JACKKNIFE_WEIGHT * jackknife
    )


def of_map(place: Map, hypothesis: Hypothesis) -> np.ndarray:
    """Errors that all the landmarks here share, which no number of matches averages out."""
    angle, position = math.radians(place.quality.degrees_sigma), hypothesis.pose.translation
    away = np.linalg.norm(place.positions[hypothesis.keyframes[:3]] - position, axis=1).min()
    shift = math.hypot(place.quality.position_sigma, OFF_PATH * angle * max(0, away - PATH_WIDTH))
    orbit = np.diag([0, 0, 0, *[ORBIT * angle] * 3]) ** 2
    lever = position - np.median(hypothesis.inliers.seen.points, axis=0)
    return np.asarray(
        np.diag([shift] * 3 + [TURN * angle] * 3) ** 2 + covariance_at_offset(orbit, lever)
    )
