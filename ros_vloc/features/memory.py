"""Where a frame's descriptors are kept and compared: in the host's memory, or on a GPU.

Arithmetic on descriptors is written once, in what NumPy and torch both understand. Here is the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ros_vloc.compiled import compiled
from ros_vloc.features.nearest import Partners, partners_among
from ros_vloc.features.products import ONE, in_panels, products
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
        self, blocks: Sequence[np.ndarray], offered: np.ndarray, least: float
    ) -> list[Partners]:
        """For each block of descriptors."""
        return partners_among(blocks, offered, least)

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


class LinearMap:
    """Multiplies unit descriptors by a matrix, wherever they are."""

    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix, longest = matrix, np.linalg.norm(matrix, axis=0).max()
        self._panels, self._step = in_panels(matrix.T / longest), np.float32(longest / ONE)

    def __call__(self, descriptors: np.ndarray) -> np.ndarray:
        mapped: np.ndarray
        if (memory := memory_of(descriptors)) is HOST:
            table = products(np.ascontiguousarray(descriptors, np.float32), self._panels)
            mapped = table[: len(descriptors), : self.matrix.shape[1]] * self._step
        else:
            mapped = descriptors @ memory.kept(self.matrix)
        return mapped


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
