from dataclasses import replace
from unittest.mock import patch

import cv2
import numpy as np
import pytest

from ros_vloc import Map, MapBuilder, MappingSettings, Pose
from ros_vloc.features.method import KINDS
from ros_vloc.geometry.pose import BODY_FROM_OPTICAL, CHI2_95
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.mapping.keyframes import KeyframeMaker
from ros_vloc.mapping.matching import match_freely
from ros_vloc.mapping.picker import KeyframePicker, Verdict
from ros_vloc.mapping.reconstruction import reconstruct
from ros_vloc.sources.pose_lists import tum_line
from ros_vloc.store.records import Keyframe
from ros_vloc.store.uncertainty import KEYFRAME_COVARIANCES, keyframe_covariance
from support import assert_close
from support.extraction import remembering
from support.folders import write_tum
from tools import scenes
from tools.cases import HLOC, frames_of, localizer_of, map_frames, method_of
from tools.drift import (
    drifted,
    erring_steadily,
    error_after_alignment,
    error_by_scale,
    keyframe_errors,
    out_and_back,
)
from tools.render import Renderer

SMALL = scenes.CAMERA.resized(400, 300)


@pytest.fixture
def superpoint(made_once):
    return remembering(method_of("superpoint"), made_once)


def test_keyframes_are_picked_by_motion_and_overlap_and_never_blurred(room, tmp_path):
    frames = list(
        scenes.film(
            room,
            [scenes.round_the_room(max(0, index - 10) / 900) for index in range(70)],
            30,
            SMALL,
        )
    )
    for index in range(31, 70, 6):
        frames[index] = replace(frames[index], image=cv2.blur(frames[index].image, (15, 1)))
    with MapBuilder(tmp_path / "map.db", settings=MappingSettings("sift")) as builder:
        for frame in frames:
            builder.add(frame)
        builder.finish()
    assert builder.skipped[Verdict.STILL] >= 10 and builder.skipped[Verdict.BLURRED] >= 6
    assert 4 <= len(Map(tmp_path / "map.db")) <= 15
    assert not {keyframe.stamp for keyframe in Map(tmp_path / "map.db")} & {
        frame.stamp for frame in frames[31::6]
    }


def test_the_same_frames_are_picked_whatever_the_poses_unit(room):
    bases = [scenes.round_the_room(index / 500) for index in range(40)]
    frames = list(scenes.film(room, bases, 30, scenes.CAMERA.resized(200, 150)))

    def verdicts(scale):
        picker = KeyframePicker()
        for frame in frames:
            pose = Pose(frame.map_from_camera.rotation, scale * frame.map_from_camera.translation)
            if not (verdict := picker.objection(frame, pose)):
                picker.took(frame.image, pose)
            yield verdict

    assert [*verdicts(0.1)] == [*verdicts(1)] == [*verdicts(100)]
    assert 3 <= [*verdicts(1)].count(None) <= 15


def test_landmarks_lie_on_the_scene_and_good_poses_stay_put(room, room_map):
    map_ = Map(room_map)
    assert map_.quality.largest_shift < 0.002
    placed = map_.keyframe(20)
    x, y = np.rint(placed.features.pixels).astype(int).T
    depths = placed.pose.apply_inverse(placed.landmarks.points)[:, 2]
    assert np.median(np.abs(depths / room.render(placed.camera, placed.pose)[1][y, x] - 1)) < 0.01


def test_working_in_small_batches_gives_the_same_map(small_lap, small_map, tmp_path, monkeypatch):
    monkeypatch.setattr("ros_vloc.mapping.groups.BATCH", 500)
    monkeypatch.setattr("ros_vloc.mapping.groups.SORTED_BATCHES", 4)
    monkeypatch.setattr("ros_vloc.store.writer._AVERAGED", 300)
    whole = Map(small_map)
    batched = Map(map_frames(small_lap, tmp_path / "batched.db", "sift", depth=False))
    assert whole.landmark_count > 500
    assert batched.landmark_count == pytest.approx(whole.landmark_count, rel=0.01)
    assert batched.quality.pixel_sigma == pytest.approx(whole.quality.pixel_sigma, rel=0.01)
    assert np.abs(batched.positions - whole.positions).max() < 1e-4


def test_a_map_in_utm_coordinates_is_as_accurate(small_lap, tmp_path):
    utm = scenes.on_floor(691_000, 5_334_000, 1)
    frames = [replace(frame, map_from_camera=utm @ frame.map_from_camera) for frame in small_lap]
    fix = localizer_of(map_frames(frames[::2], tmp_path / "map.db", "sift")).cold(frames[5])
    assert_close(fix.map_from_camera, frames[5].map_from_camera, 0.01, 0.2)


MISTAKES = {
    "inverted": Pose.inverse,
    "body frame": lambda pose: pose @ BODY_FROM_OPTICAL.inverse(),
    "order w, x, y, z": lambda pose: Pose.from_values(pose.values()[[0, 1, 2, 6, 3, 4, 5]]),
}


@pytest.mark.parametrize("cause", [*MISTAKES, "clock offset"])
@pytest.mark.parametrize("case", ["desk", "lounge"])
def test_poses_that_contradict_the_images_fail_with_the_likely_cause(
    data, case, cause, tmp_path, vloc, superpoint, monkeypatch
):
    monkeypatch.setattr("ros_vloc.jobs.building.load_method", lambda *_: superpoint)
    frames = frames_of(case, "map")[:30]
    poses = (
        [MISTAKES[cause](frame.map_from_camera) for frame in frames]
        if cause in MISTAKES
        else [f.map_from_camera for f in frames[1:]]
    )
    lines = (tum_line(frame.stamp, pose) for frame, pose in zip(frames, poses, strict=False))
    (given := tmp_path / "poses.txt").write_text("\n".join(lines))
    said = vloc("build", data / case / "map", tmp_path / "map.db", "--poses", given, status=1)
    assert cause in said
    assert not [*tmp_path.glob("map*")]


def test_turning_on_the_spot_needs_depth(room, tmp_path, vloc):
    spin = [
        scenes.on_floor(1.5, 0, angle)
        @ Pose(translation=-scenes.BASE_FROM_CAMERA.translation * (1, 1, 0))
        for angle in np.arange(0, 1.5, 0.15)
    ]
    source = write_tum(
        tmp_path / "source", list(scenes.film(room, spin, camera=SMALL)), depth_units=5000
    )
    assert "no parallax" in vloc(
        "build", source, tmp_path / "map.db", "--features", "sift", "--no-depth", status=1
    )
    assert "10 keyframes" in vloc("build", source, tmp_path / "map.db", "--features", "sift")


def test_depth_in_other_units_than_the_poses_fails(small_lap, tmp_path, vloc):
    source = write_tum(tmp_path / "source", small_lap, depth_units=1000)
    assert "not in metres" in vloc(
        "build", source, tmp_path / "map.db", "--features", "sift", status=1
    )


def test_drift_and_a_jump_are_taken_out_by_loops(case_map, superpoint, tmp_path):
    frames, queries = drifted(frames_of("desk", "map"), seed=0), frames_of("desk")[::3]
    with MapBuilder(tmp_path / "drifted.db", runtime=superpoint) as builder:
        for frame in frames:
            builder.add(frame)
        builder.finish()
    assert Map(builder.path).quality.loops > 0
    clean, mended = (
        error_after_alignment(Localizer(Map(path), superpoint), queries)
        for path in (case_map("desk"), builder.path)
    )
    assert mended < 1.5 * clean


class Drive:
    """A map of what a robot saw from these poses, made with the odometry that it reported."""

    def __init__(self, panels, bases, reported, method, path):
        frames = list(scenes.film(Renderer(panels), bases, 1, scenes.CAMERA.resized(320, 240)))
        settings = MappingSettings(method.kind.name, depth=False)
        with MapBuilder(path, settings=settings, runtime=method) as builder:
            for frame, base in zip(frames, reported, strict=True):
                builder.add(replace(frame, map_from_camera=base @ scenes.BASE_FROM_CAMERA))
            self.summary = builder.finish()
        self.map, truth = Map(path), {frame.stamp: frame.map_from_camera for frame in frames}
        self.truths = [truth[keyframe.stamp] for keyframe in self.map]
        self.given, self.poses = [k.given_pose for k in self.map], self.map.structure().poses

    def worst(self, poses):
        return np.linalg.norm(keyframe_errors(poses, self.truths)[:, :3], axis=1).max()

    def gap(self, poses):
        """How far apart the start is when the robot comes back to it."""
        found, true = (each[0].inverse() @ each[-1] for each in (poses, self.truths))
        return found.distance_to(true)[0]


def bays(first, last):
    bay = scenes.box((0, -1.2, 0), (1, 1.2, 2.6), seed=4, inside=True)[2:]
    return [panel for x in range(first, last) for panel in scenes.shifted(bay, x, 0)]


def test_odometry_that_errs_steadily_is_put_right_on_the_way_back(tmp_path):
    corridor = scenes.box((-3, -1.2, 0), (23, 1.2, 2.6), seed=3, inside=True)
    bases = out_and_back(20, 0.5, 0.3, turns=12)
    drive = Drive(corridor, bases, erring_steadily(bases), method_of("sift"), tmp_path / "map.db")
    assert drive.worst(drive.given) > 1 and drive.worst(drive.poses) < 0.25
    assert drive.gap(drive.poses) < 0.05 and "no loop ties" not in drive.summary
    # Nothing but the wheels gives the scale.
    ends, middle = (np.sqrt(keyframe_covariance(drive.map, index)[0, 0]) for index in (0, 20))
    assert ends > 0.05 > middle


def test_opposite_passes_are_tied_across_a_turn_that_no_picture_follows(tmp_path):
    """The walls are seen from too unlike ranges, so it takes the floor, which is upside down."""
    hall = scenes.box((-3, -2, 0), (14, 2, 3), seed=12, inside=True)
    bases = out_and_back(14 - 0.8, 0.6, 0.7, turns=1)
    drive = Drive(hall, bases, erring_steadily(bases), method_of("superpoint"), tmp_path / "map.db")
    assert drive.gap(drive.given) > 1 and drive.gap(drive.poses) < 0.1
    assert drive.worst(drive.poses) < 0.15 and "no loop ties" not in drive.summary


def test_passes_along_bays_that_repeat_are_not_tied_but_named(tmp_path):
    bases = out_and_back(10, 0.4, 0.3, turns=2)
    reported = scenes.drifting(bases, 0.02)
    drive = Drive(bays(-12, 22), bases, reported, method_of("sift"), tmp_path / "map.db")
    assert not drive.map.quality.loops and "no loop ties the drive from 0 s" in drive.summary
    errors = keyframe_errors(drive.poses, drive.truths)
    spread = drive.map.arrays[KEYFRAME_COVARIANCES].astype(float)
    assert np.mean(errors[:, None] @ np.linalg.solve(spread, errors[:, :, None]) < CHI2_95) > 0.8


@pytest.mark.parametrize("step", [0.4, 0.5, 0.8])
def test_bays_that_repeat_every_metre_map_with_their_walls_in_place(step, tmp_path):
    corridor = Renderer(bays(-1, 20))
    bases = [scenes.on_floor(step * index, 0, 0) for index in range(10)]
    frames = scenes.film(corridor, bases, camera=SMALL)
    map_ = Map(map_frames(frames, tmp_path / "map.db", "sift", depth=False))
    _, y, z = map_.structure().points.T
    assert map_.quality.largest_shift < 0.005
    assert np.mean(np.min(np.abs([np.abs(y) - 1.2, z, z - 2.6]), axis=0) < 0.1) > 0.75


@pytest.fixture
def errors_with_drift(superpoint, made_once, data):
    def errors(case):
        path = made_once(
            f"{case}-drift.npy", lambda to: np.save(to, measure_drift(case, superpoint))
        )
        return np.load(path)

    return errors


def measure_drift(case, method):
    """Means over five seeds, after a rigid alignment: the keyframes' median error in cm, and the
    share of them whose 95% region holds the truth."""
    frames = frames_of(case, "map")
    maker = KeyframeMaker(method, MappingSettings(), case, needs_poses=True)
    made = {row: k for row, f in enumerate(frames) if isinstance(k := maker.make(f), Keyframe)}
    rows, matched = [], {}

    def match_once(scene, *couple, **options):  # the poses play no part in it
        if couple not in matched:
            matched[couple] = match_freely(scene, *couple, **options)
        return matched[couple]

    for seed in range(5):
        given = drifted(frames, seed)
        keyframes = [replace(k, given_pose=given[row].map_from_camera) for row, k in made.items()]
        with patch("ros_vloc.mapping.reconstruction.match_freely", match_once):
            structure = reconstruct(keyframes, KINDS["superpoint"])
        errors = keyframe_errors(structure.poses, [k.given_pose for k in made.values()])
        spread = structure.arrays[KEYFRAME_COVARIANCES].astype(float)
        held = errors[:, None] @ np.linalg.solve(spread, errors[:, :, None]) < CHI2_95
        rows.append((100 * np.median(np.linalg.norm(errors[:, :3], axis=1)), held.mean()))
    return np.mean(rows, axis=0)


UNKNOWN_SCALE = pytest.mark.xfail(
    strict=True, raises=AssertionError, reason="14 noisy steps give the scale to only 0.3%"
)


@pytest.mark.parametrize("case", ["lounge", pytest.param("castle", marks=UNKNOWN_SCALE)])
def test_drift_and_a_jump_leave_at_most_twice_the_error_of_a_fix(case, errors_with_drift):
    assert errors_with_drift(case)[0] < 2 * HLOC[case][1]


def test_the_castles_steps_give_too_rough_a_scale_for_that(data):
    frames = frames_of("castle", "map")
    truths = [frame.map_from_camera for frame in frames]
    drives = ([frame.map_from_camera for frame in drifted(frames, seed)] for seed in range(100))
    assert 100 * np.mean([error_by_scale(each, truths) for each in drives]) > 2 * HLOC["castle"][1]


def test_drift_round_the_castle_is_mostly_taken_out(errors_with_drift):
    assert errors_with_drift("castle")[0] < 10


@pytest.mark.parametrize("case", ["lounge", "castle"])
def test_a_drifting_maps_covariances_mostly_hold_the_truth(case, errors_with_drift):
    assert errors_with_drift(case)[1] > 0.7
