"""The inner loops over matches: where their rays meet, and whether they agree on that."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ros_vloc.compiled import compiled

Vector = tuple[float, float, float]


class Sights(NamedTuple):
    #: For each keyframe.
    rotations: np.ndarray
    positions: np.ndarray
    #: For each keypoint of the scene.
    owners: np.ndarray
    rays: np.ndarray


@compiled
def _sight(sights: Sights, keypoint: int) -> tuple[Vector, Vector]:
    """In the map: where a keypoint's ray begins, and its step for each unit of depth."""
    turns, positions, owners, rays = sights
    k, x, y = owners[keypoint], rays[keypoint, 0], rays[keypoint, 1]
    return (positions[k, 0], positions[k, 1], positions[k, 2]), (
        turns[k, 0, 0] * x + turns[k, 0, 1] * y + turns[k, 0, 2],
        turns[k, 1, 0] * x + turns[k, 1, 1] * y + turns[k, 1, 2],
        turns[k, 2, 0] * x + turns[k, 2, 1] * y + turns[k, 2, 2],
    )


@compiled
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@compiled
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compiled
def _turn_and_lever(sights: Sights, own: int, partner: int) -> tuple[Vector, Vector, float]:
    """Seen from the partner, the own ray's point is off by `depth * turn - lever`.

    Both are in units of the partner's step, whose squared length comes last.
    """
    (here, step), (there, other) = _sight(sights, own), _sight(sights, partner)
    baseline = there[0] - here[0], there[1] - here[1], there[2] - here[2]
    return _cross(step, other), _cross(baseline, other), _dot(other, other)


@compiled
def intersections(
    sights: Sights, depths: np.ndarray, matches: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A point on each match's first ray, by its depth or its partner; and how much to trust it."""
    points, trust = np.empty((len(matches), 3)), np.empty(len(matches))
    for row in range(len(matches)):
        own = matches[row, 0]
        turn, lever, _ = _turn_and_lever(sights, own, matches[row, 1])
        parallax, measured = _dot(turn, turn), depths[own] > 0
        along = _dot(lever, turn) / (parallax + 1e-18)
        along = depths[own] if measured and parallax < 0.01 else along
        origin, step = _sight(sights, own)
        for axis in range(3):
            points[row, axis] = origin[axis] + along * step[axis]
        trust[row] = min(parallax + measured, 0.01)
    return points, trust


@compiled
def mark_disagreeing(
    sights: Sights,
    pixel_sizes: np.ndarray,
    matches: np.ndarray,
    spans: np.ndarray,
    keypoints: tuple[int, int],
    pixels: float,
    marks: np.ndarray,
) -> None:
    """Mark the matches that put a keypoint of one keyframe elsewhere than its other matches do.

    `keypoints` is that keyframe's range. Each of `spans` is a range of matches, and its side of them.
    """
    low, high = keypoints
    bounds = np.zeros(high - low + 2, np.int64)
    for start, end, side in spans:
        for row in range(start, end):
            bounds[matches[row, side] - low + 2] += 1
    for keypoint in range(1, len(bounds)):
        bounds[keypoint] += bounds[keypoint - 1]
    count = bounds[-1]
    rows, inverse_depths, tolerances = np.empty(count, np.int64), np.empty(count), np.empty(count)
    for start, end, side in spans:
        for row in range(start, end):
            own, partner = matches[row, side], matches[row, 1 - side]
            turn, lever, square = _turn_and_lever(sights, own, partner)
            leverage, at = _dot(lever, lever) + 1e-18, bounds[own - low + 1]
            rows[at], inverse_depths[at] = row, _dot(turn, lever) / leverage
            tolerances[at] = pixels * pixel_sizes[partner] * np.sqrt(square / leverage)
            bounds[own - low + 1] += 1
    say = np.empty(count)  # a short baseline has little
    for at in range(count):
        say[at] = min(abs(inverse_depths[at]) / tolerances[at], 10) + 1e-3
    for keypoint in range(high - low):
        start, end = bounds[keypoint], bounds[keypoint + 1]
        middle = _weighted_median(inverse_depths, say, start, end)
        for at in range(start, end):
            gap = inverse_depths[at] - inverse_depths[middle]
            if not gap**2 < tolerances[at] ** 2 + tolerances[middle] ** 2:
                marks[rows[at]] = True


@compiled
def _weighted_median(values: np.ndarray, weights: np.ndarray, start: int, end: int) -> int:
    """Its place among these few, which are not worth sorting."""
    middle = -1
    for at in range(start, end):
        balance = 0.0
        for other in range(start, end):
            balance += weights[other] if values[other] <= values[at] else -weights[other]
        if balance >= 0 and (middle < start or values[at] < values[middle]):
            middle = at
    return max(middle, start)
