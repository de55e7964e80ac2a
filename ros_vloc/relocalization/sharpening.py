"""An accepted pose, refitted to the fine pass's keypoints and then by the refining hook."""

from __future__ import annotations

from dataclasses import replace

from ros_vloc.features.memory import on_host
from ros_vloc.geometry.frame import Frame
from ros_vloc.relocalization.decision import Decision
from ros_vloc.relocalization.hooks import Refiner
from ros_vloc.relocalization.hypotheses import Hypothesis
from ros_vloc.relocalization.passes import Passes
from ros_vloc.relocalization.polishing import polished
from ros_vloc.relocalization.search import Search


def sharpened(
    decision: Decision, search: Search, frame: Frame, passes: Passes, refining: Refiner | None
) -> Hypothesis:
    assert decision.refined
    query, refined, leader = search.view.query, decision.refined, decision.hypotheses[0]
    if decision.stage == "coarse" and (refining or passes.is_fine_worthwhile(frame.camera)):
        fine, turn = passes.fine_scale(frame.camera), search.turn_to_extract_at()
        query = search.steered(passes.extract(frame, fine, turn, False, quick=True))
        # Under a rolling shutter the leader's own pose may be far from the refined one.
        start = Hypothesis(refined.pose, leader.matches, refined.lens)
        finer = polished(start, search.guided(refined, query).matches, search.keyframes_for(leader))
        refined = _if_same(finer, refined)
    if refining:
        with search.searcher.stopwatch("refinement"):
            query = replace(query, features=on_host(query.features))
            keyframes = search.keyframes_for(refined)
            better = refining(frame, query, search.view.turn, keyframes, refined)
        refined = _if_same(better, refined)
    return refined


def _if_same(better: Hypothesis | None, accepted: Hypothesis) -> Hypothesis:
    """The verdict was on the accepted pose, and holds for no other answer."""
    same = better and accepted.is_same_answer(replace(better, matches=accepted.matches))
    return better if better and same else accepted
