"""Spatial search: the keyframes nearest to where the likest ones were."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ros_vloc.features.types import Features, unit
from ros_vloc.retrieval.index import Retriever, top
from ros_vloc.store.reader import Map

AVERAGED = 5
#: One of those is an outlier beyond this many times their median distance from their middle.
OUTLYING = 2.0
MAX_TURN = np.radians(45)


@dataclass(frozen=True)
class SpatialRetriever:
    map_: Map
    visual: Retriever

    def rank(self, features: Features, count: int) -> tuple[np.ndarray, np.ndarray]:
        positions, aims = self.map_.positions, self.map_.rotations[:, :, 2]
        likest = self.visual.rank(features, AVERAGED)[0]
        strays = np.linalg.norm(positions[likest] - np.median(positions[likest], axis=0), axis=1)
        likest = likest[strays <= OUTLYING * np.median(strays)]
        distances = np.linalg.norm(positions - positions[likest].mean(axis=0), axis=1)
        turned_away = aims @ unit(aims[likest].sum(axis=0)) < np.cos(MAX_TURN)
        scores = 1 / (1 + distances) - turned_away
        best = top(scores, count)
        return best, scores[best]
