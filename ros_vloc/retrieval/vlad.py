"""An image's signature: its own descriptors, aggregated over words learned from the map (VLAD)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.features.types import unit

WORDS = 32
DIMENSIONS = 64
SIGNATURE_LENGTH = WORDS * DIMENSIONS


def word_affinities(points: np.ndarray, words: np.ndarray) -> np.ndarray:
    """The larger, the nearer a point is to a word."""
    return np.asarray(points @ words.T - np.sum(words**2, axis=1) / 2)


def residual_sums(points: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each word, the sum of its points' offsets from it, and their count."""
    nearest = word_affinities(points, words).argmax(axis=1)
    members = (nearest == np.arange(len(words))[:, None]).astype(np.float32)
    counts = members.sum(axis=1, keepdims=True)
    return members @ points - counts * words, counts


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
        return {f"vlad/{name}": array for name, array in vars(self).items()}

    def reduce(self, descriptors: np.ndarray) -> np.ndarray:
        return unit((descriptors - self.mean) @ self.projection)

    def signature(self, descriptors: np.ndarray) -> np.ndarray:
        """int8. Each word's sum has the same length, so that a repeated pattern counts once."""
        sums, _ = residual_sums(self.reduce(descriptors), self.words)
        return np.asarray(np.rint(unit(sums) * 127), np.int8).ravel()
