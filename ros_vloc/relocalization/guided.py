"""Keypoints paired with the landmarks that a pose says are where they are."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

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
    landmarks, order = [each.landmarks for each in keyframes], np.argsort(query.rays[:, 0])
    counts, ranges = [len(each.ids) for each in landmarks], np.full(len(query), np.inf)
    viewpoints = pose.apply_inverse(np.array([each.pose.translation for each in keyframes]))
    nearby = _nearby(
        pose.apply_inverse(np.concatenate([each.points for each in landmarks])),
        viewpoints.repeat(counts, axis=0),
        distinct(np.concatenate([each.ids for each in landmarks]).astype(np.int64))[0],
        *(query.rays[order], GUIDED_PIXELS * query.pixel_sizes[order], order, ranges),
    )
    starts = np.cumsum([0, *counts[:-1]])
    parts = np.split(nearby, np.searchsorted(nearby[:, 0], starts[1:]))
    pairs = [part - (start, 0) for part, start in zip(parts, starts, strict=True)]
    memory = memory_of(offered := query.features.descriptors)
    likeness = memory.likeness([memory.kept(k.descriptors) for k in landmarks], offered, pairs)
    alike = [own[each > least] for own, each in zip(pairs, likeness, strict=True)]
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
    order: np.ndarray,
    ranges: np.ndarray,
) -> np.ndarray:
    """Rows of the `local` landmarks, each from the first viewpoint that will do, and of keypoints in reach.

    `rays` are sorted by x, and `order` gives their keypoints' rows, for which `ranges` is filled in.
    """
    pairs, is_sought = np.empty((MOST_NEARBY * len(local), 2), np.int64), np.zeros(len(local))
    count, widest = 0, 0.0
    for reach in reaches:
        widest = max(widest, KNOWN_REACHES * reach)
    for row in range(len(local)):
        now = then = both = 0.0
        for i in range(3):
            now += local[row, i] ** 2
            then += (local[row, i] - viewpoints[row, i]) ** 2
            both += local[row, i] * (local[row, i] - viewpoints[row, i])
        turned = both < np.cos(MAX_VIEW_CHANGE) * np.sqrt(now * then)
        if local[row, 2] <= 0 or turned or is_sought[ids[row]]:
            continue
        is_sought[ids[row]], most = 1, count + MOST_NEARBY
        x, y = local[row, 0] / local[row, 2], local[row, 1] / local[row, 2]
        low, high = 0, len(rays)
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if rays[middle, 0] < x - widest else (low, middle)
        for index in range(low, len(rays)):
            if rays[index, 0] > x + widest:
                break
            apart, reach = (rays[index, 0] - x) ** 2 + (rays[index, 1] - y) ** 2, reaches[index]
            if apart < (KNOWN_REACHES * reach) ** 2:
                ranges[order[index]] = min(ranges[order[index]], np.sqrt(now))
                if apart < reach**2 and count < most:
                    pairs[count, 0], pairs[count, 1], count = row, order[index], count + 1
    return pairs[:count]
