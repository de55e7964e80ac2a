"""Fitting a map to a trajectory, surveyed points, a distance and GPS."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from ros_vloc.errors import VlocError
from ros_vloc.features.views import resize
from ros_vloc.geometry.earth import Georeference, earth_from_enu, geodetic
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose
from ros_vloc.jobs.editing import Edit, place_map
from ros_vloc.sources.encoding import record, tf_message, write_bag
from ros_vloc.sources.gps import GpsFix, fix_in_photo
from ros_vloc.sources.pose_lists import tum_line
from ros_vloc.store.reader import Map
from ros_vloc.store.records import LOOKALIKES
from ros_vloc.store.uncertainty import keyframe_covariances
from ros_vloc.store.writer import MapWriter
from ros_vloc.world.georeferencing import fit_gps, track_of
from ros_vloc.world.moving import Placement, transformed
from ros_vloc.world.similarity import Similarity
from ros_vloc.world.survey import Terms
from support.folders import calibration_text
from tools import cases, scenes, sensing

#: South and west, so that signs count.
SITE = earth_from_enu(-33.45, -70.66, 570)
EARTH_FROM_MAP = SITE @ scenes.on_floor(30, -20, 2)
CORNERS = np.array([[4.0, 3, 0], [-4, 3, 2], [-4, -3, 0], [4, -3, 2], [0, 0, 1]])
ASKEW = Similarity(Pose.from_vectors((0.3, -1.2, 0.5), (1, 2, 3)), 0.37)


def without_scale(path, target):
    with Map(path) as map_, MapWriter(target) as writer:
        writer.finish(replace(map_.header, scaled=False), *transformed(map_, ASKEW))
    return target


def write_points(path, here, there):
    np.savetxt(path, np.c_[here, there], delimiter=",")
    return path


def write_poses(path, frames, change=lambda index, pose: pose):
    lines = (tum_line(f.stamp, change(i, f.map_from_camera)) for i, f in enumerate(frames))
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("how", ["--trajectory", "--points", "--distance"])
def test_a_map_with_no_scale_gets_one(small_map, small_lap, tmp_path, vloc, how):
    true, unscaled, new = (
        Map(small_map),
        without_scale(small_map, tmp_path / "u.db"),
        tmp_path / "new.db",
    )
    assert "no scale" in vloc("merge", small_map, unscaled, "-o", new, status=1)
    given = {
        "--trajectory": [write_poses(tmp_path / "poses.txt", small_lap)],
        "--points": [write_points(tmp_path / "points.csv", ASKEW.apply(CORNERS), CORNERS)],
        "--distance": [0, len(true) - 1, np.linalg.norm(true.positions[0] - true.positions[-1])],
    }[how]
    assert "scaled by 2.70" in vloc("transform", unscaled, how, *given, "-o", new)
    fitted = Map(new)
    assert fitted.header.scaled
    back = true.pose(0) @ fitted.pose(0).inverse() if how == "--distance" else Pose()
    assert np.abs(back.apply(fitted.points(500)) - true.points(500)).max() < 0.03


def test_every_length_in_a_map_scales_with_it(small_lap, tmp_path):
    old = Map(cases.map_frames(small_lap[:4], tmp_path / "depth.db", "sift"))
    onto_double, spot = scenes.on_floor(3, 1, 0.5), np.array([1.0, 2, 0])
    arrays = {LOOKALIKES: np.r_[spot, onto_double.values()][None]}
    with MapWriter(tmp_path / "doubled.db") as writer:
        writer.copy(old, arrays)
    place_map(Edit(tmp_path / "doubled.db", tmp_path / "new.db"), lambda _: Placement(ASKEW))
    new, scale = Map(tmp_path / "new.db"), ASKEW.scale
    assert old[1].depths.any() and np.allclose(new[1].depths, scale * old[1].depths, rtol=2e-3)
    assert np.allclose(new[1].given_pose.translation, ASKEW.apply(old[1].given_pose.translation))
    assert new.quality.position_sigma == pytest.approx(scale * old.quality.position_sigma)
    for part, power in (
        (lambda map_: map_.structure().covariances, 2),
        (lambda map_: keyframe_covariances(map_)[:, :3, :3], 2),
        (lambda map_: keyframe_covariances(map_)[:, 3:, 3:], 0),
    ):
        before, after = (np.trace(part(map_), axis1=1, axis2=2) for map_ in (old, new))
        assert before.any() and np.allclose(after, scale**power * before, rtol=1e-3, atol=0)
    (row,) = new.lookalikes
    assert np.allclose(
        Pose.from_values(row[3:]).apply(row[:3]), ASKEW.apply(onto_double.apply(spot))
    )


def test_a_bad_fit_is_refused_with_its_cause(small_map, small_lap, tmp_path, vloc):
    def refusal(*options):
        said = vloc("transform", small_map, *options, "-o", tmp_path / "new.db", status=1)
        assert not (tmp_path / "new.db").exists()
        return said

    def points(here, there):
        return "--points", write_points(tmp_path / "points.csv", here, there)

    def poses(change):
        return "--trajectory", write_poses(tmp_path / "poses.txt", small_lap, change)

    jump = poses(lambda index, pose: pose.moved(np.array([index > 8, 0, 0, 0, 0, 0.0])))
    assert "m (keyframe" in refusal(*jump)
    assert "optical frame" in refusal(
        *poses(lambda _, pose: pose @ scenes.BASE_FROM_CAMERA.inverse())
    )
    still = poses(lambda _, pose: Pose(pose.rotation))
    assert "too short a path" in refusal(*still, "--fit-scale")
    # Its first three poses fit within centimetres, but their heading is in doubt.
    start = write_poses(
        tmp_path / "start.txt",
        small_lap[:3],
        lambda i, pose: pose.moved(np.r_[np.zeros(5), 0.03 * (i - 1)]),
    )
    assert "beyond it" in refusal("--trajectory", start, "--tolerance", 0.03)
    blunder = CORNERS + np.outer(np.arange(5) == 4, (1, 0, 0))
    assert "point 5 by 0.8" in refusal(*points(CORNERS, blunder))
    assert "scaled by 1.1: " in refusal(*points(CORNERS, 1.1 * CORNERS))
    assert "free to turn" in refusal(*points(*[np.outer([0, 1, 2, 3], (1, 0.01, 0))] * 2))
    for here in (CORNERS, CORNERS * (1, 1, 0)):
        assert "swapped" in refusal(*points(here, here[:, [1, 0, 2]]))
    # These fit within centimetres, and are too far from the keyframes to place them.
    far = CORNERS / 2 + (30, 0, 0)
    noise = np.random.default_rng(0).normal(0, 0.03, far.shape)
    assert "a keyframe may be" in refusal(*points(far, far + noise))
    assert "too close" in refusal("--distance", 0, 0, 0, 0, 0, 0.01, 1)
    assert "has the keyframes" in refusal("--distance", 0, 99, 1)
    assert "goes with" in refusal("--pose", 0, 0, 0, "--fit-scale")
    said = vloc(
        "transform", small_map, *points(CORNERS, 1.1 * CORNERS), "--fit-scale", "--in-place"
    )
    assert "scaled by 1.1," in said and "point 1 by 0.000 m" in said


def test_places_on_earth():
    assert np.allclose(earth_from_enu(0, 90, 10).translation, (0, 6_378_147, 0), rtol=0, atol=1e-3)
    assert np.allclose(
        earth_from_enu(90, 0, 0).translation, (0, 0, 6_356_752.314), rtol=0, atol=1e-3
    )
    for place in np.random.default_rng(0).uniform((-89, -180, -400), (89, 180, 9000), (50, 3)):
        frame = earth_from_enu(*place)
        assert np.allclose(geodetic(frame.translation), place, rtol=0, atol=1e-6)
        for axis, grows in enumerate((1, 0, 2)):  # east is longitude
            change = np.subtract(geodetic(frame.apply(0.01 * np.eye(3)[axis])), place)
            assert change[grows] > 0 and np.abs(np.delete(change, grows)).max() < 2e-8


def noisy_track(map_, seed, spoil=lambda positions: positions):
    """Made-up GPS at the keyframes, with a sigma of 2 m along each axis."""
    positions = spoil(map_.positions + np.random.default_rng(seed).normal(0, 2, (len(map_), 3)))
    places = map(geodetic, EARTH_FROM_MAP.apply(positions))
    return [GpsFix(k.stamp, place, (2, 2)) for k, place in zip(map_, places, strict=True)]


def gps_errors(map_, fixes, truth):
    poses = {keyframe.stamp: map_.pose(index) for index, keyframe in enumerate(map_)}
    fit = fit_gps(map_, track_of(poses, fixes), Terms())
    on_earth = fit.georeference.earth_from_map.apply(fit.new_from_old.apply(map_.positions))
    return np.linalg.norm(on_earth - EARTH_FROM_MAP.apply(truth.positions), axis=1)


def test_a_drones_map_is_georeferenced_by_noisy_gps(data, tmp_path):
    frames = [  # the fit needs the real flight, but not its full resolution
        replace(f, image=resize(f.image, (small := f.camera.resized(320, 180)).size), camera=small)
        for f in cases.frames_of("village", "map")
    ]
    village = Map(cases.map_frames(frames, tmp_path / "village.db", "sift"))
    unscaled = Map(without_scale(village.path, tmp_path / "unscaled.db"))
    for map_ in (village, unscaled):
        errors = [gps_errors(map_, noisy_track(village, seed), village) for seed in range(5)]
        assert np.mean(errors) < 1 and np.max(errors) < 2.5

    def with_strays(positions):
        positions[5::10, 0] += 60
        positions[0, 0] += 1e6
        return positions

    assert gps_errors(village, noisy_track(village, 0, with_strays), village).max() < 2.5
    for spoil, cause in (
        (lambda positions: np.roll(positions, 1, axis=0), "check the clocks"),
        (lambda positions: positions * 1.025, "--fit-scale"),
    ):
        with pytest.raises(VlocError, match=cause):
            gps_errors(village, noisy_track(village, 0, spoil), village)


def test_a_path_that_is_short_for_its_noise_is_not_georeferenced(small_map):
    with pytest.raises(VlocError, match="cover more ground"):
        gps_errors(map_ := Map(small_map), noisy_track(map_, 0), map_)


@pytest.fixture
def rtk_bag(small_lap, tmp_path):
    """Its antenna is a metre from the camera, and has no fix at first."""
    antenna = Pose(translation=np.array([-0.5, 0, 1.5]))
    messages = [(scenes.START, "/tf_static", tf_message(scenes.START, "base_link", "gps", antenna))]
    lost = sensing.gps_message(scenes.START + 1, "gps", SITE.translation, 0.02, status=-1)
    messages.append((scenes.START + 1, "/fix", lost))
    for frame in small_lap:
        map_from_antenna = frame.map_from_camera @ frame.base_from_camera.inverse() @ antenna
        position = EARTH_FROM_MAP.apply(map_from_antenna.translation)
        messages.append(
            (frame.stamp, "/fix", sensing.gps_message(frame.stamp, "gps", position, 0.02))
        )
    messages += record(replace(frame, read_depth=None) for frame in small_lap)
    write_bag(tmp_path / "rtk", sorted(messages, key=lambda message: message[0]))
    return tmp_path / "rtk"


def assert_georeferenced(path, true_positions, metres):
    with Map(path) as map_:
        earth_from_map = Georeference.from_values(map_.header.georeference).earth_from_map
        errors = earth_from_map.apply(map_.positions) - EARTH_FROM_MAP.apply(true_positions)
    assert np.linalg.norm(errors, axis=1).max() < metres


@pytest.mark.parametrize("mapped_from_it", [False, True])
def test_a_bag_georeferences_a_map_for_good(small_map, rtk_bag, vloc, mapped_from_it):
    if mapped_from_it:
        vloc("build", rtk_bag, small_map, "--features", "sift", "--overwrite", "--no-gps")
        assert not Map(small_map).header.georeference
    positions = Map(small_map).positions
    assert "-33.4" in vloc("transform", small_map, "--gps", rtk_bag, "--in-place")
    assert_georeferenced(small_map, positions, 0.03)
    vloc("transform", small_map, "--pose", 500_000, -3, 40, "--in-place")
    assert_georeferenced(small_map, positions, 0.03)
    assert "left out" in vloc("transform", small_map, "--distance", 0, 5, 2, "--in-place")
    assert not Map(small_map).header.georeference


def test_a_build_is_georeferenced_by_itself_and_keeps_its_frame(small_lap, rtk_bag, tmp_path, vloc):
    assert "is georeferenced" in vloc("build", rtk_bag, tmp_path / "a.db", "--features", "sift")
    truth = np.array([frame.map_from_camera.translation for frame in small_lap])
    assert np.abs(Map(tmp_path / "a.db").positions - truth).max() < 0.005
    assert_georeferenced(tmp_path / "a.db", truth, 0.03)


def test_the_relocaliser_gives_gps_from_a_georeferenced_map(small_map, small_lap, rtk_bag, vloc):
    from sensor_msgs.msg import NavSatFix
    from test_nodes import NODE, relocalizer

    from tools.robot import Robot

    vloc("transform", small_map, "--gps", rtk_bag, "--in-place")
    frames = [replace(frame, map_from_camera=None, read_depth=None) for frame in small_lap]
    with relocalizer(small_map), Robot() as robot:
        heard = robot.listen(NavSatFix, f"{NODE}/gps")
        robot.until(lambda: robot.node.count_publishers(f"{NODE}/gps"))
        robot.connect({"": frames[0]}, NODE)
        for frame in frames[:5]:
            robot.step(frame)
        fix = robot.until(lambda: heard)[-1]
    stamp = fix.header.stamp.sec * SECOND + fix.header.stamp.nanosec
    (frame,) = (frame for frame in small_lap if frame.stamp == stamp)
    truth = EARTH_FROM_MAP @ frame.map_from_camera @ frame.base_from_camera.inverse()
    given = earth_from_enu(fix.latitude, fix.longitude, fix.altitude)
    assert np.linalg.norm(given.translation - truth.translation) < 0.05
    assert fix.header.frame_id == "base_link" and 0.1**2 <= fix.position_covariance[0] < 0.2**2


def write_photo(path, image, place):
    latitude, longitude, height = place
    exif = Image.Exif()

    def sexagesimal(degrees):
        minutes, seconds = divmod(abs(degrees) * 3600, 60)
        return *divmod(minutes, 60), round(seconds, 5)

    exif[0x8825] = {
        1: "NS"[latitude < 0],
        2: sexagesimal(latitude),
        3: "EW"[longitude < 0],
        4: sexagesimal(longitude),
        5: bytes([height < 0]),
        6: round(abs(height), 3),
    }
    Image.fromarray(image).save(path, exif=exif, quality=95)


def test_a_photos_gps_tags_are_read(tmp_path):
    blank = np.zeros((8, 8), np.uint8)
    for place in ((-33.45, -70.66, 570), (31.5, 35.4, -420.5)):
        write_photo(tmp_path / "a.jpg", blank, place)
        assert fix_in_photo(tmp_path / "a.jpg", 1).place == pytest.approx(place, abs=1e-8)
    write_photo(tmp_path / "a.jpg", blank, (0, 0, 0))
    Image.fromarray(blank).save(tmp_path / "b.jpg")
    assert not fix_in_photo(tmp_path / "a.jpg", 1) and not fix_in_photo(tmp_path / "b.jpg", 1)


def test_photos_give_a_map_its_scale_and_its_place(small_map, small_lap, tmp_path, vloc):
    """The room is taken for a hall twenty times its size."""
    (photos := tmp_path / "photos").mkdir()
    (photos / "camera.yaml").write_text(calibration_text(small_lap[0].camera))
    for index, frame in enumerate(small_lap[::2] + small_lap[-1:]):
        place = geodetic(EARTH_FROM_MAP.apply(20 * frame.map_from_camera.translation))
        write_photo(photos / f"{index}.jpg", frame.image, place)
    vloc(
        "transform",
        unscaled := without_scale(small_map, tmp_path / "u.db"),
        "--gps",
        photos,
        "--in-place",
    )
    assert Map(unscaled).header.scaled
    assert_georeferenced(unscaled, 20 * Map(small_map).positions, 0.5)
