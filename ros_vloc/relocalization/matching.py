"""Keypoints paired with landmarks: by looks alone, or by where a pose says they should be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ros_vloc.compiled import compiled
from ros_vloc.features.method import Method
from ros_vloc.features.nearest import mutual_pairs
from ros_vloc.features.views import QueryFeatures
from ros_vloc.geometry.pnp import Correspondences
from ros_vloc.geometry.pose import Pose
from ros_vloc.retrieval.layout import STRONGEST, agreement, positions_in
from ros_vloc.store.records import MapKeyframe

RATIO = 0.9
#: A match that fails that ratio is kept if it agrees with the rest this share as well as any does.
AGREEING_SHARE = 0.2
#: A landmark is sought this near its projection, and shows that the map knows what lies thrice as far.
GUIDED_PIXELS, KNOWN_REACHES = 6.0, 3.0
MAX_VIEW_CHANGE = np.radians(65)
#: The picture's longer side in spots, within which two keypoints are one, and in cells, within
#: which matches are taken to err together.
SPOTS, CELLS = 256, 6


def squares_of(positions: np.ndarray, count: int) -> np.ndarray:
    """Which square of a `count` by `count` grid each position, from 0 to 1, is in."""
    columns, rows = np.minimum(positions * count, count - 1).astype(np.int64).T
    return np.asarray(rows * count + columns)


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
        keyframe: MapKeyframe,
        pairs: np.ndarray,
        contextual: np.ndarray | bool = False,
    ) -> Matches:
        """`pairs` are rows of the keyframe's landmarks and of the query."""
        landmarks, (rows, keypoints) = keyframe.landmarks, pairs.T
        seen = Correspondences(
            query.rays[keypoints],
            query.pixel_sizes[keypoints],
            landmarks.points[rows],
            landmarks.covariances[rows],
        )
        ids, keyframes = landmarks.ids[rows].astype(np.int64), np.full(len(rows), keyframe.index)
        return Matches(
            query.positions[keypoints], ids, keyframes, np.full(len(rows), contextual), seen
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
        pairings = whole.landmark_ids << 32 | across
        return whole[_first_of_each(pairings, pairings, np.arange(len(whole)))]

    def __len__(self) -> int:
        return len(self.landmark_ids)

    def __getitem__(self, rows: np.ndarray) -> Matches:
        return Matches(
            self.positions[rows],
            self.landmark_ids[rows],
            self.keyframes[rows],
            self.contextual[rows],
            self.seen[rows],
        )

    @cached_property
    def spots(self) -> np.ndarray:
        return squares_of(self.positions, SPOTS)

    @cached_property
    def cells(self) -> np.ndarray:
        return squares_of(self.positions, CELLS)

    def sources(self) -> list[int]:
        """The keyframes that gave these matches, most first."""
        keyframes, counts = np.unique(self.keyframes, return_counts=True)
        return [int(index) for index in keyframes[np.argsort(-counts, kind="stable")]]

    def one_to_one(self, merits: np.ndarray) -> np.ndarray:
        """The rows of positive merit, best first, with each keypoint and each landmark once."""
        rows = np.flatnonzero(merits > 0)
        return _first_of_each(self.spots, self.landmark_ids, rows[np.argsort(-merits[rows])])


_NO_ROWS = np.empty(0, np.int64)
NO_MATCHES = Matches(
    np.empty((0, 2)),
    _NO_ROWS,
    _NO_ROWS,
    np.empty(0, bool),
    Correspondences(np.empty((0, 2)), np.empty(0), np.empty((0, 3)), np.empty((0, 3, 3))),
)


@dataclass(frozen=True, eq=False)
class Nearest:
    matches: Matches
    #: How well they agree on how the picture has shifted.
    agreement: float


def match_nearest(
    query: QueryFeatures, keyframes: Sequence[MapKeyframe], least: float
) -> list[Nearest]:
    """Each keyframe's matches. Neighbours share most landmarks, which are compared only once."""
    ids = [keyframe.landmarks.ids[:STRONGEST] for keyframe in keyframes]
    _, firsts, places = np.unique(np.concatenate(ids), return_index=True, return_inverse=True)
    is_first = np.zeros(len(places), bool)
    is_first[firsts] = True
    rows = (np.cumsum(is_first) - 1)[firsts[places]]
    ends = np.cumsum([len(part) for part in ids])
    parts = [slice(end - len(part), end) for part, end in zip(ids, ends, strict=True)]
    descriptors = np.concatenate(
        [
            keyframe.landmarks.descriptors[:STRONGEST][is_first[part]]
            for keyframe, part in zip(keyframes, parts, strict=True)
        ]
    )
    similarities = descriptors @ query.features.descriptors[:STRONGEST].T
    found, positions = [], positions_in(query.features)
    for keyframe, part in zip(keyframes, parts, strict=True):
        pairs, clear = mutual_pairs(similarities, least - 0.1, RATIO, rows[part])
        score, triangles = agreement(
            positions_in(keyframe.features)[pairs[:, 0]], positions[pairs[:, 1]]
        )
        clear &= similarities[rows[part][pairs[:, 0]], pairs[:, 1]] >= least
        kept = clear | (triangles > AGREEING_SHARE * triangles.max(initial=0))
        found.append(Nearest(Matches.of(query, keyframe, pairs[kept], ~clear[kept]), score))
    return found


def match_learned(
    query: QueryFeatures, keyframes: Sequence[MapKeyframe], method: Method
) -> list[Matches]:
    found = method.match_each(query.features, [keyframe.features for keyframe in keyframes])
    return [
        Matches.of(query, keyframe, pairs[:, ::-1], contextual=True)
        for keyframe, pairs in zip(keyframes, found, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class Guided:
    matches: Matches
    #: In each cell, how many keypoints have a landmark where they are, and how many of those look like it.
    expected: np.ndarray
    found: np.ndarray


def match_guided(
    query: QueryFeatures, pose: Pose, keyframes: Sequence[MapKeyframe], least: float
) -> Guided:
    """Each landmark with the likest keypoint near its projection."""
    order = np.argsort(query.rays[:, 0])
    rays, reaches = query.rays[order], GUIDED_PIXELS * query.pixel_sizes[order]
    descriptors = np.ascontiguousarray(query.features.descriptors, np.float32)
    parts, likeness, best = [], [], np.full(len(query), -np.inf)
    for keyframe in keyframes:
        landmarks = keyframe.landmarks
        local = pose.apply_inverse(landmarks.points)
        pairs, alike = _likest_nearby(
            local,
            pose.apply_inverse(keyframe.pose.translation),
            np.ascontiguousarray(landmarks.descriptors, np.float32),
            *(rays, reaches, order, descriptors, best),
        )
        parts.append(Matches.of(query, keyframe, pairs[alike > least]))
        likeness.append(alike[alike > least])
    matches = Matches.concatenated([NO_MATCHES, *parts])
    chosen = matches.one_to_one(np.concatenate([np.empty(0), *likeness]))
    cells = squares_of(query.positions, CELLS)
    expected, found = (np.bincount(cells, best > bar, CELLS**2) for bar in (-np.inf, least))
    return Guided(matches[chosen], expected, found)


@compiled
def _likest_nearby(
    local: np.ndarray,
    viewpoint: np.ndarray,
    wanted: np.ndarray,
    rays: np.ndarray,
    reaches: np.ndarray,
    order: np.ndarray,
    descriptors: np.ndarray,
    best: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`local` landmarks were mapped from `viewpoint`. `rays` are sorted by x, and `order` gives their
    descriptors' rows. `best` keeps each keypoint's greatest likeness."""
    pairs, likeness = np.zeros((len(local), 2), np.int64), np.full(len(local), -np.inf)
    widest = 0.0
    for reach in reaches:
        widest = max(widest, KNOWN_REACHES * reach)
    for row in range(len(local)):
        now = then = both = 0.0
        for i in range(3):
            now += local[row, i] ** 2
            then += (local[row, i] - viewpoint[i]) ** 2
            both += local[row, i] * (local[row, i] - viewpoint[i])
        if local[row, 2] <= 0 or both < np.cos(MAX_VIEW_CHANGE) * np.sqrt(now * then):
            continue
        x, y = local[row, 0] / local[row, 2], local[row, 1] / local[row, 2]
        low, high = 0, len(rays)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if rays[middle, 0] < x - widest else (low, middle)
        for index in range(low, len(rays)):
            if rays[index, 0] > x + widest:
                break
            apart = ((rays[index, 0] - x) ** 2 + (rays[index, 1] - y) ** 2) / reaches[index] ** 2
            if apart < KNOWN_REACHES**2:
                best[order[index]] = max(best[order[index]], -1.0)
            if apart < 1:
                keypoint, alike = order[index], np.float32(0)
                for i in range(wanted.shape[1]):
                    alike += wanted[row, i] * descriptors[keypoint, i]
                best[keypoint] = max(best[keypoint], alike)
                if alike > likeness[row]:
                    pairs[row, 0], pairs[row, 1], likeness[row] = row, keypoint, alike
    return pairs, likeness


@compiled
def _first_of_each(firsts: np.ndarray, seconds: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Those of `rows` whose two keys no earlier one that was kept has."""
    used_firsts, used_seconds = {np.int64(-1)}, {np.int64(-1)}
    kept, count = np.empty(len(rows), np.int64), 0
    for row in rows:
        if firsts[row] not in used_firsts and seconds[row] not in used_seconds:
            used_firsts.add(firsts[row])
            used_seconds.add(seconds[row])
            kept[count] = row
            count += 1
    return kept[:count]
