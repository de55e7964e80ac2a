"""The real relocaliser on a drive, as a process over real DDS."""

from contextlib import ExitStack
from dataclasses import replace
from itertools import count

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from tf2_msgs.msg import TFMessage

from ros_vloc import Pose
from ros_vloc.geometry.frame import SECOND
from ros_vloc.jobs.editing import Edit, transform_map
from ros_vloc.sources.messages import pose_of, stamp_of
from support import assert_close
from support.launching import launched
from support.nodes import NODE, base_of, fix_of, relocalizer, with_odometry
from tools import drive, endurance, scenes
from tools.robot import Robot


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

        # The bag loops. Which frames get through is up to load, so the stream goes on until one does.
        looped = (replace(frames[2], stamp=frames[0].stamp + n * SECOND // 1000) for n in count())
        poses.clear()

        def has_looped():
            robot.show(next(looped))
            robot.spin(0.05)
            return poses and robot.status()["state"] == "tracking"

        robot.until(has_looped)
        assert step_and_hear(frames[2], expected=True) and fix_of(robot, poses, frames[2].stamp)

        for name, loads in (("absent.db", False), ("moved.db", True)):
            request = SetParameters.Request(
                parameters=[Parameter("map", value=str(tmp_path / name)).to_parameter_msg()]
            )
            robot.call(f"{NODE}/set_parameters", request, SetParameters)
            assert robot.call(f"{NODE}/load_map").success == loads
        assert not step_and_hear(replace(frames[3], image=black))
        robot.until(lambda: robot.status()["state"] == "searching")
        robot.step(frames[4])
        fix = fix_of(robot, poses, frames[4].stamp)
        assert_close(pose_of(fix), move @ base_of(small_lap[4]), 0.02, 0.3)


def test_tf_follows_a_fix_whose_image_overtook_its_odometry(small_map, small_lap):
    (frame,) = with_odometry(small_lap[:1])
    with relocalizer(small_map), Robot() as robot:
        heard = robot.listen(TFMessage, "/tf", keep=lambda message: message.transforms[0])
        robot.connect({"": frame}, NODE)
        robot.step(replace(frame, odom_from_base=None))
        robot.send("/tf", dict(robot.messages(frame))["/tf"])
        (transform, *_) = robot.until(lambda: [t for t in heard if t.child_frame_id == "odom"])
    assert_close(pose_of(transform) @ frame.odom_from_base, base_of(small_lap[0]), 0.02, 0.3)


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
