"""Gathering one frame's matches. They only ever grow, and every contender gets the same effort."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ros_vloc.features.matcher import GPU_BATCH
from ros_vloc.features.method import Method
from ros_vloc.features.steering import Steering
from ros_vloc.features.views import QueryFeatures
from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization.hypotheses import Hypothesis, propose
from ros_vloc.relocalization.matching import (
    NO_MATCHES,
    Guided,
    Matches,
    Nearest,
    match_guided,
    match_learned,
    match_nearest,
)
from ros_vloc.relocalization.nearby import Neighbourhoods
from ros_vloc.relocalization.scoring import by_chance, is_beyond, is_sure, outline_of
from ros_vloc.relocalization.views import Extract, View, Viewer
from ros_vloc.retrieval.index import Retriever, plain_index
from ros_vloc.retrieval.layout import LayoutRanker
from ros_vloc.stopwatch import Stopwatch
from ros_vloc.store.reader import Map
from ros_vloc.store.records import MapKeyframe

#: So many candidates are matched at first, and so many if that leaves doubt.
FIRST_CANDIDATES, ALL_CANDIDATES = 4, 6
#: Each pose that is in contention gets this many of the keyframes that saw what it sees.
KEYFRAMES_EACH = 4
#: So many other places are tried, if they do this share as well as the best by a cheaper measure.
OTHER_PLACES, CONTENDING_SHARE = 3, 0.6
GUIDED_KEYFRAMES = 6
#: What lies beyond the leader's inliers is searched alone if it has this share of the keypoints.
MUCH_BEYOND = 0.2


@dataclass(frozen=True)
class Searcher:
    """What all searches of one map share."""

    map_: Map
    method: Method
    viewer: Viewer
    neighbourhoods: Neighbourhoods
    ranking: Retriever | None
    stopwatch: Stopwatch

    @staticmethod
    def of(map_: Map, method: Method, ranking: Retriever | None, stopwatch: Stopwatch) -> Searcher:
        index = plain_index(map_)
        layout = LayoutRanker(map_, index.vocabulary)
        viewer = Viewer(index, layout, Steering(method))
        return Searcher(map_, method, viewer, Neighbourhoods(map_), ranking, stopwatch)


class Search:
    def __init__(self, searcher: Searcher, expected: Sequence[Pose] = ()) -> None:
        """The keyframes round the `expected` poses are matched beside those that retrieval finds."""
        self._with, self.map_, self._expected = searcher, searcher.map_, expected
        #: The views that gave the best matches at each scale, the finest last.
        self.views: list[View] = []
        self.candidates: list[int] = []
        #: Of the image as it is, and the poses that they allow, best first.
        self.matches = NO_MATCHES
        self.hypotheses: list[Hypothesis] = []
        self.mirrored: Hypothesis | None = None
        self._nearest: dict[View, dict[int, Nearest]] = {}
        self._learned: dict[tuple[View, int], Matches] = {}
        self._mirrors: dict[View, View] = {}
        self._searched_beyond: set[View] = set()
        self._half_view = np.ones(2)
        self._seen_by: dict[Hypothesis, list[int]] = {}
        self._solved = {False: 0, True: 0}

    @property
    def view(self) -> View:
        return self.views[-1]

    @property
    def contenders(self) -> list[Hypothesis]:
        """The poses that chance would not have given."""
        return [each for each in self.hypotheses if each.score > by_chance(each)]

    def turn_to_extract_at(self) -> int:
        """The picture is turned only if steering its descriptors afterwards would not do."""
        return self._turn() if self._with.method.kind.steers_poorly else 0

    def steered(self, found: QueryFeatures) -> QueryFeatures:
        return self._with.viewer.steered(found, self._turn())

    def _turn(self) -> int:
        """The roll to look at: that of the last view, or that which the expected pose has."""
        if self.views or not self._expected or not self._with.viewer.steering.turns:
            return self.view.turn if self.views else 0
        near = self._around(self._expected[0])
        roll = self._with.neighbourhoods.roll(self._expected[0], near[0]) if near else 0
        return round(roll / 45) * 45 % 360

    def look(self, found: QueryFeatures, extract: Extract | None = None) -> None:
        """Add a pass at another scale."""
        with self._with.stopwatch("retrieval"):
            view = self._with.viewer.view(found, extract, self._turn())
            self._half_view = np.abs(found.rays).max(axis=0)
            self._adopt(view, replacing=False)
        known = [k for pose in self._expected for k in self._around(pose)[:KEYFRAMES_EACH]]
        known += [k for each in self.contenders for k in self._seeing(each)[:KEYFRAMES_EACH]]
        self._match(view, [*known, *self.candidates[:FIRST_CANDIDATES], *self._other_places(view)])
        self._solve()

    def widen(self) -> None:
        """Rank the candidates again by their layout, and match the best of those too."""
        with self._with.stopwatch("retrieval"):
            scores = self._with.viewer.layout.scores(self.view.query.features, self.candidates)
            self.candidates = [self.candidates[row] for row in np.argsort(-scores, kind="stable")]
        self._match(self.view, self.candidates[:ALL_CANDIDATES])
        self._solve()

    def roll(self) -> bool:
        """Go on at another roll if one matches better: the camera may be on its side."""
        viewer, best, poorly = self._with.viewer, self.view, self._with.method.kind.steers_poorly
        if is_sure(self.hypotheses):
            return False
        with self._with.stopwatch("retrieval"):
            others = viewer.likeliest(best, viewer.steering.turns, False, 1)
        if poorly:
            # Its steering may not even point to the roll, so the ways to mount a camera are tried too.
            mounts = () if is_sure(self.hypotheses, times=2) else (90, 180, 270)
            turns = dict.fromkeys([others[0].turn, *((best.turn + turn) % 360 for turn in mounts)])
            others = [viewer.extracted(replace(best, turn=turn)) for turn in turns]
        for other in others:
            self._match(other, other.ranked[:FIRST_CANDIDATES])
        best = max(
            [best, *others],
            key=lambda view: self._promise(view) * (1.2 if view is self.view else 1),
        )
        for other in others:
            if other is not best:
                del self._nearest[other]
        if best is self.view:
            return False
        self._adopt(best, replacing=True)
        self._match(best, self._other_places(best))
        self.widen()
        return True

    def learn(self, turn: int) -> int:
        """Run the learned matcher on the likeliest keyframe that has not had it; returns its matches' count."""
        # Noise and blur spare the coarse pass more, so the passes take turns.
        view = self.views[-1 - turn % len(self.views)]
        ranked = [
            *(self._seeing(self.hypotheses[0]) if is_sure(self.hypotheses) else ()),
            *self._by_count(),
        ]
        fresh = [index for index in dict.fromkeys(ranked) if (view, index) not in self._learned]
        fresh = fresh[: GPU_BATCH if self._with.method.on_gpu else 1]
        self._match_learned(view, fresh)
        self._solve()
        return max((len(self._learned[view, index]) for index in fresh), default=0)

    def challenge(self) -> None:
        """Give whatever could contradict the leader as much matching as the leader has had."""
        view, leader = self.view, self.hypotheses[0]
        learned = sum(
            not seen.mirrored and index in leader.keyframes for seen, index in self._learned
        )
        doubles = self._with.neighbourhoods.doubles(leader.pose, leader.scene_distance)
        places = [self._around(pose, leader.scene_distance) for pose in doubles]
        self._match(view, [index for near in places for index in near[:2]])
        self._search_beyond(view, leader)
        if learned:
            elsewhere = self._elsewhere(leader)
            self._match_learned(
                view, [index for near in [*places, elsewhere] for index in near[:1]]
            )
        self._solve()
        if len(self.contenders) > 1:
            for each in self.contenders:
                near = self._seeing(each)
                self._match(view, near[:KEYFRAMES_EACH])
                self._match_learned(view, near[: min(learned, 2)])
            self._solve()
        self._challenge_mirrored(view, learned)

    def keyframes_for(self, hypothesis: Hypothesis) -> list[MapKeyframe]:
        indices = dict.fromkeys([*hypothesis.keyframes[:2], *self._seeing(hypothesis)])
        return [self.map_.keyframe(index) for index in list(indices)[:GUIDED_KEYFRAMES]]

    def guided(self, hypothesis: Hypothesis, query: QueryFeatures | None = None) -> Guided:
        """These matches are not added to the evidence."""
        query = self.view.query if query is None else query
        with self._with.stopwatch("matching"):
            keyframes = self.keyframes_for(hypothesis)
            return match_guided(query, hypothesis.pose, keyframes, self.map_.kind.least_similarity)

    def _challenge_mirrored(self, view: View, learned: int) -> None:
        """Buildings are symmetric enough that a mirrored image can find a very convincing pose."""
        viewer = self._with.viewer
        if view not in self._mirrors:
            # An image flipped upside down is a mirrored one at another roll.
            turns = (
                viewer.steering.turns[3::4]
                if is_sure(self.hypotheses)
                else viewer.steering.turns[1::2]
            )
            with self._with.stopwatch("retrieval"):
                (self._mirrors[view],) = viewer.likeliest(
                    view, (0, *turns), True, 1, is_sure(self.hypotheses)
                )
            unlike = self._mirrors[view].scores[0] < CONTENDING_SHARE * view.scores[0]
            skipped = (
                unlike and is_sure(self.hypotheses) and not self._with.method.kind.steers_poorly
            )
            self._match(self._mirrors[view], self._mirrors[view].ranked[: 0 if skipped else 2])
            hint = self._promise(self._mirrors[view]) / max(1, self._promise(view))
            if self._with.method.kind.steers_poorly and hint > CONTENDING_SHARE / 3:
                self._mirrors[view] = viewer.extracted(self._mirrors[view])
                self._match(self._mirrors[view], self._mirrors[view].ranked[:2])
        mirror = self._mirrors[view]
        if self._promise(mirror) < CONTENDING_SHARE * self._promise(view):
            return
        self._match(mirror, mirror.ranked[: len(self._nearest[view])])
        self._solve(mirrored=True)
        if learned:
            ranked = self.mirrored.keyframes if self.mirrored else []
            self._match_learned(
                mirror, [*ranked, *self._by_count(mirrored=True)][: min(learned, 2)]
            )
            self._solve(mirrored=True)

    def _search_beyond(self, view: View, leader: Hypothesis) -> None:
        """A large object that has moved draws retrieval to itself, so the rest is searched alone."""
        beyond = is_beyond(outline_of(leader.inliers.positions), view.query.positions)
        if view not in self._searched_beyond and beyond.mean() > MUCH_BEYOND:
            self._searched_beyond.add(view)
            with self._with.stopwatch("retrieval"):
                rest = self._with.viewer.part(view, beyond)
            self._match(rest, rest.ranked[:FIRST_CANDIDATES])

    def _adopt(self, view: View, replacing: bool) -> None:
        self.views = [*self.views[: len(self.views) - replacing], view]
        ranking = self._with.ranking
        self.candidates = (
            ranking.rank(view.query.features, 10)[0].tolist() if ranking else view.ranked
        )

    def _match(self, view: View, keyframes: Iterable[int]) -> None:
        known, map_ = self._nearest.setdefault(view, {}), self.map_
        if fresh := [index for index in dict.fromkeys(keyframes) if index not in known]:
            with self._with.stopwatch("matching"):
                loaded = [map_.keyframe(index) for index in fresh]
                found = match_nearest(view.query, loaded, map_.kind.least_similarity)
            known.update(zip(fresh, found, strict=True))

    def _match_learned(self, view: View, keyframes: Iterable[int]) -> None:
        method = self._with.method
        fresh = [index for index in dict.fromkeys(keyframes) if (view, index) not in self._learned]
        if method.match and fresh:
            with self._with.stopwatch("learned matching"):
                found = match_learned(view.query, [self.map_.keyframe(k) for k in fresh], method)
            self._learned.update(zip(((view, index) for index in fresh), found, strict=True))

    def _parts(self, mirrored: bool) -> list[Matches]:
        """Nearest neighbours come first, so that a pairing counts as learned only if none made it."""
        nearest = [found for view, found in self._nearest.items() if view.mirrored == mirrored]
        learned = [found for (view, _), found in self._learned.items() if view.mirrored == mirrored]
        return [*(each.matches for found in nearest for each in found.values()), *learned]

    def _solve(self, mirrored: bool = False) -> None:
        parts = self._parts(mirrored)
        if len(parts) == self._solved[mirrored]:
            return
        self._solved[mirrored] = len(parts)
        with self._with.stopwatch("solving"):
            matches = Matches.joined([NO_MATCHES, *parts])
            if mirrored:
                seeds = [self.mirrored.pose] if self.mirrored else []
                self.mirrored = next(iter(propose(matches, seeds, most=1)), None)
            else:
                self.matches = matches
                self.hypotheses = propose(matches, [each.pose for each in self.contenders])

    def _promise(self, view: View) -> float:
        return max((each.agreement for each in self._nearest[view].values()), default=0)

    def _counts(self, mirrored: bool = False) -> dict[int, float]:
        counts: dict[int, float] = {}
        for view, found in self._nearest.items():
            for index, each in found.items() if view.mirrored == mirrored else ():
                counts[index] = max(counts.get(index, 0), each.agreement)
        return counts

    def _by_count(self, mirrored: bool = False) -> list[int]:
        counts = self._counts(mirrored)
        return sorted(counts, key=lambda index: -counts[index])

    def _elsewhere(self, leader: Hypothesis) -> list[int]:
        """The keyframes of other places that have nearly as many matches as the leader's."""
        counts, map_ = self._counts(), self.map_
        own = {*leader.keyframes, *self._seeing(leader)}
        own |= {*map_.keyframe(leader.keyframes[0]).neighbours.tolist()}
        least = CONTENDING_SHARE * max(counts.get(index, 0) for index in own)
        return [index for index in self._by_count() if index not in own and counts[index] >= least]

    def _other_places(self, view: View) -> list[int]:
        """The best-ranked keyframe of each place that retrieval could not tell from the first."""
        places: list[int] = []
        covered: set[int] = set()
        for index, score in zip(view.ranked, view.scores, strict=True):
            if len(places) > OTHER_PLACES or score < CONTENDING_SHARE * view.scores[0]:
                break
            if index not in covered:
                covered.update(self.map_.keyframe(index).neighbours.tolist())
                places.append(index)
        return places

    def _seeing(self, hypothesis: Hypothesis) -> list[int]:
        if hypothesis not in self._seen_by:
            pose, distance = hypothesis.pose, hypothesis.scene_distance
            self._seen_by[hypothesis] = self._around(pose, distance, hypothesis.keyframes[:4])
        return self._seen_by[hypothesis]

    def _around(self, pose: Pose, distance: float = 0, also: Sequence[int] = ()) -> list[int]:
        near = self._with.neighbourhoods
        return near.around(pose, distance or near.scene_distance(pose), self._half_view, [*also])
