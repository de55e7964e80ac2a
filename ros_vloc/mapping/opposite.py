"""Ties between passes that face opposite ways.

Their pictures have too little in common to match as pairs. But each pass has placed landmarks on
the same walls and floor, so a stretch of one is aligned with the other's in space.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from ros_vloc.errors import VlocError
from ros_vloc.features.method import Kind, load_method
from ros_vloc.features.steering import Steering
from ros_vloc.features.types import unit
from ros_vloc.geometry.pose import Pose, covariance_at_offset, skew
from ros_vloc.mapping.loops import (
    MIN_INLIERS,
    Link,
    agrees_with_given,
    possible_drift,
    slack,
)
from ros_vloc.mapping.matching import GUIDED_LENIENCE, Pair
from ros_vloc.mapping.scene import Poses, Scene
from ros_vloc.mapping.tracks import Tracks
from ros_vloc.runtime.openvino_runtime import OpenVinoRuntime

#: Two keyframes face opposite ways if the cosine between their views is under this.
OPPOSED = -0.3
#: Lengths are shares of the distance to the scene. A stretch is this long, or has so many keyframes.
STRETCH, MOST_IN_STRETCH = 1.0, 12
#: One keyframe stands for all whose landmarks centre in a cell of this size. If drift leaves more
#: than so many to search, a double might go unnoticed among them, and no tie is sought.
CELL, MOST_SEARCHED = 0.1, 100
#: A landmark is used if its sigma, for a pixel of noise, is under this share of its depth.
SHARP = 0.08
#: A landmark is matched with all that are within this of its likest, so that repeats show as rivals.
CONTENDER_MARGIN, MOST_MATCHES = 0.03, 1500
#: Two matches ask for the same shift if they differ by this length, plus this turn about each other.
SHIFT_SLACK, TURN_SLACK = 0.04, 0.1
WIDTHS, INLIER_SIGMAS, RIVAL_SIGMAS = (10.0, 5.0, 3.0, 2.0, 2.0), 3.0, 6.0
#: The best other alignment may have this share of the inliers.
RIVAL_SHARE = 1 / 3


def opposite_links(
    scene: Scene, poses: Poses, tracks: Tracks, distance: float, kind: Kind
) -> list[Link]:
    """`poses` are the best so far. Each tie says where to seek the next, so that they work their way
    back from where the robot turned round, however far the passes part."""
    passes, links = _Passes(scene, poses, tracks, distance, kind), []
    for run in scene.runs:
        last: _Tie | None = None
        for stretch in _stretches(scene, run[~scene.anchored[run]], distance):
            for guide in (last, None) if last else (None,):
                if found := passes.tie(stretch, guide):
                    links.append((last := found).link)
                    break
    # One alone may be of a thing that was moved between the passes.
    return links if len(links) > 1 else []


def _stretches(scene: Scene, run: np.ndarray, distance: float) -> Iterator[np.ndarray]:
    """The latest first."""
    end = len(run)
    for start in reversed(range(len(run))):
        way = scene.travelled_between(run[start], run[end - 1])
        if not start or way > STRETCH * distance or end - start == MOST_IN_STRETCH:
            yield run[start:end]
            end = start


@cache
def _upside_down(kind: Kind) -> np.ndarray | None:
    """What half a turn does to descriptors, as the floor and the ceiling are seen so on the way back."""
    with suppress(VlocError, ImportError):  # a map can be finished where the weights are missing
        if not kind.survives_turning:
            return Steering(load_method(kind.name, OpenVinoRuntime())).steerer(180, mirrored=False)
    return None


@dataclass(frozen=True)
class _Tie:
    link: Link
    #: Takes what the later pass placed to where the earlier one did.
    motion: Pose


@dataclass(frozen=True)
class _Matches:
    """Between the landmarks of an earlier pass and a later one."""

    ids: np.ndarray
    earlier: np.ndarray
    later: np.ndarray
    #: Turns their difference into sigmas.
    whitening: np.ndarray

    def errors(self, motion: Pose) -> np.ndarray:
        return np.asarray(
            np.einsum("nij,nj->ni", self.whitening, motion.apply(self.later) - self.earlier)
        )

    def within(self, motion: Pose, sigmas: float) -> np.ndarray:
        return np.asarray(np.linalg.norm(self.errors(motion), axis=1) < sigmas)

    def count(self, rows: np.ndarray) -> int:
        return min(len(np.unique(side)) for side in self.ids[rows].T)

    def aligned(self, rows: np.ndarray, start: Pose, distance: float) -> Pose:
        """The motion that most of these rows ask for. It turns about as `start` does."""
        earlier = self.earlier[rows]
        shifts = earlier - start.apply(self.later[rows])
        alike = cdist(shifts, shifts) < SHIFT_SLACK * distance + TURN_SLACK * cdist(
            earlier, earlier
        )
        chosen = alike[alike.sum(axis=1).argmax()]
        motion = Pose(translation=np.median(shifts[chosen], axis=0)) @ start
        rows, pivot = np.flatnonzero(rows)[chosen], earlier[chosen].mean(axis=0)
        for width in WIDTHS:
            information, gradient = self.normal_equations(rows, motion, pivot, width)
            step = -np.linalg.lstsq(information, gradient, rcond=None)[0]
            motion = Pose(translation=pivot).moved(step) @ Pose(translation=-pivot) @ motion
        return motion

    def normal_equations(
        self, rows: np.ndarray, motion: Pose, pivot: np.ndarray, width: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Of a step about the pivot, under a Cauchy loss."""
        errors, whitening = self.errors(motion)[rows], self.whitening[rows]
        turning = -whitening @ skew(motion.apply(self.later[rows]) - pivot)
        terms = np.concatenate([whitening, turning, errors[:, :, None]], axis=2)
        terms /= np.sqrt(1 + np.sum(errors**2, axis=1) / width**2)[:, None, None]
        products = terms.reshape(-1, 7).T @ terms.reshape(-1, 7)
        return products[:6, :6], products[:6, 6]


class _Passes:
    def __init__(
        self, scene: Scene, poses: Poses, tracks: Tracks, distance: float, kind: Kind
    ) -> None:
        self._kind = kind
        self._scene, self._poses, self._tracks, self._distance = scene, poses, tracks, distance
        self._covariances = tracks.covariances(scene, poses, 1.0)
        sharp = tracks.are_sharp(scene, poses, self._covariances, SHARP)
        self._landmark_of = tracks.landmark_of(scene)
        self._landmark_of[tracks.keypoints[~sharp[tracks.landmarks]]] = -1
        #: The middle of what each keyframe sees.
        self._centres = poses.positions + distance * poses.rotations[:, :, 2]
        for index in range(len(scene)):
            if len(ids := self._seen_by(index)[1]):
                self._centres[index] = np.median(tracks.points[ids], axis=0)
        self._tree = cKDTree(self._centres)

    def tie(self, stretch: np.ndarray, guide: _Tie | None) -> _Tie | None:
        start = guide.motion if guide else Pose()
        facing = self._facing(stretch, guide)
        if not 0 < len(facing) <= MOST_SEARCHED:
            return None
        matches = self._matches(stretch, facing)
        if len(matches.ids) < MIN_INLIERS:
            return None
        motion = matches.aligned(np.ones(len(matches.ids), bool), start, self._distance)
        inliers, others = (
            matches.within(motion, INLIER_SIGMAS),
            ~matches.within(motion, RIVAL_SIGMAS),
        )
        if (count := matches.count(inliers)) < MIN_INLIERS:
            return None
        if others.any():
            rival = matches.aligned(others, motion, self._distance)
            if matches.count(others & matches.within(rival, INLIER_SIGMAS)) > RIVAL_SHARE * count:
                return None
        return self._as_tie(matches, inliers, motion, guide)

    def _facing(self, stretch: np.ndarray, guide: _Tie | None) -> np.ndarray:
        """The later keyframes that may have seen the same from the other side."""
        scene, middle = self._scene, stretch[len(stretch) // 2]
        back = guide.motion.inverse() if guide else Pose()
        centre, axes = back.apply(self._centres[middle]), self._poses.rotations[:, :, 2]
        furthest = self._reach(self._way(middle, scene.runs[scene.lenses[middle]][-1:], None))[0]
        near = np.sort(self._tree.query_ball_point(centre, furthest)).astype(int)
        near = near[(near > stretch[-1]) & (scene.recordings[near] == scene.recordings[middle])]
        near = near[axes[near] @ back.rotation @ axes[middle] < OPPOSED]
        ways = self._way(middle, near, guide)
        near = near[np.linalg.norm(self._centres[near] - centre, axis=1) < self._reach(ways)]
        cells = np.floor((self._centres[near] - centre) / (CELL * self._distance))
        return np.asarray(near[np.unique(cells, axis=0, return_index=True)[1]])

    def _way(self, earlier: int, later: int | np.ndarray, guide: _Tie | None) -> np.ndarray:
        """The length over which keyframes of one recording may have drifted apart."""
        ways = self._scene.travelled
        first, second = (guide.link.pair.first, guide.link.pair.second) if guide else (earlier,) * 2
        return np.asarray(abs(ways[earlier] - ways[first]) + abs(ways[later] - ways[second]))

    def _reach(self, ways: np.ndarray) -> np.ndarray:
        return STRETCH * self._distance + possible_drift(ways[:, None], self._distance)[:, 0]

    def _seen_by(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        ids = self._landmark_of[self._scene.span(index)]
        return np.flatnonzero(ids >= 0), ids[ids >= 0]

    def _described(self, keyframes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The landmarks that these keyframes see, and their mean descriptors."""
        seen = [self._seen_by(index) for index in keyframes]
        ids = np.unique(np.concatenate([own for _, own in seen]))
        every = [self._scene.keyframes[index].features.descriptors for index in keyframes]
        sums = np.zeros((len(ids), every[0].shape[1]), np.float32)
        for descriptors, (rows, own) in zip(every, seen, strict=True):
            sums[np.searchsorted(ids, own)] += descriptors[rows]
        return ids, unit(sums)

    def _matches(self, stretch: np.ndarray, facing: np.ndarray) -> _Matches:
        (own, looks), (theirs, their_looks) = map(self._described, (stretch, facing))
        similarities, least = looks @ their_looks.T, self._kind.least_similarity - GUIDED_LENIENCE
        if (steerer := _upside_down(self._kind)) is not None:
            np.maximum(similarities, unit(looks @ steerer) @ their_looks.T, out=similarities)
        rows, columns = np.nonzero(
            similarities > similarities.max(axis=1, initial=least)[:, None] - CONTENDER_MARGIN
        )
        scores = similarities[rows, columns]
        kept = scores > similarities.max(axis=0, initial=least)[columns] - CONTENDER_MARGIN
        kept &= own[rows] != theirs[columns]
        best = np.flatnonzero(kept)[np.argsort(-scores[kept], kind="stable")[:MOST_MATCHES]]
        ids = np.c_[own[rows[best]], theirs[columns[best]]]
        # A corner slips by a pixel or so from one side to the other.
        slip = self._distance * np.median(self._scene.pixel_sizes[self._scene.span(stretch[0])])
        covariances = self._covariances[ids].sum(axis=1, dtype=float) + slip**2 * np.eye(3)
        earlier, later = self._tracks.points[ids.T]
        return _Matches(ids, earlier, later, np.linalg.inv(np.linalg.cholesky(covariances)))

    def _as_tie(
        self, matches: _Matches, inliers: np.ndarray, motion: Pose, guide: _Tie | None
    ) -> _Tie | None:
        """Between the keyframes that passed closest to the inliers."""
        scene, poses, tracks = self._scene, self._poses, self._tracks
        keypoints = tracks.keypoints[tracks.bounds[matches.ids[inliers]]]
        pivot = matches.earlier[inliers].mean(axis=0)
        first, second = (
            self._closest(int(np.bincount(owners).argmax()), point)
            for owners, point in zip(
                scene.owners[keypoints].T, (pivot, motion.apply_inverse(pivot)), strict=True
            )
        )
        pose, expected = motion @ poses[second], (guide.motion if guide else Pose()) @ poses[second]
        limits = possible_drift(self._way(first, second, guide), self._distance)
        information = matches.normal_equations(inliers, motion, pivot, WIDTHS[-1])[0]
        if first == second or np.any(expected.distance_to(pose) > limits):
            return None
        covariance = covariance_at_offset(np.linalg.pinv(information), pose.translation - pivot)
        covariance += slack(self._distance, poses[first].distance_to(pose)[0])
        pair, pose = (
            Pair(first, second, keypoints),
            scene.given[first] @ poses[first].inverse() @ pose,
        )
        agrees = agrees_with_given(scene, second, pose, covariance)
        return _Tie(Link(pair, pose, covariance, True, agrees), motion)

    def _closest(self, observer: int, point: np.ndarray) -> int:
        """On from a keyframe, or back, for as long as that leads nearer to the point."""
        run = self._scene.runs[self._scene.lenses[observer]]
        ranges = np.linalg.norm(self._poses.positions[run] - point, axis=1)
        at = int(np.searchsorted(run, observer))
        for step in (1, -1):
            while 0 <= at + step < len(run) and ranges[at + step] < ranges[at]:
                at += step
        return int(run[at])
