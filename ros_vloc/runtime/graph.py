"""What a runtime needs to know of a network, without importing torch."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np

if TYPE_CHECKING:
    import torch

#: int7 is int8 with 7-bit weights, for CPUs whose integer sums would overflow with 8.
#: int8+bf16 has all that is not in integers, such as attention, in bf16.
Precision = Literal["fp32", "fp16", "bf16", "int8", "int7", "int8+bf16"]
Arrays = Sequence[np.ndarray]
Network = Callable[[Arrays], Arrays]


@dataclass(frozen=True)
class Graph:
    """A network at one input size. All inputs and outputs are float32."""

    name: str
    #: Changes whenever the weights or the network's code do.
    fingerprint: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: Makes the torch module; with True, its heavy layers compute in fp16.
    build: Callable[[bool], torch.nn.Module]
    #: Realistic inputs for a seed, to trace, calibrate and check with.
    sample: Callable[[int], Arrays]
    #: The share, 0 to 1, of torch's answer that another answer reproduces.
    agreement: Callable[[Arrays, Arrays], float]
    #: Whether the module's `convolutions` or `layers` tolerate integer arithmetic.
    quantisable: bool = False
    #: Whether pixel positions, which bf16 cannot hold, pass through the graph.
    holds_pixels: bool = True

    def cache_name(self, suffix: str, *conditions: str) -> str:
        """The name that a product of this graph is `cached` by; `conditions` are all else that it depends on."""
        digest = hashlib.sha256("\n".join((self.fingerprint, *conditions)).encode()).hexdigest()
        return f"engines/{self.name}-{digest[:16]}{suffix}"


class Runtime(Protocol):
    """Runs graphs."""

    name: str
    #: The GPU, if it is one. That is given fewer, larger pieces of work, and its networks answer
    #: tensors with tensors, with no copy to the host and no wait.
    place: torch.device | None

    def load(self, graph: Graph) -> Network:
        """Return the graph ready to run. The first time, build it and check it against torch."""
