"""The last of a right pose's error: where keypoints slip with the viewpoint, and the shutter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from ros_vloc.compiled import compiled
from ros_vloc.features.nearest import distinct
from ros_vloc.geometry.pnp import MEDIAN_ERROR, MIN_POINTS, ROBUST_SCALE, Reprojection
from ros_vloc.geometry.pose import Pose, lengths
from ros_vloc.relocalization.hypotheses import EXPLAINED_SIGMAS, LEAST_NOISE, Hypothesis
from ros_vloc.relocalization.matching import Matches
from ros_vloc.store.records import MapKeyframe

#: Radians of parallax over which a keypoint's slip from its landmark stays much the same.
SLIP_REACH = 0.3
#: The sigma of a moving camera's turn while its shutter passes one focal length, in radians.
SHUTTER = 0.03
#: A turn is believed beyond this many of its own sigmas, which neighbours' shared errors understate.
SHUTTER_SIGMAS = 3.0
SHUTTER_ROUNDS, SETTLED_TURN = 5, 0.01
_FIXED = 1e-6
_slips: WeakKeyDictionary[MapKeyframe, np.ndarray] = WeakKeyDictionary()


def polished(leader: Hypothesis, guided: Matches, keyframes: Sequence[MapKeyframe]) -> Hypothesis:
    """Matches that a pose helped to find may refine it, though they never vouch for it."""
    matches = _as_seen_nearby(Matches.joined([guided, leader.matches]), leader.pose, keyframes)
    last = Hypothesis(leader.pose, matches, leader.lens)
    # A pose with no shutter fits only a band of rows, and each fit wins back some more.
    for _ in range(SHUTTER_ROUNDS):
        start, last = last, with_shutter(last)
        if np.abs(last.lens - start.lens).max() < SETTLED_TURN:
            break
    return last


def with_shutter(start: Hypothesis) -> Hypothesis:
    """Refitted with as much of a rolling shutter's turn as the matches show."""
    near = start.matches.one_to_one(EXPLAINED_SIGMAS - start.errors)
    if len(near) < MIN_POINTS:
        return start
    reprojection, pose, lens = (
        Reprojection(start.matches.seen[near], start.pose),
        start.pose,
        start.lens,
    )

    def noise() -> float:
        return max(
            float(np.sort(reprojection.errors(pose, lens))[len(near) // 2]) / MEDIAN_ERROR,
            LEAST_NOISE,
        )

    sigma = noise()
    free: tuple[float, ...] = (_FIXED,) * 3 + (SHUTTER / sigma,) * 3
    pose, lens = reprojection.fit(
        pose, lens, free, [3 * ROBUST_SCALE * sigma] + [ROBUST_SCALE * sigma] * 3
    )
    sigma = noise()
    variances = reprojection.covariance(pose, lens, free, ROBUST_SCALE * sigma).diagonal()[9:]
    shown = np.sqrt(np.maximum(lens[3:] ** 2 / sigma**2 - SHUTTER_SIGMAS**2 * variances, _FIXED**2))
    free = (_FIXED,) * 3 + tuple(shown)
    pose, lens = reprojection.fit(pose, lens, free, [ROBUST_SCALE * sigma] * 3)
    better = Hypothesis(pose, start.matches, lens, free)
    return better if np.count_nonzero(better.is_inlier) >= MIN_POINTS else start


def _as_seen_nearby(matches: Matches, pose: Pose, keyframes: Sequence[MapKeyframe]) -> Matches:
    """Each landmark moved toward where the keyframes nearest to this viewpoint saw it.

    A detector's corner is not quite one point in space, and views from near each other agree on it.
    """
    if not keyframes:
        return matches
    ids = [matches.landmark_ids, *(each.landmarks.ids for each in keyframes)]
    baselines = lengths(np.array([each.pose.translation for each in keyframes]) - pose.translation)
    moves = _mean_slips(
        distinct(np.concatenate(ids))[0],
        lengths(matches.seen.points - pose.translation),
        np.concatenate([*map(_slips_of, keyframes)]),
        baselines.repeat([*map(len, ids[1:])]),
    )
    return replace(matches, seen=replace(matches.seen, points=matches.seen.points + moves))


@compiled
def _mean_slips(
    landmarks: np.ndarray, ranges: np.ndarray, slips: np.ndarray, baselines: np.ndarray
) -> np.ndarray:
    """For each match, which is so far away. `landmarks` numbers the matches' and then the slips'."""
    count = len(ranges)
    match_of, sums = np.full(len(landmarks), -1), np.zeros((count, 4))
    for row in range(count):
        match_of[landmarks[row]] = row
    for row in range(len(slips)):
        match = match_of[landmarks[count + row]]
        if match >= 0:
            weight = 1 / (1e-3 + (baselines[row] / ranges[match] / SLIP_REACH) ** 2)
            for i in range(3):
                sums[match, i] += weight * slips[row, i]
            sums[match, 3] += weight
    moves = np.empty((count, 3))
    for row in range(count):
        match = match_of[landmarks[row]]
        for i in range(3):
            moves[row, i] = sums[match, i] / (1 + sums[match, 3])
    return moves


def _slips_of(keyframe: MapKeyframe) -> np.ndarray:
    """The way from each of its landmarks to the ray that the keyframe saw it along."""
    if keyframe not in _slips:
        local = keyframe.pose.apply_inverse(keyframe.landmarks.points)
        across = keyframe.camera.rays(keyframe.features.pixels) * local[:, 2:] - local[:, :2]
        _slips[keyframe] = np.nan_to_num(across) @ keyframe.pose.rotation.T[:2]
    return _slips[keyframe]
