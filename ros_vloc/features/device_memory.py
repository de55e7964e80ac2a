"""`Memory` on a GPU. Each method is one batch of work, and waits for the device once at most."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from ros_vloc.features.memory import Memory
from ros_vloc.features.nearest import Partners


class DeviceMemory(Memory):
    def __init__(self, place: torch.device) -> None:
        self._place = place
        self._kept: dict[int, torch.Tensor] = {}

    def put(self, array: np.ndarray) -> Any:
        return torch.tensor(array).to(self._place, non_blocking=True)

    def kept(self, array: Any) -> Any:
        if id(array) not in self._kept:
            self._kept[id(array)] = self.put(array)
            weakref.finalize(array, self._kept.pop, id(array))
        return self._kept[id(array)]

    def zeros(self, *shape: int) -> Any:
        return torch.zeros(shape, device=self._place)

    def get(self, *arrays: Any) -> Sequence[np.ndarray]:
        """In float32, which holds any row's number exactly."""
        joined = torch.cat([array.float().flatten() for array in arrays]).cpu().numpy()
        parts = np.split(joined, np.cumsum([array.numel() for array in arrays])[:-1])
        return [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]

    def partners(self, blocks: Sequence[Any], offered: Any, least: float) -> list[Partners]:
        # Rows of zeros are like nothing. They also give an empty block a row, and any row a runner-up.
        nothing = offered.new_zeros(2, offered.shape[1])
        cube = pad_sequence([*blocks, nothing], batch_first=True)[:-1]
        cube = cube @ torch.cat([offered, nothing]).T
        values, columns = cube.topk(2, dim=2)
        best, column = values[..., 0], columns[..., 0]
        mutual = (best >= cube.amax(dim=1).gather(1, column)) & (best >= max(least, 1e-6))
        found = []
        for kept, own, two in zip(*self.get(mutual, column, values), strict=True):
            rows = np.flatnonzero(kept)
            found.append(Partners(np.stack([rows, own[rows].astype(int)], axis=1), *two[rows].T))
        return found

    def likeness(
        self, blocks: Sequence[Any], offered: Any, pairs: Sequence[np.ndarray]
    ) -> Sequence[np.ndarray]:
        if not blocks:
            return []
        starts = np.cumsum([0, *map(len, blocks[:-1])])
        shifted = [part + np.array([start, 0]) for part, start in zip(pairs, starts, strict=True)]
        rows, columns = self.put(np.concatenate(shifted)).T
        (products,) = self.get((torch.cat([*blocks])[rows] * offered[columns]).sum(dim=1))
        return np.split(products, np.cumsum([len(part) for part in pairs])[:-1])


@cache
def memory_at(place: torch.device) -> DeviceMemory:
    return DeviceMemory(place)
