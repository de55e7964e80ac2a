"""Grouping a large map's matches, in a few bytes for each. SciPy's graphs take ten times as many."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ros_vloc.compiled import compiled

#: Rows worked on at once.
BATCH = 30_000
#: So many batches are picked out of the rest, and sorted, at once.
SORTED_BATCHES = 100


def median(values: np.ndarray) -> float:
    """Of a pair's few finite values, for which NumPy's takes five times as long."""
    ordered = np.sort(values, axis=None)
    return (float(ordered[ordered.size // 2]) + float(ordered[(ordered.size - 1) // 2])) / 2


def batches(keys: np.ndarray, labels: np.ndarray) -> Iterator[np.ndarray]:
    """The rows of `keys`, a batch at a time, with all whose keys have one label in one; none of -1.

    `labels` is used up: each becomes its batch's number.
    """
    sizes = _batched(keys, labels, BATCH)
    for low in range(0, len(sizes), SORTED_BATCHES):
        ends = np.cumsum(sizes[low : low + SORTED_BATCHES])
        yield from np.split(_sorted_rows(keys, labels, low, ends), ends[:-1])


@compiled
def _batched(keys: np.ndarray, labels: np.ndarray, size: int) -> np.ndarray:
    """Replace the labels by their batches' numbers, and return the batches' sizes."""
    numbers = np.zeros(len(labels), np.int32)  # at first, each label's count of rows
    for key in keys:
        if labels[key] >= 0:
            numbers[labels[key]] += 1
    sizes, count = np.zeros(len(keys) // size + 1, np.int64), 0
    for label in range(len(labels)):
        if numbers[label]:
            count += count == 0 or sizes[count - 1] >= size
            sizes[count - 1] += numbers[label]
            numbers[label] = count - 1
    for key in range(len(labels)):
        if labels[key] >= 0:
            labels[key] = numbers[labels[key]]
    return sizes[:count]


@compiled
def _sorted_rows(keys: np.ndarray, labels: np.ndarray, low: int, ends: np.ndarray) -> np.ndarray:
    """The rows of the batches from `low` on, which are to have these `ends` (a counting sort)."""
    rows, places = np.empty(ends[-1], np.int64), ends.copy()
    for row in range(len(keys) - 1, -1, -1):
        batch = labels[keys[row]] - low
        if 0 <= batch < len(ends):
            places[batch] -= 1
            rows[places[batch]] = row
    return rows


@compiled
def best_in_each(labels: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """For each of so many labels, its first row with the highest score."""
    best = np.full(count, -1)
    for row in range(len(labels)):
        if best[labels[row]] < 0 or scores[row] > scores[best[labels[row]]]:
            best[labels[row]] = row
    return best


@compiled
def first_of_each_set(edges: np.ndarray, nodes: int) -> np.ndarray:
    """For each node, the lowest that the edges connect it to (union-find)."""
    parents, roots = np.arange(nodes, dtype=np.int32), np.empty(2, np.int32)
    for edge in range(len(edges)):
        for side in range(2):
            node = edges[edge, side]
            while parents[node] != node:
                parents[node] = parents[parents[node]]
                node = parents[node]
            roots[side] = node
        parents[max(roots[0], roots[1])] = min(roots[0], roots[1])
    for node in range(nodes):
        parents[node] = parents[parents[node]]
    return parents
