"""Gathering one frame's matches, and the poses that they allow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ros_vloc.features.blur import blur_length
from ros_vloc.features.matcher import GPU_BATCH
from ros_vloc.features.memory import on_host
from ros_vloc.features.method import Method
from ros_vloc.features.views import QueryFeatures
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization.guided import Guided, match_guided
from ros_vloc.relocalization.hypotheses import FAINTEST_RIVAL, MOST_HYPOTHESES, Hypothesis, propose
from ros_vloc.relocalization.ledger import Ledger
from ros_vloc.relocalization.matching import NO_MATCHES, Matches
from ros_vloc.relocalization.nearby import Neighbourhoods
from ros_vloc.relocalization.scoring import SURE, by_chance, chance_among, is_sure
from ros_vloc.relocalization.views import Extract, View, Viewer
from ros_vloc.retrieval.index import Retriever
from ros_vloc.stopwatch import Stopwatch
from ros_vloc.store.reader import Map
from ros_vloc.store.records import MapKeyframe

#: So many candidates are matched at first, and so many if that leaves doubt.
FIRST_CANDIDATES, ALL_CANDIDATES = 4, 6
#: A later pass ranks by layout only so many of its own candidates, and of the last pass's.
LAID_OUT_AGAIN = 10
#: Each pose that is in contention gets this many of the keyframes that saw what it sees.
KEYFRAMES_EACH = 4
#: So many other places are tried, if they do this share as well as the best by a cheaper measure.
OTHER_PLACES, CONTENDING_SHARE = 3, 0.6
#: Another roll must do this many times as well as the present one. At the second, no more are tried.
BETTER_ROLL, PLAINLY_BETTER_ROLL = 1.2, 4.0
GUIDED_KEYFRAMES = 6
#: Evidence as multiples of what chance gives. A rival with under the first ends the search for more.
#: Unless a pose is expected, a CPU runs the learned matcher only from the second, and again only
#: from the third: no fix has been seen to come from less.
HOPELESS, HOPEFUL, PROMISING = 1.25, 1.5, 1.9
#: That matcher gets these turns while each finds this many matches, and more while they make the
#: evidence grow by this factor.
USUAL_TURNS, PROMISING_MATCHES, MOST_TURNS, GROWTH = 3, 20, 6, 1.05


class _Turn(NamedTuple):
    view: View
    found: int
    grew: bool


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
        viewer = Viewer(map_, method)
        return Searcher(map_, method, viewer, Neighbourhoods(map_), ranking, stopwatch)


class Search:
    def __init__(
        self, searcher: Searcher, frame: Frame | None = None, expected: Sequence[Pose] = ()
    ) -> None:
        """The keyframes round the `expected` poses are matched beside those that retrieval finds."""
        self.searcher, self.map_, self._expected = searcher, searcher.map_, expected
        self._frame = frame
        self.ledger = Ledger(searcher.map_, searcher.method, searcher.stopwatch)
        #: The views that gave the best matches at each scale, the finest last.
        self.views: list[View] = []
        self.candidates: list[int] = []
        #: Of the image as it is, and the poses that they allow, best first.
        self.matches = NO_MATCHES
        self.hypotheses: list[Hypothesis] = []
        self.mirrored: Hypothesis | None = None
        #: Whether another lens has, at any step, explained the leader's matches too well.
        self.has_misfitted = False
        #: Each challenged view's mirror image, and those whose part beyond the leader was searched.
        self.mirrors: dict[View, View] = {}
        self.outskirts_searched: set[View] = set()
        self._laid_out: list[int] = []
        self._turns: list[_Turn] = []
        self._half_view = np.ones(2)
        self._seen_by: dict[Hypothesis, list[int]] = {}
        self._solved: dict[bool, list[Matches]] = {False: [], True: []}

    @property
    def view(self) -> View:
        return self.views[-1]

    @property
    def contenders(self) -> list[Hypothesis]:
        """The poses that chance would not have given, and that could compete."""
        least = FAINTEST_RIVAL * max((len(each.inliers) for each in self.hypotheses), default=0)
        return [h for h in self.hypotheses if h.score > by_chance(h) and len(h.inliers) >= least]

    @cached_property
    def blur(self) -> float:
        """In radians."""
        return blur_length(self._frame.image) / self._frame.camera.focal if self._frame else 0.0

    def turn_to_extract_at(self) -> int:
        """The picture is turned only if steering its descriptors afterwards would not do."""
        return self._turn() if self.searcher.method.kind.steers_poorly else 0

    def steered(self, found: QueryFeatures) -> QueryFeatures:
        return self.searcher.viewer.steered(found, self._turn())

    def look(self, found: QueryFeatures, extract: Extract | None, coarse: bool) -> None:
        """Add a pass at another scale."""
        self.ledger.shortlist = self.searcher.viewer.shortlist if coarse else None
        with self.searcher.stopwatch("retrieval"):
            (view,) = self.searcher.viewer.views(found, extract, [self._turn()])
            self._half_view = np.abs(found.rays).max(axis=0)
            self._adopt(view, replacing=False)
        known = [k for pose in self._expected for k in self.around(pose)[:KEYFRAMES_EACH]]
        known += [k for each in self.contenders for k in self.seeing(each)[:KEYFRAMES_EACH]]
        first = self.candidates[:FIRST_CANDIDATES]
        self.ledger.match(view, [*known, *first, *self._other_places(view)])
        self.solve()

    def widen(self) -> None:
        """Rank the candidates again by their layout, and match the best of those too."""
        self.ledger.match_in_full()
        listed = self.candidates
        if len(self.views) > 1:
            listed = [*{*listed[:LAID_OUT_AGAIN], *self._laid_out[:LAID_OUT_AGAIN]}]
        with self.searcher.stopwatch("retrieval"):
            scores = self.searcher.viewer.layout.scores(self.view.sketch, listed)
        self.candidates = self._laid_out = [listed[k] for k in np.argsort(-scores, kind="stable")]
        self.ledger.match(self.view, self.candidates[:ALL_CANDIDATES])
        self.solve()

    def roll(self, by_layout: bool) -> bool:
        """Go on at another roll if one matches better: the camera may be on its side."""
        viewer, ledger, now = self.searcher.viewer, self.ledger, self.view
        if is_sure(self.hypotheses, 2 * SURE) or not viewer.steering.turns:
            return False
        with self.searcher.stopwatch("retrieval"):
            likeliest = viewer.likeliest(now, viewer.steering.turns, False, by_layout)
        if not by_layout and likeliest.scores[0] < now.scores[0]:
            return False
        others, to_beat = [], ledger.best_agreement(now)
        for other in self._as_extracted(likeliest, by_layout):
            ledger.match(other, other.ranked[:FIRST_CANDIDATES])
            others.append(other)
            if ledger.best_agreement(other) > PLAINLY_BETTER_ROLL * to_beat:
                break
        best = max(others, key=ledger.best_agreement)
        better = ledger.best_agreement(best) > BETTER_ROLL * to_beat
        for other in others:
            if not (better and other is best):
                ledger.forget(other)
        if better:
            self._adopt(best, replacing=True)
            ledger.match(best, self._other_places(best))
            self.solve()
        return better

    def learn(self, to_confirm: bool = False) -> bool:
        """Run the learned matcher on the likeliest keyframe that has not had it, if that is worth it.

        It is, `to_confirm` a fix.
        """
        if not (self.searcher.method.match and (view := self._view_to_learn(to_confirm))):
            return False
        seen = self.seeing(self.hypotheses[0]) if is_sure(self.hypotheses, PROMISING) else ()
        fresh = self.ledger.unlearned(view, [*seen, *self.ledger.agreements()])
        fresh = fresh[: GPU_BATCH if self.searcher.method.on_gpu else 1]
        before = self._best_score
        self.ledger.match_learned(view, fresh)
        self.solve()
        found = max((len(self.ledger.learned[view, index]) for index in fresh), default=0)
        self._turns.append(_Turn(view, found, self._best_score > GROWTH * before))
        return bool(fresh)

    def solve(self, mirrored: bool = False) -> None:
        parts = self.ledger.parts(mirrored)
        if parts == self._solved[mirrored]:
            return
        self._solved[mirrored] = parts
        with self.searcher.stopwatch("solving"):
            matches = Matches.joined([NO_MATCHES, *parts])
            if mirrored:
                seeds = [self.mirrored.pose] if self.mirrored else []
                self.mirrored = next(iter(propose(matches, seeds, most=1)), None)
            else:
                seeds, self.matches = [each.pose for each in self.contenders], matches
                settled = is_sure(self.hypotheses, 2 * SURE)
                hopeless = HOPELESS * chance_among(len(matches) or 1)
                self.hypotheses = propose(matches, seeds, settled=settled, hopeless=hopeless)
                self._keep_the_expected()

    def keyframes_for(self, hypothesis: Hypothesis) -> list[MapKeyframe]:
        indices = dict.fromkeys([*hypothesis.keyframes[:2], *self.seeing(hypothesis)])
        return [self.map_.keyframe(index) for index in list(indices)[:GUIDED_KEYFRAMES]]

    def guided(self, hypothesis: Hypothesis, query: QueryFeatures | None = None) -> Guided:
        """These matches are not added to the evidence."""
        query = self.view.query if query is None else query
        with self.searcher.stopwatch("matching"):
            keyframes = self.keyframes_for(hypothesis)
            return match_guided(query, hypothesis.pose, keyframes, self.map_.kind.least_similarity)

    def seeing(self, hypothesis: Hypothesis) -> list[int]:
        if hypothesis not in self._seen_by:
            pose, distance = hypothesis.pose, hypothesis.scene_distance
            self._seen_by[hypothesis] = self.around(pose, distance, hypothesis.keyframes[:4])
        return self._seen_by[hypothesis]

    def around(self, pose: Pose, distance: float = 0, also: Sequence[int] = ()) -> list[int]:
        near = self.searcher.neighbourhoods
        return near.around(pose, distance or near.scene_distance(pose), self._half_view, [*also])

    @property
    def _best_score(self) -> float:
        return self.hypotheses[0].score if self.hypotheses else 0.0

    def _as_extracted(self, rolled: View, by_layout: bool) -> Iterator[View]:
        """The view itself, unless steering is too rough to match by."""
        if not self.searcher.method.kind.steers_poorly:
            yield rolled
            return
        # Then it may not even point to the roll, so the ways to mount a camera are tried too.
        mounts = (90, 180, 270) if by_layout and not is_sure(self.hypotheses, 2) else ()
        now = self.view
        for turn in dict.fromkeys([rolled.turn, *((now.turn + turn) % 360 for turn in mounts)]):
            yield self.searcher.viewer.extracted(now, turn)

    def _view_to_learn(self, to_confirm: bool) -> View | None:
        """The last one, while it gives matches. Noise and blur spare the coarse pass more."""
        turns, spares_none = self._turns, self._expected or self.searcher.method.on_gpu
        promising = is_sure(self.hypotheses, PROMISING)
        if not turns:
            hopeful = spares_none or is_sure(self.hypotheses, HOPEFUL)
            return self.view if self.views and hopeful else None
        if to_confirm and len(turns) <= MOST_TURNS:
            return turns[-1].view
        growing = promising and any(turn.grew for turn in turns[-2:])
        if len(turns) >= (MOST_TURNS if growing else USUAL_TURNS):
            return None
        if turns[-1].found >= PROMISING_MATCHES and (promising or spares_none):
            return turns[-1].view
        untried = [view for view in self.views if all(turn.view is not view for turn in turns)]
        return untried[0] if promising and untried else None

    def _keep_the_expected(self) -> None:
        """Among more look-alikes than are kept, the one that a prior favours must not be left out."""
        for pose in self._expected if len(self.hypotheses) >= MOST_HYPOTHESES else ():
            near = np.isin(self.matches.keyframes, self.around(pose)[:KEYFRAMES_EACH])
            for found in propose(self.matches[near], most=1, settled=True):
                own = Hypothesis(found.pose, self.matches).refined()
                if own and not any(map(own.is_same_answer, self.hypotheses)):
                    self.hypotheses = sorted([*self.hypotheses, own], key=lambda each: -each.score)

    def _turn(self) -> int:
        """The roll to look at: that of the last view, or that which the expected pose has."""
        if self.views or not self._expected or not self.searcher.viewer.steering.turns:
            return self.view.turn if self.views else 0
        near = self.around(self._expected[0])
        roll = self.searcher.neighbourhoods.roll(self._expected[0], near[0]) if near else 0
        return round(roll / 45) * 45 % 360

    def _adopt(self, view: View, replacing: bool) -> None:
        self.views = [*self.views[: len(self.views) - replacing], view]
        self.candidates = view.ranked
        if ranking := self.searcher.ranking:
            self.candidates = ranking.rank(on_host(view.query.features), 10)[0].tolist()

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
