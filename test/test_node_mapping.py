"""The real mapper, as a process over real DDS, and the relocaliser on what it has made."""

from dataclasses import replace

import numpy as np
import pytest
from geometry_msgs.msg import PoseWithCovarianceStamped

from ros_vloc import Map, Pose
from ros_vloc.geometry.frame import SECOND
from ros_vloc.sources.encoding import header, new
from ros_vloc.sources.messages import pose_of, stamp_of
from support import assert_close
from support.launching import launched
from support.nodes import NODE, base_of, fix_of, relocalizer, unposed
from tools import scenes
from tools.cases import frames_of
from tools.processes import node_command, running
from tools.robot import Robot


def test_real_frames_are_mapped_and_relocalised_through_a_tilted_off_centre_camera(data, tmp_path):
    mount, path = (
        Pose.from_vectors((0.1, -0.3, 0.2), (0.3, -0.15, 0.5)) @ scenes.BASE_FROM_CAMERA,
        tmp_path / "desk.db",
    )
    frames, queries = (
        [replace(f, base_from_camera=mount) for f in part]
        for part in (frames_of("desk", "map")[:30], frames_of("desk")[8:28:2])
    )
    with launched("mapping", map=path, use_sim_time=True), Robot() as robot:
        robot.connect({"": frames[0]})
        for frame in frames:
            robot.show(frame)
            robot.spin(0.05)
        robot.until(lambda: robot.mapped() == len(frames))
    assert len(Map(path)) > 20 and Map(path)[5].depths.any() and [*tmp_path.iterdir()] == [path]

    with (
        launched("relocalizing", map=path, use_sim_time=True),
        Robot(reliable=False, compressed=True) as robot,
    ):
        poses = robot.listen(PoseWithCovarianceStamped, f"{NODE}/pose")
        robot.connect({"": unposed(queries[0])}, NODE)
        for frame in queries:
            robot.step(unposed(frame))
        stranger = frames_of("lounge")[5]
        robot.step(unposed(stranger, stamp=queries[-1].stamp + SECOND))
        robot.until(lambda: robot.status().get("last result") in ("unknown_place", "weak"))
        robot.until(lambda: len(poses) == int(robot.status()["fixes"]))
    truth = {frame.stamp: base_of(frame) for frame in queries}
    assert len(poses) >= 9 and {message.header.frame_id for message in poses} == {"map"}
    for message in poses:
        assert_close(pose_of(message), truth[stamp_of(message)], metres=0.1, degrees=4)
        assert np.linalg.eigvalsh(np.reshape(message.pose.covariance, (6, 6))).min() > 0


def pose_message(frame, source):
    values = base_of(frame).values()
    pose = new(
        "geometry_msgs/Pose",
        new("geometry_msgs/Point", *values[:3]),
        new("geometry_msgs/Quaternion", *values[3:]),
    )
    if source == "pose":
        return new("geometry_msgs/PoseStamped", header(frame.stamp, "map"), pose)
    twist = new("geometry_msgs/Twist", *[new("geometry_msgs/Vector3", 0, 0, 0)] * 2)
    parts = (
        new("geometry_msgs/PoseWithCovariance", pose, np.zeros(36)),
        new("geometry_msgs/TwistWithCovariance", twist, np.zeros(36)),
    )
    return new("nav_msgs/Odometry", header(frame.stamp, "odom"), "base_link", *parts)


@pytest.mark.parametrize("source", ["pose", "odom"])
def test_the_mapper_takes_poses_from_a_topic_and_saves_on_request(small_lap, tmp_path, source):
    path = tmp_path / "map.db"
    with (
        running(
            node_command("vloc_mapper", map=path, features="sift", pose_source=source)
        ) as mapper,
        Robot(compressed=True) as robot,
    ):
        robot.publisher(f"/{source}", pose_message(small_lap[0], source))
        robot.connect({"": unposed(small_lap[0])})
        assert not robot.call("/vloc_mapper/save").success
        for frame in small_lap:
            robot.show(unposed(frame))
            robot.send(f"/{source}", pose_message(frame, source))
            robot.spin(0.05)
        robot.until(lambda: robot.status()["keyframes"] == "12")
        assert "12 keyframes" in robot.call("/vloc_mapper/save").message
        assert_close(Map(path).pose(4), small_lap[4].map_from_camera, 0.005, 0.1)
    assert mapper.returncode == 0


def test_the_mapper_extends_a_map_from_frames_with_no_poses(small_map, room):
    frames = list(
        scenes.film(
            room,
            [scenes.round_the_room(index / 70) for index in range(9, 20)],
            camera=scenes.CAMERA.resized(400, 300),
        )
    )
    with running(node_command("vloc_mapper", map=small_map, extend=True)), Robot() as robot:
        robot.connect({"": unposed(frames[0])})
        for frame in frames:
            robot.show(unposed(frame))
            robot.spin(0.1)
        robot.until(lambda: robot.mapped() >= len(frames))
    map_ = Map(small_map)
    assert len(map_) >= 20 and map_[len(map_) - 1].stamp >= frames[-2].stamp
    truth = {frame.stamp: frame.map_from_camera for frame in frames}
    for index in range(12, len(map_)):
        assert_close(map_.pose(index), truth[map_[index].stamp], 0.05, 1)


def test_two_cameras_map_and_localise_in_one_node(room, tmp_path):
    camera, path = scenes.CAMERA.resized(400, 300), tmp_path / "map.db"
    mounts = {
        "/front": scenes.BASE_FROM_CAMERA,
        "/rear": scenes.on_floor(0, 0, np.pi) @ scenes.BASE_FROM_CAMERA,
    }

    def pair(index, wander=0.0):
        base, stamp = scenes.round_the_room(index / 70, wander), scenes.START + index * SECOND // 10
        return {
            name: scenes.Frame(
                room.render(camera, base @ mount)[0],
                camera,
                stamp,
                base @ mount,
                base_from_camera=mount,
            )
            for name, mount in mounts.items()
        }

    with (
        running(node_command("vloc_mapper", map=path, features="sift", cameras="[front, rear]")),
        Robot() as robot,
    ):
        robot.connect(pair(0))
        for index in range(10):
            for name, frame in pair(index).items():
                robot.show(frame, name)
            robot.spin(0.1)
        robot.until(lambda: robot.status()["keyframes"] == "20")
    with relocalizer(path, cameras="[front, rear]", **{"rear.time_offset": 0.02}), Robot() as robot:
        poses = robot.listen(PoseWithCovarianceStamped, f"{NODE}/pose")
        robot.connect({name: unposed(frame) for name, frame in pair(0).items()}, NODE)
        for index, name, offset in ((3, "/front", 0), (4, "/rear", SECOND // 50)):
            frame = pair(index, 0.1)[name]
            robot.step(unposed(frame), name)
            fix = fix_of(robot, poses, frame.stamp + offset)
            assert_close(pose_of(fix), base_of(frame), 0.03, 0.5)
