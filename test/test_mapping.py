from dataclasses import replace

import cv2
import numpy as np
import pytest

from ros_vloc import Map, MapBuilder, MappingSettings, Pose
from ros_vloc.features.method import KINDS
from ros_vloc.geometry.pose import BODY_FROM_OPTICAL, CHI2_95
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.mapping.keyframes import KeyframeMaker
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
from tools.drift import drifted, erring_steadily, error_after_alignment, keyframe_errors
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


def test_odometry_that_errs_steadily_is_put_right_with_no_loop(tmp_path):
    corridor = Renderer(scenes.box((-3, -1.2, 0), (23, 1.2, 2.6), seed=3, inside=True))
    along, turns = np.arange(0, 20, 0.5), np.arange(0, np.pi, np.pi / 12)
    bases = [scenes.on_floor(x, -0.3, 0) for x in along]
    bases += [scenes.on_floor(20 + 0.3 * np.sin(a), -0.3 * np.cos(a), a) for a in turns]
    bases += [scenes.on_floor(20 - x, 0.3, np.pi) for x in along]
    frames = list(scenes.film(corridor, bases, 1, scenes.CAMERA.resized(320, 240)))
    with MapBuilder(tmp_path / "map.db", settings=MappingSettings("sift", depth=False)) as builder:
        for frame, base in zip(frames, erring_steadily(bases), strict=True):
            builder.add(replace(frame, map_from_camera=base @ scenes.BASE_FROM_CAMERA))
        summary = builder.finish()
    map_, truth = Map(tmp_path / "map.db"), {f.stamp: f.map_from_camera for f in frames}
    truths = [truth[keyframe.stamp] for keyframe in map_]

    def worst(poses):
        return np.linalg.norm(keyframe_errors(poses, truths)[:, :3], axis=1).max()

    assert worst([keyframe.given_pose for keyframe in map_]) > 1
    assert worst(map_.structure().poses) < 0.25
    assert "no loop ties the drive from 0 s to 91 s" in summary
    ends, middle = (np.sqrt(keyframe_covariance(map_, index)[0, 0]) for index in (0, 20))
    assert ends > 0.05 > middle


@pytest.mark.parametrize("step", [0.4, 0.5, 0.8])
def test_bays_that_repeat_every_metre_map_with_their_walls_in_place(step, tmp_path):
    bay = scenes.box((0, -1.2, 0), (1, 1.2, 2.6), seed=4, inside=True)[2:]
    corridor = Renderer([panel for x in range(-1, 20) for panel in scenes.shifted(bay, x, 0)])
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
    rows = []
    for seed in range(5):
        given = drifted(frames, seed)
        keyframes = [replace(k, given_pose=given[row].map_from_camera) for row, k in made.items()]
        structure = reconstruct(keyframes, KINDS["superpoint"])
        errors = keyframe_errors(structure.poses, [k.given_pose for k in made.values()])
        spread = structure.arrays[KEYFRAME_COVARIANCES].astype(float)
        held = errors[:, None] @ np.linalg.solve(spread, errors[:, :, None]) < CHI2_95
        rows.append((100 * np.median(np.linalg.norm(errors[:, :3], axis=1)), held.mean()))
    return np.mean(rows, axis=0)


UNKNOWN_SCALE = pytest.mark.xfail(
    strict=True, raises=AssertionError, reason="14 noisy steps give the scale to only 0.4%"
)


@pytest.mark.parametrize("case", ["lounge", pytest.param("castle", marks=UNKNOWN_SCALE)])
def test_drift_and_a_jump_leave_at_most_twice_the_error_of_a_fix(case, errors_with_drift):
    assert errors_with_drift(case)[0] < 2 * HLOC[case][1]


def test_drift_round_the_castle_is_mostly_taken_out(errors_with_drift):
    assert errors_with_drift("castle")[0] < 10


@pytest.mark.parametrize("case", ["lounge", "castle"])
def test_a_drifting_maps_covariances_mostly_hold_the_truth(case, errors_with_drift):
    assert errors_with_drift(case)[1] > 0.7
