"""The inner loop of matching along epipolar lines."""

from __future__ import annotations

import numpy as np

from ros_vloc.compiled import compiled


@compiled
def half_lines(
    essential: np.ndarray, rotation: np.ndarray, origin: np.ndarray, rays: np.ndarray, slack: float
) -> np.ndarray:
    """(N, 2, 3): each ray's epipolar line, and the half of the picture that is nearer than infinity.

    `rotation` is first_from_second's, and `origin` is the first camera as the second sees it.
    """
    lines = np.empty((len(rays), 2, 3), np.float32)
    for row in range(len(rays)):
        a, b, c = _ray_times(rays[row, 0], rays[row, 1], essential)
        length = max(np.sqrt(a * a + b * b), 1e-30)
        lines[row, 0, 0], lines[row, 0, 1], lines[row, 0, 2] = a / length, b / length, c / length
        x, y, z = _ray_times(rays[row, 0], rays[row, 1], rotation)
        d, e, f = 0.0, 0.0, 1.0
        if z > 0:
            d, e = origin[0] * z - x * origin[2], origin[1] * z - y * origin[2]
            length = max(np.sqrt(d * d + e * e), 1e-30)
            d, e = d / length, e / length
            f = slack - (d * x + e * y) / max(z, 1e-9)
        lines[row, 1, 0], lines[row, 1, 1], lines[row, 1, 2] = d, e, f
    return lines


@compiled
def _ray_times(x: float, y: float, matrix: np.ndarray) -> tuple[float, float, float]:
    return (
        x * matrix[0, 0] + y * matrix[1, 0] + matrix[2, 0],
        x * matrix[0, 1] + y * matrix[1, 1] + matrix[2, 1],
        x * matrix[0, 2] + y * matrix[1, 2] + matrix[2, 2],
    )


@compiled
def best_along_lines(
    lines: np.ndarray, points: np.ndarray, descriptors: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each line, its likest point within reach, or -1 unless that point likes it best too.

    `lines` is (N, 2, 3). A point is within reach when its column of (3, M) `points`, times the first
    of the two, is under 1 in size, and times the second is positive.
    Also returns the similarities of each line's best and second-best points.
    """
    partners, scores = np.full(len(lines), -1), np.zeros((len(lines), 2), np.float32)
    chosen, near = np.zeros(len(others), np.float32), np.zeros(-(-len(others) // 8) * 8, np.uint8)
    eights = near.view(np.uint64)  # few points are near a line, so most are passed eight at a time
    columns = np.empty(len(near) + 1, np.uint32)
    busy = np.empty(len(eights) + 1, np.uint32)
    xs, ys, ws = points[0], points[1], points[2]
    for row in range(len(lines)):
        a, b, c = lines[row, 0, 0], lines[row, 0, 1], lines[row, 0, 2]
        d, e, f = lines[row, 1, 0], lines[row, 1, 1], lines[row, 1, 2]
        for column in range(len(xs)):
            x, y, w = xs[column], ys[column], ws[column]
            near[column] = (abs(a * x + b * y + c * w) < 1) & (d * x + e * y + f * w > 0)
        # Each entry is written, and kept or not by the count: no branch here could be predicted.
        groups = count = 0
        for eight in range(len(eights)):
            busy[groups] = eight
            groups += eights[eight] != 0
        for group in range(groups):
            for offset in range(8):
                columns[count] = column = 8 * busy[group] + offset
                count += near[column]
        best, second, partner = np.float32(0), np.float32(0), -1
        for entry in range(count):
            column, score = columns[entry], np.float32(0)
            for index in range(others.shape[1]):
                score += descriptors[row, index] * others[column, index]
            chosen[column] = max(chosen[column], score)
            partner = column if score > best else partner
            best, second = max(best, score), max(second, min(best, score))
        partners[row], scores[row, 0], scores[row, 1] = partner, best, second
    for row in range(len(lines)):
        if partners[row] >= 0 and scores[row, 0] < chosen[partners[row]]:
            partners[row] = -1
    return partners, scores
