"""Where another method can stand in for the default one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ros_vloc.features.views import QueryFeatures
from ros_vloc.geometry.frame import Frame
from ros_vloc.relocalization.hypotheses import Hypothesis
from ros_vloc.retrieval.index import Retriever
from ros_vloc.store.records import MapKeyframe

#: Takes a frame, its features as steered to a roll in degrees, the keyframes that saw the same, and
#: an accepted pose. None keeps the pose.
Refiner = Callable[
    [Frame, QueryFeatures, int, Sequence[MapKeyframe], Hypothesis], Hypothesis | None
]


@dataclass(frozen=True)
class Hooks:
    ranking: Retriever | None = None
    refining: Refiner | None = None
