"""Which way is up in a map, how large it is, and from how far it is seen. Its file states none."""

from __future__ import annotations

import numpy as np

from ros_vloc.store.reader import Map

SAMPLED_KEYFRAMES = 30
#: z is up in ROS, so another axis must suit the cameras better by this much.
NOT_Z = 0.05
#: So many landmarks give a map's extent, less this percentage of strays on each side.
SAMPLED_LANDMARKS, STRAYS = 5000, 2


def up_axis(map_: Map, up: str = "auto") -> str:
    """`up`, unless it is "auto": then the axis that the cameras turn about and do not travel along."""
    if up != "auto":
        return up
    # Row by row, each of the map's axes as the average camera sees it.
    seen, spread = map_.rotations.mean(axis=0), map_.positions.var(axis=0)
    turning = 1 - np.linalg.norm(seen, axis=1)
    # An upright camera may well climb, as up a facade.
    travel = spread / (spread.sum() + 1e-12) * (1 - np.abs(seen[:, 1]))
    return "xyz"[int(np.argmin(turning + travel + (NOT_Z, NOT_Z, 0)))]


def up_sign(map_: Map, up: str) -> int:
    """-1 if the axis points down the pictures, as in an optical or a north-east-down frame."""
    return -1 if map_.rotations[:, "xyz".index(up), 1].mean() > 0.5 else 1


def is_z_up(map_: Map) -> bool:
    return up_axis(map_) == "z" and up_sign(map_, "z") > 0


def level_axes(up: str, sign: int = 1) -> list[int]:
    """The two horizontal axes, in the order that is right-handed seen from above."""
    vertical = "xyz".index(up)
    return [(vertical + 1) % 3, (vertical + 2) % 3][::sign]


def extent(map_: Map) -> np.ndarray:
    """The low and high corners of a box round the keyframes and the better-placed landmarks."""
    step = -(-map_.landmark_count // SAMPLED_LANDMARKS)
    landmarks = map_.landmarks(np.arange(0, map_.landmark_count, step))
    variances = np.trace(landmarks.covariances, axis1=1, axis2=2)
    surer = landmarks.points[variances <= np.percentile(variances, 75)]
    corners = np.r_[np.percentile(surer, (STRAYS, 100 - STRAYS), axis=0), map_.positions]
    return np.array([corners.min(axis=0), corners.max(axis=0)])


def scene_distance(map_: Map) -> float:
    """Metres from a keyframe to its landmarks, typically."""
    sample = map(map_.keyframe, range(0, len(map_), -(-len(map_) // SAMPLED_KEYFRAMES)))
    ranges = [np.linalg.norm(k.landmarks.points - k.pose.translation, axis=1) for k in sample]
    return float(np.median(joined)) if len(joined := np.concatenate(ranges)) else 0.0
