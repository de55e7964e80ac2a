"""Which keyframes each view of a frame has been matched with, and what that gave."""

from __future__ import annotations

from collections.abc import Iterable

from ros_vloc.features.method import Method
from ros_vloc.relocalization.matching import Matches, Nearest, match_learned, match_nearest
from ros_vloc.relocalization.views import View
from ros_vloc.retrieval.shortlist import Shortlist
from ros_vloc.stopwatch import Stopwatch
from ros_vloc.store.reader import Map


class Ledger:
    """No view meets a keyframe twice in the same way."""

    def __init__(self, map_: Map, method: Method, stopwatch: Stopwatch) -> None:
        self._map, self._method, self._stopwatch = map_, method, stopwatch
        self.nearest: dict[View, dict[int, Nearest]] = {}
        self.learned: dict[tuple[View, int], Matches] = {}
        #: While this is set, nearest neighbours are sought by short descriptors.
        self.shortlist: Shortlist | None = None

    def match(self, view: View, keyframes: Iterable[int]) -> None:
        known, map_ = self.nearest.setdefault(view, {}), self._map
        if fresh := [index for index in dict.fromkeys(keyframes) if index not in known]:
            with self._stopwatch("matching"):
                loaded = [map_.keyframe(index) for index in fresh]
                listed = self.shortlist.partners(view.sketch, fresh) if self.shortlist else ()
                found = match_nearest(view.query, loaded, map_.kind.least_similarity, listed)
            known.update(zip(fresh, found, strict=True))

    def match_in_full(self) -> None:
        """Replace every match by short descriptors: a hard frame needs the few that those lose."""
        made, self.nearest, self.shortlist = self.nearest, {}, None
        for view, keyframes in made.items():
            self.match(view, keyframes)

    def match_learned(self, view: View, keyframes: Iterable[int]) -> None:
        fresh = self.unlearned(view, keyframes)
        if self._method.match and fresh:
            with self._stopwatch("learned matching"):
                loaded = [self._map.keyframe(index) for index in fresh]
                found = match_learned(view.query, loaded, self._method)
            self.learned.update(zip(((view, index) for index in fresh), found, strict=True))

    def unlearned(self, view: View, keyframes: Iterable[int]) -> list[int]:
        return [index for index in dict.fromkeys(keyframes) if (view, index) not in self.learned]

    def parts(self, mirrored: bool) -> list[Matches]:
        """Nearest neighbours come first, so that a pairing counts as learned only if none made it."""
        nearest = [found for view, found in self.nearest.items() if view.mirrored == mirrored]
        learned = [found for (view, _), found in self.learned.items() if view.mirrored == mirrored]
        return [*(each.matches for found in nearest for each in found.values()), *learned]

    def best_agreement(self, view: View) -> float:
        return max((each.agreement for each in self.nearest.get(view, {}).values()), default=0)

    def share_of_agreement(self, view: View, other: View) -> float:
        return self.best_agreement(view) / max(1, self.best_agreement(other))

    def agreements(self, mirrored: bool = False) -> dict[int, float]:
        """Each keyframe's with the view that suits it most, best first."""
        best: dict[int, float] = {}
        for view, found in self.nearest.items():
            for index, each in found.items() if view.mirrored == mirrored else ():
                best[index] = max(best.get(index, 0), each.agreement)
        return dict(sorted(best.items(), key=lambda item: -item[1]))
