"""A decision as users get it: a fix if it is precise enough too, or else what would help."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization import covariance
from ros_vloc.relocalization.decision import Decision
from ros_vloc.relocalization.fitted import Fitted
from ros_vloc.relocalization.hypotheses import Hypothesis
from ros_vloc.relocalization.result import (
    FACE_THIS_WAY,
    MAP_CLOSER,
    Evidence,
    Fix,
    Reason,
    Refusal,
    Result,
)
from ros_vloc.relocalization.scoring import judge
from ros_vloc.relocalization.search import Search
from ros_vloc.store.reader import Map

CANDIDATES_SHOWN = 10
#: A view is far from those mapped beyond this turn, or this share of the distance to the scene.
FAR_TURN, FAR_SHARE = math.radians(45), 0.3
#: Refusals that more mapping would mend.
_FOR_WANT_OF_MATCHES = (Reason.WEAK, Reason.BUNCHED, Reason.IMPRECISE)


def outcome(decision: Decision, search: Search, max_sigma: float, fitted: Fitted) -> Result:
    evidence = Evidence(
        np.array(search.candidates[:CANDIDATES_SHOWN]),
        hypotheses=decision.hypotheses,
        # The decision that stands may be older than the search's last matches.
        matches=decision.hypotheses[0].matches if decision.hypotheses else search.matches,
        mirrored=search.mirrored,
    )
    best, reason = decision.refined or next(iter(search.contenders), None), decision.verdict.reason
    if best:
        evidence = evidence_of(best, search.view.query.side, evidence)
    if reason:
        advice = (
            remedy(search.map_, best.pose, best.scene_distance)
            if best and reason in _FOR_WANT_OF_MATCHES
            else ""
        )
        return Refusal(reason, evidence, advice)
    assert decision.refined and decision.covariance is not None
    result = fix_of(
        search.map_, decision.refined, decision.covariance, decision.stage, evidence, max_sigma
    )
    unaided = [replace(each, favour=max(each.favour, 0)) for each in decision.alternatives]
    return (
        replace(result, unaided=not judge(unaided, fitted).reason)
        if isinstance(result, Fix)
        else result
    )


def evidence_of(best: Hypothesis, side: int, searched: Evidence) -> Evidence:
    """`side` is the frame's longer one."""
    return replace(
        searched,
        pixels=best.inliers.positions * side,
        landmark_ids=best.inliers.landmark_ids,
        errors=best.errors[best.is_inlier],
        keyframes=tuple(best.keyframes),
        refined=best,
    )


def fix_of(
    map_: Map, best: Hypothesis, local: np.ndarray, stage: str, evidence: Evidence, max_sigma: float
) -> Result:
    """For a pose that is right, with its `local` covariance."""
    if not covariance.is_precise(local, best, max_sigma):
        return Refusal(Reason.IMPRECISE, evidence, remedy(map_, best.pose, best.scene_distance))
    whole = local + covariance.of_keyframes(map_, best)
    return Fix(best.pose, whole, len(best.inliers), stage, evidence, best.scene_distance)


def remedy(map_: Map, pose: Pose, scene_distance: float) -> str:
    """What the map lacks for a camera at about this pose; empty if nothing."""
    ranges = np.linalg.norm(map_.positions - pose.translation, axis=1) / scene_distance
    if ranges.min() > FAR_SHARE:
        return MAP_CLOSER
    cosines = map_.rotations[ranges <= FAR_SHARE, :, 2] @ pose.rotation[:, 2]
    return FACE_THIS_WAY if cosines.max() < math.cos(FAR_TURN) else ""
