"""Matching by descriptor alone: one matrix product."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ros_vloc.compiled import compiled


class Partners(NamedTuple):
    """Descriptors that prefer each other."""

    #: (M, 2) rows and columns, and the dot product of each pair and of its row's runner-up.
    pairs: np.ndarray
    best: np.ndarray
    runner_up: np.ndarray

    def are_clear(self, ratio: float) -> np.ndarray:
        """Whether each pair's distance is under this share of its runner-up's."""
        return np.asarray(1 - self.best < ratio**2 * (1 - self.runner_up))


def mutual_nearest(similarities: np.ndarray, least: float, ratio: float) -> np.ndarray:
    """(M, 2) rows and columns that prefer each other, and clearly so over the row's runner-up.

    `similarities` are dot products of unit descriptors; `ratio` bounds their distances' ratio.
    """
    partners = partners_in(similarities, least)
    return np.asarray(partners.pairs[partners.are_clear(ratio)])


def partners_in(similarities: np.ndarray, least: float, rows: np.ndarray | None = None) -> Partners:
    """As if only these `rows` were given."""
    table = np.ascontiguousarray(similarities, np.float32)
    rows = np.arange(len(table)) if rows is None else rows
    return Partners(*_mutual_pairs(table.view(np.int32), rows, max(least, 1e-6)))


@compiled
def _mutual_pairs(
    bits: np.ndarray, rows: np.ndarray, least: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positive floats are in the order of their bits, and only integers' maxima vectorise."""
    width = bits.shape[1]
    of_columns, of_rows = np.zeros(width, np.int32), np.zeros(len(rows), np.int32)
    for index in range(len(rows)):
        line, best = bits[rows[index]], np.int32(0)
        for column in range(width):
            best = max(best, line[column])
            of_columns[column] = max(of_columns[column], line[column])
        of_rows[index] = best
    pairs, count = np.empty((len(rows), 2), np.int64), 0
    firsts, seconds = np.empty(len(rows), np.int32), np.empty(len(rows), np.int32)
    bests = of_rows.view(np.float32)
    for index in range(len(rows)):
        if bests[index] < least:
            continue
        line, best, chosen = bits[rows[index]], of_rows[index], np.int32(0)
        for column in range(width):
            chosen = max(chosen, np.int32(column) if line[column] == best else np.int32(0))
        if of_columns[chosen] == best:
            second = np.int32(0)
            for column in range(width):
                second = max(second, np.int32(0) if np.int32(column) == chosen else line[column])
            pairs[count, 0], pairs[count, 1] = index, chosen
            firsts[count], seconds[count] = best, second
            count += 1
    return pairs[:count], firsts.view(np.float32)[:count], seconds.view(np.float32)[:count]


@compiled
def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each int64 key's place among the distinct ones, and whether it is the first of its kind."""
    places, is_first = np.empty(len(keys), np.int64), np.zeros(len(keys), np.bool_)
    table, count = np.full(2 * len(keys) + 1, -1), 0  # rows by their keys' hashes
    for row in range(len(keys)):
        slot = ((keys[row] ^ keys[row] >> 29) * 2654435761 >> 8 & 0xFFFFFFF) * len(table) >> 28
        while table[slot] >= 0 and keys[table[slot]] != keys[row]:
            slot = slot + 1 if slot + 1 < len(table) else 0
        if table[slot] < 0:
            table[slot], places[row], is_first[row], count = row, count, True, count + 1
        places[row] = places[table[slot]]
    return places, is_first


def best_of_each(keys: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each distinct key, the row with the highest score."""
    order = np.argsort(-scores, kind="stable")
    return np.asarray(order[np.unique(keys[order], return_index=True)[1]])
