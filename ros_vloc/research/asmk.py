"""Aggregated selective match kernels (Tolias, Avrithis and Jégou, 2013), over an inverted file."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ros_vloc.features.types import Features, unit
from ros_vloc.progress import Progress
from ros_vloc.retrieval.index import sample_descriptors, top
from ros_vloc.retrieval.vlad import learn_words, whitening, word_affinities
from ros_vloc.store.reader import Map
from ros_vloc.store.trained import Arrays, Part, Spec

BITS = 128
MAX_WORDS = 1024
STRONGEST = 500
#: A query's descriptor is tried under this many words; a keyframe's is filed under one.
QUERY_WORDS = 3
#: By the number of bits that differ: only a close match of two words counts for much.
_SELECTIVITY = np.maximum(1 - 2 * np.arange(BITS + 1) / BITS, 0) ** 3
_BIT_COUNTS = (
    np.unpackbits(np.arange(1 << 16, dtype=np.uint16).view(np.uint8))
    .reshape(-1, 16)
    .sum(axis=1, dtype=np.uint8)
)

PART = Part(
    "asmk",
    {
        "mean": Spec("<f4", ("length",)),
        "projection": Spec("<f4", ("length", BITS)),
        "words": Spec("<f2", ("words", BITS)),
        "entry_words": Spec("<u2", ("entries",), below="words"),
        "entry_keyframes": Spec("<u2", ("entries",), below="keyframes"),
        "entry_codes": Spec("<u2", ("entries", BITS // 16)),
    },
)


@dataclass(frozen=True)
class Codebook:
    mean: np.ndarray
    projection: np.ndarray
    words: np.ndarray

    def assign(self, features: Features, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The strongest descriptors, reduced, and the `count` nearest words of each."""
        points = unit((features.descriptors[:STRONGEST] - self.mean) @ self.projection)
        affinities, nearest = word_affinities(points, self.words), []
        for _ in range(count):
            nearest.append(affinities.argmax(axis=1))
            affinities[np.arange(len(points)), nearest[-1]] = -np.inf
        return points, np.transpose(nearest)

    def encode(self, points: np.ndarray, nearest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The words in use, and the signs of each one's summed residuals."""
        used, rows, counts = np.unique(nearest.ravel(), return_inverse=True, return_counts=True)
        owners = np.repeat(np.arange(len(points)), nearest.shape[1])
        members = sparse.csr_matrix(
            (np.ones(len(rows), np.float32), (rows, owners)), (len(used), len(points))
        )
        residuals = members @ points - counts[:, None] * self.words[used]
        return used, np.packbits(residuals > 0, axis=1).view("<u2")


class AsmkRetriever:
    def __init__(self, map_: Map) -> None:
        arrays = PART.read(map_)
        self.codebook = Codebook(arrays["mean"], arrays["projection"], arrays["words"])
        order = np.argsort(arrays["entry_words"], kind="stable")
        self._keyframes, self._codes = (
            arrays["entry_keyframes"][order],
            arrays["entry_codes"][order],
        )
        self._counts = np.bincount(arrays["entry_words"], minlength=len(arrays["words"]))
        self._starts = np.cumsum(self._counts) - self._counts
        self._norms = np.sqrt(np.maximum(np.bincount(self._keyframes, minlength=len(map_)), 1))

    def rank(self, features: Features, count: int) -> tuple[np.ndarray, np.ndarray]:
        scores = self.scores(*self.codebook.assign(features, QUERY_WORDS))
        best = top(scores, count)
        return best, scores[best]

    def scores(self, points: np.ndarray, nearest: np.ndarray) -> np.ndarray:
        """Every keyframe's, for descriptors as `Codebook.assign` gives them."""
        words, codes = self.codebook.encode(points, nearest)
        counts = self._counts[words]
        entries = np.repeat(self._starts[words] - np.cumsum(counts) + counts, counts) + np.arange(
            counts.sum()
        )
        differing = _BIT_COUNTS[self._codes[entries] ^ np.repeat(codes, counts, axis=0)].sum(axis=1)
        votes = np.bincount(self._keyframes[entries], _SELECTIVITY[differing], len(self._norms))
        return np.asarray(votes / self._norms / np.sqrt(max(len(words), 1)))


def train(map_: Map, progress: Progress) -> Arrays:
    sample = sample_descriptors(lambda index: map_[index].own_features(), len(map_))
    mean, projection = whitening(sample, BITS)
    words = learn_words(
        unit((sample - mean) @ projection), int(np.clip(len(sample) // 20, QUERY_WORDS, MAX_WORDS))
    )
    # Rounded as they will be stored, or the residuals would be of other words than a query's.
    codebook = Codebook(mean, projection, words.astype(np.float16).astype(np.float32))
    entries = [
        codebook.encode(*codebook.assign(map_[index].own_features(), 1))
        for index in progress(range(len(map_)), "training asmk")
    ]
    return vars(codebook) | {
        "entry_words": np.concatenate([words for words, _ in entries]),
        "entry_keyframes": np.repeat(np.arange(len(map_)), [len(words) for words, _ in entries]),
        "entry_codes": np.concatenate([codes for _, codes in entries]),
    }
