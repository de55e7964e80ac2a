"""Grouping a large map's matches, in a few bytes for each. SciPy's graphs take ten times as many."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ros_vloc.compiled import compiled

#: Rows worked on at once. Each takes about 1 kB while it is.
BATCH = 30_000
#: So many batches are picked out of the rest, and sorted, at once.
SORTED_BATCHES = 50


def batches(keys: np.ndarray, labels: np.ndarray) -> Iterator[np.ndarray]:
    """The rows of `keys`, a batch at a time, with all whose keys have one label in one; none of -1."""
    size = BATCH * SORTED_BATCHES
    sample = np.sort(labels[keys[:: max(1, size // 1000)]])
    cuts = np.unique([0, *np.maximum(sample[1000::1000], 0), labels.max(initial=0) + 1])
    for low, high in zip(cuts, cuts[1:], strict=False):
        rows = _labelled_between(keys, labels, low, high)
        rows = rows[np.argsort(labels[keys[rows]], kind="stable")]
        ordered = labels[keys[rows]]
        starts = np.unique(np.searchsorted(ordered, ordered[::BATCH]))
        yield from (np.sort(part) for part in np.split(rows, starts)[1:])


@compiled
def _labelled_between(keys: np.ndarray, labels: np.ndarray, low: int, high: int) -> np.ndarray:
    """NumPy would need several arrays as long as the keys."""
    count = 0
    for key in keys:
        count += low <= labels[key] < high
    rows, count = np.empty(count, np.int64), 0
    for row in range(len(keys)):
        if low <= labels[keys[row]] < high:
            rows[count], count = row, count + 1
    return rows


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
