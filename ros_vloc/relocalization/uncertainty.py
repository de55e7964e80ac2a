"""A fix's covariance: its matches' part, and the map's. `make stress` measures its calibration."""

from __future__ import annotations

import math

import numpy as np

from ros_vloc.geometry.pose import covariance_at_offset
from ros_vloc.relocalization.hypothesis import Hypothesis
from ros_vloc.store.reader import Map

#: Of the two estimates of the matches' part. The jackknife also counts independent noise.
INDEPENDENT_WEIGHT, JACKKNIFE_WEIGHT = 0.35, 1.75
#: The map's errors, in multiples of how far its given orientations disagreed with its images:
#: a turn of the camera, a turn about the scene, and a shift for each metre off the mapped path.
TURN, ORBIT, OFF_PATH = 4.0, 4.0, 80.0
PATH_WIDTH = 0.15
#: The shift was not seen to grow beyond this many metres.
FAR_OFF_PATH = 1.5
#: The turn about the scene grows for each radian of parallax with that path, and of turn from its views.
ORBIT_BY_PARALLAX, ORBIT_BY_TURN = 22.0, 18.0
#: Beyond this noise, as under blur, the limit on inliers hides the worst errors, which are shared too.
HONEST_NOISE = 1.4


def of_matches(hypothesis: Hypothesis) -> np.ndarray:
    """From the keypoints' noise, the landmarks' covariances, and errors that neighbours share."""
    rays = hypothesis.inliers.seen.rays
    quartiles = np.sort(rays, axis=0)[[len(rays) // 4, len(rays) // 2, 3 * len(rays) // 4]]
    cells = np.sum(rays[:, None] > quartiles, axis=1) @ (1, 4)
    independent, jackknife = hypothesis.reprojection.covariances(hypothesis.pose, cells)
    apparent = INDEPENDENT_WEIGHT * hypothesis.noise**2 * independent + JACKKNIFE_WEIGHT * jackknife
    return np.asarray(apparent * max(1, hypothesis.noise / HONEST_NOISE) ** 4)


def of_map(map_: Map, hypothesis: Hypothesis) -> np.ndarray:
    """Errors that all the landmarks here share, which no number of matches averages out."""
    angle, position = math.radians(map_.quality.degrees_sigma), hypothesis.pose.translation
    mapped = hypothesis.keyframes[:3]
    away = max(0, np.linalg.norm(map_.positions[mapped] - position, axis=1).min() - PATH_WIDTH)
    aside = np.arccos(
        np.clip(np.max(map_.rotations[mapped, :, 2] @ hypothesis.pose.rotation[:, 2]), -1, 1)
    )
    shift = math.hypot(map_.quality.position_sigma, OFF_PATH * angle * min(away, FAR_OFF_PATH))
    lever = position - np.median(hypothesis.inliers.seen.points, axis=0)
    parallax = math.atan2(away, np.linalg.norm(lever))
    swing = math.hypot(ORBIT, ORBIT_BY_PARALLAX * parallax, ORBIT_BY_TURN * aside)
    orbit = np.diag([0, 0, 0, *[swing * angle] * 3]) ** 2
    return np.asarray(
        np.diag([shift] * 3 + [TURN * angle] * 3) ** 2 + covariance_at_offset(orbit, lever)
    )
