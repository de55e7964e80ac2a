"""Keypoints paired with landmarks: by their looks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ros_vloc.compiled import compiled
from ros_vloc.features.memory import memory_of
from ros_vloc.features.method import Method
from ros_vloc.features.nearest import Partners, distinct
from ros_vloc.features.views import QueryFeatures
from ros_vloc.geometry.pnp import Correspondences, row_numbers
from ros_vloc.retrieval.layout import STRONGEST, agreement, positions_in
from ros_vloc.store.records import MapKeyframe

#: A clear match's distance is under this share of the runner-up's. Short descriptors' scatter more.
RATIO, SHORTLIST_RATIO = 0.9, 0.85
#: A match that is not clear may be this much less alike.
LENIENCE = 0.1
#: It is kept if it agrees with the rest this share as well as any does.
AGREEING_SHARE = 0.2
#: A match that was chosen by its context is often a neighbour of the right keypoint.
CONTEXTUAL_SIGMAS = 2.0
#: The picture's longer side in spots, within which two keypoints are one, and in cells, within
#: which matches are taken to err together.
SPOTS, CELLS = 256, 6


@compiled
def squares_of(positions: np.ndarray, count: int) -> np.ndarray:
    """Which square of a `count` by `count` grid each position, from 0 to 1, is in."""
    squares = np.empty(len(positions), np.int64)
    for row in range(len(positions)):
        x, y = int(positions[row, 0] * count), int(positions[row, 1] * count)
        squares[row] = min(max(y, 0), count - 1) * count + min(max(x, 0), count - 1)
    return squares


@dataclass(frozen=True, eq=False)
class Matches:
    """Never changed once made. A keypoint is known by where it is, so passes at any scale can be joined."""

    #: (N, 2) in the frame's pixels, over its longer side.
    positions: np.ndarray
    landmark_ids: np.ndarray
    #: The keyframe that each match came through.
    keyframes: np.ndarray
    #: Which were chosen for agreeing with others, as a learned matcher's are. False ones agree too.
    contextual: np.ndarray
    seen: Correspondences

    @staticmethod
    def of(
        query: QueryFeatures,
        keyframes: Sequence[MapKeyframe],
        pairs: Sequence[np.ndarray],
        contextual: np.ndarray | bool = False,
    ) -> Matches:
        """Each keyframe's `pairs` are rows of its landmarks and of the query."""
        chosen = [(each.landmarks, rows[:, 0]) for each, rows in zip(keyframes, pairs, strict=True)]
        ids, points, covariances = (
            np.concatenate([getattr(owner, name).take(rows, axis=0) for owner, rows in chosen])
            for name in ("ids", "points", "covariances")
        )
        keypoints = np.concatenate(pairs)[:, 1]
        rays, positions = (each.take(keypoints, axis=0) for each in (query.rays, query.positions))
        sigmas = query.pixel_sizes[keypoints] * np.where(contextual, CONTEXTUAL_SIGMAS, 1)
        seen = Correspondences(rays, sigmas, points, covariances)
        sources = np.repeat([each.index for each in keyframes], [*map(len, pairs)])
        return Matches(
            positions, ids.astype(np.int64), sources, np.full(len(ids), contextual), seen
        )

    @staticmethod
    def concatenated(parts: Sequence[Matches]) -> Matches:
        def join(owners: Sequence[object], *names: str) -> list[np.ndarray]:
            return [np.concatenate([getattr(owner, name) for owner in owners]) for name in names]

        seen = join([part.seen for part in parts], "rays", "sigmas", "points", "covariances")
        positions, ids, keyframes, contextual = join(
            parts, "positions", "landmark_ids", "keyframes", "contextual"
        )
        return Matches(positions, ids, keyframes, contextual, Correspondences(*seen))

    @staticmethod
    def joined(parts: Sequence[Matches]) -> Matches:
        """All the parts' matches in their order, each pairing once."""
        whole = Matches.concatenated(parts)
        across = whole.positions[:, 0].astype(np.float32).view(np.uint32)
        return whole[distinct(whole.landmark_ids << 32 | across)[1]]

    def __len__(self) -> int:
        return len(self.landmark_ids)

    def __getitem__(self, rows: np.ndarray) -> Matches:
        rows = row_numbers(rows)
        own = self.positions, self.landmark_ids, self.keyframes, self.contextual
        positions, ids, keyframes, contextual = (each.take(rows, axis=0) for each in own)
        return Matches(positions, ids, keyframes, contextual, self.seen[rows])

    @cached_property
    def claims(self) -> tuple[np.ndarray, np.ndarray]:
        """Each match's keypoint and landmark, numbered from 0."""
        return distinct(squares_of(self.positions, SPOTS))[0], distinct(self.landmark_ids)[0]

    @cached_property
    def cells(self) -> np.ndarray:
        return squares_of(self.positions, CELLS)

    def sources(self) -> list[int]:
        """The keyframes that gave these matches, most first."""
        places, is_first = distinct(self.keyframes)
        order = (-np.bincount(places)).argsort(kind="stable")
        return [*self.keyframes[is_first][order].tolist()]

    def one_to_one(self, merits: np.ndarray) -> np.ndarray:
        """The rows of positive merit, with each keypoint and each landmark once, where it is best."""
        return best_claims(*self.claims, np.ascontiguousarray(merits, float))


_NO_ROWS = np.empty(0, np.int64)
NO_MATCHES = Matches(
    np.empty((0, 2)),
    _NO_ROWS,
    _NO_ROWS,
    np.empty(0, bool),
    Correspondences(np.empty((0, 2)), np.empty(0), np.empty((0, 3)), np.empty((0, 3, 3))),
)


def match_nearest(
    query: QueryFeatures,
    keyframes: Sequence[MapKeyframe],
    least: float,
    shortlisted: Sequence[Partners] = (),
) -> tuple[Matches, list[float]]:
    """With how well each keyframe's agree on how the picture has shifted.

    They are among the `shortlisted` partners for each keyframe, if there are such.
    """
    offered = query.features.descriptors[:STRONGEST]
    memory, positions = memory_of(offered), positions_in(query.features)
    blocks = [memory.kept(each.landmarks.descriptors)[:STRONGEST] for each in keyframes]
    if every := shortlisted:
        likenesses = memory.likeness(blocks, offered, [each.pairs for each in every])
    else:
        every = memory.partners(blocks, offered, least - LENIENCE)
        likenesses = [each.best for each in every]
    chosen, are_clear, agreements = [], [], []
    for keyframe, partners, likeness in zip(keyframes, every, likenesses, strict=True):
        clear = partners.are_clear(SHORTLIST_RATIO if shortlisted else RATIO) & (likeness >= least)
        (alike,) = (likeness >= least - LENIENCE).nonzero()
        pairs, clear = partners.pairs.take(alike, axis=0), clear[alike]
        score, triangles = agreement(positions_in(keyframe.features), positions, pairs)
        (kept,) = (clear | (triangles > AGREEING_SHARE * triangles.max(initial=0))).nonzero()
        chosen.append(pairs.take(kept, axis=0))
        are_clear.append(clear[kept])
        agreements.append(score)
    return Matches.of(query, keyframes, chosen, ~np.concatenate(are_clear)), agreements


def match_learned(
    query: QueryFeatures, keyframes: Sequence[MapKeyframe], method: Method
) -> list[Matches]:
    kept = memory_of(query.features.descriptors).kept
    theirs = [replace(k.features, descriptors=kept(k.landmarks.descriptors)) for k in keyframes]
    return [
        Matches.of(query, [keyframe], [pairs[:, ::-1]], contextual=True)
        for keyframe, pairs in zip(
            keyframes, method.match_each(query.features, theirs), strict=True
        )
    ]


@compiled
def best_claims(firsts: np.ndarray, seconds: np.ndarray, merits: np.ndarray) -> np.ndarray:
    """What taking rows by merit would keep, with no sorting: each round keeps those best at both keys."""
    count = len(merits)
    is_kept, open_rows = np.zeros(count, np.bool_), np.nonzero(merits > 0)[0]
    taken, best = np.zeros((2, count), np.bool_), np.empty((2, count), np.int64)
    while len(open_rows):
        for row in open_rows[::-1]:
            best[0, firsts[row]] = best[1, seconds[row]] = row
        for row in open_rows:
            for side, key in ((0, firsts[row]), (1, seconds[row])):
                best[side, key] = row if merits[row] > merits[best[side, key]] else best[side, key]
        for row in open_rows:
            if best[0, firsts[row]] == row and best[1, seconds[row]] == row:
                is_kept[row] = taken[0, firsts[row]] = taken[1, seconds[row]] = True
        left = 0
        for row in open_rows:
            open_rows[left] = row
            left += not (taken[0, firsts[row]] | taken[1, seconds[row]])
        open_rows = open_rows[:left]
    return np.nonzero(is_kept)[0]
