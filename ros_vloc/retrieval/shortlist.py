"""Partners by descriptors' principal components: a quarter of the work, and as good on an easy frame."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ros_vloc.features.memory import HOST
from ros_vloc.features.nearest import Partners
from ros_vloc.features.types import unit
from ros_vloc.retrieval.layout import STRONGEST, Sketch
from ros_vloc.retrieval.vlad import Vocabulary
from ros_vloc.store.reader import CACHED_KEYFRAMES, Map


class Shortlist:
    def __init__(self, map_: Map, vocabulary: Vocabulary) -> None:
        self._map, self._projection = map_, vocabulary.projection
        self._centre = vocabulary.mean @ self._projection
        # Whitening suits signatures, but makes single descriptors noisier.
        self._unwhitening = 1 / np.linalg.norm(self._projection, axis=0)
        self._of_keyframe = lru_cache(CACHED_KEYFRAMES)(self._read)

    def partners(self, sketch: Sketch, keyframes: Sequence[int]) -> list[Partners]:
        ids = [self._map.keyframe(index).landmarks.ids[:STRONGEST] for index in keyframes]
        blocks = [self._of_keyframe(index) for index in keyframes]
        return HOST.partners(blocks, self._shortened(sketch.projected), 0, ids)

    def _read(self, index: int) -> np.ndarray:
        descriptors = self._map.keyframe(index).landmarks.descriptors[:STRONGEST]
        return self._shortened(descriptors @ self._projection)

    def _shortened(self, projected: np.ndarray) -> np.ndarray:
        return unit((projected[:STRONGEST] - self._centre) * self._unwhitening)
