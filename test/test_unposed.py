"""Maps from the images alone, and poses with no calibration."""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from test_world import EARTH_FROM_MAP, assert_georeferenced
from test_world import write_photo as write_gps_photo

from ros_vloc.errors import VlocError
from ros_vloc.features.method import KINDS, load_method
from ros_vloc.features.types import Features
from ros_vloc.geometry.camera import dehomogenise
from ros_vloc.geometry.earth import geodetic
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import BODY_FROM_OPTICAL, Pose
from ros_vloc.mapping.keyframes import KeyframeMaker
from ros_vloc.mapping.matching import Pair
from ros_vloc.mapping.reconstruction import Solved, reconstruct
from ros_vloc.mapping.scene import Scene
from ros_vloc.mapping.unposed import folds, gauge, placing, seams
from ros_vloc.mapping.unposed.joining import join
from ros_vloc.mapping.unposed.links import Link, Linker
from ros_vloc.mapping.unposed.parts import posed
from ros_vloc.mapping.unposed.solver import Lenses, solve
from ros_vloc.progress import silent
from ros_vloc.settings import MappingSettings
from ros_vloc.sources.encoding import header, new, record, tf_message, write_bag
from ros_vloc.store.reader import Map
from ros_vloc.store.records import Keyframe
from ros_vloc.store.uncertainty import KEYFRAME_COVARIANCES
from support.folders import calibration_text, write_tum
from support.footage import write_photo, write_video
from tools import scenes
from tools.cases import frames_of
from tools.render import Panel, Renderer
from tools.unposed import keyframes_of, similarity_errors

SIFT = ("--features", "sift")
CAMERA = scenes.CAMERA.resized(400, 300)
TAG_SIZE = 0.6


def sidestep(share, turning=True):
    """The base, facing the wall at x = 4 and moving along it."""
    return scenes.on_floor(1.0 + 0.3 * np.sin(3 * share), 1.6 * share - 0.6, 0.5 * share * turning)


@pytest.fixture(scope="module")
def tagged_room():
    family = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_APRILTAG_36h11)
    picture = np.pad(cv2.aruco.generateImageMarker(family, 7, 160), 20, constant_values=255)
    side = TAG_SIZE * 200 / 160
    edges = np.array([[3.9, 1.2, 1.1], [0, -side, 0], [0, 0, -side]])
    return Renderer([*scenes.room(), Panel(*edges, picture)])


@pytest.fixture(scope="module")
def walk(tagged_room):
    return list(scenes.film(tagged_room, map(sidestep, np.linspace(0, 1, 8)), 1, CAMERA))


@pytest.fixture(scope="module")
def solved(walk):
    maker = KeyframeMaker(load_method("sift"), MappingSettings(), "walk", needs_poses=False)
    scene = Scene([maker.make(frame) for frame in walk])
    links = Linker(scene, load_method("sift"), True, silent).links()
    return scene, links, solve(scene, [link.pair for link in links], Lenses.CALIBRATED)[0]


def against(path, frames):
    """The keyframes' largest error in metres, the map's unit in metres, and its tilt in degrees."""
    with Map(path) as map_:
        poses = [map_.pose(index) for index in range(len(map_))]
    truth = [frame.map_from_camera for frame in frames]
    errors, scale = similarity_errors(poses, truth)
    level = poses[0].rotation[2] @ truth[0].rotation[2]
    return errors.max(), scale, np.degrees(np.arccos(min(level, 1)))


def test_a_phone_video_becomes_a_map_that_places_a_photo(tagged_room, tmp_path, vloc):
    # A hand tilts the phone too. Turns about one axis alone hardly show the focal length.
    held = (
        sidestep(share) @ Pose.from_vectors((0, 0.25 * np.sin(2 * np.pi * share), 0), (0, 0, 0))
        for share in np.linspace(0, 1, 8)
    )
    walk = list(scenes.film(tagged_room, held, 1, CAMERA))
    video, site = tmp_path / "walk.mp4", tmp_path / "site.db"
    write_video(video, [frame.image for frame in walk], -90)
    assert "has no scale" in vloc("build", video, site, *SIFT)
    assert json.loads(vloc("info", site, "--json"))["scaled"] is False
    assert "not metres" in (facts := vloc("info", site)) and " m\n" not in facts
    error, scale, tilt = against(site, walk)
    assert error < 0.02 and tilt < 3
    with Map(site) as map_:
        assert map_.keyframe(0).camera.focal == pytest.approx(CAMERA.focal, rel=0.03)
        first = map_.pose(0)

    other = replace(CAMERA, width=360, height=360, cx=179.5, cy=179.5, fx=230.0, fy=230.0)
    (query,) = scenes.film(tagged_room, [scenes.on_floor(1.0, 0.4, 0.4)], camera=other)
    photo = write_photo(tmp_path / "photo.jpg", np.rot90(query.image), orientation=6)
    printed = vloc("localize", site, photo)
    found = first.inverse() @ Pose.from_values(printed.splitlines()[1].split()[1:])
    truth = walk[0].map_from_camera.inverse() @ query.map_from_camera
    metres, degrees = Pose(found.rotation, scale * found.translation).distance_to(truth)
    assert metres < 0.1 and degrees < 1.5 and "not in metres" in printed

    # Before a flat wall, a longer lens would look just like a nearer camera.
    squarely = Pose(BODY_FROM_OPTICAL.rotation, np.array([2.4, -0.9, 1.3]))
    write_photo(photo, tagged_room.render(other, squarely)[0])
    assert "could not be estimated" in vloc("localize", site, photo, status=1)

    further = scenes.film(tagged_room, map(sidestep, (0.8, 1.0, 1.2)), 1, CAMERA)
    again = write_video(tmp_path / "again.mp4", [frame.image for frame in further])
    vloc("evaluate", site, again, "-o", tmp_path / "report", "--mode", "cold")
    assert len((tmp_path / "report" / "poses-cold.txt").read_text().splitlines()) == 1 + 3
    assert "3 keyframes are new" in vloc("extend", site, again)
    assert json.loads(vloc("info", site, "--json"))["scaled"] is False


def test_tags_give_the_scale_and_strays_are_named(walk, tmp_path, vloc):
    (stray,) = scenes.film(Renderer(scenes.room(5)), [sidestep(0)], camera=CAMERA)
    for number, frame in enumerate([*walk, stray]):
        write_photo(tmp_path / "photos" / f"{number}.jpg", frame.image)
    (tmp_path / "photos" / "camera.yaml").write_text(calibration_text(CAMERA))
    said = vloc("build", tmp_path / "photos", tmp_path / "a.db", *SIFT, "--tag-size", TAG_SIZE)
    assert "1 of 9 keyframes" in said and "left out: 8.jpg." in said
    assert against(tmp_path / "a.db", walk)[1] == pytest.approx(1, abs=0.015)


def test_a_tag_gives_up_where_the_camera_never_turned(tagged_room, tmp_path, vloc):
    nod = Pose.from_vectors((0, 0.15, 0), (0, 0, 0))  # which the cameras alone would take for level
    bases = [sidestep(share, turning=False) @ nod for share in np.linspace(0.3, 1, 5)]
    frames = list(scenes.film(tagged_room, bases, 1, CAMERA))
    options = *SIFT, "--poses", "none", "--tag-size", TAG_SIZE
    said = vloc("build", write_tum(tmp_path / "walk", frames), tmp_path / "a.db", *options)
    assert "Up is from the tags" in said and against(tmp_path / "a.db", frames)[2] < 2


@pytest.mark.parametrize("size", [100, 1])
def test_photos_with_gps_make_a_map_on_earth_if_they_cover_enough_ground(
    walk, size, tmp_path, vloc
):
    """The room is taken for a place of so many times its size."""
    (photos := tmp_path / "photos").mkdir()
    (photos / "camera.yaml").write_text(calibration_text(CAMERA))
    truth = size * np.array([frame.map_from_camera.translation for frame in walk])
    noise = np.random.default_rng(0).normal(0, 0.3, truth.shape)
    for index, (frame, at) in enumerate(zip(walk, truth + noise, strict=True)):
        write_gps_photo(photos / f"{index}.jpg", frame.image, geodetic(EARTH_FROM_MAP.apply(at)))
    said = vloc("build", photos, tmp_path / "a.db", *SIFT)
    assert ("has no scale" in said) == ("not georeferenced" in said) == (size == 1)
    assert Map(tmp_path / "a.db").header.scaled == (size > 1)
    if size > 1:
        assert_georeferenced(tmp_path / "a.db", truth, 2)


def test_depth_gives_the_scale_and_an_imu_gives_up(tagged_room, tmp_path, vloc):
    roll = Pose.from_vectors((0.3, 0, 0), (0, 0, 0))  # which the cameras alone would take for level
    bases = [sidestep(share, turning=False) @ roll for share in np.linspace(0, 0.7, 5)]
    frames = list(scenes.film(tagged_room, bases, 1, CAMERA))
    base_from_imu = Pose.from_vectors((0.5, 2, 0), (0, 0, 0))
    force = new("geometry_msgs/Vector3", *((roll @ base_from_imu).rotation[2] * 9.81))
    turn, unknown = new("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0), np.zeros(9)
    messages = list(record(frames))
    start = frames[0].stamp
    messages.append((start, "/tf_static", tf_message(start, "base_link", "imu", base_from_imu)))
    for stamp in range(start, frames[-1].stamp, SECOND // 20):
        fields = turn, unknown, force, unknown, force, unknown
        messages.append((stamp, "/imu", new("sensor_msgs/Imu", header(stamp, "imu"), *fields)))
    write_bag(tmp_path / "bag", sorted(messages, key=lambda message: message[0]))
    said = vloc("build", tmp_path / "bag", tmp_path / "a.db", *SIFT, "--poses", "none")
    error, scale, tilt = against(tmp_path / "a.db", frames)
    assert error < 0.02 and scale == pytest.approx(1, abs=0.01) and tilt < 0.5
    assert "from the depth" in said and "from the IMU" in said

    # The same pictures cannot show a focal length, whichever kind of recording they are in.
    write_bag(tmp_path / "bare", (m for m in record(frames) if m[1] == "/image"))
    (write_tum(tmp_path / "tum", frames) / "camera.yaml").unlink()
    for name in ("bare", "tum"):
        said = vloc("build", tmp_path / name, tmp_path / "b.db", *SIFT, "--poses", "none", status=1)
        assert "hides its focal length" in said and not list(tmp_path.glob("*b.db*"))


def test_a_stereo_pair_gives_the_scale(solved, walk):
    scene, _, part = solved
    # Each odd frame is taken for a right camera's, fired with the one before it.
    rig = [
        replace(k, stamp=n // 2 * SECOND, camera_name=str(n)) for n, k in enumerate(scene.keyframes)
    ]
    mounts = {str(n): frame.map_from_camera for n, frame in enumerate(walk)}
    truth = similarity_errors(list(part.poses.values()), list(mounts.values()))[1]
    assert gauge.scale_by_rig(rig, part, mounts) == pytest.approx(truth, rel=0.02)
    assert gauge.scale_by_rig(rig, part, dict.fromkeys(mounts, Pose())) is None


def test_a_fold_and_a_break_in_the_scale_are_caught(solved):
    scene, links, part = solved
    links = [link for link in links if link.pair.second - link.pair.first <= 2]  # as along a walk

    def sets(change):
        poses = {k: change(pose) if k > 3 else pose for k, pose in part.poses.items()}
        found = placing.sound_parts(scene, replace(part, poses=poses), links)
        return sorted(sorted(each.poses) for each in found)

    assert sets(lambda pose: pose) == [[*range(8)]]
    fold, hinge = part.poses[0] @ part.poses[4].inverse(), part.poses[3].translation
    assert sets(lambda pose: fold @ pose) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    stretched = sets(lambda pose: Pose(pose.rotation, hinge + 1.5 * (pose.translation - hinge)))
    assert stretched and not any(min(each) < 3 < max(each) for each in stretched)


def test_a_break_in_the_scale_is_sewn_only_where_the_pictures_carry_it(solved, walk, monkeypatch):
    monkeypatch.setattr(seams, "EACH_SIDE", 3)
    scene, links, part = solved
    hinge = part.poses[4].translation
    host, guest = part.only(range(5)), part.only(range(4, 8))
    guest = guest.moved(Pose(translation=-0.15 * hinge), 1.15)
    (whole,) = seams.sewn(scene, [host, guest], links, 0.7)
    poses = [whole.poses[index] for index in range(8)]
    assert similarity_errors(poses, [frame.map_from_camera for frame in walk])[0].max() < 0.015

    # The two sides now match in their common keyframe alone, each in its own half of the keypoints.
    def half(index, keyframe):
        signs = np.full((len(keyframe.features), 1), 1 if index < 4 else -1)
        if index == 4:
            signs[1::2] = 1
        looks = (signs * keyframe.features.descriptors).astype(np.float32)
        return replace(keyframe, features=replace(keyframe.features, descriptors=looks))

    apart = Scene([half(index, keyframe) for index, keyframe in enumerate(scene.keyframes)])
    assert len(seams.sewn(apart, [host, guest], [], 0.7)) == 2


def test_a_torn_picture_is_left_out(walk):
    frames = [*walk]
    frames[3] = replace(walk[3], image=np.roll(walk[3].image, 45, axis=0))
    maker = KeyframeMaker(load_method("sift"), MappingSettings(), "walk", needs_poses=False)
    keyframes = [maker.make(frame) for frame in frames]
    part = placing.place(keyframes, load_method("sift"), Lenses.CALIBRATED, silent).part
    assert sorted(part.poses) == [0, 1, 2, 4, 5, 6, 7]


def made_up_links(points, true, taken):
    """A scene of two keyframes `taken` to be so far apart, and their link as it truly is."""
    rng, keyframes = np.random.default_rng(0), []
    for seen_from, pose in ((Pose(), Pose()), (true, taken)):
        pixels = CAMERA.pixels(dehomogenise(seen_from.apply_inverse(points)))
        pixels += rng.normal(0, 0.3, pixels.shape)
        features = Features(pixels, np.ones(len(points)), np.zeros((len(points), 1)), CAMERA.size)
        keyframes.append(Keyframe("", "", 0, CAMERA, pose, features, np.zeros(len(points))))
    matches = np.arange(2 * len(points)).reshape(2, -1).T
    return Scene(keyframes), Link(Pair(0, 1, matches), 50, is_step=False, is_close=False)


def test_a_link_holds_nothing_by_the_other_motion_that_a_wall_fits():
    rng, true = np.random.default_rng(1), Pose.from_vectors((0, 0.05, 0), (0.5, 0, 0.8))
    points = rng.uniform((-1.5, -1.2, 4), (1.5, 1.2, 4), (200, 3))
    points[:50] *= 0.6  # things before the wall
    homography = true.rotation.T @ (np.eye(3) - np.outer(true.translation, (0, 0, 1 / 4)))
    motions = zip(*cv2.decomposeHomographyMat(homography, np.eye(3))[1:], strict=True)
    ahead = [
        Pose(turn, shift.ravel()).inverse() for turn, shift, normal in motions if normal[2] > 0
    ]
    other = max(ahead, key=lambda pose: pose.distance_to(true)[1])
    assert folds.missed_by(*made_up_links(points, true, other)) < folds.FIT_PIXELS
    assert not folds.holds(*made_up_links(points, true, other))
    assert folds.holds(*made_up_links(points, true, true))
    poster = points[50:] * (0.2, 0.2, 1)
    assert not folds.holds(*made_up_links(poster, true, true))


def test_a_solved_map_measures_its_lens_and_counts_a_guessed_one(solved):
    scene, links, part = solved
    pairs, keyframes = [link.pair for link in links], list(posed(scene.keyframes, part))

    def sheared(keyframe, pixels):  # as by a rolling shutter, panning to and fro
        moved = keyframe.features.pixels.copy()
        moved[:, 0] += pixels * (moved[:, 1] / CAMERA.height - 0.5)
        return replace(keyframe, features=replace(keyframe.features, pixels=moved))

    shaken = [sheared(keyframe, 3 * (-1) ** row) for row, keyframe in enumerate(keyframes)]
    clean, guessed, rolling = (
        reconstruct(each, KINDS["sift"], solved=Solved(pairs, guessed_lens))
        for each, guessed_lens in ((keyframes, False), (keyframes, True), (shaken, False))
    )
    assert (
        clean.quality.degrees_sigma < 0.05
        and rolling.quality.degrees_sigma > 2 * clean.quality.degrees_sigma
    )
    known, unknown = (np.trace(x.arrays[KEYFRAME_COVARIANCES].sum(0)) for x in (clean, guessed))
    assert unknown > known


def test_a_model_that_folds_again_and_again_is_refused(solved, monkeypatch):
    scene, _, part = solved
    one_bay = replace(part, poses={index: part.poses[index % 2] for index in part.poses})
    monkeypatch.setattr(placing, "solve", lambda *_: [one_bay])
    with pytest.raises(VlocError, match="the place repeats"):
        placing.place(scene.keyframes, load_method("sift"), Lenses.CALIBRATED, silent)


def test_keyframes_that_the_solver_left_are_joined_by_localising(solved, walk, monkeypatch):
    scene, _, part = solved
    monkeypatch.setattr(placing, "solve", lambda *_: [part.only(range(4))])
    placed = placing.place(scene.keyframes, load_method("sift"), Lenses.CALIBRATED, silent).part
    poses = [placed.poses[index] for index in range(8)]
    assert similarity_errors(poses, [frame.map_from_camera for frame in walk])[0].max() < 0.03


def test_parts_of_any_frame_and_scale_are_joined(solved, walk, monkeypatch):
    scene, _, part = solved
    elsewhere = part.only(range(4, 8)).moved(Pose.from_vectors((1, 2, 0), (5, 0, 1)), 7.0)
    elsewhere = replace(elsewhere, depths={k: x * 1.6 for k, x in elsewhere.depths.items()})
    monkeypatch.setattr(placing, "solve", lambda *_: [part.only(range(4)), elsewhere])
    placed = placing.place(scene.keyframes, load_method("sift"), Lenses.CALIBRATED, silent).part
    poses = [placed.poses[index] for index in range(8)]
    assert similarity_errors(poses, [frame.map_from_camera for frame in walk])[0].max() < 0.02


def test_a_keyframe_that_is_linked_to_two_places_is_not_joined(solved):
    scene, links, part = solved
    # The host has one wall twice, far apart, and the guest's links say that it stands before both.
    far = Pose.from_vectors((0, 1.5, 0), (30, 0, 0))
    twice = replace(part, poses={k: far @ p if k > 5 else p for k, p in part.poses.items()})
    linker = SimpleNamespace(
        links=lambda: links, least_similarity=0.7, strengthen_between=lambda *_: False
    )
    for host, joined in ((part, True), (twice, False)):
        parts = [host.only([0, 1, 2, 3, 4, 6, 7])]
        assert (5 in join(scene, parts, linker, silent)[0].poses) == joined


def test_photos_taken_round_something_are_all_keyframes(data):
    frames = frames_of("castle", "map")
    assert keyframes_of(frames) == len(frames)
    assert keyframes_of([frames[0]] * 3) == 1


def test_turning_on_the_spot_makes_no_map(tagged_room, tmp_path, vloc):
    lens_at_base = Pose(np.eye(3), -scenes.BASE_FROM_CAMERA.translation * (1, 1, 0))
    bases = [scenes.on_floor(1.5, 0, 0.15 * step) @ lens_at_base for step in range(4)]
    folder = write_tum(tmp_path / "spin", list(scenes.film(tagged_room, bases, 1, CAMERA)))
    said = vloc("build", folder, tmp_path / "a.db", *SIFT, "--poses", "none", status=1)
    assert "turned on the spot" in said


def test_the_solver_is_asked_for_where_it_is_absent(walk, tmp_path, vloc, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    photos = write_photo(tmp_path / "photos" / "1.jpg", walk[0].image).parent
    assert "on another machine" in vloc("build", photos, tmp_path / "a.db", status=1)
