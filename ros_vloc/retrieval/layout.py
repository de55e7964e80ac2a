"""Keyframes ranked by how alike their keypoints are laid out, which outlasts a change of light.

By night a descriptor's nearest neighbour is seldom clearly the nearest, but enough of them are
right to agree on how the picture has shifted.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ros_vloc.compiled import compiled
from ros_vloc.features.memory import memory_of
from ros_vloc.features.types import Features, unit
from ros_vloc.retrieval.vlad import Vocabulary
from ros_vloc.store.reader import CACHED_KEYFRAMES, Map

STRONGEST = 400
#: Two matches agree if their shifts differ by under this share of the picture, plus this share of
#: the way between them, which leaves room for some turn, zoom and parallax.
SLACK, STRETCH = 0.015, 0.25
_EVEN_BYTES, _EACH_PAIR = np.uint64(0x00FF00FF00FF00FF), np.uint64(0x0001000100010001)


def agreement(first: np.ndarray, second: np.ndarray) -> tuple[float, np.ndarray]:
    """Of matches between these positions: about how many in a hundred agree, and how well each does."""
    triangles = _triangles(np.ascontiguousarray(first, float), np.ascontiguousarray(second, float))
    return float(np.cbrt(100**2 * triangles.sum() / max(len(first), 20) ** 2)), triangles


def positions_in(features: Features) -> np.ndarray:
    return np.asarray(features.pixels[:STRONGEST] / max(features.size))


class Sketch(NamedTuple):
    """A picture's keypoints as shares of its longer side, and their descriptors times VLAD's projection."""

    positions: np.ndarray
    projected: np.ndarray


class LayoutRanker:
    def __init__(self, map_: Map, vocabulary: Vocabulary) -> None:
        self._map, self._projection = map_, vocabulary.projection
        self._of_keyframe = lru_cache(2 * CACHED_KEYFRAMES)(self._read)

    def scores(self, sketch: Sketch, keyframes: Sequence[int]) -> np.ndarray:
        memory, theirs = memory_of(sketch.projected), [*map(self._of_keyframe, keyframes)]
        wanted = [memory.kept(each.projected) for each in theirs]
        found = memory.partners(wanted, _without_light(sketch.projected), 0.01)
        return np.array(
            [
                agreement(each.positions[pairs[:, 0]], sketch.positions[pairs[:, 1]])[0]
                for each, (pairs, *_) in zip(theirs, found, strict=True)
            ]
        )

    def _read(self, index: int) -> Sketch:
        features = self._map.keyframe(index).features[:STRONGEST]
        projected = _without_light(features.descriptors @ self._projection)
        return Sketch(positions_in(features), projected)


def _without_light(projected: np.ndarray) -> np.ndarray:
    """What all of a picture's descriptors share is mostly its light."""
    strongest = projected[:STRONGEST]
    return unit(strongest - strongest.sum(axis=0) / max(len(strongest), 1))


@compiled
def _triangles(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each match, the ordered pairs of others that agree with it and with each other."""
    count = len(first)
    x, y = first[:, 0].astype(np.float32), first[:, 1].astype(np.float32)
    u, v = (
        (first[:, 0] - second[:, 0]).astype(np.float32),
        (first[:, 1] - second[:, 1]).astype(np.float32),
    )
    agree = np.zeros((count, (count + 31) // 32 * 32), np.uint8)
    for i in range(count):
        for j in range(count):
            apart = np.sqrt((x[i] - x[j]) ** 2 + (y[i] - y[j]) ** 2)
            limit = np.float32(SLACK) + np.float32(STRETCH) * apart
            near = (u[i] - u[j]) ** 2 + (v[i] - v[j]) ** 2 < limit * limit
            agree[i, j] = near & (apart > np.float32(SLACK))
    # Eight flags to a word: adding the words adds all eight, and one product then sums their bytes.
    words, triangles = agree.view(np.uint64), np.zeros(count)
    for i in range(count):
        for j in range(i):
            if agree[i, j]:
                total = np.uint64(0)
                for k in range(words.shape[1]):
                    total += words[i, k] & words[j, k]
                total = (total & _EVEN_BYTES) + (total >> np.uint64(8) & _EVEN_BYTES)
                shared = (total * _EACH_PAIR) >> np.uint64(48)
                triangles[i] += shared
                triangles[j] += shared
    return triangles
