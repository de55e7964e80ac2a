"""The last of a right pose's error: where keypoints slip with the viewpoint, and the shutter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from ros_vloc.geometry.pnp import MEDIAN_ERROR, MIN_POINTS, ROBUST_SCALE, Reprojection
from ros_vloc.geometry.pose import Pose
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
_slips: WeakKeyDictionary[MapKeyframe, tuple[np.ndarray, np.ndarray]] = WeakKeyDictionary()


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
    ranges = np.sum((matches.seen.points - pose.translation) ** 2, axis=1)
    moves, weights = np.zeros((len(matches), 3)), np.ones(len(matches))
    for keyframe in keyframes:
        ids, slips = _slips_of(keyframe)
        rows = np.minimum(np.searchsorted(ids, matches.landmark_ids), len(ids) - 1)
        baseline = np.sum((keyframe.pose.translation - pose.translation) ** 2)
        weight = (ids[rows] == matches.landmark_ids) / (1e-3 + baseline / ranges / SLIP_REACH**2)
        moves += weight[:, None] * slips[rows]
        weights += weight
    points = matches.seen.points + moves / weights[:, None]
    return replace(matches, seen=replace(matches.seen, points=points))


def _slips_of(keyframe: MapKeyframe) -> tuple[np.ndarray, np.ndarray]:
    """Its landmarks in order, and the way from each to the ray that the keyframe saw it along."""
    if keyframe not in _slips:
        local = keyframe.pose.apply_inverse(keyframe.landmarks.points)
        across = keyframe.camera.rays(keyframe.features.pixels) * local[:, 2:] - local[:, :2]
        slips = np.nan_to_num(across) @ keyframe.pose.rotation.T[:2]
        order = np.argsort(keyframe.landmarks.ids)
        _slips[keyframe] = keyframe.landmarks.ids[order], slips[order]
    return _slips[keyframe]
