"""Matching by descriptor alone: one matrix product."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ros_vloc.compiled import compiled
from ros_vloc.features.products import ONE, fixed_point, in_panels, products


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
    table = fixed_point(np.ascontiguousarray(similarities, np.float32), 1)
    partners = Partners(*_mutual_pairs(table, float(least)))
    return np.asarray(partners.pairs[partners.are_clear(ratio)])


def partners_among(
    blocks: Sequence[np.ndarray], offered: np.ndarray, least: float
) -> list[Partners]:
    """For each block of unit descriptors, its rows' partners in `offered`."""
    panels = in_panels(offered)
    tables = (products(np.ascontiguousarray(block, np.float32), panels) for block in blocks)
    return [Partners(*_mutual_pairs(table, float(least))) for table in tables]


@compiled
def _mutual_pairs(table: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each inner loop is a maximum in 16 bits, which vectorises."""
    height, width = table.shape
    nothing = np.int16(0)
    of_columns, of_rows = np.zeros(width, np.int16), np.zeros(height, np.int16)
    for row in range(height):
        best = nothing
        for column in range(width):
            best = max(best, table[row, column])
            of_columns[column] = max(of_columns[column], table[row, column])
        of_rows[row] = best
    pairs, count = np.empty((height, 2), np.int64), 0
    bests, seconds = np.empty(height, np.float32), np.empty(height, np.float32)
    for row in range(height):
        best, chosen, second = of_rows[row], nothing, nothing
        if best < max(least * ONE, 1):
            continue
        for column in range(width):
            chosen = max(chosen, np.int16(column) if table[row, column] == best else nothing)
        if of_columns[chosen] == best:
            for column in range(width):
                second = max(second, nothing if np.int16(column) == chosen else table[row, column])
            pairs[count, 0], pairs[count, 1] = row, chosen
            bests[count], seconds[count], count = best / ONE, second / ONE, count + 1
    return pairs[:count], bests[:count], seconds[:count]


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
