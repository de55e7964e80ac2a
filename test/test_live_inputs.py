"""The real relocaliser, fed as real robots feed it."""

from dataclasses import replace

import numpy as np
import pytest
from geometry_msgs.msg import PoseWithCovarianceStamped
from rclpy.duration import Duration
from rclpy.qos import QoSProfile
from tf2_msgs.msg import TFMessage

from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import BODY_FROM_OPTICAL, Pose
from ros_vloc.nodes.sensor_clock import SensorClock
from ros_vloc.nodes.topics import subscribe_in_batches
from ros_vloc.sources.encoding import header, new, tf_message, time_message
from ros_vloc.sources.messages import pose_of, stamp_of
from support import assert_close
from support.nodes import NODE, base_of, relocalizer
from support.video import encode, packet_message
from tools.robot import PATIENCE, Robot

TICK = SECOND // 10
MAP_FROM_ODOM = Pose.from_vectors((0, 0, 0.4), (1, -2, 0))


class Drive:
    """To and fro along the lap, on simulated time, so that load changes nothing."""

    def __init__(self, robot, lap):
        self.robot, self.lap = robot, lap
        self.poses = robot.listen(PoseWithCovarianceStamped, f"{NODE}/pose")
        self._tf = robot.listen(TFMessage, "/tf")
        self.ticks = iter(range(20, 10**6))

    def frame(self, tick):
        frame = self.lap[abs((tick + 11) % 22 - 11)]
        return replace(frame, stamp=self.lap[0].stamp + tick * TICK, read_depth=None)

    def connect(self):
        frame = replace(self.frame(0), map_from_camera=None)
        self.robot.connect({"": frame}, NODE)

    def move(self, tick):
        frame = self.frame(tick)
        self.robot.send("/clock", new("rosgraph_msgs/Clock", time_message(frame.stamp)))
        odometry = MAP_FROM_ODOM.inverse() @ base_of(frame)
        self.robot.send("/tf", tf_message(frame.stamp, "odom", "base_link", odometry))

    def show(self, tick, frame_id="optical"):
        frame = self.frame(tick)
        image = dict(self.robot.messages(frame))["/image"]
        self.robot.send("/image", replace(image, header=header(frame.stamp, frame_id)))

    def until(self, condition, each_tick):
        def step():
            each_tick(next(self.ticks))
            self.robot.spin(0.1)
            return condition()

        self.robot.until(step, 90)

    def corrections(self):
        sent = (transform for message in self._tf for transform in message.transforms)
        return [transform for transform in sent if transform.header.frame_id == "map"]

    def assert_fixes_are_right(self):
        for message in self.poses:
            tick = (stamp_of(message) - self.lap[0].stamp) // TICK
            assert_close(pose_of(message), base_of(self.frame(tick)), 0.05, 1)


@pytest.fixture
def drive(small_map, small_lap):
    with relocalizer(small_map), Robot() as robot:
        yield Drive(robot, small_lap)


def test_late_images_with_odometry_on_time_give_map_to_odom(drive):
    drive.connect()
    for tick in range(10, 20):
        drive.move(tick)
    sent = []

    def late(tick):
        drive.move(tick)
        drive.show(tick - 7)
        sent.append(drive.frame(tick).stamp)

    drive.until(lambda: len(drive.corrections()) >= 10 and len(drive.poses) >= 5, late)
    drive.assert_fixes_are_right()
    for correction in drive.corrections():
        assert correction.child_frame_id == "odom"
        assert_close(pose_of(correction), MAP_FROM_ODOM, 0.1, 1)
    stamps = [*map(stamp_of, drive.corrections())]
    assert stamps == sorted(stamps) and stamps[-1] > stamp_of(drive.poses[-1]) + 6 * TICK


def test_a_body_frame_is_named_and_then_slow_mounts_give_fixes(drive):
    drive.connect()
    robot, mount = drive.robot, drive.lap[0].base_from_camera

    def in_body_frame(tick):
        stamp, body = drive.frame(tick).stamp, mount @ BODY_FROM_OPTICAL.inverse()
        robot.send("/tf", tf_message(stamp, "base_link", "camera_link", body))
        broken = tf_message(stamp + 1, "odom", "base_link", Pose(translation=np.full(3, np.nan)))
        robot.send("/tf", broken)
        drive.move(tick)
        drive.show(tick, "camera_link")

    def says(*texts):
        return all(text in robot.status()["message"] for text in texts)

    drive.until(
        lambda: says("camera_link is a body frame", "finite numbers (", "so far"), in_body_frame
    )
    robot.spin(0.3)
    assert not drive.poses and not drive.corrections()

    for name, wobble in (("fixed", 0), ("gimbal", 0.001)):

        def on_slow_mount(tick, name=name, wobble=wobble):
            pose = mount @ Pose.from_vectors((0, wobble * (tick % 2), 0), (0, 0, 0))
            stamp = drive.frame(tick).stamp - SECOND // 50
            robot.send("/tf", tf_message(stamp, "base_link", name, pose))
            drive.move(tick)
            drive.show(tick, name)

        enough = len(drive.poses) + 5
        drive.until(lambda enough=enough: len(drive.poses) >= enough, on_slow_mount)
    drive.assert_fixes_are_right()


def test_an_image_that_overtakes_its_calibration_and_mount_is_not_dropped(drive):
    robot, frame = drive.robot, drive.frame(0)
    messages = dict(robot.messages(replace(frame, map_from_camera=None)))
    for topic, message in messages.items():
        robot.until(robot.publisher(topic, message).get_subscription_count)

    def has_come():
        drive.show(next(drive.ticks))
        robot.spin(0.2)
        return "TF has no transform" in robot.status().get("message", "")

    robot.until(has_come)
    for topic in ("/tf_static", "/camera_info"):
        robot.spin(0.2)
        robot.send(topic, messages[topic])
    assert robot.until(lambda: drive.poses)
    drive.assert_fixes_are_right()


def test_the_first_tick_of_simulated_time_is_no_passage_of_time():
    simulated = 0
    clock = SensorClock(lambda: simulated)
    clock.note_image("/image", 100 * SECOND)
    simulated = 100 * SECOND
    assert clock.now() == 100 * SECOND


def test_all_the_transforms_that_wait_are_taken_in_one_round():
    with Robot() as robot:
        batches, message = [], tf_message(SECOND, "odom", "base_link", Pose())
        subscribe_in_batches(robot.node, TFMessage, "tf", batches.append, QoSProfile(depth=100))
        publisher = robot.publisher("/tf", message)
        robot.until(publisher.get_subscription_count)
        for _ in range(50):
            robot.send("/tf", message)
        assert publisher.wait_for_all_acked(Duration(seconds=PATIENCE))
        assert [*map(len, robot.until(lambda: batches))] == [50]


def test_video_on_a_topic_gives_fixes(drive):
    robot, topic = drive.robot, "/image/compressed"
    packets = encode([drive.frame(tick) for tick in range(66)], "libx264")

    def stream(tick):
        frame = drive.frame(tick)
        for name, message in robot.messages(frame):
            if name in ("/tf_static", "/camera_info"):
                robot.send(name, message)
        drive.move(tick)
        head = header(frame.stamp, "optical")
        robot.send(topic, packet_message("CompressedImage", head, "libx264", packets[tick % 66][1]))

    drive.until(lambda: len(drive.poses) >= 8, stream)
    drive.assert_fixes_are_right()
