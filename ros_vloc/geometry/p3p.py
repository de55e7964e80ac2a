"""The pose that most of a set of rays agree with: Grunert's three-point solver inside RANSAC."""

from __future__ import annotations

import math

import numpy as np

from ros_vloc.compiled import compiled

#: The search stops once a pose as good as the best, or as the least asked for, is this unlikely to be missed.
MISS_CHANCE = 0.01


@compiled
def _quartic_roots(b: float, c: float, d: float, e: float, roots: np.ndarray) -> int:
    """The real roots of x^4 + b x^3 + c x^2 + d x + e, by Ferrari's method; returns their count."""
    p = c - 3 * b * b / 8
    q = d - b * c / 2 + b * b * b / 8
    r = e - b * d / 4 + b * b * c / 16 - 3 * b**4 / 256
    # The largest root of the resolvent m^3 + p m^2 + (p^2/4 - r) m - q^2/8.
    f, g = -p * p / 12 - r, -(p**3) / 108 + p * r / 3 - q * q / 8
    gap = g * g / 4 + f**3 / 27
    if gap >= 0:
        m = np.cbrt(-g / 2 + math.sqrt(gap)) + np.cbrt(-g / 2 - math.sqrt(gap))
    else:
        angle = math.acos(max(-1.0, min(1.0, 1.5 * g / f * math.sqrt(-3 / f))))
        m = 2 * math.sqrt(-f / 3) * math.cos(angle / 3)
    m, count = m - p / 3, 0
    if not m > 0:
        return 0
    w = math.sqrt(2 * m)
    for side in (-1.0, 1.0):
        square = -2 * (p + m + side * q / w)
        if square >= 0:
            for sign in (-1.0, 1.0):
                x = (side * w + sign * math.sqrt(square)) / 2 - b / 4
                slope = ((4 * x + 3 * b) * x + 2 * c) * x + d
                roots[count] = x - ((((x + b) * x + c) * x + d) * x + e) / slope
                count += 1
    return count


@compiled
def _axes_of(corners: np.ndarray, axes: np.ndarray) -> None:
    """Three unit rows fixed to a triangle: along its first side, across that, and its normal."""
    along = across = length = 0.0
    for i in range(3):
        axes[0, i], axes[1, i] = corners[1, i] - corners[0, i], corners[2, i] - corners[0, i]
        length += axes[0, i] ** 2
        along += axes[0, i] * axes[1, i]
    for i in range(3):
        axes[1, i] -= axes[0, i] * along / length
        across += axes[1, i] ** 2
    for i in range(3):
        axes[0, i] /= math.sqrt(length)
        axes[1, i] /= math.sqrt(across)
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        axes[2, i] = axes[0, j] * axes[1, k] - axes[0, k] * axes[1, j]


@compiled
def solve_p3p(bearings: np.ndarray, points: np.ndarray, poses: np.ndarray, work: np.ndarray) -> int:
    """Fill (4, 3, 4) `poses` with each camera_from_world that puts three points on their unit bearings.

    Returns their count. `work` is (4, 3, 3) scratch.
    """
    a2 = b2 = c2 = cos_a = cos_b = cos_c = 0.0
    for i in range(3):
        a2 += (points[1, i] - points[2, i]) ** 2
        b2 += (points[0, i] - points[2, i]) ** 2
        c2 += (points[0, i] - points[1, i]) ** 2
        cos_a += bearings[1, i] * bearings[2, i]
        cos_b += bearings[0, i] * bearings[2, i]
        cos_c += bearings[0, i] * bearings[1, i]
    a, c = a2 / b2, c2 / b2
    less, more = a - c, a + c
    q4 = (less - 1) ** 2 - 4 * c * cos_a**2
    q3 = 4 * (less * (1 - less) * cos_b - (1 - more) * cos_a * cos_c + 2 * c * cos_a**2 * cos_b)
    q2 = 2 * (less**2 * (1 + 2 * cos_b**2) - 1 - 4 * more * cos_a * cos_b * cos_c)
    q2 += 4 * ((1 - c) * cos_a**2 + (1 - a) * cos_c**2)
    q1 = 4 * (-less * (1 + less) * cos_b + 2 * a * cos_c**2 * cos_b - (1 - more) * cos_a * cos_c)
    q0 = (1 + less) ** 2 - 4 * a * cos_c**2
    roots, local, world_axes, local_axes = work[0].reshape(9), work[1], work[2], work[3]
    count = 0
    _axes_of(points, world_axes)
    for index in range(_quartic_roots(q3 / q4, q2 / q4, q1 / q4, q0 / q4, roots)):
        v = roots[index]
        u = ((less - 1) * v * v - 2 * less * cos_b * v + 1 + less) / (2 * (cos_c - v * cos_a))
        if not (u > 0 and v > 0):
            continue
        first = math.sqrt(b2 / (1 + v * v - 2 * v * cos_b))
        for i in range(3):
            local[0, i] = bearings[0, i] * first
            local[1, i] = bearings[1, i] * first * u
            local[2, i] = bearings[2, i] * first * v
        _axes_of(local, local_axes)
        for i in range(3):
            poses[count, i, 3] = local[0, i]
            for j in range(3):
                entry = 0.0
                for k in range(3):
                    entry += local_axes[k, i] * world_axes[k, j]
                poses[count, i, j] = entry
                poses[count, i, 3] -= entry * points[0, j]
        count += 1
    return count


@compiled
def _closeness(table: np.ndarray, pose: np.ndarray, row: int) -> np.float32:
    """1 for a point on its ray, falling to 0 at the ray's reach."""
    px, py, pz = table[0, row], table[1, row], table[2, row]
    x = pose[0, 0] * px + pose[0, 1] * py + pose[0, 2] * pz + pose[0, 3]
    y = pose[1, 0] * px + pose[1, 1] * py + pose[1, 2] * pz + pose[1, 3]
    z = pose[2, 0] * px + pose[2, 1] * py + pose[2, 2] * pz + pose[2, 3]
    dx, dy, reach = x - table[3, row] * z, y - table[4, row] * z, table[5, row] * z
    closeness = np.float32(1) - (dx * dx + dy * dy) / (reach * reach)
    return closeness if (closeness > 0) & (z > 0) else np.float32(0)


@compiled
def _draw(state: int, count: int) -> tuple[int, int]:
    """The next state of a seeded generator, and a number below `count`."""
    state = (state * 48271) % 2147483647
    return state, state * count // 2147483647


@compiled
def consensus(
    rays: np.ndarray,
    reaches: np.ndarray,
    points: np.ndarray,
    groups: np.ndarray,
    least: int,
    most_draws: int,
) -> tuple[np.ndarray, float]:
    """The (3, 4) camera_from_world that most points fit within their rays' `reaches`, and their weight.

    Three points are drawn from one of the sorted `groups`, such as a keyframe's matches, and all
    vote. A pose with under `least` points is not worth the draws that finding it would take.
    """
    count = len(rays)
    table = np.empty((6, count), np.float32)
    starts, ends = np.zeros(count, np.int64), np.full(count, count)
    for row in range(count):
        for i in range(3):
            table[i, row] = points[row, i]
        table[3, row], table[4, row], table[5, row] = rays[row, 0], rays[row, 1], reaches[row]
        if row:
            starts[row] = starts[row - 1] if groups[row] == groups[row - 1] else row
    largest = 3
    for row in range(count - 2, -1, -1):
        ends[row] = ends[row + 1] if groups[row] == groups[row + 1] else row + 1
        largest = max(largest, ends[row] - starts[row])
    bearings, corners, work = np.empty((3, 3)), np.empty((3, 3)), np.empty((4, 3, 3))
    poses, pose, best = np.empty((4, 3, 4)), np.empty((3, 4), np.float32), np.zeros((3, 4))
    state, weight = 12345, 0.0
    chance = min(0.5, least / count * (least / largest) ** 2)
    for draw in range(most_draws):
        if draw * chance > -math.log(MISS_CHANCE):
            break
        state, row = _draw(state, count)
        start, size = starts[row], ends[row] - starts[row]
        if size < 3:
            start, size = 0, count
        for corner in range(3):
            length = math.sqrt(rays[row, 0] ** 2 + rays[row, 1] ** 2 + 1)
            for i in range(3):
                bearings[corner, i] = (rays[row, i] if i < 2 else 1.0) / length
                corners[corner, i] = points[row, i]
            state, step = _draw(state, size - 1)
            row = start + (row - start + 1 + step) % size
        for index in range(solve_p3p(bearings, corners, poses, work)):
            for i in range(3):
                for j in range(4):
                    pose[i, j] = poses[index, i, j]
            votes = np.float32(0)
            for voter in range(count):
                votes += _closeness(table, pose, voter)
            if votes > weight:
                weight = float(votes)
                for i in range(3):
                    for j in range(4):
                        best[i, j] = poses[index, i, j]
                chance = max(chance, min(0.3, (weight / count) ** 3))
    return best, weight
