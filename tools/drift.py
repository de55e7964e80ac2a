"""Mapping poses as ordinary odometry would have given them."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose, fit_rigid, log_rotation
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.relocalization.result import Fix
from tools.scenes import on_floor

DRIFT, JUMP = 0.02, 0.1


def drifted(frames: list[Frame], seed: int) -> list[Frame]:
    """Each step errs at random by 2% of its length and of its turn, and the middle one jumps by 10 cm."""
    rng, poses = np.random.default_rng(seed), [frames[0].map_from_camera]
    for index, (before, after) in enumerate(zip(frames, frames[1:], strict=False)):
        motion = before.map_from_camera.inverse() @ after.map_from_camera
        metres, degrees = motion.distance_to(Pose())
        error = rng.normal(0, DRIFT / np.sqrt(3), 6) * np.repeat([metres, np.radians(degrees)], 3)
        error[0] += JUMP * (index == len(frames) // 2)
        poses.append(poses[-1] @ motion @ Pose().moved(error))
    return [replace(frame, map_from_camera=pose) for frame, pose in zip(frames, poses, strict=True)]


def error_by_scale(given: list[Pose], truths: list[Pose]) -> float:
    """The median error left by a map of exact shape, at the scale that these steps best give.

    Images say nothing of the scale, so on average no map of such odometry does better.
    """
    measured, true = (
        np.array([(a.inverse() @ b).translation for a, b in pairwise(poses)])
        for poses in (given, truths)
    )
    # Each step errs in proportion to its length, so all their ratios count alike.
    scale = np.mean(np.sum(measured * true, axis=1) / np.sum(true**2, axis=1))
    positions = np.array([pose.translation for pose in truths])
    return float(abs(scale - 1) * np.median(np.linalg.norm(positions - positions.mean(0), axis=1)))


def error_after_alignment(localizer: Localizer, queries: list[Frame]) -> float:
    """The median, in metres, after the best rigid alignment. A frame with no fix is infinitely wrong."""
    pairs = [
        (f.map_from_camera, result.map_from_camera)
        for f in queries
        if isinstance(result := localizer.cold(f), Fix)
    ]
    if not pairs:
        return np.inf
    alignment = fit_rigid(*zip(*pairs, strict=True))
    errors = [(alignment @ pose).distance_to(truth)[0] for truth, pose in pairs]
    return float(np.median(errors + [np.inf] * (len(queries) - len(pairs))))


def erring_steadily(bases: list[Pose]) -> list[Pose]:
    """Wheel odometry that errs by 1% in distance, 2% in turns and 0.15 degrees a metre."""
    odometry = [bases[0]]
    for before, after in zip(bases, bases[1:], strict=False):
        motion = before.inverse() @ after
        veer = np.array([0, 0, np.radians(0.15) * np.linalg.norm(motion.translation)])
        turn = 1.02 * log_rotation(motion.rotation) + veer
        odometry.append(odometry[-1] @ Pose.from_vectors(turn, 1.01 * motion.translation))
    return odometry


def out_and_back(length: float, step: float, aside: float, turns: int) -> list[Pose]:
    """Along x and back, `aside` to the right each way, turning round in so many steps."""
    along, angles = np.arange(0, length, step), np.arange(turns) * np.pi / turns
    return [
        *(on_floor(x, -aside, 0) for x in along),
        *(on_floor(length + aside * np.sin(a), -aside * np.cos(a), a) for a in angles),
        *(on_floor(length - x, aside, np.pi) for x in along),
    ]


def keyframe_errors(poses: list[Pose], truths: list[Pose], aligned: bool = True) -> np.ndarray:
    """(N, 6): the step from each pose to its truth, after the best rigid alignment or with none."""
    alignment = fit_rigid(poses, truths) if aligned else Pose()
    return np.array([a.step_to(alignment @ b) for a, b in zip(poses, truths, strict=True)])
