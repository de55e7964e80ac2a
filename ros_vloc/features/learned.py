"""The networks as extractors: arrays in and out of a runtime, with no torch."""

from __future__ import annotations

import hashlib
import importlib
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ros_vloc.features.field import DescriptorField
from ros_vloc.features.memory import memory_of
from ros_vloc.features.pattern import dead_leaves
from ros_vloc.features.types import Features, namespace
from ros_vloc.features.weights import Checkpoint
from ros_vloc.runtime.graph import Arrays, Graph, Network, Runtime

if TYPE_CHECKING:
    import torch

MAX_KEYPOINTS = 1024


@dataclass(frozen=True)
class Definition:
    """A class in `networks/`, named so that torch is imported only when it is built."""

    class_name: str
    checkpoint: Checkpoint
    #: The least score of a keypoint, or probability of a match.
    threshold: float
    quantisable: bool = False
    #: On a CPU, a matcher that can answer early does so after this many layers.
    cpu_layers: int | None = None

    @property
    def name(self) -> str:
        return self.class_name.lower()

    def weights(self) -> dict[str, torch.Tensor]:
        import torch

        return torch.load(self.checkpoint.require(), map_location="cpu", weights_only=True)

    def build(self, half: bool, **arguments: int) -> torch.nn.Module:
        module = importlib.import_module(f"{__package__}.networks.{self.class_name.lower()}")
        kind = getattr(module, self.class_name)
        network: torch.nn.Module = kind(self.weights(), half=half, **arguments)
        return network.eval().requires_grad_(False)

    @cached_property
    def fingerprint(self) -> str:
        runtime = Path(__file__).parent.parent / "runtime"
        exporters = b"".join((runtime / name).read_bytes() for name in ("export.py", "quantise.py"))
        code = _source_of(self.class_name.lower()) + exporters
        return self.checkpoint.sha256 + hashlib.sha256(code).hexdigest()


def _source_of(name: str) -> bytes:
    """A file in `networks/`, and those there that it imports."""
    source = (Path(__file__).parent / "networks" / f"{name}.py").read_bytes()
    imported = re.findall(r"from \S+\.networks\.(\w+) import", source.decode())
    return source + b"".join(map(_source_of, imported))


def as_input(image: np.ndarray) -> Arrays:
    return [namespace(image).asarray(image, dtype=namespace(image).float32)[None, None] / 255]


class _ImageNetwork(ABC):
    """One engine for each size of image."""

    def __init__(self, definition: Definition, runtime: Runtime) -> None:
        self._definition, self._runtime = definition, runtime
        self.networks: dict[tuple[int, int], Network] = {}

    @abstractmethod
    def graph(self, width: int, height: int) -> Graph: ...

    def _run(self, image: np.ndarray) -> Arrays:
        size = image.shape[1], image.shape[0]
        if size not in self.networks:
            self.networks[size] = self._runtime.load(self.graph(*size))
        return self.networks[size](as_input(image))


class LearnedExtractor(_ImageNetwork):
    def __call__(self, image: np.ndarray) -> Features:
        return self.features(self._run(image), (image.shape[1], image.shape[0]))

    def features(self, outputs: Arrays, size: tuple[int, int]) -> Features:
        pixels, scores = memory_of(outputs[0]).get(*outputs[:2])
        count = int(np.count_nonzero(scores > self._definition.threshold))
        return Features(pixels, scores, outputs[2], size)[:count]

    def graph(self, width: int, height: int) -> Graph:
        # About one keypoint for each 16-pixel square is all that an image has to give.
        count = int(np.clip(width * height // 256, 64, MAX_KEYPOINTS))
        return Graph(
            name=f"{self._definition.name}-{width}x{height}-{count}",
            fingerprint=self._definition.fingerprint,
            inputs=("image",),
            outputs=("pixels", "scores", "descriptors"),
            build=partial(self._definition.build, max_keypoints=count),
            sample=lambda seed: as_input(dead_leaves(width, height, seed)),
            agreement=_keypoint_agreement,
            quantisable=self._definition.quantisable,
        )


def _keypoint_agreement(expected: Arrays, actual: Arrays) -> float:
    """The share of the stronger half of the keypoints that recur, with the same descriptor."""
    count = max(1, np.count_nonzero(expected[1]) // 2)
    distances = np.linalg.norm(expected[0][:count, None] - actual[0], axis=2)
    nearest = distances.argmin(axis=1)
    alike = np.sum(expected[2][:count] * actual[2][nearest], axis=1) > 0.95
    scored = np.abs(expected[1][:count] - actual[1][nearest]) < 0.2
    return float(np.mean((distances.min(axis=1) < 1) & alike & scored))


class LearnedField(_ImageNetwork):
    def __call__(self, image: np.ndarray) -> DescriptorField:
        return DescriptorField(self._run(image)[0], (image.shape[1], image.shape[0]))

    def graph(self, width: int, height: int) -> Graph:
        return Graph(
            name=f"{self._definition.name}-{width}x{height}",
            fingerprint=self._definition.fingerprint,
            inputs=("image",),
            outputs=("cells",),
            build=self._definition.build,
            sample=lambda seed: as_input(dead_leaves(width, height, seed)),
            agreement=lambda a, b: float(np.mean(np.sum(a[0] * b[0], axis=2) > 0.95)),
            quantisable=self._definition.quantisable,
        )
