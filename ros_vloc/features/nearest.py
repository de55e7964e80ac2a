"""Matching by descriptor alone: one matrix product."""

from __future__ import annotations

import numpy as np


def mutual_nearest(similarities: np.ndarray, least: float, ratio: float) -> np.ndarray:
    """(M, 2) rows and columns that prefer each other, and clearly so over the row's runner-up.

    `similarities` are dot products of unit descriptors; `ratio` bounds their distances' ratio.
    """
    if not similarities.size:
        return np.empty((0, 2), int)
    columns = similarities.argmax(axis=1)
    best = similarities[np.arange(len(columns)), columns]
    rows = np.flatnonzero((best >= least) & (best >= similarities.max(axis=0)[columns]))
    others = similarities[rows]
    others[np.arange(len(rows)), columns[rows]] = -1
    rows = rows[1 - best[rows] < ratio**2 * (1 - others.max(axis=1))]
    return np.stack([rows, columns[rows]], axis=1)


def best_of_each(keys: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each distinct key, the row with the highest score."""
    order = np.argsort(-scores, kind="stable")
    return np.asarray(order[np.unique(keys[order], return_index=True)[1]])
