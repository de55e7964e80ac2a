"""A fix from one frame: extract, retrieve, match, propose and score, and escalate while in doubt."""

from __future__ import annotations

import gc
from collections.abc import Generator, Iterator, Sequence
from enum import Enum
from functools import partial
from itertools import chain
from typing import TypeVar, cast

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
T = TypeVar("T")


class Effort(Enum):
    COARSE = "only the coarse pass"
    HURRIED = "whatever may find a pose, but no learned matcher to make it precise, and no margin"
    FULL = "whatever may help"


class Relocalizer:
    def __init__(self, map_: Map, method: Method, hooks: Hooks | None = None) -> None:
        self._hooks, self.stopwatch = hooks or Hooks(), Stopwatch()
        self.passes, self.decider = Passes(map_, method, self.stopwatch), Decider()
        self.searcher = Searcher.of(map_, method, self._hooks.ranking, self.stopwatch)
        #: Metres of position sigma beyond which a fix is refused; 0 sets that by the scene's distance.
        self.max_sigma = 0.0
        self._is_warm = False

    def prepare(self, camera: Camera) -> None:
        """Load a camera's extractors and the kernels now, and not in the middle of a run."""
        self.passes.prepare(camera)
        if not self._is_warm:
            self._is_warm = True
            keyframe = self.searcher.map_.keyframe(0)
            self.of_features(keyframe.features, keyframe.camera)
            self.stopwatch.take()
            gc.collect()  # after so much loading one is due, and would hold a frame up for 0.1 s

    def locate(
        self, frame: Frame, priors: Sequence[Prior] = (), effort: Effort = Effort.FULL
    ) -> Result:
        return _to_the_end(self.steps(frame, priors, effort))

    def steps(
        self, frame: Frame, priors: Sequence[Prior], effort: Effort
    ) -> Generator[None, None, Result]:
        """`locate`, with a pause at each point where a caller could do something else first."""
        search = Search(self.searcher, frame, [prior.map_from_camera for prior in priors])
        stages = self._by_passes(search, frame, effort)
        decision = yield from self._escalate(search, stages, frame.camera, priors, effort)
        if effort is not Effort.COARSE and decision and not decision.verdict.reason:
            refined = sharpened(decision, search, frame, self.passes, self._hooks.refining)
            decision = self.decider.refitted(decision, search, refined)
        return self._outcome(decision, search)

    def of_features(self, features: Features, camera: Camera) -> Result:
        """As `locate`, for a stored keyframe."""
        search = Search(self.searcher)
        stages = _by_nearest(search, QueryFeatures.of(features, camera), None, "fine")
        decision = _to_the_end(self._escalate(search, stages, camera, (), Effort.FULL))
        return self._outcome(decision, search)

    def _escalate(
        self,
        search: Search,
        stages: Iterator[str | None],
        camera: Camera,
        priors: Sequence[Prior],
        effort: Effort,
    ) -> Generator[None, None, Decision | None]:
        """Decide after each of the `stages` and each turn of the learned matcher, until that will do."""
        decision, is_fix, map_lens = None, False, self.passes.is_map_lens(camera)

        def by_learning() -> Iterator[str]:
            is_right = decision and not decision.verdict.reason
            wanted = effort is Effort.FULL or (effort is Effort.HURRIED and not is_right)
            while wanted and search.learn(to_confirm=is_fix):
                yield "learned"

        for stage in chain(stages, by_learning()):
            yield
            if stage:
                latest = self.decider.decide(search, stage, priors, map_lens)
                earlier, decision = decision, latest.or_earlier(decision, self.max_sigma)
                is_fix = latest.is_fix(self.max_sigma)
                settled = latest.is_settled(self.max_sigma, effort is Effort.HURRIED)
                if settled or latest.confirms(earlier, self.max_sigma):
                    break
        return decision

    def _by_passes(self, search: Search, frame: Frame, effort: Effort) -> Iterator[str | None]:
        """Each step adds matches at more cost than the last, and yields its stage's name."""
        plan = [*self.passes.plan(frame.camera).items()]
        for stage, scale in plan[:1] if effort is Effort.COARSE else plan:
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


def _to_the_end(steps: Generator[None, None, T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return cast("T", end.value)
