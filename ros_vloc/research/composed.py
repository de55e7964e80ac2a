"""Retrieval composed with spatial modifiers (Blettery, Gouet-Brunet and De Luca).

Each modifier keeps the descriptors in some cells of the image: those that, in this map, draw
keyframes from its side. The modifiers' lists take turns, so the candidates surround the query.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ros_vloc.features.types import Features, unit
from ros_vloc.progress import Progress
from ros_vloc.research.asmk import QUERY_WORDS, STRONGEST, AsmkRetriever
from ros_vloc.retrieval.index import top
from ros_vloc.store.reader import Map
from ros_vloc.store.trained import Arrays, Part, Spec

#: Left, right, above, below, forward and backward, in the optical frame.
MODIFIERS = np.array([[-1, 0, 0], [1, 0, 0], [0, -1, 0], [0, 1, 0], [0, 0, 1], [0, 0, -1]])
GRID = 4
KEPT_CELLS = 6
TRAINING_KEYFRAMES = 300

PART = Part("composed", {"masks": Spec("?", (len(MODIFIERS), GRID * GRID))})


@dataclass(frozen=True)
class ComposedRetriever:
    masks: np.ndarray
    asmk: AsmkRetriever

    def rank(self, features: Features, count: int) -> tuple[np.ndarray, np.ndarray]:
        points, nearest = self.asmk.codebook.assign(features, QUERY_WORDS)
        lists = np.array(
            [
                self.asmk.scores(points[kept], nearest[kept])
                for kept in self.masks[:, _cells(features)]
            ]
        )
        ranked, scores = [], []
        for turn in range(min(count, lists.shape[1])):
            votes = lists[turn % len(lists)]
            ranked.append(best := votes.argmax())
            scores.append(votes[best])
            lists[:, best] = -1
        return np.array(ranked), np.array(scores)


def train(map_: Map, progress: Progress) -> Arrays:
    """Each keyframe is a query, and each cell is credited with the direction that its votes come from."""
    asmk, pulls = AsmkRetriever(map_), np.zeros((GRID * GRID, 3))
    for index in progress(
        range(0, len(map_), -(-len(map_) // TRAINING_KEYFRAMES)), "training composed"
    ):
        features, others = map_[index].own_features(), map_.neighbours(index)
        points, nearest = asmk.codebook.assign(features, QUERY_WORDS)
        directions = unit(map_.pose(index).apply_inverse(map_.positions[others]))
        cells = _cells(features) == np.arange(GRID * GRID)[:, None]
        votes = np.array([asmk.scores(points[cell], nearest[cell])[others] for cell in cells])
        shares = votes / np.maximum(votes.sum(axis=1, keepdims=True), 1e-9)
        usual = votes.sum(axis=0) / max(votes.sum(), 1e-9)
        pulls += (shares - usual) * votes.any(axis=1, keepdims=True) @ directions
    masks = np.zeros((len(MODIFIERS), GRID * GRID), bool)
    for mask, modifier in zip(masks, MODIFIERS, strict=True):
        mask[top(pulls @ modifier, KEPT_CELLS)] = True
    return {"masks": masks}


def _cells(features: Features) -> np.ndarray:
    shares = features.pixels[:STRONGEST] / features.size
    return np.asarray(np.clip(shares * GRID, 0, GRID - 1).astype(int) @ (1, GRID))
