"""A map's life: extending, merging, trimming, moving and exporting."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pycolmap
import pytest

from ros_vloc import Fix, Map, MapBuilder, Request, VlocError, open_source
from ros_vloc.mapping import placements
from ros_vloc.sources.pose_lists import read_poses, tum_line
from ros_vloc.store.uncertainty import keyframe_covariances
from support import assert_close, random_pose
from support.folders import write_tum
from tools import scenes
from tools.cases import localizer_of, map_frames
from tools.render import Renderer

SMALL = scenes.CAMERA.resized(400, 300)


def stretch(renderer, indices, wander=0.0):
    return list(
        scenes.film(
            renderer, [scenes.round_the_room(index / 70, wander) for index in indices], camera=SMALL
        )
    )


def assert_localises(path, frame, move=None, metres=0.02):
    fix = localizer_of(path).cold(frame)
    assert_close(
        fix.map_from_camera,
        move @ frame.map_from_camera if move else frame.map_from_camera,
        metres,
        20 * metres,
    )


def assert_same_map(one, other):
    assert (len(one), one.landmark_count) == (len(other), other.landmark_count)
    np.testing.assert_allclose(one.positions, other.positions, atol=1e-12)
    np.testing.assert_array_equal(one.lookalikes, other.lookalikes)
    np.testing.assert_allclose(keyframe_covariances(one), keyframe_covariances(other), atol=1e-9)
    for index in range(len(one)):
        np.testing.assert_array_equal(one.landmark_ids(index), other.landmark_ids(index))
    mine, theirs = (map_.landmarks(np.arange(one.landmark_count)) for map_ in (one, other))
    np.testing.assert_array_equal(mine.points, theirs.points)
    np.testing.assert_allclose(mine.descriptors, theirs.descriptors, atol=1e-3)


def test_extending_needs_no_poses_grows_into_new_views_and_can_be_undone(
    room, small_map, tmp_path, vloc
):
    source = write_tum(tmp_path / "tuesday", stretch(room, range(9, 32)))
    (source / "groundtruth.txt").unlink()
    (beyond,), before = stretch(room, [30.5], 0.05), Map(small_map)
    assert not isinstance(localizer_of(small_map).cold(beyond), Fix)
    vloc("extend", small_map, source)
    assert_localises(small_map, beyond, metres=0.08)
    np.testing.assert_allclose(Map(small_map).positions[:12], before.positions, atol=1e-9)
    assert json.loads(vloc("info", small_map, "--json"))["recordings"] == {
        "recording": 12,
        "tuesday": len(Map(small_map)) - 12,
    }

    vloc("remove", small_map, "--recording", "tuesday", "-o", tmp_path / "undone.db")
    assert len(Map(small_map)) > 27
    assert_same_map(Map(tmp_path / "undone.db"), before)
    assert_localises(tmp_path / "undone.db", stretch(room, [4.5])[0])


@pytest.mark.parametrize("stopped", [False, True])
def test_extending_is_not_misled_by_a_cabinet_that_has_moved(cabinet, tmp_path, vloc, stopped):
    path, frames = shutil.copy(cabinet[0], tmp_path), cabinet[1]
    with MapBuilder(path, "later", extend=path) as builder:
        for frame in frames:
            builder.add(frame)
        if not stopped:
            builder.finish()
    if stopped:
        vloc("finish", path)
    truth, map_ = {frame.stamp: frame.map_from_camera for frame in frames}, Map(path)
    added = [index for index, keyframe in enumerate(map_) if keyframe.recording == "later"]
    assert len(added) >= (2 if stopped else 4)  # a stop loses those that waited to be placed
    for index in added:
        assert_close(map_.pose(index), truth[map_[index].stamp], 0.1, 2)


@pytest.fixture(scope="module")
def cabinet(tmp_path_factory):
    """A map, and a later drive up to a cabinet that has moved, until it shows nothing else."""
    walls, box = scenes.room()[:6], scenes.box((2.6, -1.4, 0), (3.2, 0.6, 2), seed=99)
    mapped = [scenes.on_floor(x, y, 0) for x in (-0.5, 1.0) for y in np.linspace(-1, 1, 5)]
    path = tmp_path_factory.mktemp("cabinet") / "map.db"
    map_frames(scenes.film(Renderer(walls + box), mapped, camera=SMALL), path, "sift")
    driven = [scenes.on_floor(x, 2.1 - 1.4 * x, 0) for x in np.linspace(0.2, 1.2, 8)]
    driven += [scenes.on_floor(1.2, y, 0) for y in (0.25, 0.1, -0.05)]
    later = list(scenes.film(Renderer(walls + scenes.shifted(box, 0, 0.9)), driven, camera=SMALL))
    # The case has teeth only while single fixes are misled.
    fix = localizer_of(path).cold(later[-3])
    assert fix.map_from_camera.distance_to(later[-3].map_from_camera)[0] > 0.8
    return path, later


def test_odometry_judges_placements_whose_images_share_nothing(small_map):
    map_ = Map(small_map)
    keyframes = map_[0], map_[11]
    for slip, fits in ((0.05, True), (0.9, False)):
        poses = map_.pose(0), scenes.on_floor(slip, 0, 0) @ map_.pose(11)
        placed = [
            placements.Placement(pose, map_.pose(index), np.empty(0, int), np.empty((0, 3)), ())
            for pose, index in zip(poses, (0, 11), strict=True)
        ]
        assert placements.agree(keyframes, placed, 0.8) is fits


def test_a_full_disk_while_growing_is_reported(room, small_map, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = small_map.read_bytes()
    with MapBuilder(small_map, extend=small_map) as builder:
        for frame in stretch(room, [9, 10, 11, 35]):
            builder.add(frame)
        monkeypatch.setattr(os, "fsync", full)
        with pytest.raises(VlocError, match=r"partial\.db: No space"):
            builder.finish()
    assert small_map.read_bytes() == before


def test_a_recording_of_another_place_extends_nothing(small_map, tmp_path, vloc):
    before, source = (
        small_map.read_bytes(),
        write_tum(tmp_path / "elsewhere", stretch(Renderer(scenes.room(3)), range(4))),
    )
    assert "could be placed" in vloc("extend", small_map, source, status=1)
    assert small_map.read_bytes() == before and not [*tmp_path.glob("small.db?*")]


def test_maps_that_overlap_merge_whatever_their_frames_and_others_are_refused(
    room, small_map, tmp_path, vloc
):
    move = random_pose(np.random.default_rng(0))
    for name, indices in (("near", range(8, 24)), ("far", range(35, 43))):
        map_frames(
            [replace(f, map_from_camera=move @ f.map_from_camera) for f in stretch(room, indices)],
            tmp_path / f"{name}.db",
            "sift",
        )
    assert "do not overlap" in vloc(
        "merge", small_map, tmp_path / "far.db", "-o", tmp_path / "merged.db", status=1
    )
    vloc("merge", small_map, tmp_path / "near.db", "-o", tmp_path / "merged.db")
    for frame in stretch(room, [1.5, 22.5], 0.05):
        assert_localises(tmp_path / "merged.db", frame, metres=0.03)
    vloc("remove", tmp_path / "merged.db", "--recording", "recording-2", "--in-place")
    assert_same_map(Map(tmp_path / "merged.db"), Map(small_map))


def test_a_region_goes_with_all_that_shows_it(small_map, tmp_path, vloc):
    vloc("remove", small_map, "--region", 9, 9, 9, 2.5, -9, -9, "-o", tmp_path / "less.db")
    less = Map(tmp_path / "less.db")
    assert less.points(10**6)[:, 0].max() < 2.5 < Map(small_map).points(10**6)[:, 0].max()
    assert not less[0].thumbnail and (less.landmark_ids(0) >= 0).all()


def test_landmarks_that_are_no_longer_seen_go(tmp_path, vloc):
    walls, crate = scenes.room()[:6], scenes.box((1.2, 2.2, 0), (2.2, 2.6, 1.0), seed=55)
    map_frames(stretch(Renderer(walls + crate), range(12)), tmp_path / "map.db", "sift")
    vloc(
        "remove",
        tmp_path / "map.db",
        "--unseen-in",
        write_tum(tmp_path / "now", stretch(Renderer(walls), np.arange(0, 12, 0.5))),
        "-o",
        tmp_path / "new.db",
    )

    def counts(name):
        points = Map(tmp_path / name).points(10**6)
        on_crate = np.all((points > (1.1, 2.1, 0.05)) & (points < (2.3, 2.7, 1.1)), axis=1)
        return np.array([on_crate.sum(), (~on_crate).sum()])

    crate_left, rest_left = counts("new.db") / counts("map.db")
    assert crate_left < 0.3 and rest_left > 0.98


def test_an_unchanged_room_keeps_its_landmarks(room, small_map, tmp_path, vloc):
    today = write_tum(tmp_path / "today", stretch(room, np.arange(0.3, 12, 0.7), 0.1))
    vloc("remove", small_map, "--unseen-in", today, "-o", tmp_path / "new.db")
    assert Map(tmp_path / "new.db").landmark_count > 0.99 * Map(small_map).landmark_count


def test_a_dry_run_says_what_would_go_and_writes_nothing(small_map, vloc):
    before, box = small_map.read_bytes(), ("--region", 9, 9, 9, 2.5, -9, -9)
    foretold = vloc("remove", small_map, *box, "--in-place", "--dry-run")
    assert small_map.read_bytes() == before and [*small_map.parent.iterdir()] == [small_map]
    assert "--in-place" in vloc("remove", small_map, *box, status=1)
    done = vloc("remove", small_map, *box, "--in-place")
    assert done == foretold.replace("would remove", "removed")


@pytest.mark.parametrize("how", ["--pose", "--trajectory", "--points"])
def test_a_map_is_moved_into_another_frame(small_map, small_lap, tmp_path, vloc, how):
    move, file = scenes.on_floor(500_000, -3, np.pi / 2), tmp_path / "given.txt"
    if how == "--trajectory":
        file.write_text(
            "\n".join(tum_line(frame.stamp, move @ frame.map_from_camera) for frame in small_lap)
        )
    else:
        np.savetxt(file, np.c_[3 * np.eye(3), move.apply(3 * np.eye(3))], delimiter=",")
    before = small_map.read_bytes()
    vloc(
        "transform",
        small_map,
        how,
        *((500_000, -3, 90) if how == "--pose" else [file]),
        "--frame",
        "utm",
        "-o",
        tmp_path / "moved.db",
    )
    assert_localises(tmp_path / "moved.db", small_lap[5], move)
    assert small_map.read_bytes() == before and Map(tmp_path / "moved.db").header.frame == "utm"


def test_an_edit_in_place_must_be_asked_for_and_does_not_harm_a_reader(small_map, small_lap, vloc):
    assert "--in-place" in vloc(
        "transform", small_map, "--pose", 9, 0, 0, "-o", small_map, status=1
    )
    running = localizer_of(small_map)
    vloc("transform", small_map, "--pose", 9, 0, 0, "--in-place")
    assert_close(
        running.cold(small_lap[9]).map_from_camera, small_lap[9].map_from_camera, 0.02, 0.3
    )
    assert_localises(small_map, small_lap[9], scenes.on_floor(9, 0, 0))


@pytest.mark.parametrize("command", ["transform", "merge"])
def test_an_edit_that_is_killed_changes_nothing(small_map, vloc, command):
    before, merged = small_map.read_bytes(), small_map.with_name("merged.db")
    program = (
        "import os, ros_vloc.store.writer as writer, ros_vloc.cli.main as cli\n"
        "writer._blobs = lambda _: os.kill(os.getpid(), 9)\n"
        "cli.main()"
    )
    rest = {
        "transform": ["--pose", "9", "0", "0", "--in-place"],
        "merge": [small_map, "-o", merged],
    }
    arguments = [command, small_map, *rest[command]]
    assert subprocess.run([sys.executable, "-c", program, *arguments]).returncode == -signal.SIGKILL
    assert small_map.read_bytes() == before and not merged.exists()
    vloc(*arguments)
    assert {*small_map.parent.iterdir()} <= {small_map, merged}


def test_ply_and_tum(small_map, small_lap, tmp_path, vloc):
    vloc("export", small_map, "-o", tmp_path / "map.PLY")
    vloc("export", small_map, "-o", tmp_path / "poses.txt")
    points = np.frombuffer(
        (tmp_path / "map.PLY").read_bytes().partition(b"end_header\n")[2], "<f8"
    ).reshape(-1, 3)
    np.testing.assert_array_equal(points, Map(small_map).points(10**6))
    assert_close(
        read_poses(tmp_path / "poses.txt").at(small_lap[3].stamp),
        small_lap[3].map_from_camera,
        0.002,
        0.05,
    )


def test_colmap_reads_an_export_and_its_own_models_are_a_source(
    small_map, small_lap, tmp_path, vloc
):
    vloc("export", small_map, "-o", tmp_path / "exported")
    model = pycolmap.Reconstruction(str(tmp_path / "exported"))
    assert (model.num_images(), model.num_points3D()) == (12, Map(small_map).landmark_count)
    claimed = model.compute_mean_reprojection_error()
    model.update_point_3d_errors()
    assert (
        model.compute_mean_reprojection_error() == pytest.approx(claimed, abs=0.01)
        and claimed < 0.5
    )

    for kind in ("binary", "text"):
        for folder in ("sparse/0", "images"):
            (tmp_path / kind / folder).mkdir(parents=True)
        getattr(model, f"write_{kind}")(str(tmp_path / kind / "sparse" / "0"))
        for number, image in model.images.items():
            cv2.imwrite(str(tmp_path / kind / "images" / image.name), small_lap[number - 1].image)
        for frame, original in zip(
            open_source(tmp_path / kind, Request(wants_poses=True)), small_lap, strict=True
        ):
            assert (
                frame.stamp == original.stamp
                and replace(frame.camera, distortion=()) == original.camera
            )
            assert_close(frame.map_from_camera, original.map_from_camera, 0.002, 0.05)
    assert "12 keyframes" in vloc(
        "build", tmp_path / "binary", tmp_path / "again.db", "--features", "sift"
    )


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ("SIMPLE_PINHOLE", [300, 200, 150]),
        ("SIMPLE_RADIAL", [300, 200, 150, -0.1]),
        ("RADIAL", [300, 200, 150, -0.1, 0.02]),
        ("OPENCV_FISHEYE", [300, 301, 200, 150, 0.01, 0.02, -0.01, 0.003]),
        ("FULL_OPENCV", [300, 301, 200, 150, 0.1, -0.2, 0.001, 0.002, 0.1, 0.05, -0.1, 0.02]),
    ],
)
def test_colmap_s_lenses_project_as_colmap_does(model, parameters, small_lap, tmp_path):
    (tmp_path / "images").mkdir()
    cv2.imwrite(str(tmp_path / "images" / "a b.png"), small_lap[0].image)
    (tmp_path / "cameras.txt").write_text(f"1 {model} 400 300 {' '.join(map(str, parameters))}\n")
    (tmp_path / "images.txt").write_text("1 1 0 0 0 0 0 0 1 a b.png\n\n")
    (frame,) = open_source(tmp_path)
    expected = pycolmap.Camera(model=model, width=400, height=300, params=parameters).img_from_cam(
        np.array([[0.4, -0.3, 1]])
    )
    np.testing.assert_allclose(
        frame.camera.pixels(np.array([[0.4, -0.3]])) + 0.5, expected, atol=1e-6
    )
