"""What images cannot tell: how many metres a model's unit is, and which way is up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.features.types import unit
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose
from ros_vloc.mapping.scene import Keyframes
from ros_vloc.mapping.unposed.parts import Part

#: A scale needs so many measurements, typically within this share of their median.
MIN_MEASURES, MAX_SPREAD = 3, 0.1
MIN_DEPTHS = 20
SIMULTANEOUS = SECOND // 1000
GRAVITY = 9.81
#: Walls and floors are truer than a hand: lines on them count so many times all the cameras.
LEVEL_VOTES = 4


def scale_by_depth(keyframes: Keyframes, part: Part) -> float | None:
    ratios = []
    for index, solved in part.depths.items():
        measured = keyframes[index].depths
        if np.count_nonzero(both := (measured > 0) & (solved > 0)) >= MIN_DEPTHS:
            ratios.append(np.median(measured[both] / solved[both]))
    return _agreed(ratios, "depth images")


def scale_by_rig(keyframes: Keyframes, part: Part, mounts: Mapping[str, Pose]) -> float | None:
    """From cameras that fire together, a known way apart. `mounts` are base_from_camera."""
    instants = defaultdict(list)
    for index, pose in part.poses.items():
        keyframe = keyframes[index]
        instants[round(keyframe.stamp / SIMULTANEOUS)].append((mounts[keyframe.camera_name], pose))
    ratios = [
        baseline / max(pose.distance_to(other)[0], 1e-9)
        for views in instants.values()
        for (mount, pose), (other_mount, other) in combinations(views, 2)
        if (baseline := mount.distance_to(other_mount)[0])
    ]
    return _agreed(ratios, "cameras' mounts")


def _agreed(ratios: Sequence[float], witness: str) -> float | None:
    if len(ratios) < MIN_MEASURES:
        return None
    scale = float(np.median(ratios))
    if (spread := float(np.median(np.abs(np.divide(ratios, scale) - 1)))) > MAX_SPREAD:
        raise VlocError(
            f"the scale that the {witness} give varies by {spread:.0%} along the way, so they or "
            "the solved poses are wrong; check the calibration, or map without them"
        )
    return scale


def up_by_gravity(part: Part, forces: Mapping[int, np.ndarray]) -> np.ndarray | None:
    """From the accelerometer's mean reading about each keyframe, in its optical frame.

    None unless those add up to gravity, as they do not with a wrong mount or with gravity removed.
    """
    known = [pose.rotation @ forces[k] for k, pose in part.poses.items() if k in forces]
    if len(known) < MIN_MEASURES:
        return None
    mean = np.mean(known, axis=0)
    return unit(mean) if abs(np.linalg.norm(mean) / GRAVITY - 1) < 0.05 else None


def up_by_cameras(part: Part, level: Sequence[np.ndarray] = ()) -> np.ndarray:
    """Cameras pitch freely but seldom roll, so their x axes are level. So are the `level` lines."""
    across, down, ahead = np.transpose([pose.rotation for pose in part.poses.values()], (2, 0, 1))
    overhead = -unit(down.mean(axis=0))  # which decides if the camera never turns
    votes = across.T @ across / len(across) - 0.01 * np.outer(overhead, overhead)
    for line in level:
        votes += LEVEL_VOTES * np.outer(line, line) / len(level)
    up = np.linalg.eigh(votes)[1][:, 0]
    return np.asarray(-up if up @ (down + ahead).mean(axis=0) > 0 else up)


def levelled(part: Part, up: np.ndarray, scale: float) -> Part:
    """Scaled, with z up, and the first keyframe at the origin and facing along x."""
    first = part.poses[min(part.poses)]
    across = first.rotation[:, 0]
    ahead = unit(np.cross(up, across) if abs(up @ across) < 0.9 else first.rotation[:, 2])
    left = unit(np.cross(up, ahead))
    axes = np.c_[np.cross(left, up), left, up]
    return part.moved(Pose(axes, scale * first.translation).inverse(), scale)
