"""The real nodes, as processes, over real DDS."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, nullcontext
from dataclasses import replace

import numpy as np
import pytest
from geometry_msgs.msg import PoseArray, PoseWithCovarianceStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from nav_msgs.msg import Path
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from sensor_msgs.msg import PointCloud2
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from ros_vloc import Map, Pose, VlocError
from ros_vloc.geometry.frame import SECOND
from ros_vloc.jobs.editing import Edit, transform_map
from ros_vloc.nodes.replay import require_isolation
from ros_vloc.settings import PARAMETERS
from ros_vloc.sources.encoding import header, new
from ros_vloc.sources.messages import pose_of, stamp_of
from support import assert_close
from support.launching import launched
from tools import drive, endurance, scenes
from tools.cases import frames_of
from tools.processes import PROGRAMS, node_command, running
from tools.robot import PATIENCE, Robot

NODE = "/vloc_relocalizer"


def unposed(frame, **changes):
    return replace(frame, map_from_camera=None, read_depth=None, **changes)


def base_of(frame):
    return frame.map_from_camera @ frame.base_from_camera.inverse()


def relocalizer(map_path, **parameters):
    return running(node_command("vloc_relocalizer", map=map_path, use_sim_time=True, **parameters))


def changes(robot, transition):
    request = ChangeState.Request(transition=Transition(id=transition))
    return robot.call(f"{NODE}/change_state", request, ChangeState).success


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


def test_a_drive_with_drift_a_blackout_and_a_kidnapping(room, room_map):
    result = drive.drive(room_map, drive.film_drive(room), in_real_time=False)
    errors = result.errors()
    assert np.mean(np.all(errors < (0.05, 2), axis=1)) >= 0.95
    assert errors[np.isfinite(errors[:, 0]), 0].max() < 0.5
    assert len(result.corrections) > 100 and result.corrections.max() <= 0.02
    assert [state for state in result.states if state != "coasting"] == [
        "searching",
        "tracking",
        "tracking",
        "lost",
        "tracking",
    ]
    variances = {stamp_of(message): message.pose.covariance[0] for message in result.odometry}
    assert len(variances) > 500
    assert (
        variances[result.frames[drive.BLACKOUT[-1]].stamp]
        > 20 * variances[result.frames[drive.BLACKOUT[0]].stamp]
    )


def with_odometry(frames):
    return [
        unposed(frame, odom_from_base=scenes.on_floor(5, 5, 1) @ base_of(frame)) for frame in frames
    ]


def test_tf_waits_for_a_fix_stops_when_lost_and_survives_a_loop_and_a_new_map(
    small_map, small_lap, tmp_path
):
    frames, black = with_odometry(small_lap), np.zeros_like(small_lap[0].image)
    transform_map(Edit(small_map, tmp_path / "moved.db"), move := scenes.on_floor(10, 0, 0))
    with relocalizer(small_map, max_coast_time=0.6), Robot() as robot:
        heard, poses = (
            robot.listen(TFMessage, "/tf"),
            robot.listen(PoseWithCovarianceStamped, f"{NODE}/pose"),
        )

        def step_and_hear(frame, expected=False):
            def broadcasts():
                transforms = (t for message in heard for t in message.transforms)
                ours = [t for t in transforms if t.header.frame_id == "map"]
                return [t for t in ours if stamp_of(t) >= frame.stamp + SECOND // 5]

            heard.clear()
            robot.step(frame, seconds=0 if expected else 0.3)
            return robot.until(broadcasts) if expected else broadcasts()

        robot.connect({"": frames[0]}, NODE)
        assert not step_and_hear(replace(frames[0], image=black))
        (*_, transform) = step_and_hear(frames[1], expected=True)
        assert transform.child_frame_id == "odom"
        assert_close(
            pose_of(transform) @ frames[1].odom_from_base, base_of(small_lap[1]), 0.02, 0.3
        )
        for frame in frames[2:10]:
            robot.step(replace(frame, image=black))
        assert not step_and_hear(replace(frames[10], image=black))
        robot.until(
            lambda: (
                robot.status()["state"] == "lost"
                and "too few features" in robot.status()["message"]
            )
        )

        for frame in frames[:2]:  # the bag has looped
            robot.show(frame)
            robot.spin(0.05)
        assert step_and_hear(frames[2], expected=True) and stamp_of(poses[-1]) == frames[2].stamp

        for name, loads in (("absent.db", False), ("moved.db", True)):
            request = SetParameters.Request(
                parameters=[Parameter("map", value=str(tmp_path / name)).to_parameter_msg()]
            )
            robot.call(f"{NODE}/set_parameters", request, SetParameters)
            assert robot.call(f"{NODE}/load_map").success == loads
        assert not step_and_hear(replace(frames[3], image=black))
        robot.until(lambda: robot.status()["state"] == "searching")
        robot.step(frames[4])
        assert_close(pose_of(poses[-1]), move @ base_of(small_lap[4]), 0.02, 0.3)


def test_tf_follows_a_fix_whose_image_overtook_its_odometry(small_map, small_lap):
    (frame,) = with_odometry(small_lap[:1])
    with relocalizer(small_map), Robot() as robot:
        heard = robot.listen(TFMessage, "/tf", keep=lambda message: message.transforms[0])
        robot.connect({"": frame}, NODE)
        robot.step(replace(frame, odom_from_base=None))
        robot.send("/tf", dict(robot.messages(frame))["/tf"])
        (transform, *_) = robot.until(lambda: [t for t in heard if t.child_frame_id == "odom"])
    assert_close(pose_of(transform) @ frame.odom_from_base, base_of(small_lap[0]), 0.02, 0.3)


def test_lifecycle_on_demand_and_a_robot_with_no_odom_frame(small_map, small_lap):
    with relocalizer(small_map, autostart=False, on_demand=True, odom_frame="''"), Robot() as robot:
        heard, poses = (
            robot.listen(TFMessage, "/tf"),
            robot.listen(PoseWithCovarianceStamped, f"{NODE}/pose"),
        )
        clouds, keyframes, paths = (
            robot.listen(kind, f"{NODE}/{name}")
            for kind, name in ((PointCloud2, "landmarks"), (PoseArray, "keyframes"), (Path, "path"))
        )
        frames = iter(map(unposed, small_lap))
        robot.connect({"": next(frames)}, NODE)

        def is_ignored():
            count = len(poses)
            robot.show(next(frames))
            robot.spin(0.7)
            return len(poses) == count

        def change(transition):
            assert changes(robot, transition)

        change(Transition.TRANSITION_CONFIGURE)
        robot.until(lambda: "map" in robot.status())
        assert is_ignored()
        change(Transition.TRANSITION_ACTIVATE)
        robot.step(next(frames))
        assert len(poses) == 1 and heard[-1].transforms[0].child_frame_id == "base_link"
        assert_close(pose_of(heard[-1].transforms[0]), base_of(small_lap[2]), 0.02, 0.3)
        assert is_ignored() and robot.call(f"{NODE}/relocalize").success
        robot.step(next(frames))
        assert len(poses) == 2
        robot.until(lambda: clouds and keyframes and paths and paths[-1].poses)
        assert clouds[0].width == Map(small_map).landmark_count and len(keyframes[0].poses) == 12
        change(Transition.TRANSITION_DEACTIVATE)
        assert not robot.call(f"{NODE}/relocalize").success and is_ignored()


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
            assert stamp_of(poses[-1]) == frame.stamp + offset
            assert_close(pose_of(poses[-1]), base_of(frame), 0.03, 0.5)


def test_diagnostics_name_what_is_missing(small_map, small_lap):
    with running(node_command("vloc_relocalizer", map=small_map)), Robot() as robot:
        poses = robot.listen(PoseWithCovarianceStamped, f"{NODE}/pose")
        robot.until(lambda: "/image has no publisher" in robot.status().get("message", ""))
        frames = iter(range(10**6))

        def says(text, *topics, **info):
            def send_and_look():
                for topic, message in robot.messages(
                    unposed(small_lap[0], stamp=scenes.START + next(frames) * SECOND // 10)
                ):
                    if topic in topics:
                        robot.send(
                            topic, replace(message, **info) if topic == "/camera_info" else message
                        )
                robot.spin(0.1)
                return text in robot.status()["message"]

            return robot.until(send_and_look)

        assert says("no CameraInfo has come on /camera_info", "/image")
        assert says("CameraInfo is all zeros", "/image", "/camera_info", k=np.zeros(9))
        assert says("TF has no transform from base_link to optical", "/image", "/camera_info")
        assert says("s behind this node's clock", "/image")
        assert not poses
        assert says("/image has been silent")


def test_doctor_listens_to_live_topics(small_lap, vloc):
    stop = threading.Event()

    def broadcast():
        with Robot() as robot:
            for tick in range(10**6):
                for topic, message in robot.messages(
                    unposed(small_lap[0], stamp=scenes.START + tick * SECOND // 10)
                ):
                    robot.send(topic, message)
                if stop.wait(0.1):
                    return

    (thread := threading.Thread(target=broadcast)).start()
    try:
        assert "usable images" in vloc("doctor", "--features", "sift", "--live", "--use-sim-time")
        assert "choose with --image: /image" in vloc(
            "doctor", "--features", "sift", "--live", "--image", "/absent", status=1
        )
    finally:
        stop.set()
        thread.join()


def test_the_replay_launch_file_localises_a_bag(small_map, small_bag):
    with Robot() as robot:
        poses = robot.listen(PoseWithCovarianceStamped, f"{NODE}/pose")
        with launched(
            "replay", map=small_map, bag=small_bag, speed=0.3, domain=os.environ["ROS_DOMAIN_ID"]
        ):
            assert robot.until(lambda: len(poses) >= 6)


@pytest.mark.parametrize(
    ("program", "parameters", "cause"),
    [
        ("vloc_relocalizer", {"map": "/absent.db"}, "cannot open the map"),
        ("vloc_relocalizer", {"map": "x", "base_fram": "a"}, "unknown parameter base_fram"),
        ("vloc_mapper", {"map": "x", "pose_source": "gps"}, "must be one of tf, pose, odom"),
        ("vloc_relocalizer", {"map": "x", "px4": True, "max_rate": 2}, "PX4 fuses only more than"),
    ],
)
def test_a_mistake_stops_a_node_with_one_message(program, parameters, cause):
    done = subprocess.run(
        node_command(program, **parameters), capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 1 and cause in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("program", PARAMETERS)
def test_each_node_answers_help_with_its_parameters(program):
    done = subprocess.run([PROGRAMS / program, "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and "--ros-args" in done.stdout and "base_frame (" in done.stdout


@pytest.mark.parametrize(
    ("environment", "remedy"),
    [
        ("ROS_DISTRO=humble ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST", "set ROS_LOCALHOST_ONLY=1"),
        ("ROS_DISTRO=humble ROS_LOCALHOST_ONLY=1", None),
        ("ROS_DISTRO=kilted ROS_LOCALHOST_ONLY=1", "set ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST"),
        ("ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST ROS_STATIC_PEERS=", None),
        ("ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST ROS_STATIC_PEERS=x", "unset ROS_STATIC_PEERS"),
    ],
)
def test_the_replay_s_guard_asks_for_the_variable_that_this_release_reads(environment, remedy):
    with pytest.raises(VlocError, match=remedy) if remedy else nullcontext():
        require_isolation(dict(pair.split("=") for pair in environment.split()))


def relocalizer_whose_map_opens_after(statement, **parameters):
    program = (
        "import pathlib, time\nfrom ros_vloc.nodes import relocalizer\n"
        "opened = relocalizer.Map\n"
        f"def Map(path):\n    {statement}\n    return opened(path)\n"
        "relocalizer.Map = Map\nrelocalizer.main()"
    )
    return [sys.executable, "-c", program, *node_command("", **parameters)[1:]]


def test_an_unexpected_error_while_loading_is_named(small_map):
    command = relocalizer_whose_map_opens_after("raise KeyError('odd')", map=small_map)
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1 and f"cannot load {small_map}: KeyError('odd')" in done.stderr


def test_a_manager_is_answered_during_a_long_load_and_cannot_crash_the_node(
    small_map, small_lap, tmp_path, monkeypatch
):
    # Neither ROS's logs nor the cache can be written here.
    monkeypatch.setenv("HOME", "/proc/absent")
    for name in ("VLOC_CACHE", "XDG_CACHE_HOME", "ROS_HOME", "ROS_LOG_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    stall = f"while not pathlib.Path('{tmp_path}/go').exists(): time.sleep(0.05)"
    with running(relocalizer_whose_map_opens_after(stall, map=small_map, autostart=False)):
        monkeypatch.undo()
        with Robot() as robot:
            poses = robot.listen(PoseWithCovarianceStamped, f"{NODE}/pose")
            assert changes(robot, Transition.TRANSITION_CONFIGURE)
            assert changes(robot, Transition.TRANSITION_ACTIVATE)
            assert not changes(robot, Transition.TRANSITION_CONFIGURE)
            robot.until(lambda: "still loading" in robot.status().get("message", ""))
            (tmp_path / "go").touch()
            robot.until(lambda: "map" in robot.status())
            robot.connect({"": unposed(small_lap[0])}, NODE)
            robot.step(unposed(small_lap[0]))
            assert len(poses) == 1


def test_tf_goes_on_during_a_load_and_a_map_that_is_written_over_is_dropped(
    small_map, small_lap, tmp_path
):
    frames, stall = with_odometry(small_lap), tmp_path / "stall"
    transform_map(Edit(small_map, tmp_path / "moved.db"), move := scenes.on_floor(10, 0, 0))
    waiting = f"while pathlib.Path('{stall}').exists(): pathlib.Path('{stall}ed').touch(); time.sleep(0.05)"
    with (
        running(relocalizer_whose_map_opens_after(waiting, map=small_map, use_sim_time=True)),
        Robot() as robot,
    ):
        poses = robot.listen(PoseWithCovarianceStamped, f"{NODE}/pose")
        parents = robot.listen(TFMessage, "/tf", keep=lambda m: m.transforms[0].header.frame_id)
        robot.connect({"": frames[0]}, NODE)
        stall.touch()
        client = robot.node.create_client(Trigger, f"{NODE}/load_map")
        robot.until(client.service_is_ready)
        reply = client.call_async(Trigger.Request())
        robot.until((tmp_path / "stalled").exists)
        robot.step(frames[0])
        robot.until(lambda: "map" in parents and robot.status()["state"] == "tracking")
        assert not reply.done()
        stall.unlink()
        assert robot.until(reply.result).success

        shutil.copyfile(tmp_path / "moved.db", small_map)
        robot.show(frames[1])
        robot.until(
            lambda: "map" not in robot.status() and str(small_map) in robot.status()["message"]
        )
        assert len(poses) == 1 and robot.call(f"{NODE}/load_map").success
        robot.step(frames[2])
        assert_close(pose_of(poses[-1]), move @ base_of(small_lap[2]), 0.02, 0.3)


def test_two_robots_on_one_domain_do_not_mix(small_map, small_lap):
    frames, sides = with_odometry(small_lap), {"a": 1, "b": 8}
    with ExitStack() as stack:
        robots = {name: stack.enter_context(Robot(namespace=name)) for name in sides}
        for name in sides:
            stack.enter_context(
                launched("relocalizing", map=small_map, namespace=name, use_sim_time=True)
            )
        heard = {name: robot.listen(TFMessage, "tf") for name, robot in robots.items()}
        for name, robot in robots.items():
            robot.connect({"": frames[0]}, f"/{name}{NODE}")
        for name, robot in robots.items():
            # The same instant and the same frames' names, but each with odometry of its own.
            frame = replace(frames[sides[name]], stamp=frames[0].stamp, odom_from_base=Pose())
            robot.step(frame)
        for name, robot in robots.items():
            ours = robot.until(
                lambda name=name: [
                    t for m in heard[name] for t in m.transforms if t.header.frame_id == "map"
                ]
            )
            for transform in ours:
                assert_close(pose_of(transform), base_of(small_lap[sides[name]]), 0.02, 0.3)
        shared = {topic for topic, _ in robot.node.get_topic_names_and_types()}
    assert {topic for topic in shared if not topic.startswith(("/a/", "/b/"))} <= {
        "/clock",
        "/parameter_events",
        "/rosout",
    }


def test_bad_messages_do_not_disturb_the_good_frames(room, room_map):
    periods = endurance.endure(room_map, endurance.lap_with_odometry(room, 250), 250)
    assert min(share for share, _, _ in periods) > 0.95
