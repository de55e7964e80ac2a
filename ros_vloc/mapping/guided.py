"""The inner loop of matching along epipolar lines."""

from __future__ import annotations

import numpy as np

from ros_vloc.compiled import compiled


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
    xs, ys, ws = points[0], points[1], points[2]
    for row in range(len(lines)):
        a, b, c = lines[row, 0, 0], lines[row, 0, 1], lines[row, 0, 2]
        d, e, f = lines[row, 1, 0], lines[row, 1, 1], lines[row, 1, 2]
        for column in range(len(xs)):
            x, y, w = xs[column], ys[column], ws[column]
            near[column] = (abs(a * x + b * y + c * w) < 1) & (d * x + e * y + f * w > 0)
        for eight in range(len(eights)):
            for column in range(8 * eight, 8 * eight + 8 * (eights[eight] != 0)):
                if near[column]:
                    score = np.float32(0)
                    for index in range(others.shape[1]):
                        score += descriptors[row, index] * others[column, index]
                    chosen[column] = max(chosen[column], score)
                    scores[row, 1] = max(scores[row, 1], min(scores[row, 0], score))
                    if score > scores[row, 0]:
                        scores[row, 0], partners[row] = score, column
    for row in range(len(lines)):
        if partners[row] >= 0 and scores[row, 0] < chosen[partners[row]]:
            partners[row] = -1
    return partners, scores
