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
from ros_vloc.features.memory import LinearMap, memory_of
from ros_vloc.features.types import Features, unit
from ros_vloc.store.reader import CACHED_KEYFRAMES, Map

STRONGEST = 400
#: Two matches agree if their shifts differ by under this share of the picture, plus this share of
#: the way between them, which leaves room for some turn, zoom and parallax.
SLACK, STRETCH = 0.015, 0.25
_EVEN_BYTES, _EACH_PAIR = np.uint64(0x00FF00FF00FF00FF), np.uint64(0x0001000100010001)


def agreement(
    first: np.ndarray, second: np.ndarray, pairs: np.ndarray | None = None
) -> tuple[float, np.ndarray]:
    """Of matches between these positions: about how many in a hundred agree, and how well each does.

    `pairs` are the rows that match, if those are not the same in both.
    """
    pairs = np.arange(len(first)).repeat(2).reshape(-1, 2) if pairs is None else pairs
    first, second = (np.ascontiguousarray(each, np.float32) for each in (first, second))
    total, triangles = _triangles(first, second, np.ascontiguousarray(pairs))
    return (100**2 * total / max(len(pairs), 20) ** 2) ** (1 / 3), triangles


def positions_in(features: Features) -> np.ndarray:
    return np.asarray(features.pixels[:STRONGEST] / max(features.size))


class Sketch(NamedTuple):
    """A picture's keypoints as shares of its longer side, and their descriptors times VLAD's projection."""

    positions: np.ndarray
    projected: np.ndarray


class LayoutRanker:
    def __init__(self, map_: Map, project: LinearMap) -> None:
        self._map, self._project = map_, project
        self._of_keyframe = lru_cache(2 * CACHED_KEYFRAMES)(self._read)

    def scores(self, sketch: Sketch, keyframes: Sequence[int]) -> np.ndarray:
        memory, theirs = memory_of(sketch.projected), [*map(self._of_keyframe, keyframes)]
        wanted = [memory.kept(each.projected) for each in theirs]
        found = memory.partners(wanted, _without_light(sketch.projected), 0.01)
        return np.array(
            [
                agreement(each.positions, sketch.positions, pairs)[0]
                for each, (pairs, *_) in zip(theirs, found, strict=True)
            ]
        )

    def _read(self, index: int) -> Sketch:
        features = self._map.keyframe(index).features[:STRONGEST]
        projected = _without_light(self._project(features.descriptors))
        return Sketch(positions_in(features), projected)


def _without_light(projected: np.ndarray) -> np.ndarray:
    """What all of a picture's descriptors share is mostly its light."""
    strongest = projected[:STRONGEST]
    return unit(strongest - strongest.sum(axis=0) / max(len(strongest), 1))


@compiled
def _triangles(
    first: np.ndarray, second: np.ndarray, pairs: np.ndarray
) -> tuple[float, np.ndarray]:
    """In all and for each match, the ordered pairs of others that agree with it and with each other."""
    count = len(pairs)
    table = np.empty((4, count), np.float32)
    for i in range(count):
        for axis in range(2):
            table[axis, i] = first[pairs[i, 0], axis]
            table[2 + axis, i] = table[axis, i] - second[pairs[i, 1], axis]
    x, y, u, v = table[0], table[1], table[2], table[3]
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
    return triangles.sum(), triangles
