"""An image's signature: its own descriptors, aggregated over words learned from the map (VLAD)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.features.memory import memory_of
from ros_vloc.features.types import unit

WORDS = 32
DIMENSIONS = 64
SIGNATURE_LENGTH = WORDS * DIMENSIONS


def word_affinities(points: np.ndarray, words: np.ndarray) -> np.ndarray:
    """The larger, the nearer a point is to a word."""
    affinities: np.ndarray = points @ words.T - (words**2).sum(axis=1) / 2
    return affinities


def residual_sums(points: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each word, the sum of its points' offsets from it, and their count. Images may be stacked."""
    nearest = word_affinities(points, words).argmax(axis=-1)
    members = memory_of(points).kept(_one_hot(len(words)))[nearest].swapaxes(-1, -2)
    counts = members.sum(axis=-1, keepdims=True)
    return members @ points - counts * words, counts


@cache
def _one_hot(count: int) -> np.ndarray:
    return np.eye(count, dtype=np.float32)


def learn_words(points: np.ndarray, count: int, iterations: int = 12) -> np.ndarray:
    """Seeded k-means."""
    words = points[np.random.default_rng(0).choice(len(points), count, replace=len(points) < count)]
    for _ in range(iterations):
        sums, counts = residual_sums(points, words)
        words = words + sums / np.maximum(counts, 1)
    return np.asarray(words)


def principal_axes(points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The axes, as columns, along which centred points vary most, and those variances."""
    variances, axes = np.linalg.eigh((points.T @ points).astype(float) / len(points))
    return axes[:, ::-1][:, :count].astype(np.float32), variances[::-1][:count].astype(np.float32)


def whitening(descriptors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A mean and a projection that whiten by half, so that the commonest patterns do not drown the rest."""
    mean = descriptors.mean(axis=0)
    axes, variances = principal_axes(descriptors - mean, count)
    return mean, axes / np.maximum(variances, 1e-8) ** 0.25


@dataclass(frozen=True)
class Vocabulary:
    mean: np.ndarray
    projection: np.ndarray
    words: np.ndarray

    @staticmethod
    def learn(descriptors: np.ndarray) -> Vocabulary:
        mean, projection = whitening(descriptors, DIMENSIONS)
        projection = projection.astype(np.float16).astype(np.float32)  # as it is stored
        return Vocabulary(
            mean, projection, learn_words(unit((descriptors - mean) @ projection), WORDS)
        )

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray], length: int) -> Vocabulary:
        shapes = {
            "mean": (length,),
            "projection": (length, DIMENSIONS),
            "words": (WORDS, DIMENSIONS),
        }
        if any(np.shape(arrays.get(f"vlad/{name}", ())) != shape for name, shape in shapes.items()):
            raise VlocError("the map's vocabulary is damaged")
        return Vocabulary(*(arrays[f"vlad/{name}"].astype(np.float32) for name in shapes))

    def arrays(self) -> dict[str, np.ndarray]:
        projection = self.projection.astype(np.float16)
        return {"vlad/mean": self.mean, "vlad/projection": projection, "vlad/words": self.words}

    def signature(self, descriptors: np.ndarray) -> np.ndarray:
        """int8."""
        return np.asarray(self.aggregate(descriptors @ self.projection), np.int8)

    def aggregate(self, projected: np.ndarray) -> np.ndarray:
        """Signatures in floats, of one image's descriptors times `projection` or of a stack of such.

        Each word's sum has the same length, so that a repeated pattern counts once.
        """
        kept = memory_of(projected).kept
        sums, _ = residual_sums(unit(projected - kept(self._centre)), kept(self.words))
        return (unit(sums) * 127).round().reshape(*sums.shape[:-2], SIGNATURE_LENGTH)

    @cached_property
    def _centre(self) -> np.ndarray:
        return np.asarray(self.mean @ self.projection)
