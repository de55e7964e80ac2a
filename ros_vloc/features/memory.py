"""Where a frame's descriptors are kept and compared: in the host's memory, or on a GPU.

Arithmetic on descriptors is written once, in what NumPy and torch both understand. Here is the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ros_vloc.compiled import compiled
from ros_vloc.features.nearest import Partners, distinct, partners_in
from ros_vloc.features.types import Features


class Memory:
    """The host's. See `DeviceMemory`."""

    def put(self, array: np.ndarray) -> np.ndarray:
        return array

    def kept(self, array: np.ndarray) -> np.ndarray:
        """As `put`, for an array that never changes: it is copied once for as long as it lives."""
        return array

    def zeros(self, *shape: int) -> np.ndarray:
        return np.zeros(shape, np.float32)

    def get(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        """In NumPy, after waiting once for all of them."""
        return arrays

    def partners(
        self,
        blocks: Sequence[np.ndarray],
        offered: np.ndarray,
        least: float,
        ids: Sequence[np.ndarray] = (),
    ) -> list[Partners]:
        """For each block of descriptors. Rows with the same of their `ids` are compared only once."""
        if not ids:
            return [partners_in(block @ offered.T, least) for block in blocks]
        rows, is_first = distinct(np.concatenate(ids).astype(np.int64))
        ends = np.cumsum([len(part) for part in ids])
        parts = [slice(end - len(part), end) for part, end in zip(ids, ends, strict=True)]
        once = [block[is_first[part]] for block, part in zip(blocks, parts, strict=True)]
        similarities = np.concatenate(once) @ offered.T
        return [partners_in(similarities, least, rows[part]) for part in parts]

    def likeness(
        self, blocks: Sequence[np.ndarray], offered: np.ndarray, pairs: Sequence[np.ndarray]
    ) -> Sequence[np.ndarray]:
        """For each block, the dot product of each of its `pairs`: a row of it, and one of `offered`."""
        offered = np.ascontiguousarray(offered, np.float32)
        return [
            _products(np.ascontiguousarray(block, np.float32), offered, rows)
            for block, rows in zip(blocks, pairs, strict=True)
        ]


HOST = Memory()


def memory_of(array: np.ndarray) -> Memory:
    if isinstance(array, np.ndarray):
        return HOST
    from ros_vloc.features.device_memory import memory_at  # it imports torch

    return memory_at(array.device)


def on_host(features: Features) -> Features:
    (descriptors,) = memory_of(features.descriptors).get(features.descriptors)
    return replace(features, descriptors=descriptors)


@compiled
def _products(first: np.ndarray, second: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    products = np.empty(len(pairs), np.float32)
    for index in range(len(pairs)):
        one, other, total = first[pairs[index, 0]], second[pairs[index, 1]], np.float32(0)
        for i in range(len(one)):
            total += one[i] * other[i]
        products[index] = total
    return products
