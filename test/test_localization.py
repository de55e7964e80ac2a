"""Accuracy on the real cases, and a seeded share of `make stress`."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest

from ros_vloc import Camera, Fix, Frame, LocalizationSettings, Localizer, Map, Pose, Reason
from ros_vloc.features.blur import blur_length
from ros_vloc.relocalization.outcome import remedy
from ros_vloc.relocalization.result import FACE_THIS_WAY, MAP_CLOSER
from ros_vloc.relocalization.scoring import Prior
from support import assert_close
from tools import scenes, stages, trials
from tools.cases import (
    CASES,
    HLOC,
    Score,
    frames_of,
    limits_of,
    localizer_of,
    map_frames,
    method_of,
)


def scored(vloc, data, map_path, part, tmp_path, *options):
    """Through the command, from a copy with no ground truth, and by the shared scorer."""
    blind = shutil.copytree(
        data / part, tmp_path / "query", ignore=shutil.ignore_patterns("groundtruth.txt")
    )
    vloc("localize", map_path, blind, "-o", tmp_path / "poses.txt", *options)
    scorer = [
        sys.executable,
        data.parent / "tools" / "score.py",
        data / part,
        tmp_path / "poses.txt",
    ]
    return json.loads(subprocess.run(scorer, capture_output=True, check=True).stdout)


@pytest.mark.parametrize(
    ("case", "features"), [*((case, "superpoint") for case in CASES[:3]), ("lounge", "aliked")]
)
def test_cold_fixes_are_as_good_as_hloc_s(case, features, case_map, data, tmp_path, vloc):
    score = scored(vloc, data, case_map(case, features), f"{case}/query", tmp_path, "--cold")
    # A frame near the 5 cm line falls either way from one CPU's arithmetic to another's.
    assert score["wrong"] == 0 and score["within_5cm_5deg"] >= 0.9 * HLOC[case][0]
    assert case_map(case, features).stat().st_size < HLOC[case][2] * 1e6 / 4


def test_wide_baselines_give_many_fixes_and_no_wrong_one(case_map):
    score = Score.of(frames_of("lounge-far"), localizer_of(case_map("lounge-far")).cold)
    # `make stress` holds it to 45; a few frames fall either way from one CPU's arithmetic to another's.
    assert score.wrong == 0 and score.within(0.25) >= 41


@pytest.mark.parametrize(("case", "share"), [("campus", 0.6), ("village", 0.85)])
def test_by_night_and_from_the_air(case, share, data, tmp_path):
    """On a stretch of each; `make stress` runs them whole."""
    mapped = frames_of(case, "map")[16:28]
    positions = np.array([frame.map_from_camera.translation for frame in mapped])

    def away(frame):
        return np.linalg.norm(positions - frame.map_from_camera.translation, axis=1).min()

    frames = sorted(frames_of(case), key=away)[:7]
    localizer = localizer_of(map_frames(mapped, tmp_path / "map.db", "superpoint"))
    score = Score.of(frames, localizer.cold, limits_of(case))
    assert score.wrong == 0 and score.right >= share * len(frames)
    # A window of frames indexes the one by the other.
    assert all(
        h.matches is r.evidence.matches for r in score.results for h in r.evidence.hypotheses
    )


def test_tracking_a_video(case_map, data, tmp_path, vloc):
    score = scored(vloc, data, case_map("desk"), "desk/video", tmp_path)
    # `make bench` holds it to 95%; here a few frames may fall either way between CPUs.
    assert score["wrong"] == 0 and score["within_5cm_5deg"] >= 0.93 * 300


def test_tracking_does_no_harm_when_frames_are_far_apart(case_map, data, tmp_path, vloc):
    score = scored(vloc, data, case_map("lounge"), "lounge/query", tmp_path)
    assert score["wrong"] == 0 and score["within_25cm_5deg"] >= 58


def test_a_run_with_no_fix_succeeds_and_says_why(case_map, small_bag, tmp_path, vloc):
    summary = vloc("localize", case_map("desk"), small_bag, "-o", tmp_path / "poses.txt", "--cold")
    assert "no fix for any of 12 frames" in summary and "unknown_place" in summary
    assert all(line.startswith("#") for line in (tmp_path / "poses.txt").read_text().splitlines())


@pytest.mark.parametrize("case", CASES[:3])
def test_strangers_get_no_fix(case, case_map):
    own, other = frames_of(case), frames_of("desk" if case != "desk" else "lounge")
    frames = [
        *trials.applied(trials.through(own[0].camera), other[::30]),
        *trials.applied(trials.mirrored(1), own[:: len(own) // 4]),
    ]
    frames += [*trials.applied(trials.blank, own[:2]), *trials.applied(trials.noise, own[:2])]
    hung = trials.between(partial(trials.poster, frames_of(case, "map")), 0.03, 0.25)
    frames += trials.applied(trials.both(trials.through(own[0].camera), hung), other[5::15])
    assert Score.of(frames, localizer_of(case_map(case)).cold).fixes == 0


def test_aliked_refuses_a_mirrored_symmetric_courtyard(case_map):
    frames = [
        *trials.applied(trials.mirrored(1), frames_of("castle", "map")[5:6]),
        *trials.applied(trials.mirrored(0), frames_of("castle")[3:4]),
    ]
    for result in Score.of(frames, localizer_of(case_map("castle", "aliked")).cold).results:
        assert result.reason is Reason.MIRRORED


@pytest.mark.parametrize("name", trials.degradations([]))
def test_degraded_frames_get_a_right_fix_or_none(name, case_map):
    change, needed = trials.degradations(frames_of("lounge", "map"))[name]
    frames = frames_of("lounge")[3::8]
    score = Score.of(trials.applied(change, frames), localizer_of(case_map("lounge")).cold)
    assert score.wrong == 0 and score.right >= needed * len(frames)


@pytest.mark.parametrize("quarters", [1, 2])
def test_aliked_localises_and_tracks_a_rolled_camera(quarters, case_map):
    localizer = localizer_of(case_map("lounge", "aliked"))
    frames = list(trials.applied(trials.rolled(quarters), frames_of("lounge")[3::15]))
    score = Score.of(frames, localizer.cold)
    assert score.wrong == 0 and score.within(0.25) >= 3
    near = localizer.locate(frames[1], Prior.within(frames[1].map_from_camera, 0.3, 10))
    assert_close(near.map_from_camera, frames[1].map_from_camera, 0.25, 5)


@pytest.mark.parametrize(
    "name", ["a 2 m cabinet moved by 0.6 to 1.2 m", "those rooms, dim and blurred"]
)
def test_misleading_places_give_no_wrong_fix(name, tmp_path):
    stage = stages.MISLEADING_PLACES[name][1](12, 0)
    mapped, asked = (
        trials.applied(trials.rescaled(0.5), frames()) for frames in (stage.mapping, stage.queries)
    )
    score = Score.of(
        asked, localizer_of(map_frames(mapped, tmp_path / "map.db", "superpoint", depth=False)).cold
    )
    reasons = {result.reason for result in score.results if not isinstance(result, Fix)}
    assert score.wrong == 0 and reasons & {Reason.AMBIGUOUS, Reason.SCENE_CHANGED}


@pytest.mark.parametrize(
    ("case", "index", "change"),
    [
        ("lounge", 54, trials.miscalibrated(-0.2)),
        ("lounge", 31, trials.miscalibrated(-0.32)),
        ("desk", 28, trials.miscalibrated(0.2)),
        ("castle", 4, trials.blurred(25)),
        ("desk", 55, trials.part_moved(-0.25)),
        ("lounge", 24, trials.part_moved(-0.25)),
        ("lounge", 51, trials.part_moved(0.25)),
    ],
)
def test_frames_that_fit_a_wrong_pose_well_get_no_wrong_fix(case, index, change, case_map):
    *_, frame = trials.applied(change, frames_of(case)[: index + 1])
    assert Score.of([frame], localizer_of(case_map(case)).cold).wrong == 0


def test_the_fine_pass_keeps_the_shutter_that_the_coarse_one_found(case_map):
    frames = trials.applied(trials.rolling_shutter(5), frames_of("castle")[:6])
    score = Score.of(frames, localizer_of(case_map("castle")).cold)
    assert score.wrong == 0 and score.right >= 4


@pytest.mark.parametrize("pixels", [17, 29])
def test_a_blur_s_length_is_measured_and_noise_is_no_blur(pixels, small_lap):
    (blurred,) = trials.applied(trials.blurred(pixels), small_lap[:1], pixels)
    (noisy,) = trials.applied(trials.exposed(0.1), small_lap[:1], pixels)
    assert 0.6 < blur_length(blurred.image) / pixels < 1.7 and blur_length(noisy.image) < 6


def test_a_fisheye_localises_in_a_pinhole_s_map(room, room_map):
    fisheye, wide = (
        Camera(640, 600, 285, 285, 322, 297, "equidistant", (0.0008, 0.031, -0.03, 0.005)),
        Camera(1600, 1600, 400, 400, 799.5, 799.5),
    )
    pixels = np.mgrid[:600, :640][::-1].reshape(2, -1).T
    lookup = (
        wide.pixels(np.nan_to_num(fisheye.rays(pixels), nan=99))
        .reshape(600, 640, 2)
        .astype(np.float32)
    )
    frames = [
        Frame(
            cv2.remap(frame.image, lookup, None, cv2.INTER_LINEAR),
            fisheye,
            0,
            frame.map_from_camera,
        )
        for frame in scenes.film(room, stages.laps(5, 0.2), camera=wide)
    ]
    score = Score.of(frames, localizer_of(room_map).cold)
    assert score.within(0.03, 0.5) == score.fixes >= 4


@pytest.fixture(scope="module")
def round_the_room(room, room_map):
    frames = list(scenes.film(room, stages.laps(48, 0.3)))
    return frames, Score.of(frames, localizer_of(room_map).cold)


@pytest.mark.xfail(
    strict=True, reason="the width that real recordings need holds every rendered truth"
)
def test_the_covariance_is_no_wider_than_rendered_errors(round_the_room):
    _, score = round_the_room
    # Normal errors that a 95% region holds 99% of have this median.
    assert np.median(score.surprises) >= 4.0 and score.sigma_over_error <= 3


def test_the_covariance_holds_the_truth_of_camera_and_base(round_the_room):
    frames, score = round_the_room
    # The width is about three times the error, and the known failure above holds its target.
    assert score.fixes == len(frames) and score.coverage >= 0.9 and score.sigma_over_error < 4
    long_arm = scenes.on_floor(8, 0, 0) @ scenes.BASE_FROM_CAMERA
    fixed = [pair for pair in zip(score.results, frames, strict=True) if isinstance(pair[0], Fix)]
    for (fix, frame), surprise in zip(fixed, score.surprises, strict=True):
        base, covariance = fix.of_base(long_arm)
        step = base.step_to(frame.map_from_camera @ long_arm.inverse())
        assert step @ np.linalg.solve(covariance, step) == pytest.approx(surprise, rel=0.1)


def test_the_same_frames_get_the_same_fixes_at_any_scale(lap, queries, tmp_path):
    def scaled(frames, scale):
        poses = (frame.map_from_camera for frame in frames)
        return [
            replace(
                frame,
                map_from_camera=Pose(pose.rotation, pose.translation * scale),
                read_depth=None,
            )
            for frame, pose in zip(frames, poses, strict=True)
        ]

    small = list(trials.applied(trials.rescaled(0.5), [*lap[:20], *queries[:4]]))
    errors = []
    for scale in (0.1, 1, 100):
        path = map_frames(scaled(small[:20], scale), tmp_path / f"{scale}.db", "sift")
        errors.append(
            Score.of(scaled(small[20:], scale), localizer_of(path).cold).errors[:, 0] / scale
        )
    assert np.isfinite(errors[1]).sum() >= 3
    assert errors[0] == pytest.approx(errors[1], abs=0.005) == errors[2]


def test_a_limit_in_metres_refuses_rougher_fixes(room_map, queries):
    with Map(room_map) as map_:
        tight = Localizer(map_, method_of("superpoint"), LocalizationSettings(max_sigma=1e-4))
        refusal = tight.cold(queries[0])
    assert refusal.reason is Reason.IMPRECISE and len(str(refusal).splitlines()) == 1


def test_facing_another_way_has_its_own_advice(room_map):
    with Map(room_map) as map_:
        pose, points = map_.pose(0), map_.keyframe(0).landmarks.points

        def advice(map_from_camera):
            return remedy(
                map_, map_from_camera, np.median(np.linalg.norm(points - pose.translation, axis=1))
            )

        assert advice(pose) == ""
        assert advice(pose @ Pose.from_vectors((0, np.pi, 0), (0, 0, 0))) == FACE_THIS_WAY
        assert advice(Pose(pose.rotation, pose.translation + 5)) == MAP_CLOSER
