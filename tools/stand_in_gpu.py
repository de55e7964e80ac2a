"""A stand-in for `CudaDevice` on CPU tensors, as strict as a CUDA graph.

A recording keeps torch's operations with the very tensors that they were given, and a replay runs
those and no Python. It refuses what a real capture would: reading a value, or sending one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_UNRECORDABLE = {"_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "equal"}
#: A GPU sums these in fp32 and rounds once, while a CPU takes minutes over them in fp16.
_PRODUCTS = {"convolution", "mm", "addmm", "bmm"}


class StandInGpu:
    name, stream, place = "a stand-in for a GPU", 1, torch.device("cpu")

    def __init__(self) -> None:
        #: Of uploads, downloads and synchronisations.
        self.counts: Counter[str] = Counter()
        self._recording: list[Callable[[], None]] | None = None

    def buffer(self, shape: Sequence[int]) -> _Buffer:
        return _Buffer(self, shape)

    def run(self, enqueue: Callable[[], None]) -> None:
        self.start(enqueue)
        self.counts["synchronisations"] += 1

    def start(self, enqueue: Callable[[], None]) -> None:
        with _Operations(None):
            enqueue()

    def record(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        self.run(enqueue)
        steps = self._recording = []
        try:
            with _Operations(steps):
                enqueue()
        finally:
            self._recording = None

        def replay() -> None:
            for step in steps:
                step()

        return replay

    def count(self, what: str) -> None:
        if self._recording is None:
            self.counts[what] += 1
        else:
            self._recording.append(partial(self.count, what))


class _Buffer:
    def __init__(self, device: StandInGpu, shape: Sequence[int]) -> None:
        self._device = device
        self.tensor, self._host = (torch.full(tuple(shape), torch.nan) for _ in range(2))
        self.array, self.address = self._host.numpy(), self.tensor.data_ptr()

    def upload(self) -> None:
        self.tensor.copy_(self._host)
        self._device.count("uploads")

    def download(self) -> None:
        self._host.copy_(self.tensor)
        self._device.count("downloads")


class _Operations(TorchDispatchMode):
    def __init__(self, steps: list[Callable[[], None]] | None) -> None:
        super().__init__()
        self._steps = steps

    def __torch_dispatch__(
        self, operation: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, run = operation.overloadpacket.__name__, partial(operation, *args, **kwargs or {})
        if name in _PRODUCTS and args[0].dtype == torch.float16:
            run = partial(_in_fp32, operation, args, kwargs or {})
        if self._steps is not None and name in _UNRECORDABLE:
            raise RuntimeError(f"{name} is not permitted while a stream is capturing")
        results = run()
        if self._steps is not None and not operation.is_view:
            self._steps.append(partial(_again, run, results))
        return results


def _in_fp32(operation: Any, args: Any, kwargs: Any) -> torch.Tensor:
    if any(x.dtype != torch.float16 for x in args if isinstance(x, torch.Tensor)):
        raise RuntimeError(f"{operation} was given more than one type")
    return operation(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs).half()


def _again(run: Callable[[], Any], results: Any) -> None:
    for old, new in zip(tree_leaves(results), tree_leaves(run()), strict=True):
        if old.data_ptr() != new.data_ptr():
            old.copy_(new)
