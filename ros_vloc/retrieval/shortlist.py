"""Partners by descriptors' principal components: a quarter of the work, and as good on an easy frame."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ros_vloc.features.memory import LinearMap
from ros_vloc.features.nearest import Partners, partners_among
from ros_vloc.features.types import unit
from ros_vloc.retrieval.layout import STRONGEST, Sketch
from ros_vloc.store.reader import CACHED_KEYFRAMES, Map


class Shortlist:
    def __init__(self, map_: Map, project: LinearMap, mean: np.ndarray) -> None:
        """By VLAD's projection, and the `mean` descriptor that it is about."""
        self._map, self._project, self._centre = map_, project, mean @ project.matrix
        # Whitening suits signatures, but makes single descriptors noisier.
        self._unwhitening = 1 / np.linalg.norm(project.matrix, axis=0)
        self._of_keyframe = lru_cache(CACHED_KEYFRAMES)(self._read)

    def partners(self, sketch: Sketch, keyframes: Sequence[int]) -> list[Partners]:
        blocks = [self._of_keyframe(index) for index in keyframes]
        return partners_among(blocks, self._shortened(sketch.projected), 0)

    def _read(self, index: int) -> np.ndarray:
        descriptors = self._map.keyframe(index).landmarks.descriptors[:STRONGEST]
        return self._shortened(self._project(descriptors))

    def _shortened(self, projected: np.ndarray) -> np.ndarray:
        return unit((projected[:STRONGEST] - self._centre) * self._unwhitening)
