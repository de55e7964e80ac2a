"""Landmarks with the keypoints that see them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ros_vloc.mapping.bundle import Bundle, refine, reproject
from ros_vloc.mapping.scene import Poses, Scene


@dataclass(frozen=True)
class Tracks:
    points: np.ndarray
    #: One entry for each observation, ordered by landmark; no landmark is without one.
    keypoints: np.ndarray
    landmarks: np.ndarray

    @cached_property
    def bounds(self) -> np.ndarray:
        """Where each landmark's observations begin, and where the last one's end."""
        starts = np.flatnonzero(self.landmarks[1:] != self.landmarks[:-1]) + 1
        return np.concatenate([[0], starts, [len(self.landmarks)]])[: len(self.points) + 1]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.bounds)

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Add up the observations' values for each landmark."""
        return np.add.reduceat(values, self.bounds[:-1], axis=0) if len(values) else values

    def with_points(self, points: np.ndarray) -> Tracks:
        return Tracks(points, self.keypoints, self.landmarks)

    def keep(self, observations: np.ndarray | slice) -> Tracks:
        landmarks = self.landmarks[observations]
        first = np.diff(landmarks, prepend=-1) > 0
        return Tracks(
            self.points[landmarks[first]],
            self.keypoints[observations],
            np.cumsum(first, dtype=np.int32) - 1,
        )

    def halves(self) -> list[Tracks]:
        """For two cores. Never more, so that sums, and so maps, are the same on every machine."""
        middle = int(np.searchsorted(self.bounds, len(self.keypoints) // 2))
        cut = self.bounds[middle]
        return [
            Tracks(self.points[:middle], self.keypoints[:cut], self.landmarks[:cut]),
            Tracks(self.points[middle:], self.keypoints[cut:], self.landmarks[cut:] - middle),
        ]

    @staticmethod
    def joined(parts: Iterable[Tracks]) -> Tracks:
        parts = [Tracks(np.empty((0, 3)), np.empty(0, int), np.empty(0, int)), *parts]
        firsts = np.cumsum([0, *(len(part.points) for part in parts[:-1])]).tolist()
        return Tracks(
            np.concatenate([part.points for part in parts]),
            np.concatenate([part.keypoints for part in parts], dtype=np.int32),
            np.concatenate(
                [p.landmarks + first for p, first in zip(parts, firsts, strict=True)],
                dtype=np.int32,
            ),
        )

    def landmark_of(self, scene: Scene) -> np.ndarray:
        """For each keypoint in the scene, its landmark or -1."""
        ids = np.full(len(scene.rays), -1, np.int32)
        ids[self.keypoints] = self.landmarks
        return ids

    def bundle(self, scene: Scene, poses: Poses, pixel_sigma: float = 1.0) -> Bundle:
        # Always of the same types, so that the kernels are compiled once.
        return Bundle(
            np.ascontiguousarray(poses.rotations, float),
            np.ascontiguousarray(poses.positions, float),
            scene.owners,
            scene.rays,
            scene.pixel_sizes,
            scene.depths,
            np.ascontiguousarray(self.keypoints, np.int32),
            self.bounds,
            float(pixel_sigma),
        )

    def reprojected(self, scene: Scene, poses: Poses) -> tuple[np.ndarray, np.ndarray]:
        """Each observation's error in pixels, and its landmark's depth."""
        return reproject(self.bundle(scene, poses), np.ascontiguousarray(self.points))

    def refined(self, scene: Scene, poses: Poses, iterations: int = 3) -> Tracks:
        points = self.points.copy()
        refine(self.bundle(scene, poses), points, iterations, np.empty((0, 3, 3), np.float32))
        return self.with_points(points)

    def covariances(self, scene: Scene, poses: Poses, pixel_sigma: float) -> np.ndarray:
        """Each landmark's, relative to the keyframes that see it."""
        covariances = np.empty((len(self.points), 3, 3), np.float32)
        bundle = self.bundle(scene, poses, pixel_sigma)
        refine(bundle, np.ascontiguousarray(self.points), 0, covariances)
        return covariances

    def are_sharp(
        self, scene: Scene, poses: Poses, covariances: np.ndarray, share: float
    ) -> np.ndarray:
        """Whether each landmark's sigma is under this share of its depth."""
        depths = self.sum(self.reprojected(scene, poses)[1]) / self.lengths
        return np.asarray(np.trace(covariances, axis1=1, axis2=2) < (share * depths) ** 2)

    def carried(self, scene: Scene, before: Poses, after: Poses) -> Tracks:
        """Each point moved with the first keyframe that sees it, then fitted to them all."""
        turns = after.rotations @ before.rotations.transpose(0, 2, 1)
        owners, points = scene.owners[self.keypoints[self.bounds[:-1]]], np.empty_like(self.points)
        offsets = self.points - before.positions[owners]
        for axis in range(3):
            points[:, axis] = np.einsum("ni,ni->n", turns[owners, axis], offsets)
        return self.with_points(points + after.positions[owners]).refined(scene, after)
