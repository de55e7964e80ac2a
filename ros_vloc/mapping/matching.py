"""Matches between two keyframes, by their looks alone or along known epipolar lines."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ros_vloc.features.nearest import mutual_nearest
from ros_vloc.geometry.camera import homogeneous
from ros_vloc.geometry.pose import Pose
from ros_vloc.geometry.two_view import (
    depths,
    epipolar_errors,
    essential_matrix,
    parallax,
    ransac_essential,
)
from ros_vloc.mapping.guided import best_along_lines
from ros_vloc.mapping.scene import Poses, Scene

MIN_PAIR_MATCHES = 15
RANSAC_PIXELS = 2.0
AMPLE_MATCHES = 150
#: Below this many radians, noise may put a point behind the cameras.
FLAT_PARALLAX = 0.01

#: Along a line few keypoints compete, so a match may be less alike, and less clearly the best.
GUIDED_LENIENCE, GUIDED_RATIO = 0.1, 0.95
#: A match may be this much less alike than the keypoint's best off the line; or be this alike.
CONTENDER_MARGIN, BEYOND_DOUBT = 0.1, 0.85


@dataclass(frozen=True)
class Pair:
    first: int
    second: int
    #: (M, 2) keypoint numbers in the scene.
    matches: np.ndarray

    def reversed(self) -> Pair:
        return Pair(self.second, self.first, self.matches[:, ::-1])

    def rays(self, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
        first, second = scene.rays[self.matches.T].astype(float)
        return first, second


def match_freely(
    scene: Scene, first: int, second: int, least: float, strongest: int | None = None
) -> Pair | None:
    """Matches that fit some relative pose. The given poses play no part, so this can check them.

    It stops at so many of the `strongest` keypoints if those give ample matches.
    """
    one, other = _descriptors(scene, first), _descriptors(scene, second)
    matches = mutual_nearest(one[:strongest] @ other[:strongest].T, least, ratio=0.9)
    if strongest and len(matches) < AMPLE_MATCHES and max(len(one), len(other)) > strongest:
        matches = mutual_nearest(one @ other.T, least, ratio=0.9)
    matches = (matches + scene.starts[[first, second]]).astype(np.int32)
    if len(matches) < MIN_PAIR_MATCHES:
        return None
    rays = Pair(first, second, matches).rays(scene)
    threshold = RANSAC_PIXELS * float(np.median(scene.pixel_sizes[matches]))
    essential = ransac_essential(*rays, threshold)
    if essential is None:
        return None
    kept = matches[epipolar_errors(essential, *rays) < threshold]
    enough = len(kept) >= max(MIN_PAIR_MATCHES, len(matches) / 3)
    return Pair(first, second, kept) if enough else None


def match_guided(
    scene: Scene, poses: Poses, pixels: float, first: int, second: int, least: float
) -> Pair | None:
    """With good poses only the keypoints near a line compete, so far more of them find a partner."""
    relative = poses.between(first, second)
    rays, other_rays = (scene.rays[scene.span(index)].astype(float) for index in (first, second))
    lines = homogeneous(rays) @ essential_matrix(relative)
    lines /= np.maximum(np.hypot(lines[:, 0], lines[:, 1]), 1e-30)[:, None]
    scaled = homogeneous(other_rays) / scene.pixel_sizes[scene.span(second), None]
    one, other = _descriptors(scene, first), _descriptors(scene, second)
    partners, scores = best_along_lines(
        np.stack([lines, _nearer_than_infinity(relative, rays)], axis=1).astype(np.float32),
        np.ascontiguousarray(scaled.T / pixels, np.float32),
        one,
        other,
    )
    best, runner_up = scores.T
    found = (partners >= 0) & (best >= least - GUIDED_LENIENCE)
    found &= 1 - best < GUIDED_RATIO**2 * (1 - runner_up)
    # A keypoint whose double lies off the line is probably not the one that lies on it.
    doubtful = np.flatnonzero(found & (best < BEYOND_DOUBT))
    contenders = (one[doubtful] @ other.T).max(axis=1, initial=-1)
    found[doubtful] = best[doubtful] >= contenders - CONTENDER_MARGIN
    matches = np.c_[np.flatnonzero(found), partners[found]]
    pair = rays[matches[:, 0]], other_rays[matches[:, 1]]
    plausible = (depths(relative, *pair).min(axis=1) > 0) | (
        parallax(relative.rotation, *pair) < FLAT_PARALLAX
    )
    matches = (matches[plausible] + scene.starts[[first, second]]).astype(np.int32)
    return Pair(first, second, matches) if len(matches) >= MIN_PAIR_MATCHES // 2 else None


def _nearer_than_infinity(first_from_second: Pose, rays: np.ndarray) -> np.ndarray:
    """For each of the first camera's rays, the half of the second's picture that it may lie in."""
    far = homogeneous(rays) @ first_from_second.rotation
    origin = first_from_second.inverse().translation
    nearer = origin[:2] * far[:, 2:] - far[:, :2] * origin[2]
    nearer /= np.maximum(np.linalg.norm(nearer, axis=1, keepdims=True), 1e-30)
    offsets = FLAT_PARALLAX - np.sum(nearer * far[:, :2], axis=1) / np.maximum(far[:, 2], 1e-9)
    return np.where(far[:, 2:] > 0, np.c_[nearer, offsets], (0, 0, 1))


def _descriptors(scene: Scene, index: int) -> np.ndarray:
    return np.ascontiguousarray(scene.keyframes[index].features.descriptors, np.float32)
