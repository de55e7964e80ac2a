"""A search's matches to a fix or a refusal. Being right and being precise are two questions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ros_vloc.geometry.pose import largest_sigmas
from ros_vloc.relocalization import covariance, scoring
from ros_vloc.relocalization.fitted import Fitted
from ros_vloc.relocalization.hypotheses import Hypothesis, flipped, recalibrated
from ros_vloc.relocalization.polishing import polished
from ros_vloc.relocalization.result import Reason
from ros_vloc.relocalization.scoring import Alternative, Prior, Verdict
from ros_vloc.relocalization.search import Search
from ros_vloc.store.reader import Map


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

    @property
    def relative_sigma(self) -> float:
        """The position's, as a share of the distance to the scene."""
        if self.refined is None or self.covariance is None:
            return math.inf
        return largest_sigmas(self.covariance)[0] / self.refined.scene_distance

    def is_precise(self, max_sigma: float = 0) -> bool:
        if self.refined is None or self.covariance is None:
            return False
        return covariance.is_precise(
            self.covariance, self.refined.scene_distance, max_sigma, self.refined.noise
        )


def decide(
    search: Search, stage: str, priors: Sequence[Prior], map_lens: bool, fitted: Fitted
) -> Decision:
    """`map_lens` says whether making the map has already borne the calibration out."""

    def favour(hypothesis: Hypothesis) -> float:
        return max((prior.favour(hypothesis) for prior in priors), default=0.0)

    if not search.hypotheses:
        return Decision(stage, Verdict(1, Reason.UNKNOWN_PLACE))
    chance = scoring.unknown_place(search.hypotheses[0], favour(search.hypotheses[0]))
    if (verdict := scoring.judge([chance], fitted)).reason:
        return Decision(stage, verdict, tuple(search.hypotheses), (chance,))

    search.challenge()
    guided = {each: search.guided(each) for each in search.contenders or search.hypotheses[:1]}
    favours = {each: favour(each) for each in search.hypotheses}
    for each, own in guided.items():
        others = [theirs for other, theirs in guided.items() if other is not each]
        favours[each] -= max((scoring.missed(own, theirs) for theirs in others), default=0)
    leader = max(guided, key=lambda each: scoring.standing(each, fitted) + favours[each])
    rivals = [each for each in search.hypotheses if each is not leader]
    refined = polished(leader, guided[leader].matches, search.keyframes_for(leader))

    misses = scoring.unexcused(guided[leader], refined.parallax(search.map_.positions))
    alternatives = [scoring.unknown_place(leader, favour(leader))]
    alternatives += [
        scoring.other_place(leader, rival, favours[rival] - favours[leader]) for rival in rivals
    ]
    alternatives.append(
        scoring.moved_object(
            leader,
            refined,
            search.view.query.positions,
            rivals,
            misses,
            favour(leader),
        )
    )
    if twin := flipped(leader):
        alternatives.append(scoring.planar_flip(leader, twin, favour(twin) - favour(leader)))
    if search.mirrored:
        alternatives.append(scoring.mirror(leader, search.mirrored, favour(leader)))
    # The lens must not get the credit for what the shutter explains.
    stated = Hypothesis(refined.pose, leader.matches, refined.lens)
    if other := recalibrated(stated):
        alternatives.append(scoring.other_lens(stated, other, map_lens))
    decision = Decision(
        stage, scoring.judge(alternatives, fitted), (leader, *rivals), (*alternatives,)
    )
    return with_fit(decision, search.map_, refined, fitted)


def with_fit(decision: Decision, map_: Map, refined: Hypothesis, fitted: Fitted) -> Decision:
    return replace(decision, refined=refined, covariance=covariance.local(map_, refined, fitted))
