"""Keyframes that did not come through the others' lens, as a torn or a stabilised picture does not.

The solver moves such a one until it fits, and breaks the scale of the way through it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ros_vloc.geometry.pnp import AS_CALIBRATED, ROBUST_SCALE, Reprojection
from ros_vloc.mapping.reconstruction import FINE_PIXELS
from ros_vloc.mapping.scene import Scene
from ros_vloc.mapping.triangulation import triangulate
from ros_vloc.mapping.unposed.links import Link

LEAST_LANDMARKS = 30
#: How free its focal length and its principal point are, in focal lengths.
LENS_SIGMAS = (0.2, 0.2, 0.2)
#: A misfit asks for a change this large, by so many sigmas, and by so many times the usual keyframe's.
LEAST_CHANGE, LEAST_SIGMAS, TIMES_USUAL = 0.02, 5.0, 3.5


def misfits(scene: Scene, links: Sequence[Link]) -> np.ndarray:
    tracks = triangulate(scene, scene.given, (link.pair for link in links), 2 * FINE_PIXELS)
    tracks = tracks.keep((tracks.lengths > 2)[tracks.landmarks])
    landmark_of, covariances = tracks.landmark_of(scene), tracks.covariances(scene, scene.given, 1)
    changes, sigmas = np.zeros((2, len(scene)))
    for index in range(len(scene)):
        keypoints = scene.starts[index] + np.flatnonzero(landmark_of[scene.span(index)] >= 0)
        if len(keypoints) < LEAST_LANDMARKS:
            continue
        ids, pose = landmark_of[keypoints], scene.given[index]
        fit = Reprojection(scene.seeing(keypoints, tracks.points[ids], covariances[ids]), pose)
        pose, lens = fit.fit(pose, AS_CALIBRATED, LENS_SIGMAS, [ROBUST_SCALE] * 6)
        change, spread = lens[:3], fit.covariance(pose, lens, LENS_SIGMAS, ROBUST_SCALE)[6:, 6:]
        changes[index] = np.linalg.norm(change)
        sigmas[index] = np.sqrt(abs(change @ np.linalg.solve(spread, change)))
    usual = np.median(sigmas[sigmas > 0]) if sigmas.any() else 0.0
    return np.flatnonzero(
        (changes > LEAST_CHANGE) & (sigmas > max(LEAST_SIGMAS, TIMES_USUAL * usual))
    )
