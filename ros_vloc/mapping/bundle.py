"""The inner loops over landmarks and their keypoints.

A keypoint has three errors, in its ray's x and y and in its depth. All are in sigmas, under a
Cauchy loss.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ros_vloc.compiled import compiled
from ros_vloc.geometry.pnp import ROBUST_SCALE

#: Beyond this, a point is free along some direction.
MAX_CONDITION = 1e7


class Bundle(NamedTuple):
    #: For each keyframe.
    rotations: np.ndarray
    positions: np.ndarray
    #: For each keypoint of the scene.
    owners: np.ndarray
    rays: np.ndarray
    pixel_sizes: np.ndarray
    depths: np.ndarray
    #: Landmark `i` is seen as `keypoints[bounds[i] : bounds[i + 1]]`.
    keypoints: np.ndarray
    bounds: np.ndarray
    pixel_sigma: float


@compiled
def _project(
    rotations: np.ndarray, positions: np.ndarray, owner: int, points: np.ndarray, landmark: int
) -> tuple[float, float, float]:
    """The ray's x and y, and the depth."""
    x = y = z = 0.0
    for axis in range(3):
        offset = points[landmark, axis] - positions[owner, axis]
        x += offset * rotations[owner, axis, 0]
        y += offset * rotations[owner, axis, 1]
        z += offset * rotations[owner, axis, 2]
    return x / z, y / z, z


@compiled
def reproject(bundle: Bundle, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each observation, its error in pixels (infinite from behind), and its landmark's depth."""
    rotations, positions, owners, rays, pixel_sizes, _, keypoints, bounds, _ = bundle
    errors, depths = np.empty(len(keypoints), np.float32), np.empty(len(keypoints), np.float32)
    for landmark in range(len(points)):
        for row in range(bounds[landmark], bounds[landmark + 1]):
            keypoint = keypoints[row]
            x, y, depths[row] = _project(rotations, positions, owners[keypoint], points, landmark)
            miss = np.sqrt((x - rays[keypoint, 0]) ** 2 + (y - rays[keypoint, 1]) ** 2)
            errors[row] = miss / pixel_sizes[keypoint] if depths[row] > 0 else np.inf
    return errors, depths


#: The columns of an observation's terms: Jacobians by the keyframe's step, by its lens's and by the
#: point, then the errors.
_POSE, _LENS, _POINT, _ERROR = 0, 6, 12, 15


@compiled
def _linearise(
    bundle: Bundle, points: np.ndarray, landmark: int, terms: np.ndarray, system: np.ndarray
) -> None:
    """Fill (3, 16) `terms` for each observation, and (3, 4) `system`: the point's information and gradient.

    Given no `terms`, it fills only the system.
    """
    rotations, positions, owners, rays, pixel_sizes, depths, keypoints, bounds, sigma = bundle
    xx = xy = xz = yy = yz = zz = gx = gy = gz = 0.0
    for n in range(bounds[landmark + 1] - bounds[landmark]):
        keypoint = keypoints[bounds[landmark] + n]
        owner, measured = owners[keypoint], depths[keypoint]
        x, y, z = _project(rotations, positions, owner, points, landmark)
        for row in range(3 if len(terms) else 0):
            for column in range(16):
                terms[n, row, column] = 0
        if not z > 0:
            continue
        misses = x - rays[keypoint, 0], y - rays[keypoint, 1], z - measured
        spread = (sigma * pixel_sizes[keypoint]) ** 2
        of_ray = 1 / np.sqrt(spread + (misses[0] ** 2 + misses[1] ** 2) / ROBUST_SCALE**2)
        # Stereo and structured light worsen with the square of range; corners are their weak spot.
        spread = (0.01 * measured + 0.004 * measured**2) ** 2
        of_depth = 1 / np.sqrt(spread + misses[2] ** 2 / ROBUST_SCALE**2) if measured > 0 else 0.0
        for row in range(3):
            weight, slope = (
                (of_ray, x) if row == 0 else (of_ray, y) if row == 1 else (of_depth, 0.0)
            )
            scale, error = weight / z if row < 2 else weight, weight * misses[row]
            a = scale * (rotations[owner, 0, row] - slope * rotations[owner, 0, 2])
            b = scale * (rotations[owner, 1, row] - slope * rotations[owner, 1, 2])
            c = scale * (rotations[owner, 2, row] - slope * rotations[owner, 2, 2])
            xx, xy, xz, gx = xx + a * a, xy + a * b, xz + a * c, gx + a * error
            yy, yz, zz, gy, gz = yy + b * b, yz + b * c, zz + c * c, gy + b * error, gz + c * error
            if len(terms):
                terms[n, row, _POINT], terms[n, row, _POINT + 1] = a, b
                terms[n, row, _POINT + 2], terms[n, row, _ERROR] = c, error
        if not len(terms):
            continue
        # As `Scene.through` applies them.
        radial = (x * x + y * y) / (1 + x * x + y * y)
        terms[n, 0, _LENS], terms[n, 1, _LENS] = of_ray * x, of_ray * y
        terms[n, 0, _LENS + 1], terms[n, 1, _LENS + 1] = of_ray * x, -of_ray * y
        terms[n, 0, _LENS + 2], terms[n, 1, _LENS + 3] = of_ray, of_ray
        terms[n, 0, _LENS + 4], terms[n, 1, _LENS + 4] = of_ray * x * radial, of_ray * y * radial
        terms[n, 2, _LENS + 5] = of_depth * z
        for row in range(3):
            for axis in range(3):
                a, b = (axis + 1) % 3, (axis + 2) % 3
                terms[n, row, _POSE + axis] = -terms[n, row, _POINT + axis]
                terms[n, row, _POSE + 3 + axis] = terms[n, row, _POINT + a] * (
                    points[landmark, b] - positions[owner, b]
                ) - terms[n, row, _POINT + b] * (points[landmark, a] - positions[owner, a])
    system[0, 0], system[0, 1], system[0, 2], system[0, 3] = xx, xy, xz, gx
    system[1, 0], system[1, 1], system[1, 2], system[1, 3] = xy, yy, yz, gy
    system[2, 0], system[2, 1], system[2, 2], system[2, 3] = xz, yz, zz, gz


@compiled
def _invert(matrix: np.ndarray, damping: float) -> float:
    """The symmetric 3x3 at its left, in place. Returns about its condition number."""
    trace = matrix[0, 0] + matrix[1, 1] + matrix[2, 2]
    floor = damping * trace + 1e-30
    a, b, c = matrix[0, 0] + floor, matrix[1, 1] + floor, matrix[2, 2] + floor
    d, e, f = matrix[1, 2], matrix[0, 2], matrix[0, 1]
    scale = 1 / (a * (b * c - d * d) + f * (d * e - c * f) + e * (d * f - b * e))
    matrix[0, 0], matrix[1, 1] = (b * c - d * d) * scale, (a * c - e * e) * scale
    matrix[2, 2] = (a * b - f * f) * scale
    matrix[0, 1] = matrix[1, 0] = (d * e - c * f) * scale
    matrix[0, 2] = matrix[2, 0] = (d * f - b * e) * scale
    matrix[1, 2] = matrix[2, 1] = (e * f - a * d) * scale
    return float(trace * (matrix[0, 0] + matrix[1, 1] + matrix[2, 2]))


@compiled
def _longest(bounds: np.ndarray) -> int:
    longest = 0
    for landmark in range(len(bounds) - 1):
        longest = max(longest, bounds[landmark + 1] - bounds[landmark])
    return longest


@compiled
def refine(bundle: Bundle, points: np.ndarray, iterations: int, covariances: np.ndarray) -> None:
    """Gauss-Newton on the points in place, with the poses held still. Fills any `covariances`."""
    terms, system = np.empty((0, 3, 16)), np.empty((3, 4))
    for landmark in range(len(points)):
        for _ in range(iterations):
            _linearise(bundle, points, landmark, terms, system)
            _invert(system, 1 / MAX_CONDITION)
            for axis in range(3):
                for other in range(3):
                    points[landmark, axis] -= system[axis, other] * system[other, 3]
        if len(covariances):
            _linearise(bundle, points, landmark, terms, system)
            _invert(system, 1 / MAX_CONDITION)
            for axis in range(3):
                for other in range(3):
                    covariances[landmark, axis, other] = system[axis, other]


@compiled
def eliminate_points(
    bundle: Bundle, points: np.ndarray, lenses: np.ndarray, starts: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The normal equations of the keyframes and lenses alone (the Schur complement).

    `lenses` is each keyframe's lens's row, or empty if they are held. Returns the 6x6 blocks of the
    upper triangle, laid out as `starts` and `columns` say, and the gradient.

    A row that is in use must begin with its diagonal block.
    """
    owners, keypoints, bounds = bundle.owners, bundle.keypoints, bundle.bounds
    blocks, gradient = np.zeros((len(columns), 6, 6)), np.zeros((len(starts) - 1, 6))
    longest = _longest(bounds)
    terms, system = np.empty((longest, 3, 16)), np.empty((3, 4))
    # The rows that this landmark touches, and how each is coupled to its point.
    rows, couplings = np.empty(2 * longest, np.int64), np.empty((2 * longest, 18))
    flat, solved = blocks.reshape(-1, 36), np.empty(18)
    for landmark in range(len(points)):
        _linearise(bundle, points, landmark, terms, system)
        # Undamped, since damping would hold the points, and so the map's scale, where they are.
        if not 0 < _invert(system, 0.0) < MAX_CONDITION:
            continue
        count = touched = bounds[landmark + 1] - bounds[landmark]
        couplings[: 2 * count] = 0
        for n in range(count):
            owner = rows[n] = owners[keypoints[bounds[landmark] + n]]
            _add_products(terms, n, _POSE, _POSE, flat, starts[owner])
            _couple(terms, n, _POSE, couplings, n, gradient, owner)
            if len(lenses):
                row, lens = lenses[owner], count
                while lens < touched and rows[lens] != row:
                    lens += 1
                _add_products(terms, n, _POSE, _LENS, flat, _find(starts, columns, owner, row))
                _add_products(terms, n, _LENS, _LENS, flat, starts[row])
                _couple(terms, n, _LENS, couplings, lens, gradient, row)
                rows[lens], touched = row, max(touched, lens + 1)
        for first in range(touched):
            row = rows[first]
            for axis in range(3):
                a, b, c = system[axis, 0], system[axis, 1], system[axis, 2]
                for i in range(6):
                    value = (
                        a * couplings[first, i]
                        + b * couplings[first, 6 + i]
                        + c * couplings[first, 12 + i]
                    )
                    solved[6 * axis + i] = value
                    gradient[row, i] -= value * system[axis, 3]
            for second in range(touched):
                if rows[second] >= row:
                    at = _find(starts, columns, row, rows[second])
                    x, y, z = (
                        _six(couplings, second, 0),
                        _six(couplings, second, 6),
                        _six(couplings, second, 12),
                    )
                    for i in range(6):
                        a, b, c = solved[i], solved[6 + i], solved[12 + i]
                        for j in range(6):
                            flat[at, 6 * i + j] -= a * x[j] + b * y[j] + c * z[j]
    return blocks, gradient


@compiled
def _add_products(
    terms: np.ndarray, n: int, left: int, right: int, flat: np.ndarray, at: int
) -> None:
    """To a block: six columns of an observation's terms, transposed, times six others."""
    x, y, z = _six(terms[n], 0, right), _six(terms[n], 1, right), _six(terms[n], 2, right)
    for i in range(6):
        a, b, c = terms[n, 0, left + i], terms[n, 1, left + i], terms[n, 2, left + i]
        for j in range(6):
            flat[at, 6 * i + j] += a * x[j] + b * y[j] + c * z[j]


@compiled
def _couple(
    terms: np.ndarray,
    n: int,
    left: int,
    couplings: np.ndarray,
    at: int,
    gradient: np.ndarray,
    row: int,
) -> None:
    """Add how six columns of an observation's terms go with its point's, and with its errors."""
    for i in range(6):
        a, b, c = terms[n, 0, left + i], terms[n, 1, left + i], terms[n, 2, left + i]
        for axis in range(3):
            j = _POINT + axis
            couplings[at, 6 * axis + i] += (
                a * terms[n, 0, j] + b * terms[n, 1, j] + c * terms[n, 2, j]
            )
        gradient[row, i] += (
            a * terms[n, 0, _ERROR] + b * terms[n, 1, _ERROR] + c * terms[n, 2, _ERROR]
        )


@compiled
def _six(rows: np.ndarray, row: int, at: int) -> tuple[float, ...]:
    """Read into registers. From an array, they would be read again after each write to another."""
    return (
        rows[row, at],
        rows[row, at + 1],
        rows[row, at + 2],
        rows[row, at + 3],
        rows[row, at + 4],
        rows[row, at + 5],
    )


@compiled
def _find(starts: np.ndarray, columns: np.ndarray, row: int, column: int) -> int:
    at, length = np.int64(starts[row]), np.int64(starts[row + 1] - starts[row])
    while length > 1:  # as many times for every column of a row, and so predictably
        half = length >> 1
        at += half * (columns[np.uint64(at + half)] <= column)
        length -= half
    return int(at)
