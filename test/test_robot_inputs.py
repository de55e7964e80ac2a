"""What real robots record: video, several robots, slow mounts, body frames and odd topics."""

from dataclasses import replace

import numpy as np
import pytest

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import BODY_FROM_OPTICAL, Pose
from ros_vloc.geometry.transforms import NotYetError, TransformTree
from ros_vloc.nodes.sensor_clock import SensorClock
from ros_vloc.settings import CameraSettings
from ros_vloc.sources.encoding import OPTICAL_FRAME, header, new, record, tf_message, write_bag
from ros_vloc.sources.images import read_grey
from ros_vloc.sources.open import open_source
from ros_vloc.sources.optical import NotOpticalError, check_optical
from ros_vloc.sources.source import NoPosesError, Request
from support import assert_close
from support.video import encode, packet_message

POSED = Request(wants_poses=True)


@pytest.fixture
def frames(small_lap):
    return [replace(frame, read_depth=None) for frame in small_lap]


@pytest.fixture
def bag(tmp_path):
    def write(messages, **options):
        write_bag(tmp_path / "bag", sorted(messages, key=lambda message: message[0]), **options)
        return tmp_path / "bag"

    return write


def assert_gives(source, expected):
    found = list(source)
    assert [frame.stamp for frame in found] == [frame.stamp for frame in expected]
    for frame, original in zip(found, expected, strict=True):
        assert np.abs(frame.image - original.image.astype(int)).mean() < 4
        assert_close(frame.map_from_camera, original.map_from_camera)


def as_video(frames, kind, codec, b_frames=0, lost=()):
    yield from (message for message in record(frames) if message[1] != "/image")
    for order, (index, data) in enumerate(encode(frames, codec, b_frames)):
        if index not in lost:
            message = packet_message(kind, header(frames[index].stamp, OPTICAL_FRAME), codec, data)
            yield frames[order].stamp, "/image/ffmpeg", message


@pytest.mark.parametrize(
    ("kind", "codec", "b_frames", "sqlite"),
    [
        ("CompressedImage", "libx264", 0, False),
        ("CompressedVideo", "libx265", 0, False),
        ("CompressedVideo", "libx264", 0, True),
        ("FFMPEGPacket", "libx264", 2, False),
        ("FFMPEGPacket", "libx265", 2, True),
    ],
)
def test_video_gives_every_picture_with_its_own_stamp(frames, bag, kind, codec, b_frames, sqlite):
    path = bag(as_video(frames, kind, codec, b_frames), sqlite=sqlite)
    assert_gives(open_source(path, POSED), frames)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("lost", [0, 2])
def test_video_gives_no_smeared_picture_after_a_lost_packet(frames, bag, codec, lost):
    source = open_source(bag(as_video(frames, "CompressedImage", codec, lost=[lost])), POSED)
    assert_gives(source, frames[:lost] + frames[6:])
    assert "key frame" in source.skipped.lines()[0]


def two_robots(frames, first, second, image):
    """Their frames have the same names, and the second stands 2 m from the first."""
    aside = Pose(translation=np.array([2.0, 0, 0]))
    others = [
        replace(
            f,
            map_from_camera=aside @ f.map_from_camera,
            base_from_camera=aside @ f.base_from_camera,
        )
        for f in frames
    ]
    for stamp, topic, message in record(frames):
        yield stamp, (first if topic.startswith("/tf") else image) + topic, message
    yield from ((t, second + topic, m) for t, topic, m in record(others) if topic.startswith("/tf"))


@pytest.mark.parametrize(
    ("first", "second", "image"),
    [
        ("/robot1", "/robot2", "/robot1/camera"),
        ("/robot10", "/robot1", "/robot10"),
        ("/fleet/bob", "/fleet/ann", "/fleet/bob/front"),
        ("/rover", "", "/rover"),
        ("", "/rover", "/camera"),
    ],
)
def test_tf_follows_the_images_namespace(frames, bag, first, second, image):
    assert_gives(open_source(bag(two_robots(frames[:3], first, second, image)), POSED), frames[:3])


def test_tf_of_two_robots_is_asked_about_when_the_image_is_of_neither(frames, bag):
    path = bag(two_robots(frames[:3], "/ann", "/bob", "/camera"))
    with pytest.raises(VlocError, match="--tf: /ann/tf, /bob/tf"):
        open_source(path, POSED)
    assert_gives(open_source(path, replace(POSED, tf_topic="/ann/tf")), frames[:3])


def test_another_robots_tf_is_not_taken_for_want_of_ones_own(frames, bag):
    messages = two_robots(frames[:3], "/robot1", "/robot2", "/robot1")
    with pytest.raises(NoPosesError):
        open_source(bag(m for m in messages if "/robot1/tf" not in m[1]), POSED)


def test_a_robots_tf_is_joined_by_mounts_that_were_not_remapped(frames, bag):
    messages = [(t, n if n == "/tf_static" else f"/a{n}", m) for t, n, m in record(frames[:3])]
    assert_gives(open_source(bag(messages), POSED), frames[:3])


def test_a_topic_of_unknown_schema_does_not_spoil_an_mcap(frames, bag):
    feedback = (frames[0].stamp, "/feedback", new("std_msgs/Bool", True))
    (file,) = bag([*record(frames[:3]), feedback]).glob("*.mcap")
    known = b"std_msgs/msg/Bool\7\0\0\0ros2msg"
    assert known in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(known, known.replace(b"ros2msg", b"unknown")))
    assert_gives(open_source(file, POSED), frames[:3])


@pytest.mark.parametrize("period", [SECOND // 10, SECOND])
def test_a_fixed_mount_may_come_slowly_on_tf(frames, bag, period):
    mount, start = frames[0].base_from_camera, frames[0].stamp - SECOND // 50
    slow = [
        (stamp, "/tf", tf_message(stamp, "base_link", OPTICAL_FRAME, mount))
        for stamp in range(start, frames[-1].stamp, period)
    ]
    messages = slow + [message for message in record(frames) if message[1] != "/tf_static"]
    assert_gives(open_source(bag(messages), POSED), frames)


def test_only_a_joint_that_never_moved_is_held_and_not_for_ever():
    tree, turned = TransformTree(), Pose.from_vectors((0, 0, 0.01), (0, 0, 0))
    for stamp, gimbal in ((SECOND, Pose()), (SECOND * 11 // 10, turned)):
        tree.add("odom", "base", Pose(), stamp)
        tree.add("base", "fixed", turned, stamp)
        tree.add("base", "gimbal", gimbal, stamp)
    assert_close(tree.lookup("base", "fixed", 2 * SECOND), turned)
    assert not tree.moves("base", "fixed") and tree.moves("odom", "base")
    for parent, child, time in (("odom", "base", 2), ("base", "gimbal", 2), ("base", "fixed", 9)):
        with pytest.raises(NotYetError):
            tree.lookup(parent, child, time * SECOND)


def pitched(degrees):
    return Pose.from_vectors((0, np.radians(degrees), 0), (0.2, 0, 0.5))


@pytest.mark.parametrize(
    ("name", "mount", "is_body"),
    [
        ("camera_link", pitched(0), True),
        ("camera", pitched(20), True),
        ("camera", pitched(90), True),
        ("camera_link", Pose.from_vectors((np.pi, 0, 0), (0, 0, 0)), True),
        ("camera_link", pitched(10) @ BODY_FROM_OPTICAL, False),
        ("camera", pitched(90) @ BODY_FROM_OPTICAL, False),
        (
            "portrait_optical",
            BODY_FROM_OPTICAL @ Pose.from_vectors((0, 0, np.pi / 2), (0, 0, 0)),
            False,
        ),
        ("ceiling_optical_frame", Pose(), False),
    ],
)
def test_a_body_frame_is_told_by_its_axes(name, mount, is_body):
    tree = TransformTree()
    tree.add("base_link", name, mount, None)
    if is_body:
        with pytest.raises(NotOpticalError, match=f"{name} is a body frame"):
            check_optical(tree, "base_link", name)
    else:
        check_optical(tree, "base_link", name)


def test_images_in_a_body_frame_get_no_pose_until_the_optical_one_is_named(frames, bag):
    start, body = frames[0].stamp, frames[0].base_from_camera @ BODY_FROM_OPTICAL.inverse()
    messages = [
        (start, "/tf_static", tf_message(start, "base_link", "camera_link", body)),
        (start, "/tf_static", tf_message(start, "camera_link", "eye", BODY_FROM_OPTICAL)),
    ]
    for stamp, topic, message in record(frames[:3]):
        if topic == "/image":
            messages.append((stamp, topic, replace(message, header=header(stamp, "camera_link"))))
        elif topic != "/tf_static":
            messages.append((stamp, topic, message))
    source = open_source(path := bag(messages), POSED)
    assert [frame.map_from_camera for frame in source] == [None] * 3
    assert "optical_frame, to eye" in source.skipped.lines()[0]
    named = replace(POSED, camera=CameraSettings(optical_frame="eye"))
    assert_gives(open_source(path, named), frames[:3])


@pytest.mark.parametrize("name", ["odom_from_base", "map_from_camera", "base_from_camera"])
def test_a_frame_refuses_nan(frames, name):
    for pose in (Pose(translation=np.full(3, np.nan)), Pose(np.full((3, 3), np.inf)), np.eye(4)):
        with pytest.raises(VlocError, match=name):
            replace(frames[0], **{name: pose})


def test_a_huge_picture_is_refused_unread(tmp_path):
    with (tmp_path / "huge.png").open("wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(VlocError, match="over the limit"):
        read_grey(tmp_path / "huge.png")


@pytest.mark.parametrize(
    ("image_lag", "odometry_lag", "lag"),
    [(0.7, 0, 0), (5, 0, 0), (0, 0.7, 0), (0, -0.7, 0), (100.7, 100, 100), (100, 0, 100)],
)
def test_the_present_is_the_freshest_streams_and_follows_a_reset(image_lag, odometry_lag, lag):
    wall = 0
    clock = SensorClock(lambda: wall)
    for tick in [*range(5000, 5030), *range(3000, 3030)]:
        wall = tick * SECOND // 10
        clock.note_odometry(wall - round(odometry_lag * SECOND))
        clock.note_image("/image", wall - round(image_lag * SECOND))
        assert clock.now() == wall - lag * SECOND
        assert clock.latency() == round((image_lag - lag) * SECOND)


def test_a_growing_backlog_of_images_never_turns_the_present_back():
    wall = 0
    clock = SensorClock(lambda: wall)
    for tick in range(100):
        wall = (1000 + tick) * SECOND // 10
        clock.note_odometry(wall)
        clock.note_image("/image", wall - tick * SECOND // 20)
        assert clock.now() == wall
