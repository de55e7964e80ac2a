"""The methods that `vloc compare` knows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ros_vloc.errors import VlocError
from ros_vloc.evaluation.coarse import Guess, Guesser
from ros_vloc.features.method import Method
from ros_vloc.geometry.frame import Frame
from ros_vloc.localization import query_network
from ros_vloc.localization.localizer import Localizer
from ros_vloc.localization.result import Fix
from ros_vloc.retrieval.choice import RETRIEVAL_PARTS, load_retriever
from ros_vloc.retrieval.index import plain_index
from ros_vloc.settings import MethodSettings
from ros_vloc.store.reader import Map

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

    def load(self, place: Map, method: Method) -> Locate:
        if self.coarse:
            retriever = load_retriever(self.settings.retrieval, place, plain_index(place))
            return self.coarse(Guesser(place, method, retriever))
        localizer = Localizer(place, method, self.settings)

        def locate(frame: Frame) -> Guess:
            result = localizer.cold(frame)
            pose = result.map_from_camera if isinstance(result, Fix) else None
            return Guess(pose, result.evidence.candidates.tolist())

        return locate


def _by_learned_matches(guesser: Guesser) -> Locate:
    if guesser.method.match is None:
        raise VlocError(f"{guesser.place.kind.name} features have no learned matcher")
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
}
