"""SuperGlue and LightGlue as matchers: which keypoints they see, and in what batches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from ros_vloc.features.learned import Definition, LearnedExtractor, as_input
from ros_vloc.features.memory import memory_of
from ros_vloc.features.pattern import dead_leaves
from ros_vloc.features.products import products_of
from ros_vloc.features.types import Features
from ros_vloc.runtime.graph import Arrays, Graph, Network, Runtime

#: A matcher sees only so many of each image's keypoints: its time grows faster than their number.
MATCHER_KEYPOINTS = 512
#: A CPU also has engines for fewer. Only with fixed sizes does OpenVINO gain from integers.
CPU_SLOTS = (192, 320, MATCHER_KEYPOINTS)
#: An engine will do if it holds this share of the geometric mean of the two images' counts.
ROOM = 0.8
#: A GPU also has an engine for this many pairs at once.
GPU_BATCH = 4
_SHARPNESS = 15.0


class LearnedMatcher:
    def __init__(
        self, definition: Definition, extractor: LearnedExtractor, runtime: Runtime
    ) -> None:
        self._definition, self._extractor, self._runtime = definition, extractor, runtime
        self._slots = (MATCHER_KEYPOINTS,) if runtime.place else CPU_SLOTS
        self._batch = GPU_BATCH if runtime.place else 1
        self._networks: dict[tuple[int, int], Network] = {}
        self._views: dict[tuple[int, int], Features] = {}

    def __call__(self, first: Features, second: Features) -> np.ndarray:
        return self.each(first, [second])[0]

    def each(self, first: Features, seconds: Sequence[Features]) -> list[np.ndarray]:
        """The matches with each of `seconds`, in as few runs as suit the runtime."""
        found = [np.empty((0, 2), int) for _ in seconds]
        waiting = [index for index, second in enumerate(seconds) if len(first) and len(second)]
        while waiting:
            batch = self._batch if 2 * len(waiting) > self._batch else 1
            taken, waiting = waiting[:batch], waiting[batch:]
            matched = self._match(first, [seconds[index] for index in taken], batch)
            for index, pairs in zip(taken, matched, strict=True):
                found[index] = pairs
        return found

    def prepare(self) -> None:
        """Load every engine now, so that no frame waits for one."""
        for slots in self._slots:
            for batch in {1, self._batch}:
                self._network(slots, batch)

    def graph(self, slots: int = MATCHER_KEYPOINTS, batch: int = 1) -> Graph:
        layers = None if self._runtime.place else self._definition.cpu_layers
        arguments = {"layers": layers} if layers else {}
        return Graph(
            name=f"{self._definition.name}-{batch}x{slots}",
            fingerprint=f"{self._definition.fingerprint}{arguments}",
            inputs=("points", "descriptors"),
            outputs=("partners", "probabilities"),
            build=lambda half: self._definition.build(half, **arguments),
            sample=partial(self._sample, slots, batch),
            agreement=self._agreement,
            quantisable=self._definition.quantisable,
            holds_pixels=False,
        )

    def _network(self, slots: int, batch: int) -> Network:
        if (slots, batch) not in self._networks:
            self._networks[slots, batch] = self._runtime.load(self.graph(slots, batch))
        return self._networks[slots, batch]

    def _match(self, first: Features, seconds: Sequence[Features], batch: int) -> list[np.ndarray]:
        counts = (min(count, MATCHER_KEYPOINTS) for count in (len(first), max(map(len, seconds))))
        needed = ROOM * math.sqrt(math.prod(counts))
        slots = next(slots for slots in self._slots if slots >= needed)
        if not self._runtime.place:  # a CPU takes one pair at a time
            own, other = _likeliest(first, seconds[0], slots)
            (found,) = self._run([(first[own], seconds[0][other])], slots, 1)
            return [np.stack([own[found[:, 0]], other[found[:, 1]]], axis=1)]
        return self._run([(first[:slots], second[:slots]) for second in seconds], slots, batch)

    def _run(
        self, pairs: Sequence[tuple[Features, Features]], slots: int, batch: int
    ) -> list[np.ndarray]:
        outputs = self._network(slots, batch)(_pack(pairs, slots, batch))
        return self._matches(memory_of(outputs[0]).get(*outputs))[: len(pairs)]

    def _matches(self, outputs: Arrays) -> list[np.ndarray]:
        partners, probabilities = outputs
        sure = map(np.flatnonzero, probabilities > self._definition.threshold)
        return [
            np.stack([rows, columns[rows].astype(int)], axis=1)
            for rows, columns in zip(sure, partners, strict=True)
        ]

    def _sample(self, slots: int, batch: int, seed: int) -> Arrays:
        """A picture paired with turned copies, with few enough keypoints to leave padding."""
        first, *seconds = (self._view(seed, turn)[: slots - 10] for turn in range(1 + batch))
        return _pack([(first, second) for second in seconds], slots, batch)

    def _view(self, seed: int, turn: int) -> Features:
        """Torch's features, which every engine's building and checking share."""
        from ros_vloc.runtime.torch_runtime import TorchRuntime

        if (seed, turn) not in self._views:
            size = 352, 256
            image = dead_leaves(*size, seed)
            if turn:
                warp = cv2.getRotationMatrix2D((190, 120), 21 - 9 * turn, 1.15)
                image = cv2.warpAffine(image, warp, size)
            outputs = TorchRuntime().load(self._extractor.graph(*size))(as_input(image))
            self._views[seed, turn] = self._extractor.features(outputs, size)
        return self._views[seed, turn]

    def _agreement(self, expected: Arrays, actual: Arrays) -> float:
        """That of the worst pair."""
        sets = ([{*map(tuple, x.tolist())} for x in self._matches(y)] for y in (expected, actual))
        return min(len(a & b) / max(1, len(a | b)) for a, b in zip(*sets, strict=True))


def _likeliest(first: Features, second: Features, slots: int) -> list[np.ndarray]:
    """The rows of each image whose descriptors have the clearest partners in the other."""
    sides = first.descriptors, second.descriptors
    if max(map(len, sides)) <= slots:
        return [np.arange(len(side)) for side in sides]
    odds = np.exp(_SHARPNESS * products_of(*sides))
    mutual = odds * (1 / odds.sum(axis=0))
    mutual *= odds * (1 / odds.sum(axis=1, keepdims=True))
    return [np.sort(np.argsort(-mutual.max(axis=axis))[:slots]) for axis in (1, 0)]


def _pack(pairs: Sequence[tuple[Features, Features]], slots: int, batch: int) -> Arrays:
    """The last pair is repeated to fill the batch."""
    images = [pairs[min(index, len(pairs) - 1)][side] for side in (0, 1) for index in range(batch)]
    points = np.zeros((len(images), slots, 4), np.float32)
    memory = memory_of(images[0].descriptors)
    descriptors = memory.zeros(len(images), slots, images[0].descriptors.shape[1])
    for index, features in enumerate(images):
        own = points[index, : len(features)]
        own[:, :2] = (features.pixels - np.divide(features.size, 2)) / max(features.size)
        own[:, 2], own[:, 3] = features.scores, 1
        descriptors[index, : len(features)] = features.descriptors
    return [memory.put(points), descriptors]
