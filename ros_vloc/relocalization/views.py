"""A frame's features as they are, rolled or mirrored, each with the keyframes that look like it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ros_vloc.features.memory import LinearMap
from ros_vloc.features.method import Method
from ros_vloc.features.steering import Steering
from ros_vloc.features.types import namespace
from ros_vloc.features.views import QueryFeatures, change_of, moved
from ros_vloc.retrieval.index import plain_index
from ros_vloc.retrieval.layout import LayoutRanker, Sketch
from ros_vloc.retrieval.shortlist import Shortlist
from ros_vloc.store.reader import Map

RETRIEVED, LAID_OUT = 100, 4
#: Extracts from the same picture at a roll in degrees, mirrored or not.
Extract = Callable[[int, bool], QueryFeatures]


@dataclass(frozen=True, eq=False)
class View:
    #: The features as the extractor gave them, and a way to ask it again.
    found: QueryFeatures
    extract: Extract | None
    turn: int
    mirrored: bool
    #: Gives them at that roll. Most views are only ranked, and need no more than a sketch.
    steer: Callable[[], QueryFeatures]
    sketch: Sketch
    #: Keyframes by plain likeness, best first, and their scores.
    ranked: list[int]
    scores: np.ndarray

    @cached_property
    def query(self) -> QueryFeatures:
        return self.steer()


class Viewer:
    def __init__(self, map_: Map, method: Method) -> None:
        self._index, self.steering = plain_index(map_), Steering(method)
        project = LinearMap(self._index.vocabulary.projection)
        self.layout = LayoutRanker(map_, project)
        self.shortlist = Shortlist(map_, project, self._index.vocabulary.mean)
        self._typical = map_.keyframe(0).landmarks.descriptors
        self._projections = {(0, False): project}

    def views(
        self,
        found: QueryFeatures,
        extract: Extract | None,
        turns: Sequence[int],
        mirrored: bool = False,
    ) -> list[View]:
        """What a picture turned by each of `turns`, and then mirrored, would give."""
        changes = [((turn - found.turn) % 360, mirrored) for turn in turns]
        sketches = [self._sketch(found, *change) for change in changes]
        steers = [partial(self.steering.turned, found, *change) for change in changes]
        return [
            View(found, extract, turn % 360, mirrored, steer, sketch, *ranking)
            for turn, steer, sketch, ranking in zip(
                turns, steers, sketches, self._rankings(sketches), strict=True
            )
        ]

    def steered(self, found: QueryFeatures, turn: int) -> QueryFeatures:
        return self.steering.turned(found, (turn - found.turn) % 360)

    def likeliest(self, view: View, turns: Sequence[int], mirrored: bool, by_layout: bool) -> View:
        """Of the views at these further rolls. Only for an easy frame do the signatures alone tell."""

        def promise(other: View) -> float:
            if by_layout:
                return float(self.layout.scores(other.sketch, other.ranked[:LAID_OUT]).max())
            return float(other.scores[0])

        rolls = [view.turn + turn for turn in turns]
        return max(self.views(view.found, view.extract, rolls, mirrored), key=promise)

    def extracted(self, view: View, turn: int) -> View:
        """From the picture itself at a roll, for features whose descriptors steer poorly."""
        if view.extract is None:
            return self.views(view.found, None, [turn], view.mirrored)[0]
        query = view.extract(turn, view.mirrored)
        (own,) = self.views(query, view.extract, [turn])
        return replace(own, found=view.found, mirrored=True) if view.mirrored else own

    def part(self, view: View, rows: np.ndarray) -> View:
        sketch = Sketch(view.sketch.positions[rows], view.sketch.projected[rows])
        ((ranked, scores),) = self._rankings([sketch])
        return replace(
            view, steer=lambda: view.query[rows], sketch=sketch, ranked=ranked, scores=scores
        )

    def _sketch(self, found: QueryFeatures, degrees: int, mirrored: bool) -> Sketch:
        """Steering and projecting in one product, which is a fifth of the work."""
        if (degrees, mirrored) not in self._projections:
            steerer = self.steering.steerer(degrees, mirrored)
            lengths = np.linalg.norm(self._typical @ steerer, axis=1)
            gain = float(1 / lengths.mean()) if len(lengths) else 1.0
            both = gain * steerer @ self._projections[0, False].matrix
            self._projections[degrees, mirrored] = LinearMap(both)
        features = found.features
        positions = moved(features, change_of(degrees, mirrored)) / max(features.size)
        return Sketch(positions, self._projections[degrees, mirrored](features.descriptors))

    def _rankings(self, sketches: Sequence[Sketch]) -> list[tuple[list[int], np.ndarray]]:
        projected = namespace(sketches[0].projected).stack([each.projected for each in sketches])
        found = self._index.search_each(self._index.vocabulary.aggregate(projected), RETRIEVED)
        return [(ranked.tolist(), scores) for ranked, scores in found]
