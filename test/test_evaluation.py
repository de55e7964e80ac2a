import json
import shlex
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from evo.core import metrics, sync
from evo.tools import file_interface

from ros_vloc.cli.main import main, make_parser
from ros_vloc.evaluation.drawing import draw_matches
from ros_vloc.evaluation.layout import up_axis, up_sign
from ros_vloc.evaluation.records import Record
from ros_vloc.evaluation.weak_places import weak_places
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import BODY_FROM_OPTICAL, Pose
from ros_vloc.relocalization.result import Reason
from ros_vloc.settings import CameraSettings, EvaluationSettings
from ros_vloc.sources.encoding import record, write_bag
from ros_vloc.sources.source import Request
from support.folders import write_tum
from support.runs import HOSTILE, blind, off_by, refused, report_of, steps_of
from tools import scenes

BLACK = (0, 6, 7, 8)


@pytest.fixture(scope="module")
def evaluated(_small_map, small_lap, tmp_path_factory):
    """Four frames are black, and the truth of the rest is off by (3, 0, 4) cm."""
    folder, offset = tmp_path_factory.mktemp("evaluation"), np.array([0.03, 0, 0.04, 0, 0, 0])
    frames = [
        replace(
            f, image=f.image * (i not in BLACK), map_from_camera=f.map_from_camera.moved(offset)
        )
        for i, f in enumerate(small_lap)
    ]
    source = write_tum(folder / HOSTILE, frames)
    assert main(["evaluate", str(_small_map), str(source), "-o", str(folder), "--up", "y"]) == 0
    return folder, json.loads((folder / "evaluation.json").read_text())["runs"]


def test_the_figures_have_their_known_values(evaluated):
    cold = evaluated[1]["cold"]
    assert (cold["frames"], cold["fixes"], cold["wrong"], cold["refusals"]) == (
        12,
        8,
        0,
        {"featureless": 4},
    )
    assert (cold["recall"]["25cm_2deg"], cold["recall"]["1cm_1deg"]) == (8 / 12, 0)
    assert cold["horizontal_error_m"]["median"] == pytest.approx(0.05, abs=0.004)
    assert cold["mean_abs_dx_plus_dy_m"] == pytest.approx(0.07, abs=0.004)
    assert cold["longest_gap_s"] == pytest.approx(0.4) and cold[
        "time_to_first_fix_s"
    ] == pytest.approx(0.1)
    assert (
        cold["retrieval_top_k"]["1"] == 8 / 12
        and cold["covariance"]["truth_within_95_percent_region"] == 0
    )
    assert cold["direction_error_deg"]["max"] <= cold["angle_error_deg"]["max"] < 0.3
    assert cold["weak_places"][0]["failed"] >= 2 and cold["stage_ms"]["extraction"] > 0


@pytest.mark.parametrize("mode", ["cold", "tracking"])
def test_errors_agree_with_evo(evaluated, mode):
    folder, runs = evaluated
    files = folder / HOSTILE / "groundtruth.txt", folder / f"poses-{mode}.txt"
    pair = sync.associate_trajectories(*map(file_interface.read_tum_trajectory_file, files))
    for relation, name in (
        (metrics.PoseRelation.translation_part, "position_error_m"),
        (metrics.PoseRelation.rotation_angle_deg, "angle_error_deg"),
    ):
        (ape := metrics.APE(relation)).process_data(pair)
        for statistic in ("median", "mean", "rmse", "max"):
            assert runs[mode][name][statistic] == pytest.approx(
                ape.get_all_statistics()[statistic], abs=1e-4
            )


def test_limits_fail_the_command(small_map, small_bag, evaluated, tmp_path, vloc):
    vloc(
        "evaluate",
        small_map,
        small_bag,
        "-o",
        tmp_path,
        "--mode",
        "cold",
        "--min-recall",
        1,
        "--max-wrong",
        0,
        "--max-gap",
        0.11,
    )
    message = vloc(
        "evaluate",
        small_map,
        evaluated[0] / HOSTILE,
        "-o",
        tmp_path,
        "--min-coverage",
        0.9,
        "--max-median-error",
        0.01,
        status=3,
    )
    assert "coverage is 0.667, under the limit" in message and "median error" in message


def test_with_no_truth_it_reports_coverage_and_agreement_with_odometry(
    small_map, small_lap, tmp_path, vloc
):
    bases = scenes.drifting(
        [frame.map_from_camera @ frame.base_from_camera.inverse() for frame in small_lap], 0.02
    )
    write_bag(
        tmp_path / "bag",
        record(
            replace(f, map_from_camera=None, odom_from_base=base)
            for f, base in zip(small_lap, bases, strict=True)
        ),
    )
    assert "unknown, for want of ground truth" in vloc(
        "evaluate", small_map, tmp_path / "bag", "-o", tmp_path, "--max-wrong", 0, status=3
    )
    cold = json.loads((tmp_path / "evaluation.json").read_text())["runs"]["cold"]
    assert (
        cold["coverage"] == 1
        and "recall" not in cold
        and 0.001 < cold["odometry_disagreement"]["position_m"]["median"] < 0.01
    )


@pytest.fixture(scope="module")
def steps(_small_map, small_lap):
    return steps_of(_small_map, small_lap)


def some(change, count):
    return lambda index, step: change(step) if index < count else step


@pytest.mark.parametrize(
    ("change", "limits", "fit", "command"),
    [
        (some(blind, 0), {}, True, "launch"),
        (some(blind, 12), {}, None, "evaluate"),
        (some(blind, 11), {"max_wrong": 0}, None, "evaluate"),
        (some(off_by(1), 1), {}, False, "remove"),
        (some(off_by(1), 1), {"max_wrong": 1}, True, "launch"),
        (some(off_by(1), 12), {}, False, "doctor"),
        (some(off_by(0.1), 12), {"min_recall": 0.5}, False, "extend"),
        (some(refused(Reason.UNKNOWN_PLACE), 12), {}, False, "doctor"),
        (some(refused(Reason.UNKNOWN_PLACE), 4), {}, False, "extend"),
        (some(refused(Reason.UNKNOWN_PLACE), 4), {"min_coverage": 0.5}, True, "launch"),
        (some(refused(Reason.FEATURELESS), 4), {}, False, "doctor"),
        (some(refused(Reason.CALIBRATION), 4), {}, False, "evaluate"),
        (some(refused(Reason.SCENE_CHANGED), 4), {}, False, "remove"),
        (some(refused(Reason.OFF_THE_FLOOR), 4), {}, False, "view"),
        (some(blind, 0), {"max_gap": 0.05}, False, "doctor"),
    ],
)
def test_the_verdict_and_its_command(_small_map, steps, tmp_path, change, limits, fit, command):
    request = Request(("/left/image",), camera=CameraSettings(time_offset=-0.5), poses="/truth")
    changed = [change(index, step) for index, step in enumerate(steps)]
    settings = EvaluationSettings(**limits)
    verdict = report_of(tmp_path, _small_map, {"tracking": changed}, settings, request)["verdict"]
    program, *words = shlex.split(verdict["command"])
    assert (verdict["fit"], words[0]) == (fit, command)
    if program == "vloc":
        options = make_parser().parse_args(words)
        assert options.map == _small_map
        if command != "view":
            assert HOSTILE in words and options.time_offset == -0.5
            assert options.image == ["/left/image"]


def test_the_help_shows_each_description_as_written():
    commands = make_parser()._subparsers._group_actions[0].choices
    helps = {name: " ".join(parser.format_help().split()) for name, parser in commands.items()}
    assert "95% region" in helps["localize"]
    assert not [name for name, text in helps.items() if "option_strings" in text]


def test_a_pause_in_the_recording_breaks_only_a_limit_that_was_set(_small_map, steps, tmp_path):
    paused = [
        replace(step, frame=replace(step.frame, stamp=step.frame.stamp + 60 * SECOND * (i > 5)))
        for i, step in enumerate(steps)
    ]
    runs = {"cold": [refused(Reason.WEAK)(paused[0]), *paused[1:]]}
    assert report_of(tmp_path, _small_map, runs)["verdict"]["fit"]
    verdict = report_of(tmp_path, _small_map, runs, EvaluationSettings(max_gap=2))["verdict"]
    assert verdict["fit"] is False and "the recording's own" in verdict["next_step"]


def test_wrong_fixes_and_weak_places_follow_the_scene_s_scale():
    """One flight at two scales: 30 frames, of which 10 to 15 are refused and 25 is 0.4 units off."""

    def flight(scale, distance):
        truths = [Pose(translation=np.array([0.4 * scale * i, 0, 0])) for i in range(30)]
        poses = [
            t.moved(np.array([0, (0.4 if i == 25 else 0.1) * scale, 0, 0, 0, 0]))
            for i, t in enumerate(truths)
        ]
        return [
            Record(
                i,
                "weak",
                None if 10 <= i < 16 else pose,
                truth,
                [],
                0,
                0,
                scene_distance=distance,
                advice="map it",
            )
            for i, (pose, truth) in enumerate(zip(poses, truths, strict=True))
        ]

    for scale, distance in ((1, 3), (8, 200)):
        records = flight(scale, distance)
        (place,) = weak_places(records, "z", 0.5 * scale)
        assert (place["failed"], place["first_frame"], place["advice"]) == (6, 10, "map it")
        assert not any(record.is_wrong for record in records)
    assert all(record.is_wrong for record in flight(8, 3) if record.pose)


def cameras(poses):
    return SimpleNamespace(
        rotations=np.array([pose.rotation for pose in poses]),
        positions=np.array([pose.translation for pose in poses]),
    )


ON_ITS_SIDE, LOOKING_DOWN = (
    Pose.from_vectors(turn, (0, 0, 0)) for turn in ((0, 0, np.pi / 2), (np.pi, 0, 0))
)
DRIVES = {
    "round a room": [scenes.round_the_room(i / 20) @ scenes.BASE_FROM_CAMERA for i in range(20)],
    "on its side": [
        scenes.round_the_room(i / 20) @ BODY_FROM_OPTICAL @ ON_ITS_SIDE for i in range(20)
    ],
    "a survey": [
        scenes.on_floor(i % 5, i // 5, np.pi * (i // 5)) @ LOOKING_DOWN for i in range(20)
    ],
}


@pytest.mark.parametrize("drive", DRIVES)
def test_up_is_told_from_the_keyframes(drive):
    for turns, axis in enumerate("zxy"):
        turn = Pose(np.roll(np.eye(3), turns, axis=0))
        map_ = cameras([turn @ pose for pose in DRIVES[drive]])
        assert (up_axis(map_), up_sign(map_, axis), up_axis(map_, "x")) == (axis, 1, "x")


def test_z_is_up_where_the_keyframes_leave_it_open():
    """Flying over the ground with one heading looks just like flying up and along a wall."""
    over = [scenes.on_floor(i % 5, i // 5, 0) @ LOOKING_DOWN for i in range(20)]
    along = [Pose(BODY_FROM_OPTICAL.rotation, np.array([0, i % 5, i // 5])) for i in range(20)]
    assert up_axis(cameras(over)) == up_axis(cameras(along)) == "z"


def test_in_an_optical_frame_up_is_minus_y():
    map_ = cameras([BODY_FROM_OPTICAL.inverse() @ pose for pose in DRIVES["round a room"]])
    assert (up_axis(map_), up_sign(map_, "y")) == ("y", -1)


def test_only_a_fix_is_drawn_green_and_an_unknown_place_has_no_matches(steps):
    def colours(step):
        blue, green, red = draw_matches(step.frame.image, step.result).astype(int).T
        return bool(np.any(green > red + 100)), bool(np.any(red != blue))

    assert colours(steps[3]) == (True, True)
    assert colours(refused(Reason.AMBIGUOUS)(steps[3])) == (False, True)
    assert colours(refused(Reason.UNKNOWN_PLACE)(steps[3])) == (False, False)
