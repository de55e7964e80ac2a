"""Which keyframes each view of a frame has been matched with, and what that gave."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

from ros_vloc.features.method import Method
from ros_vloc.relocalization.matching import Matches, match_learned, match_nearest
from ros_vloc.relocalization.views import View
from ros_vloc.retrieval.shortlist import Shortlist
from ros_vloc.stopwatch import LOADING, Stopwatch
from ros_vloc.store.reader import Map


class Ledger:
    """No view meets a keyframe twice in the same way."""

    def __init__(self, map_: Map, method: Method, stopwatch: Stopwatch) -> None:
        self._map, self._method, self._stopwatch = map_, method, stopwatch
        #: The keyframes whose nearest neighbours each view has had, and how well those agreed.
        self.met: dict[View, dict[int, float]] = {}
        self._nearest: dict[View, list[Matches]] = {}
        self.learned: dict[tuple[View, int], Matches] = {}
        #: While this is set, nearest neighbours are sought by short descriptors.
        self.shortlist: Shortlist | None = None

    def match(self, view: View, keyframes: Iterable[int]) -> None:
        known, map_ = self.met.setdefault(view, {}), self._map
        if fresh := [index for index in dict.fromkeys(keyframes) if index not in known]:
            with self._stopwatch("matching"):
                loaded = [map_.keyframe(index) for index in fresh]
                listed = self.shortlist.partners(view.sketch, fresh) if self.shortlist else ()
                least = map_.kind.least_similarity
                found, agreements = match_nearest(view.query, loaded, least, listed)
            known.update(zip(fresh, agreements, strict=True))
            self._nearest.setdefault(view, []).append(found)

    def forget(self, view: View) -> None:
        del self.met[view], self._nearest[view]

    def match_in_full(self) -> None:
        """Replace every match by short descriptors: a hard frame needs the few that those lose."""
        if not self.shortlist:
            return
        made, self.met, self._nearest, self.shortlist = self.met, {}, {}, None
        for view, keyframes in made.items():
            self.match(view, keyframes)

    def match_learned(self, view: View, keyframes: Iterable[int]) -> None:
        fresh = self.unlearned(view, keyframes)
        if self._method.match and fresh:
            with self._stopwatch(LOADING):
                self._method.prepare_matcher()
            with self._stopwatch("learned matching"):
                loaded = [self._map.keyframe(index) for index in fresh]
                found = match_learned(view.query, loaded, self._method)
            self.learned.update(zip(((view, index) for index in fresh), found, strict=True))

    def unlearned(self, view: View, keyframes: Iterable[int]) -> list[int]:
        return [index for index in dict.fromkeys(keyframes) if (view, index) not in self.learned]

    def parts(self, mirrored: bool) -> list[Matches]:
        """Nearest neighbours come first, so that a pairing counts as learned only if none made it."""
        nearest = [found for view, found in self._nearest.items() if view.mirrored == mirrored]
        learned = [found for (view, _), found in self.learned.items() if view.mirrored == mirrored]
        return [*chain(*nearest), *learned]

    def best_agreement(self, view: View) -> float:
        return max(self.met.get(view, {}).values(), default=0)

    def share_of_agreement(self, view: View, other: View) -> float:
        return self.best_agreement(view) / max(1, self.best_agreement(other))

    def agreements(self, mirrored: bool = False) -> dict[int, float]:
        """Each keyframe's with the view that suits it most, best first."""
        best: dict[int, float] = {}
        for view, found in self.met.items():
            for index, each in found.items() if view.mirrored == mirrored else ():
                best[index] = max(best.get(index, 0), each)
        return dict(sorted(best.items(), key=lambda item: -item[1]))
