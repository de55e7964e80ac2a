"""The methods that `vloc compare` knows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ros_vloc.errors import VlocError
from ros_vloc.features.method import Method
from ros_vloc.geometry.frame import Frame
from ros_vloc.progress import Progress
from ros_vloc.relocalization.result import Fix
from ros_vloc.research import query_network
from ros_vloc.research.choice import RETRIEVAL_PARTS, load_hooks, load_retriever
from ros_vloc.research.coarse import Guess, Guesser
from ros_vloc.retrieval.index import plain_index
from ros_vloc.settings import MethodSettings
from ros_vloc.store.reader import Map
from ros_vloc.tracking.follower import Follower

Locate = Callable[[Frame], Guess]


@dataclass(frozen=True)
class Contender:
    settings: MethodSettings
    #: For a method whose poses are too coarse to drive by.
    coarse: Callable[[Guesser], Locate] | None = None

    @property
    def parts(self) -> tuple[str, ...]:
        network = (query_network.PART.name,) * (self.settings.refinement != "none")
        return RETRIEVAL_PARTS[self.settings.retrieval] + network

    def load(self, map_: Map, method: Method, progress: Progress) -> Locate:
        if self.coarse:
            retriever = load_retriever(self.settings.retrieval, map_, plain_index(map_))
            return self.coarse(Guesser(map_, method, retriever, progress))
        localizer = Follower(map_, method, load_hooks(self.settings, map_, method))

        def locate(frame: Frame) -> Guess:
            result = localizer.cold(frame)
            pose = result.map_from_camera if isinstance(result, Fix) else None
            return Guess(pose, result.evidence.candidates.tolist())

        return locate


def _by_learned_matches(guesser: Guesser) -> Locate:
    if guesser.method.match is None:
        raise VlocError(f"{guesser.map_.kind.name} features have no learned matcher")
    return guesser.nearest_by_learned_matches


CONTENDERS = {
    **{name: Contender(MethodSettings(retrieval=name)) for name in RETRIEVAL_PARTS},
    **{
        name: Contender(MethodSettings(refinement=name))
        for name in ("query-matching", "query-alignment")
    },
    **{
        f"relative-{name}": Contender(
            MethodSettings(retrieval=name), lambda guesser: guesser.by_relative_poses
        )
        for name in ("asmk", "spatial", "composed")
    },
    "nearest-learned": Contender(MethodSettings(), _by_learned_matches),
    "nearest-sift": Contender(MethodSettings(), Guesser.by_sift),
    "nearest-cnn": Contender(MethodSettings(), Guesser.by_classifier),
    "nearest-autoencoder": Contender(MethodSettings(), Guesser.by_autoencoder),
}
