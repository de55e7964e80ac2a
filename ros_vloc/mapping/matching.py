"""Matches between two keyframes, by their looks alone or along known epipolar lines."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ros_vloc.features.nearest import mutual_nearest
from ros_vloc.geometry.camera import homogeneous
from ros_vloc.geometry.two_view import (
    depths,
    epipolar_errors,
    essential_matrix,
    parallax,
    ransac_essential,
)
from ros_vloc.mapping.scene import Poses, Scene

MIN_PAIR_MATCHES = 15
RANSAC_PIXELS = 2.0

GUIDED_PIXELS = 3.0
#: A match may be this much less alike than the keypoint's best off the line.
CONTENDER_MARGIN = 0.1


@dataclass(frozen=True)
class Pair:
    first: int
    second: int
    #: (M, 2) keypoint numbers in the scene.
    matches: np.ndarray

    def reversed(self) -> Pair:
        return Pair(self.second, self.first, self.matches[:, ::-1])

    def rays(self, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
        return scene.rays[self.matches[:, 0]], scene.rays[self.matches[:, 1]]


def match_freely(scene: Scene, first: int, second: int, least: float) -> Pair | None:
    """Matches that fit some relative pose. The given poses play no part, so this can check them."""
    matches = mutual_nearest(_similarities(scene, first, second), least, ratio=0.9)
    matches += scene.starts[[first, second]]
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


def match_guided(scene: Scene, poses: Poses, first: int, second: int, least: float) -> Pair | None:
    """With good poses only the keypoints near a line compete, so far more of them find a partner."""
    relative = poses.between(first, second)
    rays, other_rays = scene.rays[scene.span(first)], scene.rays[scene.span(second)]
    lines = homogeneous(rays) @ essential_matrix(relative)
    lines /= np.maximum(np.hypot(lines[:, 0], lines[:, 1]), 1e-30)[:, None]
    scaled = homogeneous(other_rays) / scene.pixel_sizes[scene.span(second), None]
    distances = np.abs(lines.astype(np.float32) @ scaled.T.astype(np.float32))
    similarities = _similarities(scene, first, second)
    # A keypoint whose double lies off the line is probably not the one that lies on it.
    contenders = similarities.max(axis=1) - CONTENDER_MARGIN
    similarities *= distances < GUIDED_PIXELS
    matches = mutual_nearest(similarities, least, ratio=0.85)
    matches = matches[similarities[matches[:, 0], matches[:, 1]] >= contenders[matches[:, 0]]]
    pair = rays[matches[:, 0]], other_rays[matches[:, 1]]
    plausible = (depths(relative, *pair).min(axis=1) > 0) | (
        parallax(relative.rotation, *pair) < 0.01
    )
    matches = (matches[plausible] + scene.starts[[first, second]]).astype(np.int32)
    return Pair(first, second, matches) if len(matches) >= MIN_PAIR_MATCHES // 2 else None


def _similarities(scene: Scene, first: int, second: int) -> np.ndarray:
    one, other = (scene.keyframes[index].features.descriptors for index in (first, second))
    return np.asarray(one @ other.T)
