"""Keyframes with no pictures behind them, for trying a map's finishing quickly and at any size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from ros_vloc.features.method import KINDS
from ros_vloc.features.types import Features, unit
from ros_vloc.geometry.camera import dehomogenise
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose
from ros_vloc.store.records import Keyframe
from tools.scenes import BASE_FROM_CAMERA, CAMERA, on_floor

KIND = KINDS["sift"]
#: The world is a grid of square cells, each with landmarks of its own. A camera sees so many far.
CELL, REACH = 2.0, 3
PIXEL_NOISE = 0.4


def weaving(count: int, step: float = 0.4) -> list[Pose]:
    """map_from_base along a wavy line that never comes back."""
    return [
        on_floor(x, np.sin(x / 2), np.arctan(np.cos(x / 2) / 2)) for x in step * np.arange(count)
    ]


class MadeUpKeyframes:
    """What a robot sees from `bases`, with the poses that it `reported`. Each is made when asked for."""

    def __init__(
        self, bases: Sequence[Pose], reported: Sequence[Pose], seed: int = 0, density: int = 30
    ) -> None:
        self.truths = [base @ BASE_FROM_CAMERA for base in bases]
        self._given = [base @ BASE_FROM_CAMERA for base in reported]
        self._seed, self._density = seed, density
        self._cell, self._keyframe = lru_cache(500)(self._make_cell), lru_cache(200)(self._make)

    def __len__(self) -> int:
        return len(self.truths)

    def __getitem__(self, index: int) -> Keyframe:
        return self._keyframe(int(index))

    def __iter__(self) -> Iterator[Keyframe]:
        return map(self.__getitem__, range(len(self)))

    def _make_cell(self, x: int, y: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([self._seed, x % 2**32, y % 2**32])
        points = (rng.random((self._density, 3)) + np.array([x, y, 0])) * CELL
        return points, rng.standard_normal((self._density, KIND.descriptor_length), np.float32)

    def _make(self, index: int) -> Keyframe:
        pose, rng = self.truths[index], np.random.default_rng([self._seed, index])
        x, y = np.floor(pose.translation[:2] / CELL).astype(int).tolist()
        around = range(-REACH, REACH + 1)
        cells = [self._cell(x + dx, y + dy) for dx in around for dy in around]
        points, descriptors = map(np.concatenate, zip(*cells, strict=True))
        local = pose.apply_inverse(points)
        seen = np.flatnonzero((local[:, 2] > 1) & (np.linalg.norm(local, axis=1) < REACH * CELL))
        seen = seen[CAMERA.sees(dehomogenise(local[seen]))]
        pixels = dehomogenise(local[seen]) * CAMERA.focal + (CAMERA.cx, CAMERA.cy)
        pixels += rng.normal(0, PIXEL_NOISE, pixels.shape)
        looks = descriptors[seen] + 0.3 * rng.standard_normal(descriptors[seen].shape, np.float32)
        scores = np.ones(len(seen), np.float32)
        features = Features(pixels.astype(np.float32), scores, unit(looks), CAMERA.size)
        given, depths = self._given[index], np.zeros(len(seen))
        return Keyframe("made-up", "camera", index * SECOND, CAMERA, given, features, depths)
