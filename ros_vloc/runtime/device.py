"""A network on a GPU: its buffers stay at fixed addresses, so that a run is one recorded launch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ros_vloc.runtime.graph import Arrays

if TYPE_CHECKING:
    import torch


class Buffer(Protocol):
    """See `CudaBuffer`."""

    array: np.ndarray
    tensor: torch.Tensor
    address: int

    def upload(self) -> None: ...
    def download(self) -> None: ...


class Device(Protocol):
    """See `CudaDevice`."""

    name: str
    stream: int
    place: torch.device

    def buffer(self, shape: Sequence[int]) -> Buffer: ...
    def run(self, enqueue: Callable[[], None]) -> None: ...
    def start(self, enqueue: Callable[[], None]) -> None: ...
    def record(self, enqueue: Callable[[], None]) -> Callable[[], None]: ...


class Execution:
    def __init__(
        self,
        device: Device,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        compute: Callable[[], None],
    ) -> None:
        """`compute` enqueues the work that fills `outputs` from `inputs`."""
        self._device, self._inputs, self._outputs = device, inputs, outputs
        for buffer in inputs:
            buffer.array[...] = 0
        device.run(self._upload)
        self._launch = device.record(compute)

    def __call__(self, inputs: Arrays) -> Arrays:
        if not isinstance(inputs[0], np.ndarray):
            return self._in_place(inputs)
        for buffer, values in zip(self._inputs, inputs, strict=True):
            buffer.array[...] = values.reshape(buffer.array.shape)
        self._device.run(self._there_and_back)
        return [buffer.array.copy() for buffer in self._outputs]

    def _in_place(self, inputs: Sequence[Any]) -> Sequence[Any]:
        for buffer, values in zip(self._inputs, inputs, strict=True):
            buffer.tensor.copy_(values)
        self._device.start(self._launch)
        return [buffer.tensor.clone() for buffer in self._outputs]

    def _upload(self) -> None:
        for buffer in self._inputs:
            buffer.upload()

    def _there_and_back(self) -> None:
        self._upload()
        self._launch()
        for buffer in self._outputs:
            buffer.download()
