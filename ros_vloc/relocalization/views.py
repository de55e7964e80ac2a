"""A frame's features as they are, rolled or mirrored, each with the keyframes that look like it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ros_vloc.features.steering import Steering
from ros_vloc.features.views import QueryFeatures
from ros_vloc.retrieval.index import Retriever
from ros_vloc.retrieval.layout import LayoutRanker

RETRIEVED, LAID_OUT = 100, 4
#: Extracts from the same picture at a roll in degrees, mirrored or not.
Extract = Callable[[int, bool], QueryFeatures]


@dataclass(frozen=True, eq=False)
class View:
    query: QueryFeatures
    #: The features as the extractor gave them, and a way to ask it again.
    found: QueryFeatures
    extract: Extract | None
    turn: int
    mirrored: bool
    #: Keyframes by plain likeness, best first, and their scores.
    ranked: list[int]
    scores: np.ndarray


@dataclass(frozen=True)
class Viewer:
    index: Retriever
    layout: LayoutRanker
    steering: Steering

    def view(
        self, found: QueryFeatures, extract: Extract | None, turn: int, mirrored: bool = False
    ) -> View:
        """Its descriptors are steered to what a picture turned by `turn`, then mirrored, would give."""
        query = self.steered(found, turn)
        query = self.steering.mirrored(query) if mirrored else query
        return self._ranked(query, found, extract, turn % 360, mirrored)

    def steered(self, found: QueryFeatures, turn: int) -> QueryFeatures:
        further = (turn - found.turn) % 360
        return self.steering.turned(found, further) if further else found

    def likeliest(
        self, view: View, turns: Iterable[int], mirrored: bool, count: int, easy: bool = False
    ) -> list[View]:
        """Of the views at these further rolls, those that retrieval likes best.

        Only for an `easy` frame do the signatures alone tell.
        """
        views = [self.view(view.found, view.extract, view.turn + turn, mirrored) for turn in turns]

        def promise(other: View) -> float:
            first = other.ranked[:LAID_OUT]
            return float(
                other.scores[0] if easy else self.layout.scores(other.query.features, first).max()
            )

        return sorted(views, key=promise, reverse=True)[:count]

    def extracted(self, view: View) -> View:
        """The same view from the picture itself, for features whose descriptors steer poorly."""
        if view.extract is None:
            return view
        query = view.extract(view.turn, view.mirrored)
        found = view.found if view.mirrored else query
        return self._ranked(query, found, view.extract, view.turn, view.mirrored)

    def part(self, view: View, rows: np.ndarray) -> View:
        return self._ranked(view.query[rows], view.found, view.extract, view.turn, view.mirrored)

    def _ranked(
        self,
        query: QueryFeatures,
        found: QueryFeatures,
        extract: Extract | None,
        turn: int,
        mirrored: bool,
    ) -> View:
        ranked, scores = self.index.rank(query.features, RETRIEVED)
        return View(query, found, extract, turn, mirrored, ranked.tolist(), scores)
