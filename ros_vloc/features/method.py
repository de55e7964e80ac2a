"""The choices of `--features`: an extractor, its matcher and their measures."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.features import weights
from ros_vloc.features.learned import Definition, LearnedExtractor, LearnedField
from ros_vloc.features.matcher import LearnedMatcher
from ros_vloc.features.quick import Quick
from ros_vloc.features.sift import SiftExtractor
from ros_vloc.features.types import Extractor, Features, Matcher
from ros_vloc.runtime.choice import choose_runtime
from ros_vloc.runtime.graph import Runtime
from ros_vloc.runtime.openvino_runtime import OpenVinoRuntime
from ros_vloc.settings import RuntimeSettings

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Kind:
    name: str
    descriptor_length: int
    #: The extractor takes images whose sides are multiples of this.
    stride: int
    #: Descriptors less alike than this are never taken for the same point.
    least_similarity: float
    #: The extractor's and the matcher's.
    networks: tuple[Definition, ...] = ()
    survives_turning: bool = False
    #: Whether steering is too rough to match by, so that the picture itself must be turned.
    steers_poorly: bool = False
    #: The network that gives descriptors everywhere, for those features that have one.
    field: Definition | None = None
    #: Whether a CPU can have a quick extractor distilled from the full one.
    distils: bool = False

    @property
    def weights_hash(self) -> str:
        """Of what makes the descriptors: a map is of use only with the same."""
        return self.networks[0].checkpoint.sha256 if self.networks else ""


KINDS = {
    kind.name: kind
    for kind in (
        Kind(
            "superpoint",
            descriptor_length=256,
            stride=8,
            least_similarity=0.6,
            networks=(
                Definition("SuperPoint", weights.SUPERPOINT, threshold=0.002, quantisable=True),
                Definition("SuperGlue", weights.SUPERGLUE, threshold=0.2, quantisable=True),
            ),
            field=Definition("SuperPointField", weights.SUPERPOINT, threshold=0, quantisable=True),
            distils=True,
        ),
        Kind(
            "aliked",
            descriptor_length=128,
            stride=32,
            least_similarity=0.55,
            networks=(
                Definition("Aliked", weights.ALIKED, threshold=0.1),
                Definition(
                    "LightGlue", weights.LIGHTGLUE, threshold=0.1, quantisable=True, cpu_layers=6
                ),
            ),
            steers_poorly=True,
        ),
        Kind("sift", descriptor_length=128, stride=1, least_similarity=0.7, survives_turning=True),
    )
}


@dataclass(frozen=True)
class Method:
    kind: Kind
    extract: Extractor
    #: None where nearest neighbours are all there is.
    match: Matcher | None
    runtime: str
    field: LearnedField | None = None
    #: For a picture's width and height, a faster and rougher extractor if one is ready. Not for maps.
    quick: Callable[[tuple[int, int]], Extractor | None] = lambda _size: None
    #: The GPU that the networks are on, if any.
    place: torch.device | None = None

    @property
    def on_gpu(self) -> bool:
        return self.place is not None

    def match_each(self, first: Features, seconds: Sequence[Features]) -> list[np.ndarray]:
        """`match` with several images, which a GPU takes as one batch."""
        assert self.match
        if isinstance(self.match, LearnedMatcher):
            return self.match.each(first, seconds)
        return [self.match(first, second) for second in seconds]

    def prepare_matcher(self) -> None:
        if isinstance(self.match, LearnedMatcher):
            self.match.prepare()


def load_method(name: str, runtime: str | Runtime = "auto") -> Method:
    if name not in KINDS:
        raise VlocError(f"unknown features {name!r}; this version knows {', '.join(KINDS)}")
    kind = KINDS[name]
    if isinstance(runtime, str):
        RuntimeSettings(runtime)
    if not kind.networks:
        return Method(kind, SiftExtractor(), None, "opencv")
    for network in kind.networks:
        network.checkpoint.require()
    chosen = choose_runtime(runtime) if isinstance(runtime, str) else runtime
    extractor = LearnedExtractor(kind.networks[0], chosen)
    matcher = LearnedMatcher(kind.networks[1], extractor, chosen)
    field = LearnedField(kind.field, chosen) if kind.field else None
    method = Method(kind, extractor, matcher, chosen.name, field, place=chosen.place)
    if kind.distils and isinstance(chosen, OpenVinoRuntime):
        return replace(method, quick=Quick(kind.networks[0], chosen))
    return method
