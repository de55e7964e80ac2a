"""A fix from one frame: extract, retrieve, match, propose and score, and escalate while in doubt."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

from ros_vloc.features.method import Method
from ros_vloc.features.types import Features
from ros_vloc.features.views import QueryFeatures
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import Frame
from ros_vloc.relocalization.decision import Decider, Decision
from ros_vloc.relocalization.hooks import Hooks
from ros_vloc.relocalization.outcome import outcome
from ros_vloc.relocalization.passes import Passes
from ros_vloc.relocalization.result import Reason, Refusal, Result
from ros_vloc.relocalization.scoring import Prior, is_sure
from ros_vloc.relocalization.search import Search, Searcher
from ros_vloc.relocalization.sharpening import sharpened
from ros_vloc.relocalization.views import Extract
from ros_vloc.stopwatch import Stopwatch
from ros_vloc.store.reader import Map

MIN_KEYPOINTS = 20


class Relocalizer:
    def __init__(self, map_: Map, method: Method, hooks: Hooks | None = None) -> None:
        self._hooks, self.stopwatch = hooks or Hooks(), Stopwatch()
        self.passes, self.decider = Passes(map_, method, self.stopwatch), Decider()
        self.searcher = Searcher.of(map_, method, self._hooks.ranking, self.stopwatch)
        #: Metres of position sigma beyond which a fix is refused; 0 sets that by the scene's distance.
        self.max_sigma = 0.0

    def prepare(self, camera: Camera) -> None:
        """Load a camera's engines and compile the kernels now, and not in the middle of a run."""
        if self.passes.prepare(camera):
            keyframe = self.searcher.map_.keyframe(0)
            self.of_features(keyframe.features, keyframe.camera)
            self.stopwatch.take()

    def locate(
        self,
        frame: Frame,
        priors: Sequence[Prior] = (),
        thorough: bool = True,
        hurried: bool = False,
    ) -> Result:
        """Unless `thorough`, only the coarse pass is made. If `hurried`, the learned matcher is run
        to find a pose, but not to make one precise."""
        *_, result = self.steps(frame, priors, thorough, hurried)
        assert result
        return result

    def steps(
        self, frame: Frame, priors: Sequence[Prior], thorough: bool, hurried: bool = False
    ) -> Iterator[Result | None]:
        """`locate`, with None at each point where a caller could do something else first."""
        search = Search(self.searcher, frame, [prior.map_from_camera for prior in priors])
        decision, map_lens = None, self.passes.is_map_lens(frame.camera)

        def by_learning() -> Iterator[str]:
            if thorough and not (hurried and decision and not decision.verdict.reason):
                yield from _by_learning(search)

        for stage in chain(self._by_passes(search, frame, thorough), by_learning()):
            yield None
            if stage:
                latest = self.decider.decide(search, stage, priors, map_lens)
                decision = latest.or_earlier(decision, self.max_sigma)
                if decision.is_settled(self.max_sigma):
                    break
        if thorough and decision and not decision.verdict.reason:
            refined = sharpened(decision, search, frame, self.passes, self._hooks.refining)
            decision = self.decider.refitted(decision, search, refined)
        yield self._outcome(decision, search)

    def of_features(self, features: Features, camera: Camera) -> Result:
        """As `locate`, for a stored keyframe."""
        search, decision = Search(self.searcher), None
        stages = _by_nearest(search, QueryFeatures.of(features, camera), None, "fine")
        for stage in chain(stages, _by_learning(search)):
            decision = self.decider.decide(search, stage, (), self.passes.is_map_lens(camera))
            if decision.is_settled(self.max_sigma):
                break
        return self._outcome(decision, search)

    def _by_passes(self, search: Search, frame: Frame, thorough: bool) -> Iterator[str | None]:
        """Each step adds matches at more cost than the last, and yields its stage's name."""
        for stage, scale in [*self.passes.plan(frame.camera).items()][: 1 + thorough]:
            extract = partial(self.passes.extract, frame, scale, quick=stage == "coarse")
            query = extract(search.turn_to_extract_at(), False)
            yield None
            yield from _by_nearest(search, query, extract, stage)

    def _outcome(self, decision: Decision | None, search: Search) -> Result:
        if decision is None:
            return Refusal(Reason.FEATURELESS)
        return outcome(decision, search, self.max_sigma, self.decider.fitted)


def _by_nearest(
    search: Search, query: QueryFeatures, extract: Extract | None, stage: str
) -> Iterator[str]:
    if len(query) < MIN_KEYPOINTS:
        return
    search.look(query, extract, coarse=stage == "coarse")
    yield stage
    first = len(search.views) == 1
    if first and search.roll(by_layout=False):
        yield stage
    # Once the place is found, the fine pass does more for its pose than further keyframes would.
    if stage != "coarse" or not is_sure(search.hypotheses):
        search.widen()
        yield stage
    if first and search.roll(by_layout=True):
        if not is_sure(search.hypotheses):
            search.widen()
        yield stage


def _by_learning(search: Search) -> Iterator[str]:
    while search.learn():
        yield "learned"
