"""Keypoints paired with landmarks: by looks alone, or by where a pose says they should be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from ros_vloc.features.nearest import best_of_each, mutual_nearest
from ros_vloc.features.types import Matcher, unit
from ros_vloc.features.views import QueryFeatures
from ros_vloc.geometry.camera import dehomogenise
from ros_vloc.geometry.pnp import Correspondences
from ros_vloc.geometry.pose import Pose
from ros_vloc.store.records import MapKeyframe

RATIO = 0.9
#: The noise, in a view's pixels, that matches are first judged by.
PIXEL_SIGMA = 1.0
GUIDED_PIXELS = 6
#: Nearest neighbours are sought among the strongest only; the guided search finds the rest.
STRONGEST = 400
MAX_VIEW_CHANGE = np.radians(65)


@dataclass(frozen=True)
class Matches:
    keypoints: np.ndarray
    landmark_ids: np.ndarray
    #: The keyframe that each match came through.
    keyframes: np.ndarray
    seen: Correspondences

    @staticmethod
    def of(
        query: QueryFeatures, keypoints: np.ndarray, placed: MapKeyframe, rows: np.ndarray
    ) -> Matches:
        landmarks = placed.landmarks
        seen = Correspondences(
            query.rays[keypoints],
            query.pixel_sizes[keypoints] * PIXEL_SIGMA,
            landmarks.points[rows],
            landmarks.covariances[rows],
        )
        return Matches(keypoints, landmarks.ids[rows], np.full(len(rows), placed.index), seen)

    @staticmethod
    def concatenated(parts: Sequence[Matches]) -> Matches:
        def join(name: str, owners: Sequence[object]) -> np.ndarray:
            return np.concatenate([getattr(owner, name) for owner in owners])

        seen = Correspondences(
            *(join(name, [part.seen for part in parts]) for name in vars(parts[0].seen))
        )
        keypoints, ids, keyframes = (
            join(name, parts) for name in ("keypoints", "landmark_ids", "keyframes")
        )
        return Matches(keypoints, ids, keyframes, seen)

    @staticmethod
    def joined(parts: Sequence[Matches]) -> Matches:
        """All the parts' matches, each pairing once."""
        whole = Matches.concatenated(parts)
        pairings = whole.landmark_ids.astype(np.int64) << 16 | whole.keypoints
        return whole[np.unique(pairings, return_index=True)[1]]

    def __len__(self) -> int:
        return len(self.keypoints)

    def __getitem__(self, rows: np.ndarray) -> Matches:
        return Matches(
            self.keypoints[rows], self.landmark_ids[rows], self.keyframes[rows], self.seen[rows]
        )

    def sources(self) -> list[int]:
        """The keyframes that gave these matches, most first."""
        keyframes, counts = np.unique(self.keyframes, return_counts=True)
        return [int(index) for index in keyframes[np.argsort(-counts, kind="stable")]]

    def one_to_one(self, scores: np.ndarray) -> Matches:
        rows = best_of_each(self.keypoints, scores)
        return self[rows[best_of_each(self.landmark_ids[rows], scores[rows])]]


def _distinct(
    keyframes: Sequence[MapKeyframe], most: int | None = None
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each keyframe: the rows of landmarks that no earlier one has, and where each of its
    landmarks is among all those rows. Neighbours share most landmarks, which need working on once."""
    ids = [placed.landmarks.ids[:most] for placed in keyframes]
    _, firsts, places = np.unique(np.concatenate(ids), return_index=True, return_inverse=True)
    is_first = np.zeros(len(places), bool)
    is_first[firsts] = True
    cuts = np.cumsum([len(part) for part in ids])[:-1]
    positions = (np.cumsum(is_first) - 1)[firsts[places]]
    return [np.flatnonzero(part) for part in np.split(is_first, cuts)], np.split(positions, cuts)


def match_nearest(
    query: QueryFeatures, keyframes: Sequence[MapKeyframe], least: float
) -> list[Matches]:
    """Each keyframe's matches."""
    fresh, positions = _distinct(keyframes, STRONGEST)
    descriptors = np.concatenate(
        [k.landmarks.descriptors[rows] for k, rows in zip(keyframes, fresh, strict=True)]
    )
    similarities = descriptors @ query.features.descriptors[:STRONGEST].T
    found = [mutual_nearest(similarities[rows], least, RATIO) for rows in positions]
    return [
        Matches.of(query, pairs[:, 1], k, pairs[:, 0])
        for k, pairs in zip(keyframes, found, strict=True)
    ]


def match_learned(query: QueryFeatures, placed: MapKeyframe, matcher: Matcher) -> Matches:
    pairs = matcher(query.features, placed.features)
    return Matches.of(query, pairs[:, 0], placed, pairs[:, 1])


def facing(placed: MapKeyframe, pose: Pose, points: np.ndarray, angle: float) -> np.ndarray:
    """Which points a camera at `pose` sees from within `angle` of how the keyframe saw them."""
    now, then = unit(points - pose.translation), unit(points - placed.pose.translation)
    return np.asarray(np.einsum("ij,ij->i", now, then) > np.cos(angle))


def match_guided(
    query: QueryFeatures, pose: Pose, keyframes: Sequence[MapKeyframe], least: float
) -> Matches:
    """Each landmark with the likest keypoint near its projection."""
    tree, radius = cKDTree(query.rays), GUIDED_PIXELS * query.pixel_sizes
    parts, scores = [], []
    for placed, fresh in zip(keyframes, _distinct(keyframes)[0], strict=True):
        points = placed.landmarks.points[fresh]
        usable = np.flatnonzero(facing(placed, pose, points, MAX_VIEW_CHANGE))
        distances, near = tree.query(
            dehomogenise(pose.apply_inverse(points[usable])), 2, distance_upper_bound=radius.max()
        )
        rows, rank = np.nonzero(distances < radius[np.minimum(near, len(radius) - 1)])
        keypoints, rows = near[rows, rank], fresh[usable[rows]]
        alike = np.einsum(
            "ij,ij->i", query.features.descriptors[keypoints], placed.landmarks.descriptors[rows]
        )
        parts.append(Matches.of(query, keypoints[alike > least], placed, rows[alike > least]))
        scores.append(alike[alike > least])
    return Matches.concatenated(parts).one_to_one(np.concatenate(scores))
