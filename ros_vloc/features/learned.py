"""The networks as extractors and matchers: arrays in and out of a runtime, with no torch."""

from __future__ import annotations

import hashlib
import importlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from ros_vloc.features.field import DescriptorField
from ros_vloc.features.pattern import dead_leaves
from ros_vloc.features.types import Features
from ros_vloc.features.weights import Checkpoint
from ros_vloc.runtime.graph import Arrays, Graph, Network, Runtime

if TYPE_CHECKING:
    import torch

MAX_KEYPOINTS = 1024
#: A matcher sees each image's strongest keypoints only: its time grows faster than their number.
MATCHER_KEYPOINTS = 512


@dataclass(frozen=True)
class Definition:
    """A class in `networks/`, named so that torch is imported only when it is built."""

    class_name: str
    checkpoint: Checkpoint
    #: The least score of a keypoint, or probability of a match.
    threshold: float
    quantisable: bool = False

    def build(self, half: bool, **arguments: int) -> torch.nn.Module:
        import torch

        module = importlib.import_module(f"{__package__}.networks.{self.class_name.lower()}")
        weights = torch.load(self.checkpoint.require(), map_location="cpu", weights_only=True)
        network: torch.nn.Module = getattr(module, self.class_name)(weights, half=half, **arguments)
        return network.eval().requires_grad_(False)

    @cached_property
    def fingerprint(self) -> str:
        here = Path(__file__).parent
        exporters = [here.parent / "runtime" / name for name in ("export.py", "quantise.py")]
        sources = sorted((here / "networks").glob("*.py")) + exporters
        code = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
        return self.checkpoint.sha256 + code


def _as_input(image: np.ndarray) -> Arrays:
    return [np.multiply(image, 1 / 255, dtype=np.float32)[None, None]]


class _ImageNetwork(ABC):
    """One engine for each size of image."""

    def __init__(self, definition: Definition, runtime: Runtime) -> None:
        self._definition, self._runtime = definition, runtime
        self._networks: dict[tuple[int, int], Network] = {}

    @abstractmethod
    def graph(self, width: int, height: int) -> Graph: ...

    def _run(self, image: np.ndarray) -> Arrays:
        size = image.shape[1], image.shape[0]
        if size not in self._networks:
            self._networks[size] = self._runtime.load(self.graph(*size))
        return self._networks[size](_as_input(image))


class LearnedExtractor(_ImageNetwork):
    def __call__(self, image: np.ndarray) -> Features:
        return self.features(self._run(image), (image.shape[1], image.shape[0]))

    def features(self, outputs: Arrays, size: tuple[int, int]) -> Features:
        pixels, scores, descriptors = outputs
        count = int(np.count_nonzero(scores > self._definition.threshold))
        return Features(pixels, scores, descriptors, size)[:count]

    def graph(self, width: int, height: int) -> Graph:
        # About one keypoint for each 16-pixel square is all that an image has to give.
        count = int(np.clip(width * height // 256, 64, MAX_KEYPOINTS))
        return Graph(
            name=f"{self._definition.class_name.lower()}-{width}x{height}-{count}",
            fingerprint=self._definition.fingerprint,
            inputs=("image",),
            outputs=("pixels", "scores", "descriptors"),
            build=partial(self._definition.build, max_keypoints=count),
            sample=lambda seed: _as_input(dead_leaves(width, height, seed)),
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
            name=f"{self._definition.class_name.lower()}-{width}x{height}",
            fingerprint=self._definition.fingerprint,
            inputs=("image",),
            outputs=("cells",),
            build=self._definition.build,
            sample=lambda seed: _as_input(dead_leaves(width, height, seed)),
            agreement=lambda a, b: float(np.mean(np.sum(a[0] * b[0], axis=2) > 0.95)),
            quantisable=self._definition.quantisable,
        )


class LearnedMatcher:
    def __init__(
        self, definition: Definition, extractor: LearnedExtractor, runtime: Runtime
    ) -> None:
        self._definition, self._extractor, self._runtime = definition, extractor, runtime

    def __call__(self, first: Features, second: Features) -> np.ndarray:
        if not len(first) or not len(second):
            return np.empty((0, 2), int)
        fixed = self._runtime.fixed_shapes
        return self.matches(self._network([*_pack(first, fixed), *_pack(second, fixed)]))

    def matches(self, outputs: Arrays) -> np.ndarray:
        partners, probabilities = outputs
        rows = np.flatnonzero(probabilities > self._definition.threshold)
        return np.stack([rows, partners[rows].astype(int)], axis=1)

    @cached_property
    def _network(self) -> Network:
        return self._runtime.load(self.graph())

    def graph(self) -> Graph:
        inputs = ("points0", "descriptors0", "points1", "descriptors1")
        return Graph(
            name=f"{self._definition.class_name.lower()}-{MATCHER_KEYPOINTS}",
            fingerprint=self._definition.fingerprint,
            inputs=inputs,
            outputs=("partners", "probabilities"),
            build=self._definition.build,
            sample=self._sample,
            agreement=self._agreement,
            holds_pixels=False,
            variable={name: f"count{name[-1]}" for name in inputs},
        )

    def _sample(self, seed: int) -> Arrays:
        """Torch's features of a picture and of a turned copy; few enough to leave padding."""
        from ros_vloc.runtime.torch_runtime import TorchRuntime

        size = 352, 256
        network = TorchRuntime("cpu").load(self._extractor.graph(*size))
        image = dead_leaves(*size, seed)
        turned = cv2.warpAffine(image, cv2.getRotationMatrix2D((190, 120), 12, 1.15), size)
        pair = (self._extractor.features(network(_as_input(x)), size) for x in (image, turned))
        return [array for features in pair for array in _pack(features, padded=True)]

    def _agreement(self, expected: Arrays, actual: Arrays) -> float:
        first, second = ({*map(tuple, self.matches(x).tolist())} for x in (expected, actual))
        return len(first & second) / max(1, len(first | second))


def _pack(features: Features, padded: bool) -> Arrays:
    features = features[:MATCHER_KEYPOINTS]
    count = len(features)
    # Even without fixed shapes, few distinct sizes let a runtime reuse its compiled kernels.
    slots = MATCHER_KEYPOINTS if padded else -(-count // 64) * 64
    points = np.zeros((slots, 4), np.float32)
    points[:count, :2] = (features.pixels - np.divide(features.size, 2)) / max(features.size)
    points[:count, 2] = features.scores
    points[:count, 3] = 1
    descriptors = np.zeros((slots, features.descriptors.shape[1]), np.float32)
    descriptors[:count] = features.descriptors
    return [points, descriptors]
