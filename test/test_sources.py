import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose
from ros_vloc.settings import CameraSettings
from ros_vloc.sources.bag_files import message_types
from ros_vloc.sources.encoding import OPTICAL_FRAME, header, new, record, serialise, write_bag
from ros_vloc.sources.open import open_source
from ros_vloc.sources.source import Request
from support import assert_close

POSED = Request(wants_poses=True, wants_depth=True)
T265 = """cam0:
  intrinsics: [284.468, 285.51, 424.355, 393.742]
  distortion_model: equidistant
  distortion_coeffs: [0.0008, 0.031, -0.03, 0.005]
  resolution: [848, 800]
"""


def assert_same(source, expected):
    frames = list(source)
    assert [frame.stamp for frame in frames] == [frame.stamp for frame in expected]
    for frame, original in zip(frames, expected, strict=True):
        np.testing.assert_array_equal(frame.image, original.image)
        assert_close(frame.map_from_camera, original.map_from_camera)
    return frames


def bag_of(tmp_path, messages, **options):
    write_bag(tmp_path / "bag", messages, **options)
    return tmp_path / "bag"


@pytest.mark.parametrize("sqlite", [False, True])
def test_a_bag_gives_back_its_frames(small_lap, tmp_path, sqlite):
    frames = assert_same(
        open_source(bag_of(tmp_path, record(small_lap), sqlite=sqlite), POSED), small_lap
    )
    np.testing.assert_allclose(frames[3].read_depth(), small_lap[3].read_depth(), atol=1e-3)
    assert frames[3].camera == small_lap[3].camera
    assert_close(frames[3].base_from_camera, small_lap[3].base_from_camera)
    assert all(frame.map_from_camera is None for frame in open_source(tmp_path / "bag"))


@pytest.mark.parametrize("storage", [StoragePlugin.MCAP, StoragePlugin.SQLITE3])
@pytest.mark.parametrize("mode", [CompressionMode.FILE, CompressionMode.MESSAGE])
def test_zstd_bags(small_lap, tmp_path, storage, mode):
    writer, links = Writer(tmp_path / "bag", version=8, storage_plugin=storage), {}
    writer.set_compression(mode, CompressionFormat.ZSTD)
    with writer:
        for stamp, topic, message in record(small_lap):
            if topic not in links:
                links[topic] = writer.add_connection(
                    topic, message.__msgtype__, typestore=message_types(ros1=False)
                )
            writer.write(links[topic], stamp, serialise(message))
    assert_same(open_source(tmp_path / "bag", POSED), small_lap)


def test_a_split_bag_from_humble_with_no_definitions_and_no_metadata(small_lap, tmp_path):
    messages = list(record(small_lap))
    (tmp_path / "split").mkdir()
    for index, frame in enumerate(small_lap):
        write_bag(tmp_path / f"{index}", [m for m in messages if m[0] == frame.stamp], sqlite=True)
        file = shutil.move(
            next((tmp_path / f"{index}").glob("*.db3")), tmp_path / "split" / f"drive_{index}.db3"
        )
        with closing(sqlite3.connect(file)) as database:
            database.executescript(
                "DROP TABLE message_definitions; ALTER TABLE topics DROP type_description_hash"
            )
    assert_same(open_source(tmp_path / "split", POSED), small_lap)


@pytest.mark.parametrize("sqlite", [False, True])
@pytest.mark.parametrize("tail", [b"", bytes(5000)], ids=["cut", "zeroed"])
def test_a_bag_cut_short_gives_what_is_whole_and_says_so(small_lap, tmp_path, caplog, sqlite, tail):
    bag = bag_of(tmp_path, record(small_lap), sqlite=sqlite)
    (bag / "metadata.yaml").unlink()
    (file,) = bag.iterdir()
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 7 // 10] + tail)
    frames = list(open_source(bag, POSED))
    assert 5 <= len(frames) <= 9
    assert_same(frames[:-1], small_lap[: len(frames) - 1])  # the last may have lost its pose
    assert "cut short" in caplog.text


def pose_topic(frames, kind):
    for stamp, topic, message in record(frames):
        if topic == "/tf":
            move = message.transforms[0].transform
            pose = new(
                "geometry_msgs/Pose",
                new("geometry_msgs/Point", *(getattr(move.translation, a) for a in "xyz")),
                move.rotation,
            )
            if kind == "PoseStamped":
                topic, message = (
                    "/pose",
                    new("geometry_msgs/PoseStamped", header(stamp, "world"), pose),
                )
            else:
                still = new("geometry_msgs/Twist", *[new("geometry_msgs/Vector3", 0, 0, 0)] * 2)
                parts = (
                    new("geometry_msgs/PoseWithCovariance", pose, np.zeros(36)),
                    new("geometry_msgs/TwistWithCovariance", still, np.zeros(36)),
                )
                topic, message = (
                    "/odom",
                    new("nav_msgs/Odometry", header(stamp, "world"), "base_link", *parts),
                )
        yield stamp, topic, message


@pytest.mark.parametrize("kind", ["PoseStamped", "Odometry"])
def test_poses_from_a_topic_are_of_the_base(small_lap, tmp_path, kind):
    source = open_source(bag_of(tmp_path, pose_topic(small_lap, kind)), POSED)
    assert_same(source, small_lap)
    assert source.map_frame == "world"


def test_with_no_tf_a_pose_topic_is_of_the_camera(small_lap, tmp_path):
    unmounted = [replace(frame, base_from_camera=Pose()) for frame in small_lap]
    messages = (m for m in pose_topic(unmounted, "PoseStamped") if m[1] != "/tf_static")
    assert_same(open_source(bag_of(tmp_path, messages), POSED), small_lap)


def test_several_choices_are_listed(small_lap, tmp_path):
    messages = [
        *pose_topic(small_lap, "PoseStamped"),
        *(m for m in pose_topic(small_lap, "Odometry") if m[1] == "/odom"),
    ]
    messages += [
        (stamp, "/rear/image", image) for stamp, topic, image in messages if topic == "/image"
    ]
    bag = bag_of(tmp_path, sorted(messages, key=lambda m: m[0]))
    with pytest.raises(VlocError, match="--image: /image, /rear/image"):
        open_source(bag, POSED)
    with pytest.raises(VlocError, match="--poses: /odom, /pose"):
        open_source(bag, replace(POSED, image_topics=("image",)))
    assert_same(open_source(bag, replace(POSED, image_topics=("image",), poses="/odom")), small_lap)


def test_poses_that_come_after_their_images_are_waited_for(small_lap, tmp_path):
    late = [
        (stamp + SECOND * (topic in ("/tf", "/tf_static")), topic, m)
        for stamp, topic, m in record(small_lap)
    ]
    assert_same(open_source(bag_of(tmp_path, sorted(late, key=lambda m: m[0])), POSED), small_lap)


def test_bad_stamps_and_missing_poses_are_left_out_and_named(small_lap, tmp_path):
    stamps = {2: 0, 4: small_lap[3].stamp, 6: small_lap[1].stamp}
    messages = []
    for stamp, topic, message in record(small_lap):
        index = (stamp - small_lap[0].stamp) * 10 // SECOND
        if topic == "/image" and index in stamps:
            message = replace(message, header=header(stamps[index], OPTICAL_FRAME))
        if topic != "/tf" or index > 0:
            messages.append((stamp, topic, message))
    source = open_source(bag_of(tmp_path, messages), POSED)
    first, *rest = source
    assert first.map_from_camera is None
    assert_same(rest, [frame for index, frame in enumerate(small_lap) if index not in (0, *stamps)])
    assert all(
        cause in str(source.skipped.lines())
        for cause in ("no stamp", "repeats", "before an earlier", "starts 0.100 s after")
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"k": np.zeros(9)}, "CameraInfo is all zeros"),
        ({"width": 420, "height": 320}, "is 400x300, but the calibration is for 420x320"),
        ({"k": np.array([150, 0, 99.5, 0, 150, 74.5, 0, 0, 1])}, "about 200x150, not of 400x300"),
    ],
)
def test_bad_camera_info_is_named_as_the_cause(small_lap, tmp_path, change, cause):
    messages = [
        (t, topic, replace(m, **change) if topic == "/camera_info" else m)
        for t, topic, m in record(small_lap)
    ]
    with pytest.raises(VlocError, match=cause):
        list(open_source(bag_of(tmp_path, messages)))


def test_a_time_offset_moves_the_images_along_the_poses(small_lap, small_bag):
    frames = list(open_source(small_bag, replace(POSED, camera=CameraSettings(time_offset=0.1))))
    assert_close(frames[0].map_from_camera, small_lap[1].map_from_camera)


def test_a_stereo_pair_in_one_frame_is_parted_by_its_baseline(small_lap, tmp_path):
    messages = []
    for stamp, topic, message in record(replace(frame, read_depth=None) for frame in small_lap[:3]):
        if topic.startswith("/tf"):
            messages.append((stamp, topic, message))
            continue
        right = (
            message
            if topic == "/image"
            else replace(message, p=message.p - np.eye(12)[3] * 0.1 * message.p[0])
        )
        messages += [(stamp, f"/left{topic}", message), (stamp, f"/right{topic}", right)]
    left, right, *_ = open_source(
        bag_of(tmp_path, messages), replace(POSED, image_topics=("/left/image", "/right/image"))
    )
    assert_close(
        left.map_from_camera.inverse() @ right.map_from_camera,
        Pose(translation=np.array([0.1, 0, 0])),
    )


def test_damaged_bags_never_raise_anything_else(small_bag, tmp_path):
    rng, whole, outcomes = (
        np.random.default_rng(0),
        next(small_bag.glob("*.mcap")).read_bytes(),
        set(),
    )
    for _ in range(60):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(-6000, 6000, 12)] = rng.integers(256, size=12)
        (tmp_path / "damaged.mcap").write_bytes(damaged.tobytes())
        try:
            outcomes.add(bool(list(open_source(tmp_path / "damaged.mcap", POSED))))
        except VlocError:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_the_real_formats(data, tmp_path):
    bags = data / "formats" / "bags"
    frames = list(open_source(bags / "fiducials-aruco_images.bag"))
    assert frames[0].camera.fx == pytest.approx(1014.343) and frames[0].image.shape == (960, 1280)
    with pytest.raises(VlocError, match="has no poses"):
        open_source(bags / "fiducials-aruco_images.bag", POSED)
    with pytest.raises(VlocError, match="--calibration"):
        open_source(bags / "ctu-raw.bag", Request(("/spot/camera/frontleft/image",)))
    (tmp_path / "t265.yaml").write_text(T265)
    fisheye = replace(
        POSED,
        image_topics=("/camera/fisheye1/image_raw",),
        camera=CameraSettings(str(tmp_path / "t265.yaml")),
    )
    frames = list(open_source(bags / "kapture-trimmed_locoffice.bag", fisheye))
    assert (
        len(frames) == 3 and frames[-1].map_from_camera and frames[0].camera.model == "equidistant"
    )


def test_euroc_maps_from_one_camera_and_localises_the_other(data, tmp_path, vloc):
    euroc = data / "formats" / "euroc"
    vloc("build", euroc, tmp_path / "map.db", "--features", "sift")
    vloc(
        "localize",
        tmp_path / "map.db",
        euroc,
        "--image",
        "cam1",
        "--cold",
        "-o",
        tmp_path / "poses.txt",
    )
    truth = {
        frame.stamp // 10**7: frame.map_from_camera
        for frame in open_source(euroc, replace(POSED, image_topics=("cam1",)))
    }
    rows = np.loadtxt(tmp_path / "poses.txt")
    assert len(rows) >= 12
    for row in rows:
        assert_close(Pose.from_values(row[1:]), truth[int(row[0] * 100)], metres=0.06, degrees=1)
