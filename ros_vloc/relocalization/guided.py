"""Keypoints paired with the landmarks that a pose says are where they are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from ros_vloc.compiled import compiled
from ros_vloc.features.memory import memory_of
from ros_vloc.features.nearest import distinct
from ros_vloc.features.views import QueryFeatures
from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization.matching import CELLS, NO_MATCHES, Matches, squares_of
from ros_vloc.store.records import MapKeyframe

#: A landmark is sought this near its projection, and shows that the map knows what lies thrice as far.
GUIDED_PIXELS, KNOWN_REACHES = 6.0, 3.0
MAX_VIEW_CHANGE = np.radians(65)
#: No landmark is compared with more keypoints than this.
MOST_NEARBY = 8
_GRID = 48


@dataclass(frozen=True, eq=False)
class Guided:
    matches: Matches
    #: The positions of the keypoints that have a landmark where they are, and which look like it.
    known: np.ndarray
    is_found: np.ndarray
    #: How far away the nearest of each one's landmarks is.
    ranges: np.ndarray

    @cached_property
    def cells(self) -> np.ndarray:
        return squares_of(self.known, CELLS)

    @cached_property
    def expected(self) -> np.ndarray:
        """How many of those each cell has."""
        return np.bincount(self.cells, minlength=CELLS**2)

    @cached_property
    def found(self) -> np.ndarray:
        return np.bincount(self.cells, self.is_found, CELLS**2)


def match_guided(
    query: QueryFeatures, pose: Pose, keyframes: Sequence[MapKeyframe], least: float
) -> Guided:
    """Each landmark with the likest keypoint near its projection."""
    if not keyframes:
        return Guided(NO_MATCHES, np.empty((0, 2)), np.empty(0, bool), np.empty(0))
    landmarks = [each.landmarks for each in keyframes]
    counts, ranges = [len(each.ids) for each in landmarks], np.full(len(query), np.inf)
    viewpoints = pose.apply_inverse(np.array([each.pose.translation for each in keyframes]))
    nearby = _nearby(
        pose.apply_inverse(np.concatenate([each.points for each in landmarks])),
        viewpoints.repeat(counts, axis=0),
        distinct(np.concatenate([each.ids for each in landmarks], dtype=np.int64))[0],
        np.ascontiguousarray(query.rays),
        GUIDED_PIXELS * query.pixel_sizes,
        ranges,
    )
    starts = [0, *accumulate(counts)]
    parts = pairwise(nearby[:, 0].searchsorted(starts).tolist())
    pairs = [nearby[a:b] - (start, 0) for (a, b), start in zip(parts, starts, strict=False)]
    memory = memory_of(offered := query.features.descriptors)
    likeness = memory.likeness([memory.kept(k.descriptors) for k in landmarks], offered, pairs)
    alike = [own.compress(each > least, axis=0) for own, each in zip(pairs, likeness, strict=True)]
    matches, merits = Matches.of(query, keyframes, alike), np.concatenate(likeness)
    is_known, is_found = np.isfinite(ranges), np.zeros(len(query), bool)
    is_found[nearby[merits > least, 1]] = True
    chosen = matches[matches.one_to_one(merits[merits > least])]
    return Guided(chosen, query.positions[is_known], is_found[is_known], ranges[is_known])


@compiled
def _nearby(
    local: np.ndarray,
    viewpoints: np.ndarray,
    ids: np.ndarray,
    rays: np.ndarray,
    reaches: np.ndarray,
    ranges: np.ndarray,
) -> np.ndarray:
    """Rows of the `local` landmarks, each from the first viewpoint that will do, and of keypoints in reach.

    Fills in the keypoints' `ranges`.
    """
    # Each square of a grid over the rays lists the keypoints that reach into it.
    edge = 1e-9
    for index in range(len(rays)):
        edge = max(edge, abs(rays[index, 0]), abs(rays[index, 1]))
    heads, links = np.full((_GRID, _GRID), -1), [(-1, -1)]
    for index in range(len(rays)):
        x, y, far = rays[index, 0], rays[index, 1], KNOWN_REACHES * reaches[index]
        for down in range(_square(y - far, edge), _square(y + far, edge) + 1):
            for across in range(_square(x - far, edge), _square(x + far, edge) + 1):
                links.append((index, heads[down, across]))
                heads[down, across] = len(links) - 1

    pairs, is_sought = np.empty((MOST_NEARBY * len(local), 2), np.int64), np.zeros(len(local))
    count = 0
    for row in range(len(local)):
        now = then = both = 0.0
        for i in range(3):
            now += local[row, i] ** 2
            then += (local[row, i] - viewpoints[row, i]) ** 2
            both += local[row, i] * (local[row, i] - viewpoints[row, i])
        turned = both < np.cos(MAX_VIEW_CHANGE) * np.sqrt(now * then)
        if not local[row, 2] > 0 or turned or is_sought[ids[row]]:
            continue
        is_sought[ids[row]], most = 1, count + MOST_NEARBY
        x, y = local[row, 0] / local[row, 2], local[row, 1] / local[row, 2]
        link = heads[_square(y, edge), _square(x, edge)]
        while link >= 0:
            index, link = links[link]
            apart, reach = (rays[index, 0] - x) ** 2 + (rays[index, 1] - y) ** 2, reaches[index]
            if apart < (KNOWN_REACHES * reach) ** 2:
                ranges[index] = min(ranges[index], np.sqrt(now))
                if apart < reach**2 and count < most:
                    pairs[count, 0], pairs[count, 1], count = row, index, count + 1
    return pairs[:count]


@compiled
def _square(ray: float, edge: float) -> int:
    """Along one axis of the grid. The outer squares take all beyond the `edge`, and NaN."""
    place = (ray / edge + 1) * _GRID / 2
    return int(min(place, _GRID - 1)) if place > 0 else 0
