"""The faults of a lens and a shutter, measured on a map that has no given poses to show them."""

from __future__ import annotations

import numpy as np

from ros_vloc.geometry.pnp import Reprojection
from ros_vloc.mapping.scene import Poses, Scene
from ros_vloc.mapping.tracks import Tracks

MOST_KEYFRAMES, LEAST_LANDMARKS = 60, 40


def halves_disagree(scene: Scene, poses: Poses, tracks: Tracks) -> float:
    """In radians about each axis: how differently two halves of the typical picture turn its camera.

    That is left and right, or top and bottom, whichever differ more.
    """
    landmark_of, gaps = tracks.landmark_of(scene), []
    for index in range(0, len(scene), -(-len(scene) // MOST_KEYFRAMES)):
        keypoints = scene.starts[index] + np.flatnonzero(landmark_of[scene.span(index)] >= 0)
        if len(keypoints) < LEAST_LANDMARKS:
            continue
        points, pose = tracks.points[landmark_of[keypoints]], poses[index]
        seen = scene.seeing(keypoints, points, np.zeros((len(points), 3, 3)))
        for along in seen.rays.T:
            halves = np.array_split(np.argsort(along), 2)
            one, other = (Reprojection(seen[half], pose).refine(pose) for half in halves)
            gaps.append(np.radians(one.distance_to(other)[1]))
    return (
        float(np.median(np.reshape(gaps, (-1, 2)), axis=0).max() / np.sqrt(3)) if gaps else np.inf
    )
