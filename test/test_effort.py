"""What a frame is allowed to cost."""

import time
from dataclasses import replace

import pytest

from ros_vloc import Fix, LocalizationSettings, Localizer, Map, Refusal
from ros_vloc.evaluation.replay import replay
from ros_vloc.features.method import Method
from ros_vloc.features.pattern import dead_leaves
from ros_vloc.relocalization.relocalizer import Effort
from ros_vloc.relocalization.scoring import Prior
from tools.cases import frames_of, localizer_of, method_of

COLD = LocalizationSettings(cold=True)


def test_a_strange_place_gets_the_learned_matcher_only_if_a_pose_is_expected(room_map, queries):
    localizer, frame = localizer_of(room_map), queries[0]
    expected = [Prior.within(frame.map_from_camera, metres=1, degrees=20)]

    def learns(seed, priors):
        strange = replace(frame, image=dead_leaves(*frame.camera.size, seed, 300))
        assert isinstance(localizer.relocalizer.locate(strange, priors), Refusal)
        return "learned matching" in localizer.stopwatch.take()

    # Chance now and then gives a pose that is worth a try.
    assert sum(learns(seed, []) for seed in range(70, 76)) <= 3
    assert learns(70, expected)


def test_a_marginal_fix_stands_the_learned_matcher_unless_there_is_a_hurry(case_map):
    relocalizer, decisions = localizer_of(case_map("lounge-far")).relocalizer, []
    relocalizer.decider.witness, marginal = decisions.append, 0
    for frame in frames_of("lounge-far")[34:39]:
        decisions.clear()
        assert isinstance(relocalizer.locate(frame), Fix)
        if any(each.stage == "fine" and each.is_fix(0) for each in decisions[:-1]):
            marginal += decisions[-1].stage == "learned"
            assert decisions[-1].is_settled(0) or decisions[-1].stage == "learned"
            assert relocalizer.locate(frame, effort=Effort.HURRIED).stage != "learned"
        turns = [each.is_fix(0) for each in decisions if each.stage == "learned"]
        assert sum(turns) <= 3
    assert marginal


def test_a_replay_loads_the_matcher_only_at_need_and_times_no_loading(case_map, monkeypatch):
    loads, now = [], [0.0]

    def load(_):
        loads.append(now[0])
        now[0] += 60

    localizer = Localizer(Map(case_map("lounge-far")), method_of("superpoint"))
    monkeypatch.setattr(Method, "prepare_matcher", load)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    frames = frames_of("lounge-far")
    steps = replay(localizer, [frames[12], frames[18]], COLD)
    assert isinstance(next(steps).result, Fix) and not loads
    hard = next(steps)
    assert loads and "learned matching" in hard.stages and hard.seconds == pytest.approx(0)
