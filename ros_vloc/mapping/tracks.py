"""Landmarks with the keypoints that see them, and the errors between the two."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from ros_vloc.geometry.camera import dehomogenise
from ros_vloc.geometry.pnp import ROBUST_SCALE, ray_jacobians
from ros_vloc.geometry.pose import skew
from ros_vloc.mapping.scene import Poses, Scene
from ros_vloc.parallel import in_parallel

R = TypeVar("R")
#: Observations or matches worked on at once. Each takes about 1 kB while it is.
BATCH = 30_000


def batches(groups: np.ndarray) -> Iterator[slice]:
    """Slices of these sorted labels that split no group; one empty slice if there are none."""
    cuts = np.unique([0, *np.searchsorted(groups, groups[::BATCH])])
    return map(slice, cuts, [*cuts[1:], len(groups)])


@dataclass(frozen=True)
class Tracks:
    points: np.ndarray
    #: One entry for each observation, ordered by landmark; no landmark is without one.
    keypoints: np.ndarray
    landmarks: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        return np.searchsorted(self.landmarks, np.arange(len(self.points)))

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Add up the observations' values for each landmark."""
        return np.add.reduceat(values, self.starts, axis=0) if len(values) else values

    def with_points(self, points: np.ndarray) -> Tracks:
        return Tracks(points, self.keypoints, self.landmarks)

    def stepped(self, errors: np.ndarray, of_point: np.ndarray) -> Tracks:
        """With each point moved by one Gauss-Newton step on these weighted errors."""
        covariances, gradients = point_system(self, errors, of_point)
        return self.with_points(self.points - np.einsum("nij,nj->ni", covariances, gradients))

    def keep(self, observations: np.ndarray | slice) -> Tracks:
        survivors, landmarks = np.unique(self.landmarks[observations], return_inverse=True)
        return Tracks(self.points[survivors], self.keypoints[observations], landmarks)

    @staticmethod
    def joined(parts: Iterable[Tracks]) -> Tracks:
        parts = [Tracks(np.empty((0, 3)), np.empty(0, int), np.empty(0, int)), *parts]
        firsts = np.cumsum([0, *(len(part.points) for part in parts[:-1])])
        return Tracks(
            np.concatenate([part.points for part in parts]),
            np.concatenate([part.keypoints for part in parts]),
            np.concatenate([p.landmarks + first for p, first in zip(parts, firsts, strict=True)]),
        )

    def in_batches(self, work: Callable[[Tracks], R]) -> Iterator[R]:
        """The work done on some of the landmarks at a time, in order, so that its memory is bounded."""
        return in_parallel(lambda rows: work(self.keep(rows)), batches(self.landmarks))

    def covariances(self, scene: Scene, poses: Poses, pixel_sigma: float) -> np.ndarray:
        """Each landmark's, with the poses held still."""

        def of_part(part: Tracks) -> np.ndarray:
            return point_system(part, *Residuals(scene, poses, part, pixel_sigma).weighted())[0]

        return np.concatenate([*self.in_batches(of_part)])

    def landmark_of(self, scene: Scene) -> np.ndarray:
        """For each keypoint in the scene, its landmark or -1."""
        ids = np.full(len(scene.rays), -1)
        ids[self.keypoints] = self.landmarks
        return ids


def depth_sigmas(depths: np.ndarray) -> np.ndarray:
    """Stereo and structured light worsen with the square of range; corners are their weak spot."""
    return np.asarray(0.01 * depths + 0.004 * depths**2)


class Residuals:
    """For each observation, the error in its ray's x and y and in its depth, in sigmas."""

    def __init__(self, scene: Scene, poses: Poses, tracks: Tracks, pixel_sigma: float) -> None:
        owners = scene.owners[tracks.keypoints]
        self._rotations = poses.rotations[owners]
        self.offsets = tracks.points[tracks.landmarks] - poses.positions[owners]
        self.local = np.einsum("ni,nij->nj", self.offsets, self._rotations)
        measured = scene.depths[tracks.keypoints]
        self._scales = np.empty((len(owners), 3))
        self._scales[:, :2] = 1 / (pixel_sigma * scene.pixel_sizes[tracks.keypoints, None])
        self._scales[:, 2] = (measured > 0) / (depth_sigmas(measured) + 1e-9)
        errors = np.c_[
            dehomogenise(self.local) - scene.rays[tracks.keypoints], self.local[:, 2] - measured
        ]
        self.values = errors * self._scales
        self.ray_errors = np.hypot(self.values[:, 0], self.values[:, 1])

    def weighted(self) -> tuple[np.ndarray, np.ndarray]:
        """The errors (N, 3) and their Jacobians by the point (N, 3, 3), under a Cauchy loss."""
        sizes = np.c_[self.ray_errors, self.ray_errors, self.values[:, 2]]
        weights = (self.local[:, 2:] > 1e-3) / np.sqrt(1 + (sizes / ROBUST_SCALE) ** 2)
        of_local = np.zeros((len(weights), 3, 3))
        of_local[:, :2], of_local[:, 2, 2] = ray_jacobians(self.local), 1
        of_local *= (weights * self._scales)[:, :, None]
        return self.values * weights, of_local @ self._rotations.transpose(0, 2, 1)

    def of_pose(self, of_point: np.ndarray) -> np.ndarray:
        """The Jacobians (N, 3, 6) by the observing keyframe's step."""
        return np.concatenate([-of_point, of_point @ skew(self.offsets)], axis=2)


def point_system(
    tracks: Tracks, errors: np.ndarray, of_point: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each landmark's covariance and gradient, with the poses held still."""
    information = tracks.sum(of_point.transpose(0, 2, 1) @ of_point)
    floor = 1e-7 * np.trace(information, axis1=1, axis2=2) + 1e-9
    covariances = np.linalg.inv(information + floor[:, None, None] * np.eye(3))
    return covariances, tracks.sum(np.einsum("nij,ni->nj", of_point, errors))
