"""What would pass between the host and a GPU, watched while CPU tensors stand in for the device's."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ros_vloc.runtime.graph import Arrays, Graph, Network
from ros_vloc.runtime.torch_runtime import TorchRuntime

#: These would wait for a GPU, or fail on one.
_READS = {"__array__", "__bool__", "__int__", "__float__", "__index__", "item", "tolist", "nonzero"}


class Traffic(TorchFunctionMode):
    """Each download is a synchronisation. Any other way to the host is an error."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()
        #: Spent in torch, and so on the device.
        self.seconds = 0.0
        self._downloaded: torch.Tensor | None = None

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, start = function.__name__, time.perf_counter()
        arrays = [each for each in tree_leaves(args) if isinstance(each, np.ndarray)]
        if name in _READS or (name == "numpy" and args[0] is not self._downloaded):
            raise RuntimeError(f"{name} reads a tensor that has not been downloaded")
        if arrays and name not in ("tensor", "__getitem__"):
            raise RuntimeError(f"{name} mixes the host's arrays with the device's")
        result = function(*args, **kwargs or {})
        for array in arrays:
            self.counts.update({"uploads": 1, "bytes up": array.nbytes})
        if name == "cpu":
            self._downloaded = result
            self.counts.update(
                {"downloads": 1, "bytes down": result.numel() * result.element_size()}
            )
        self.counts["operations"] += isinstance(result, torch.Tensor)
        self.seconds += time.perf_counter() - start
        return result


class Replaying(TorchRuntime):
    """Once `replay` is called, its networks give their earlier answers again, at no cost to the host."""

    def __init__(self) -> None:
        super().__init__(torch.device("cpu"))
        self._answers: list[Arrays] = []
        self._again: Iterator[Arrays] | None = None

    def load(self, graph: Graph) -> Network:
        network = super().load(graph)

        def run(inputs: Arrays) -> Arrays:
            if self._again:
                return next(self._again)
            self._answers.append(network(inputs))
            return self._answers[-1]

        return run

    def forget(self) -> None:
        self._answers.clear()

    def replay(self) -> None:
        self._again = iter(self._answers)
