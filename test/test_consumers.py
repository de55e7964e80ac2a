"""Each consumer's launch file, against a stand-in that holds the node to that consumer's rules."""

from dataclasses import replace

import numpy as np
import pytest
import yaml
from geometry_msgs.msg import PoseWithCovarianceStamped
from lifecycle_msgs.srv import GetState
from nav_msgs.msg import Odometry
from rclpy.qos import QoSProfile, ReliabilityPolicy, qos_profile_sensor_data
from tf2_msgs.msg import TFMessage

from ros_vloc import Pose
from ros_vloc.geometry.frame import SECOND
from ros_vloc.nodes.conversions import header, pose_with_covariance
from ros_vloc.nodes.inputs import LATCHED
from ros_vloc.sources.messages import pose_of, stamp_of
from support import assert_close
from support.launching import launched, parameters_of, read_launch, remaps_of
from tools import scenes
from tools.processes import node_command, running
from tools.robot import Robot
from tools.test_assets import ROOT

BLIND, JUMP = range(10, 14), 20


@pytest.fixture(scope="module")
def flight(room):
    """30 Hz: a few black frames, and later a kidnapping."""
    laps = [0.01 + index / 1500 + 0.1 * (index >= JUMP) for index in range(45)]
    frames = scenes.film(
        room, map(scenes.round_the_room, laps), 30, scenes.CAMERA.resized(400, 300)
    )
    return [
        replace(
            frame,
            image=frame.image * (index not in BLIND),
            read_depth=None,
            odom_from_base=scenes.round_the_room(0.01 + index / 1500),
        )
        for index, frame in enumerate(frames)
    ]


def broadcasts_in(messages):
    return [t for message in messages for t in message.transforms if t.header.frame_id == "map"]


def fly(robot, frames, node="/vloc_relocalizer", after=lambda frame, heard: None):
    """Play the frames; return the node's broadcasts."""
    heard = robot.listen(TFMessage, "/tf")
    robot.connect({"": replace(frames[0], map_from_camera=None)}, node)
    for frame in frames:
        robot.step(replace(frame, map_from_camera=None))
        after(frame, heard)
    robot.spin(0.3)
    return broadcasts_in(heard)


def truth_at(flight, stamp):
    (frame,) = (frame for frame in flight if abs(frame.stamp - stamp) < 1000)
    assert frame.image.any(), "a pose was carried forward through a frame that showed nothing"
    return frame.map_from_camera @ frame.base_from_camera.inverse()


def assert_visual_fixes(messages, flight):
    stamps = [stamp_of(message) for message in messages]
    assert stamps == sorted(set(stamps))
    for message in messages:
        assert (
            message.header.frame_id == "map"
            and np.reshape(message.pose.covariance, (6, 6)).diagonal().min() > 0
        )
        assert_close(pose_of(message), truth_at(flight, stamp_of(message)), 0.05, 1)


def test_nav2_comes_up_with_the_node_in_amcl_s_place(small_map, flight):
    arguments = {"map": small_map, "grid": "office.yaml", "use_sim_time": True}
    others = {node.get("name"): parameters_of(node) for node in read_launch("nav2", **arguments)[0]}
    # The manager waits for a bond from each node that it names, and this node holds none.
    assert others["lifecycle_manager_localization"]["node_names"] == "[map_server]"
    assert others["map_server"]["yaml_filename"] == "office.yaml"
    with (
        launched("nav2", **arguments),
        running(node_command("vloc_wait")) as waiting,
        Robot() as robot,
    ):
        # What waitUntilNav2Active() does.
        assert robot.call("amcl/get_state", kind=GetState).current_state.label == "active"
        guesses, origin = (
            robot.node.create_publisher(PoseWithCovarianceStamped, "initialpose", 10),
            PoseWithCovarianceStamped(),
        )
        origin.header.frame_id = "map"
        robot.node.create_timer(0.05, lambda: guesses.publish(origin))
        robot.until(lambda: "vloc_wait" in robot.node.get_node_names())
        assert waiting.poll() is None

        def await_broadcast(frame, heard):
            stamp = frame.stamp + SECOND // 5
            robot.until(lambda: any(stamp_of(t) >= stamp for t in broadcasts_in(heard)))

        broadcasts = fly(robot, flight[:JUMP], "/amcl", await_broadcast)
        robot.until(lambda: waiting.poll() is not None)
        assert waiting.returncode == 0
        late = robot.listen(PoseWithCovarianceStamped, "amcl_pose", LATCHED)
        assert_visual_fixes(robot.until(lambda: late), flight)
    # A costmap needs the transform to reach its own time, give or take 0.3 s.
    stamps = np.array([stamp_of(transform) for transform in broadcasts])
    assert {transform.child_frame_id for transform in broadcasts} == {"odom"}
    assert (
        stamps[-1] > flight[JUMP - 1].stamp
        and 0 < np.diff(stamps).min() <= np.diff(stamps).max() < 0.3 * SECOND
    )
    assert abs(pose_of(broadcasts[-1]).translation[2]) < 1e-9 and pose_of(broadcasts[-1]).rotation[
        2, 2
    ] == pytest.approx(1)


def test_amcl_is_given_its_initial_pose_once_and_keeps_tf(small_map, flight):
    with launched("amcl_seed", map=small_map, use_sim_time=True), Robot() as robot:
        seeds = robot.listen(PoseWithCovarianceStamped, "initialpose", 1)
        assert not fly(robot, flight[:4])
    assert len(seeds) == 1
    assert_visual_fixes(seeds, flight)


@pytest.mark.parametrize("file", sorted((ROOT / "launch").glob("*.xml")), ids=lambda f: f.name)
def test_every_node_of_every_launch_file_keeps_to_its_namespace(file):
    name = file.name.split(".")[0]
    needs = {"nav2": {"grid": "office.yaml"}, "replay": {"bag": "drive"}}.get(name, {})
    nodes, _ = read_launch(name, map="office.db", namespace="robot1", **needs)
    assert nodes
    for node in nodes:
        remaps = remaps_of(node)
        assert node.get("namespace") == "robot1"
        assert {"/tf", "/tf_static", "/diagnostics"} <= set(remaps)
        assert not [topic for topic in remaps.values() if topic.startswith("/")]


def test_robot_localization_is_fed_and_reset_and_heard_only_while_fixes_bear_it_out(
    small_map, flight
):
    ekf = yaml.safe_load((ROOT / "config" / "ekf.yaml").read_text())["/**"]["ros__parameters"]
    assert ekf["world_frame"] == "map" and ekf["smooth_lagged_data"] and ekf["history_length"] > 0
    arguments = {"map": small_map, "use_sim_time": True}
    _, filter_node = read_launch("robot_localization", **arguments)[0]
    assert parameters_of(filter_node)["publish_tf"] == "false"
    black = replace(flight[BLIND[0]], odom_from_base=flight[0].odom_from_base)
    searching = replace(black, stamp=flight[0].stamp - SECOND // 30)
    # Standing blind, with odometry unbroken, until the time allowed for coasting is long past.
    standing = [
        replace(black, stamp=stamp, odom_from_base=flight[-1].odom_from_base)
        for stamp in (flight[-1].stamp + step * SECOND * 2 // 5 for step in range(1, 31))
    ]
    with launched("robot_localization", **arguments), Robot() as robot:
        measurements = robot.listen(
            PoseWithCovarianceStamped, ekf["pose0"], qos_profile_sensor_data
        )
        resets = robot.listen(PoseWithCovarianceStamped, "ekf_map/set_pose", 1)
        passed = robot.listen(Odometry, "odometry/global")
        output = robot.node.create_publisher(
            Odometry, remaps_of(filter_node)["odometry/filtered"], 10
        )
        robot.until(output.get_subscription_count)

        def filter_(frame, _):
            """Like the real one, it begins at the origin, and goes on whether or not fixes come."""
            pose = pose_of(measurements[-1]) if len(measurements) > 3 else Pose()
            output.publish(
                Odometry(
                    header=header(frame.stamp, "map"),
                    child_frame_id="base_link",
                    pose=pose_with_covariance(pose, np.eye(6)),
                )
            )

        broadcasts = fly(robot, [searching, *flight, *standing], after=filter_)
    assert len(measurements) > 25 and len(resets) == 2
    assert_visual_fixes(measurements, flight)
    assert_visual_fixes(resets, flight)
    stamps = [stamp_of(message) for message in passed]
    assert len(stamps) > 25 and stamps[0] >= flight[3].stamp and stamps[-1] < standing[-4].stamp
    assert [stamp_of(transform) - SECOND // 5 for transform in broadcasts] == stamps
    odometry = {frame.stamp: frame.odom_from_base for frame in (*flight, *standing)}
    for message, transform in zip(passed, broadcasts, strict=True):
        assert_close(pose_of(transform) @ odometry[stamp_of(message)], pose_of(message), 0.01, 0.5)


def test_mavros_gets_the_body_s_pose_reliably(small_map, flight):
    with launched("mavros", map=small_map, use_sim_time=True), Robot() as robot:
        poses = robot.listen(PoseWithCovarianceStamped, "/mavros/vision_pose/pose_cov", 10)
        assert not fly(robot, flight[:JUMP])
    assert len(poses) == JUMP - len(BLIND)
    assert_visual_fixes(poses, flight)


def test_fixes_too_slow_for_px4_are_reported(small_map, small_lap):
    frames = [
        replace(f, stamp=scenes.START + i * SECOND // 3) for i, f in enumerate(small_lap[:1] * 4)
    ]
    with launched("px4", map=small_map, use_sim_time=True), Robot() as robot:
        fly(robot, frames)
        assert robot.until(lambda: "a second, and gets 3.0" in robot.status()["message"])


@pytest.mark.parametrize("north_aligned", [False, True])
def test_px4_gets_frd_or_ned_and_a_counter_at_a_jump(small_map, flight, north_aligned):
    from px4_msgs.msg import VehicleOdometry

    with (
        launched("px4", map=small_map, use_sim_time=True, north_aligned=str(north_aligned)),
        Robot() as robot,
    ):
        qos = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)
        samples = robot.listen(VehicleOdometry, "/fmu/in/vehicle_visual_odometry", qos)
        assert not fly(robot, flight)

    def px4_axes(x, y, z):
        return np.array([y, x, -z] if north_aligned else [x, -y, -z])

    for sample in samples:
        truth, pose = (
            truth_at(flight, sample.timestamp_sample * 1000),
            Pose.from_values([*sample.position, *np.roll(sample.q, -1)]),
        )
        assert (
            sample.pose_frame == (1 if north_aligned else 2)
            and sample.timestamp >= sample.timestamp_sample
        )
        np.testing.assert_allclose(pose.translation, px4_axes(*truth.translation), atol=0.05)
        np.testing.assert_allclose(
            pose.rotation[:, 0], px4_axes(*truth.rotation[:, 0]), atol=0.02
        )  # forward
        np.testing.assert_allclose(pose.rotation[:, 2], [0, 0, 1], atol=0.02)  # down
        assert (
            np.isnan(sample.velocity).all()
            and min(*sample.position_variance, *sample.orientation_variance) > 0
        )
    jumped = np.array(
        [sample.timestamp_sample * 1000 > flight[JUMP - 1].stamp for sample in samples]
    )
    counters, stamps = np.array(
        [(sample.reset_counter, sample.timestamp_sample) for sample in samples]
    ).T
    assert jumped.sum() > 10 and np.array_equal(counters, counters[0] + jumped)
    assert np.diff(stamps)[np.diff(counters) == 0].max() < 200_000
