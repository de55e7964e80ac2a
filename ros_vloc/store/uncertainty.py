"""How far each keyframe of a map may be from where it truly was.

A covariance here is of a `Pose.moved` step, along the map's axes. Near keyframes err alike, so
theirs do not average out. Each landmark's own covariance is relative to the keyframes that see it,
and comes on top.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.pose import Pose

if TYPE_CHECKING:
    from ros_vloc.store.reader import Map

#: The (N, 6, 6) array of them. The first maps lack it.
KEYFRAME_COVARIANCES = "keyframe_covariances"
#: Without it, closing loops is taken to have left this share of the error that it took out.
LEFT_BY_LOOPS = 0.3


def keyframe_covariance(map_: Map, index: int | np.integer) -> np.ndarray:
    stored = map_.arrays.get(KEYFRAME_COVARIANCES)
    if stored is None:
        return _from_quality(map_, int(index))
    if stored.shape != (len(map_), 6, 6) or np.any(np.diag(stored[index]) < 0):
        raise VlocError(f"{map_.path} is damaged (its keyframes' covariances do not fit)")
    return np.asarray(stored[index], float)


def keyframe_covariances(map_: Map) -> np.ndarray:
    return np.array([keyframe_covariance(map_, index) for index in range(len(map_))])


def moved_covariances(covariances: np.ndarray, new_from_old: Pose, scale: float = 1) -> np.ndarray:
    """The same in another frame, where lengths are `scale` times as large."""
    change = np.kron(np.diag([scale, 1]), new_from_old.rotation)
    return np.asarray(change @ covariances @ change.T, np.float32)


def _from_quality(map_: Map, index: int) -> np.ndarray:
    quality = map_.quality
    sigmas = np.array([quality.position_sigma, np.radians(quality.degrees_sigma)])
    if quality.loops:
        metres, degrees = map_[index].given_pose.distance_to(map_.pose(index))
        taken_out = np.array([max(metres, quality.median_shift), np.radians(degrees)])
        sigmas = np.hypot(sigmas, LEFT_BY_LOOPS * taken_out)
    return np.diag(np.repeat(sigmas, 3) ** 2)
