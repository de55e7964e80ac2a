"""Matches between two keyframes, by their looks alone or along known epipolar lines."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ros_vloc.features.nearest import partners_among
from ros_vloc.features.products import ONE, in_panels, products
from ros_vloc.geometry.camera import homogeneous
from ros_vloc.geometry.pnp import as_floats
from ros_vloc.geometry.two_view import (
    depths,
    epipolar_errors,
    essential_matrix,
    parallax,
    ransac_essential,
)
from ros_vloc.mapping.groups import median
from ros_vloc.mapping.guided import best_along_lines, half_lines
from ros_vloc.mapping.scene import Poses, Scene

MIN_PAIR_MATCHES = 15
RANSAC_PIXELS = 2.0
AMPLE_MATCHES, FREE_RATIO = 150, 0.9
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
    one, other = scene.descriptors(first), scene.descriptors(second)
    matches = clear_partners(one[:strongest], other[:strongest], least)
    if strongest and len(matches) < AMPLE_MATCHES and max(len(one), len(other)) > strongest:
        matches = clear_partners(one, other, least)
    return verified(scene, first, second, matches, RANSAC_PIXELS)


def clear_partners(one: np.ndarray, other: np.ndarray, least: float) -> np.ndarray:
    """(M, 2) rows of two sets of descriptors that prefer each other, and clearly so."""
    (partners,) = partners_among([one], other, least)
    return np.asarray(partners.pairs[partners.are_clear(FREE_RATIO)])


def verified(
    scene: Scene,
    first: int,
    second: int,
    matches: np.ndarray,
    pixels: float,
    ransac: Callable[[np.ndarray, np.ndarray, float], np.ndarray | None] = ransac_essential,
) -> Pair | None:
    """Of matches by each keyframe's own rows, those that fit one motion, if enough do."""
    if len(matches) < MIN_PAIR_MATCHES:
        return None
    matches = (matches + scene.starts[[first, second]]).astype(np.int32)
    rays = Pair(first, second, matches).rays(scene)
    threshold = pixels * median(scene.pixel_sizes[matches])
    essential = ransac(*rays, threshold)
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
    essential, turn, origin = as_floats(
        essential_matrix(relative), relative.rotation, relative.inverse().translation
    )
    scaled = homogeneous(other_rays) / scene.pixel_sizes[scene.span(second), None]
    one, other = scene.descriptors(first), scene.descriptors(second)
    partners, scores = best_along_lines(
        half_lines(essential, turn, origin, rays, FLAT_PARALLAX),
        np.ascontiguousarray(scaled.T / pixels, np.float32),
        one,
        other,
    )
    best, runner_up = scores.T
    found = (partners >= 0) & (best >= least - GUIDED_LENIENCE)
    found &= 1 - best < GUIDED_RATIO**2 * (1 - runner_up)
    rows = np.flatnonzero(found)
    pair = rays[rows], other_rays[partners[rows]]
    in_front = np.minimum(*depths(relative, *pair).T) > 0
    rows = rows[in_front | (parallax(relative.rotation, *pair) < FLAT_PARALLAX)]
    # A keypoint whose double lies off the line is probably not the one that lies on it.
    doubtful = rows[best[rows] < BEYOND_DOUBT]
    contenders = products(one[doubtful], in_panels(other)).max(axis=1, initial=0)
    found[doubtful] = best[doubtful] >= contenders[: len(doubtful)] / ONE - CONTENDER_MARGIN
    rows = rows[found[rows]]
    matches = (np.stack([rows, partners[rows]], 1) + scene.starts[[first, second]]).astype(np.int32)
    return Pair(first, second, matches) if len(matches) >= MIN_PAIR_MATCHES // 2 else None
