"""Keyframes ranked by the likeness of their signatures to a query's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from ros_vloc.compiled import compiled
from ros_vloc.errors import VlocError
from ros_vloc.features.memory import memory_of
from ros_vloc.features.types import Features, unit
from ros_vloc.retrieval.vlad import SIGNATURE_LENGTH, Vocabulary, principal_axes
from ros_vloc.store.reader import Map

#: Larger maps are first searched by short sketches of their signatures.
EXHAUSTIVE_LIMIT = 2000
SKETCH_LENGTH = 192
SHORTLIST = 400
SAMPLE_IMAGES, SAMPLE_SIZE = 400, 20_000
_BLOCK = 4096


class Retriever(Protocol):
    def rank(self, features: Features, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest keyframes, best first, and their scores."""


def top(scores: np.ndarray, count: int) -> np.ndarray:
    best = (-scores).argpartition(min(count, len(scores)) - 1)[:count]
    return np.asarray(best[(-scores[best]).argsort(kind="stable")])


def sample_descriptors(features: Callable[[int], Features], count: int) -> np.ndarray:
    """The strongest descriptors of images spread through a map, to learn words from."""
    chosen = range(0, count, -(-count // SAMPLE_IMAGES))
    # Copies, since a slice would keep all its image's descriptors in memory.
    return np.concatenate(
        [features(index).descriptors[: SAMPLE_SIZE // len(chosen)].copy() for index in chosen]
    )


def index_images(
    features: Callable[[int], Features], count: int
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Learn a vocabulary; return each image's signature, and the arrays that an index needs."""
    vocabulary = Vocabulary.learn(sample_descriptors(features, count))
    signatures = np.array(
        [vocabulary.signature(features(index).descriptors) for index in range(count)]
    )
    return signatures, vocabulary.arrays() | _learn_sketch(signatures)


def _learn_sketch(signatures: np.ndarray) -> dict[str, np.ndarray]:
    if len(signatures) <= EXHAUSTIVE_LIMIT:
        return {}
    sample = unit(signatures[:: -(-len(signatures) // 10_000)].astype(np.float32))
    return {"vlad/sketch": principal_axes(sample, SKETCH_LENGTH)[0].astype(np.float16)}


def plain_index(map_: Map) -> SignatureIndex:
    return SignatureIndex.of(map_.arrays, map_.signatures, map_.kind.descriptor_length)


class SignatureIndex:
    def __init__(
        self, vocabulary: Vocabulary, signatures: np.ndarray, sketch: np.ndarray | None = None
    ) -> None:
        expected = SIGNATURE_LENGTH, SKETCH_LENGTH
        if signatures.shape[1] != SIGNATURE_LENGTH or (
            sketch is not None and sketch.shape != expected
        ):
            raise VlocError("the map's signatures are damaged")
        self.vocabulary, self._signatures = vocabulary, signatures
        self._sketch = None if sketch is None else sketch.astype(np.float32)
        blocks = (signatures[start : start + _BLOCK] for start in range(0, len(signatures), _BLOCK))
        self._rows = np.concatenate([self._shortened(block.astype("f4")) for block in blocks])

    @staticmethod
    def of(arrays: Mapping[str, np.ndarray], signatures: np.ndarray, length: int) -> SignatureIndex:
        """From a map's arrays and signatures, for descriptors of this length."""
        return SignatureIndex(
            Vocabulary.from_arrays(arrays, length), signatures, arrays.get("vlad/sketch")
        )

    def rank(self, features: Features, count: int) -> tuple[np.ndarray, np.ndarray]:
        return self.search(self.vocabulary.signature(features.descriptors), count)

    def search(self, signature: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        return self.search_each(signature[None].astype(np.float32), count)[0]

    def search_each(
        self, signatures: np.ndarray, count: int
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For a stack of signatures in floats, wherever they are."""
        memory, found = memory_of(signatures), []
        rough = self._shortened(signatures) @ memory.kept(self._rows).T
        for signature, scores in zip(*memory.get(signatures, rough), strict=True):
            keyframes = np.arange(len(self._rows))
            if self._sketch is not None:
                keyframes = top(scores, max(SHORTLIST, count))
                scores = self.likeness(signature, keyframes)
            best = top(scores, count)
            found.append((keyframes[best], scores[best]))
        return found

    def likeness(self, signature: np.ndarray, keyframes: np.ndarray) -> np.ndarray:
        rows, own = np.array(keyframes, np.int64), unit(signature.astype(np.float32))
        return _cosines(self._signatures, rows, own)

    def _shortened(self, signatures: np.ndarray) -> np.ndarray:
        if self._sketch is None:
            return unit(signatures)
        return unit(signatures @ memory_of(signatures).kept(self._sketch))


@compiled
def _cosines(signatures: np.ndarray, rows: np.ndarray, direction: np.ndarray) -> np.ndarray:
    """Straight from the int8 rows: turning them into floats first would take ten times as long."""
    cosines = np.empty(len(rows), np.float32)
    for index in range(len(rows)):
        along, squares = np.float32(0), np.float32(1e-18)
        for i in range(len(direction)):
            number = np.float32(signatures[rows[index], i])
            along, squares = along + number * direction[i], squares + number * number
        cosines[index] = along / np.sqrt(squares)
    return cosines
