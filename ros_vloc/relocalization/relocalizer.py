"""A fix from one frame: extract, retrieve, match, propose and score, and escalate while in doubt."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from ros_vloc.features.method import Method
from ros_vloc.features.types import Features
from ros_vloc.features.views import QueryFeatures
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import Frame
from ros_vloc.relocalization.covariance import PRECISE_SHARE
from ros_vloc.relocalization.decision import Decision, decide, with_fit
from ros_vloc.relocalization.fitted import FITTED
from ros_vloc.relocalization.hooks import Hooks
from ros_vloc.relocalization.outcome import outcome
from ros_vloc.relocalization.passes import Passes
from ros_vloc.relocalization.polishing import polished
from ros_vloc.relocalization.result import Reason, Refusal, Result
from ros_vloc.relocalization.scoring import RISK, Prior, is_sure
from ros_vloc.relocalization.search import Search, Searcher
from ros_vloc.stopwatch import Stopwatch
from ros_vloc.store.reader import Map

MIN_KEYPOINTS = 20
#: The learned matcher gets up to this many turns, while it finds this many matches in each.
LEARNED_TURNS, PROMISING_MATCHES = 4, 25
COARSE_RISK, HOPELESS_RISK = RISK / 8, 0.1


class Relocalizer:
    def __init__(self, map_: Map, method: Method, hooks: Hooks | None = None) -> None:
        hooks, self.stopwatch = hooks or Hooks(), Stopwatch()
        self.passes = Passes(map_, method, self.stopwatch)
        self.searcher = Searcher.of(map_, method, hooks.ranking, self.stopwatch)
        self._refining = hooks.refining
        #: Metres of position sigma beyond which a fix is refused; 0 sets that by the scene's distance.
        self.max_sigma = 0.0
        self.fitted = FITTED
        #: Told of each decision on the way to a result. Fitting learns from them.
        self.witness: Callable[[Decision], None] = lambda _: None

    def prepare(self, camera: Camera) -> None:
        """Load a camera's engines and compile the kernels now, and not in the middle of a run."""
        if self.passes.prepare(camera):
            keyframe = self.searcher.map_.keyframe(0)
            self.of_features(keyframe.features, keyframe.camera)
            self.stopwatch.take()

    def locate(self, frame: Frame, priors: Sequence[Prior] = (), thorough: bool = True) -> Result:
        """Unless `thorough`, only the coarse pass is made."""
        *_, result = self.steps(frame, priors, thorough)
        assert result
        return result

    def steps(
        self, frame: Frame, priors: Sequence[Prior], thorough: bool
    ) -> Iterator[Result | None]:
        """`locate`, with None at each point where a caller could do something else first."""
        search = Search(self.searcher, [prior.map_from_camera for prior in priors])
        decision = None
        for stage in self._escalate(search, frame, thorough):
            yield None
            if stage:
                decision = self._decide(search, stage, priors, frame.camera)
                if _is_settled(decision, self.max_sigma):
                    break
        if decision is None:
            yield Refusal(Reason.FEATURELESS)
            return
        if thorough and decision.refined and not decision.verdict.reason:
            decision = self._polished(decision, search, frame)
        yield outcome(decision, search, self.max_sigma)

    def of_features(self, features: Features, camera: Camera) -> Result:
        """As `locate`, for a stored keyframe."""
        search, query = Search(self.searcher), QueryFeatures.of(features, camera)
        if len(query) < MIN_KEYPOINTS:
            return Refusal(Reason.FEATURELESS)
        search.look(query)
        for stage in chain(_by_nearest(search, "fine"), self._by_learning(search)):
            decision = self._decide(search, stage, (), camera)
            if _is_settled(decision, self.max_sigma):
                break
        return outcome(decision, search, self.max_sigma)

    def _decide(
        self, search: Search, stage: str, priors: Sequence[Prior], camera: Camera
    ) -> Decision:
        decision = decide(search, stage, priors, self.passes.is_map_lens(camera), self.fitted)
        self.witness(decision)
        return decision

    def _escalate(self, search: Search, frame: Frame, thorough: bool) -> Iterator[str | None]:
        """Each step adds matches at more cost than the last, and yields its stage's name."""
        scales = dict(zip(self.passes.scales(frame.camera), ("coarse", "fine"), strict=True))
        for scale, stage in list(scales.items())[: 1 + thorough]:
            extract = partial(self.passes.extract, frame, scale, quick=stage == "coarse")
            query = extract(search.turn_to_extract_at(), False)
            yield None
            if len(query) >= MIN_KEYPOINTS:
                search.look(query, extract)
                yield from _by_nearest(search, stage)
        if thorough and search.views:
            yield from self._by_learning(search)

    def _by_learning(self, search: Search) -> Iterator[str]:
        for turn in range(LEARNED_TURNS if self.searcher.method.match else 0):
            found = search.learn(turn)
            yield "learned"
            if found < PROMISING_MATCHES:
                return

    def _polished(self, decision: Decision, search: Search, frame: Frame) -> Decision:
        """An accepted pose, refitted to the fine pass's keypoints and then by the refining hook."""
        assert decision.refined
        query, refined = search.view.query, decision.refined
        if decision.stage == "coarse" and (
            self._refining or self.passes.is_fine_worthwhile(frame.camera)
        ):
            fine = self.passes.scales(frame.camera)[1]
            query = search.steered(
                self.passes.extract(frame, fine, search.turn_to_extract_at(), False, quick=True)
            )
            leader = decision.hypotheses[0]
            guided = search.guided(leader, query).matches
            refined = polished(leader, guided, search.keyframes_for(leader))
        if self._refining:
            with self.stopwatch("refinement"):
                keyframes = search.keyframes_for(refined)
                better = self._refining(frame, query, search.view.turn, keyframes, refined)
            if better and refined.is_same_answer(replace(better, matches=refined.matches)):
                refined = better
        same = refined is decision.refined
        return decision if same else with_fit(decision, search.map_, refined, self.fitted)


def _by_nearest(search: Search, stage: str) -> Iterator[str]:
    yield stage
    search.widen()
    yield stage
    if len(search.views) == 1 and search.roll():
        yield stage


def _is_settled(decision: Decision, max_sigma: float) -> bool:
    coarse = decision.stage == "coarse"
    if decision.verdict.reason:
        # More matches cannot lift a strong objection to a pose that has plenty; only luck could.
        return decision.verdict.risk > HOPELESS_RISK and is_sure(decision.hypotheses) and not coarse
    # The coarse pass may have overlooked what speaks against a pose, so it must leave less doubt.
    sure = decision.verdict.risk < COARSE_RISK or not coarse
    sharp = decision.relative_sigma < 2 * PRECISE_SHARE
    return sure and sharp and decision.is_precise(max_sigma)
