"""What a runtime needs to know of a network, without importing torch."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np

if TYPE_CHECKING:
    import torch

Precision = Literal["fp32", "fp16", "int8", "int7"]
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
    #: Whether the module's `convolutions` tolerate integer arithmetic.
    quantisable: bool = False
    #: Whether pixel positions, which bf16 cannot hold, pass through the graph.
    holds_pixels: bool = True
    #: Inputs whose first axis may vary, on runtimes that do not need fixed shapes.
    variable: Mapping[str, str] = field(default_factory=dict)

    def cache_file(self, suffix: str, *conditions: str) -> Path:
        """Where a product of this graph is kept; `conditions` are all else that it depends on."""
        digest = hashlib.sha256("\n".join((self.fingerprint, *conditions)).encode()).hexdigest()
        return cache_folder() / "engines" / f"{self.name}-{digest[:16]}{suffix}"


class Runtime(Protocol):
    """Runs graphs."""

    name: str
    #: Whether inputs must be padded to the graph's own shapes.
    fixed_shapes: bool

    def load(self, graph: Graph) -> Network:
        """Return the graph ready to run. The first time, build it and check it against torch."""


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ros_vloc"
    return Path(os.environ.get("VLOC_CACHE") or default)
