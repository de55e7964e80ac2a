"""Starts searches: of a sighting as it is, rolled, mirrored or in part."""

from __future__ import annotations

import numpy as np

from ros_vloc.features.steering import Steering
from ros_vloc.features.views import QueryFeatures
from ros_vloc.relocalization.hypothesis import Hypothesis
from ros_vloc.relocalization.search import Search
from ros_vloc.relocalization.verification import outline
from ros_vloc.retrieval.index import Retriever, plain_index
from ros_vloc.stopwatch import Stopwatch
from ros_vloc.store.reader import Map

MUCH_OUTSIDE = 0.3
#: Poor steering that finds this share of the plain matches earns the mirrored picture an extraction.
MIRROR_HINT = 0.15


class Searcher:
    def __init__(
        self, map_: Map, ranking: Retriever | None, steering: Steering, stopwatch: Stopwatch
    ) -> None:
        self._map, self._steering, self._stopwatch = map_, steering, stopwatch
        self._plain = plain_index(map_)
        self._chosen = ranking or self._plain

    def search(
        self, query: QueryFeatures, turn: int | None = None, retriever: Retriever | None = None
    ) -> Search:
        """At a roll of `turn` degrees; by default, that at which the sighting was found."""
        turn = query.turn if turn is None else turn % 360
        with self._stopwatch("retrieval"):
            further = (turn - query.turn) % 360
            steered = self._steering.turned(query, further) if further else query
            plain, chosen = retriever or self._plain, retriever or self._chosen
            return Search(self._map, plain, chosen, steered, query, turn)

    def mirrored(self, search: Search) -> Search:
        mirror = self.search(self._steering.mirrored(search.unsteered), retriever=self._plain)
        again = search.unsteered.in_a_mirror
        if again and mirror.promise() >= MIRROR_HINT * search.promise():
            return self.search(again(), retriever=self._plain)
        return mirror

    def outside(self, search: Search, best: Hypothesis) -> Search | None:
        """A search of what lies beyond the outline of a pose's inliers, if much does."""
        pixels = search.unsteered.pixels
        corners = outline(pixels[best.inliers.keypoints])
        edges, offsets = np.roll(corners, -1, axis=0) - corners, pixels[:, None] - corners
        beyond = np.any(
            edges[:, 0] * offsets[..., 1] - edges[:, 1] * offsets[..., 0] < -1e-3, axis=1
        )
        return (
            self.search(search.unsteered[beyond], search.turn, self._plain)
            if beyond.mean() > MUCH_OUTSIDE
            else None
        )

    def turned(self, start: Search) -> Search | None:
        """The search at another roll, if one promises more: the camera may be on its side."""
        found = start.unsteered
        searches = [self.search(found, found.turn + turn) for turn in self._steering.turns]
        likeliest = sorted(searches, key=lambda search: -search.scores[0])[:2]
        best = max([start, *likeliest], key=Search.promise)
        return None if best is start else best
