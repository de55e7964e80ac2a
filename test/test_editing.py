"""A map's life: extending, merging, trimming, moving and exporting."""

import json
import signal
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pycolmap
import pytest

from ros_vloc import Fix, Map, Request, open_source
from ros_vloc.sources.pose_lists import read_poses, tum_line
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
    assert len(Map(tmp_path / "undone.db")) == 12 and len(Map(small_map)) > 27
    assert_localises(tmp_path / "undone.db", stretch(room, [4.5])[0])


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
    assert crate_left < 0.3 and rest_left > 0.8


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


def test_an_edit_that_is_killed_changes_nothing(small_map, vloc):
    before = small_map.read_bytes()
    program = (
        "import os, ros_vloc.store.writer as writer, ros_vloc.cli.main as cli\n"
        "writer._blobs = lambda _: os.kill(os.getpid(), 9)\n"
        "cli.main()"
    )
    arguments = ["transform", str(small_map), "--pose", "9", "0", "0", "--in-place"]
    assert subprocess.run([sys.executable, "-c", program, *arguments]).returncode == -signal.SIGKILL
    assert small_map.read_bytes() == before
    vloc(*arguments)
    assert [*small_map.parent.iterdir()] == [small_map]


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
