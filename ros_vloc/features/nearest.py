"""Matching by descriptor alone: one matrix product."""

from __future__ import annotations

import numpy as np

from ros_vloc.compiled import compiled


def mutual_nearest(similarities: np.ndarray, least: float, ratio: float) -> np.ndarray:
    """(M, 2) rows and columns that prefer each other, and clearly so over the row's runner-up.

    `similarities` are dot products of unit descriptors; `ratio` bounds their distances' ratio.
    """
    pairs, clear = mutual_pairs(similarities, least, ratio, np.arange(len(similarities)))
    return np.asarray(pairs[clear])


def mutual_pairs(
    similarities: np.ndarray, least: float, ratio: float, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """All that prefer each other, as if only these `rows` were given, and which do so clearly."""
    table = np.ascontiguousarray(similarities, np.float32)
    return _mutual_pairs(table, table.view(np.int32), rows, max(least, 1e-6), float(ratio))


@compiled
def _mutual_pairs(
    similarities: np.ndarray, bits: np.ndarray, rows: np.ndarray, least: float, ratio: float
) -> tuple[np.ndarray, np.ndarray]:
    """Positive floats are in the order of their bits, and only integers' maxima vectorise."""
    width = similarities.shape[1]
    of_columns, of_rows = np.zeros(width, np.int32), np.zeros(len(rows), np.int32)
    for index in range(len(rows)):
        line, best = bits[rows[index]], np.int32(0)
        for column in range(width):
            best = max(best, line[column])
            of_columns[column] = max(of_columns[column], line[column])
        of_rows[index] = best
    pairs, clear = np.empty((len(rows), 2), np.int64), np.empty(len(rows), np.bool_)
    bests, count = of_rows.view(np.float32), 0
    for index in range(len(rows)):
        if bests[index] < least:
            continue
        line, chosen = bits[rows[index]], np.int32(0)
        for column in range(width):
            chosen = max(
                chosen, np.int32(column) if line[column] == of_rows[index] else np.int32(0)
            )
        if of_columns[chosen] == of_rows[index]:
            limit = min(np.float32(1 - (1 - bests[index]) / ratio**2), bests[index])
            values, close = similarities[rows[index]], np.int32(0)
            for column in range(width):
                close = np.int32(close + (values[column] >= limit))
            pairs[count, 0], pairs[count, 1], clear[count] = index, chosen, close == 1
            count += 1
    return pairs[:count], clear[:count]


def best_of_each(keys: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each distinct key, the row with the highest score."""
    order = np.argsort(-scores, kind="stable")
    return np.asarray(order[np.unique(keys[order], return_index=True)[1]])
