"""A search's matches to a fix or a refusal. Being right and being precise are two questions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ros_vloc.geometry.pose import CHI2_95, largest_sigmas
from ros_vloc.relocalization import covariance, scoring
from ros_vloc.relocalization.challenge import challenge
from ros_vloc.relocalization.fitted import FITTED, Fitted
from ros_vloc.relocalization.guided import Guided
from ros_vloc.relocalization.hypotheses import Hypothesis, flipped, recalibrated
from ros_vloc.relocalization.polishing import SETTLED_TURN, polished
from ros_vloc.relocalization.result import Reason
from ros_vloc.relocalization.scoring import RISK, Alternative, Prior, Verdict
from ros_vloc.relocalization.search import Search

COARSE_RISK, HOPELESS_RISK = RISK / 8, 0.1
#: Two motions in one picture pass for another lens, so once that has objected, a moved object gains these.
MISFIT_NATS = 2.0


@dataclass(frozen=True)
class Decision:
    stage: str
    verdict: Verdict
    #: The leader first.
    hypotheses: tuple[Hypothesis, ...] = ()
    alternatives: tuple[Alternative, ...] = ()
    #: The leader, refitted to all the landmarks that are where it says, and its local covariance.
    refined: Hypothesis | None = None
    covariance: np.ndarray | None = None
    #: Whether it fits worse than a sharp frame would, as a blend of two motions does.
    is_rough: bool = False

    @property
    def relative_sigma(self) -> float:
        """The position's, as a share of the distance to the scene."""
        if self.refined is None or self.covariance is None:
            return math.inf
        return largest_sigmas(self.covariance)[0] / self.refined.scene_distance

    def is_precise(self, max_sigma: float = 0, amply: bool = False) -> bool:
        if self.refined is None or self.covariance is None:
            return False
        return covariance.is_precise(self.covariance, self.refined, max_sigma, amply)

    def is_fix(self, max_sigma: float) -> bool:
        return not self.verdict.reason and self.is_precise(max_sigma)

    def confirms(self, earlier: Decision | None, max_sigma: float) -> bool:
        """Whether a fix has stood a turn of the learned matcher. Further turns seldom sharpen it."""
        if not (earlier and self.stage == "learned"):
            return False
        return earlier.is_fix(max_sigma) and self.is_fix(max_sigma) and self._bears_out(earlier)

    def or_earlier(self, earlier: Decision | None, max_sigma: float) -> Decision:
        """Rougher matches widen a sigma. Where they bear out an earlier fix, that still stands.

        Not so one of the learned matcher's that is now imprecise: among its turns, one may pass by luck.
        """
        if not (earlier and earlier.is_fix(max_sigma) and self._bears_out(earlier)):
            return self
        if not self.is_precise(max_sigma):
            return self if earlier.stage == "learned" else earlier
        sharper = earlier.stage != "coarse" and earlier.relative_sigma < self.relative_sigma
        return earlier if sharper else self

    def is_settled(self, max_sigma: float, hurried: bool = False) -> bool:
        """Whether more matching would not be worth its time. In a hurry, a margin of precision is not."""
        coarse, risk = self.stage == "coarse", self.verdict.risk
        if self.verdict.reason:
            # More matches cannot lift a strong objection to a pose that has plenty; only luck could.
            return risk > HOPELESS_RISK and scoring.is_sure(self.hypotheses) and not coarse
        # The coarse pass may have overlooked what speaks against a pose, so it must leave less doubt.
        sure = risk < COARSE_RISK and not self.is_rough and scoring.is_sure(self.hypotheses)
        sharp = hurried or self.relative_sigma < 2 * covariance.PRECISE_SHARE
        return (sure or not coarse) and sharp and self.is_precise(max_sigma, amply=not hurried)

    def _bears_out(self, earlier: Decision) -> bool:
        if self.verdict.reason:
            return False
        assert self.refined and earlier.refined and earlier.covariance is not None
        step = earlier.refined.pose.step_to(self.refined.pose)
        return bool(step @ np.linalg.solve(earlier.covariance, step) < CHI2_95)


@dataclass
class Decider:
    fitted: Fitted = FITTED
    #: Told of each decision on the way to a result. Fitting learns from them.
    witness: Callable[[Decision], None] = field(default=lambda _: None)
    #: The other alternatives are weighed only if chance leaves under this risk. Fitting wants more.
    weighs_under: float = RISK

    def decide(
        self, search: Search, stage: str, priors: Sequence[Prior], map_lens: bool
    ) -> Decision:
        """`map_lens` says whether making the map has already borne the calibration out."""

        def favour(hypothesis: Hypothesis) -> float:
            return max((prior.favour(hypothesis) for prior in priors), default=0.0)

        if not search.hypotheses:
            return Decision(stage, Verdict(1, Reason.UNKNOWN_PLACE))
        chance = scoring.unknown_place(search.hypotheses[0], favour(search.hypotheses[0]))
        verdict = scoring.judge([chance], self.fitted)
        decision = Decision(stage, verdict, tuple(search.hypotheses), (chance,))
        if verdict.risk <= self.weighs_under:
            decision = _against_all(search, stage, favour, map_lens, self.fitted)
        search.has_misfitted |= decision.verdict.reason is Reason.CALIBRATION
        self.witness(decision)
        return decision

    def refitted(self, decision: Decision, search: Search, refined: Hypothesis) -> Decision:
        same = refined is decision.refined
        return decision if same else _with_fit(decision, search, refined, self.fitted)


def _against_all(
    search: Search,
    stage: str,
    favour: Callable[[Hypothesis], float],
    map_lens: bool,
    fitted: Fitted,
) -> Decision:
    challenge(search)
    guided = {each: search.guided(each) for each in search.contenders or search.hypotheses[:1]}
    favours = {each: favour(each) for each in search.hypotheses}
    for each, own in guided.items():
        others = [theirs for other, theirs in guided.items() if other is not each]
        favours[each] -= max((scoring.missed(own, theirs) for theirs in others), default=0)
    leader = max(guided, key=lambda each: scoring.standing(each, fitted) + favours[each])
    rivals = [each for each in search.hypotheses if each is not leader]
    refined = polished(leader, guided[leader].matches, search.keyframes_for(leader))

    misses = scoring.unexcused(guided[leader], refined, refined.baseline(search.map_.positions))
    alternatives = [scoring.unknown_place(leader, favour(leader))]
    alternatives += [
        scoring.other_place(leader, rival, favours[rival] - favours[leader]) for rival in rivals
    ]
    alternatives.append(
        scoring.moved_object(
            leader,
            refined,
            search.view.found.features.size,
            rivals,
            misses,
            favour(leader) - MISFIT_NATS * search.has_misfitted,
        )
    )
    if twin := flipped(leader):
        alternatives.append(scoring.planar_flip(leader, twin, favour(twin) - favour(leader)))
    if search.mirrored:
        lead = favour(leader) + _lead_over_mirror(search, search.mirrored, guided[leader])
        alternatives.append(scoring.mirror(leader, search.mirrored, lead))
    # The lens must not get the credit for what the shutter explains, nor the shutter for the lens's part.
    stated = Hypothesis(refined.pose, leader.matches, refined.lens)
    starts = [stated, leader] if np.abs(refined.lens).max() > SETTLED_TURN else [stated]
    if lenses := [*filter(None, map(recalibrated, starts))]:
        other = max(lenses, key=lambda each: each.score)
        alternatives.append(scoring.other_lens(stated, other, map_lens))
    decision = Decision(
        stage, scoring.judge(alternatives, fitted), (leader, *rivals), (*alternatives,)
    )
    return _with_fit(decision, search, refined, fitted)


def _lead_over_mirror(search: Search, mirrored: Hypothesis, own: Guided) -> float:
    """A symmetric building's two sides part as twin places do: by the landmarks that each misses."""
    if not scoring.is_sure([mirrored]):
        return 0.0
    theirs = search.guided(mirrored, search.mirrors[search.view].query)
    return scoring.missed(theirs, own) - scoring.missed(own, theirs)


def _with_fit(decision: Decision, search: Search, refined: Hypothesis, fitted: Fitted) -> Decision:
    is_rough = covariance.roughness(search.map_, refined) > 1
    # A smooth scene measures as blurred too, so that counts only if the matches were hard to get.
    blur = search.blur if is_rough or decision.stage == "learned" else 0
    # A pose finds guided matches even if it is off, so they vouch for no weak one's precision.
    leader = decision.hypotheses[0]
    local = covariance.local(
        search.map_, refined if scoring.is_sure([leader]) else leader, fitted, blur
    )
    return replace(decision, refined=refined, covariance=local, is_rough=is_rough)
