"""A drive with a fault through the real node, on simulated time, so that load changes nothing."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage

from ros_vloc.nodes.conversions import header, pose_with_covariance
from ros_vloc.nodes.inputs import LATCHED
from ros_vloc.sources.encoding import new, tf_message, time_message
from ros_vloc.sources.messages import pose_of, stamp_of
from tools.drive import TOLERANCE
from tools.fault_outcomes import RECOVERY, Outcome, Tick
from tools.faults import Drive
from tools.processes import node_command, running
from tools.robot import Robot
from tools.sites import TICK

NODE = "/vloc_relocalizer"


def through_the_node(
    drive: Drive, folder: Path, features: str, log: IO[str] | None = None
) -> Outcome:
    several = len(drive.mounts) > 1
    parameters: dict[str, object] = {"cameras": f"[{', '.join(drive.mounts)}]"} if several else {}
    command = node_command(
        "vloc_relocalizer",
        map=drive.site.map_in(folder, features),
        use_sim_time=True,
        planar=drive.planar,
        odom_frame="odom" if drive.has_odometry else "''",
        **parameters,
    )
    ticks = [Tick() for _ in drive.ticks]
    with running(command, log), Robot() as robot:
        poses, seeds = (
            robot.listen(PoseWithCovarianceStamped, f"{NODE}/{name}")
            for name in ("pose", "initial_pose")
        )
        odometry, transforms = (
            robot.listen(Odometry, f"{NODE}/odometry"),
            robot.listen(TFMessage, "/tf"),
        )
        states = robot.listen(String, f"{NODE}/state", LATCHED, keep=lambda message: message.data)
        robot.connect({f"/{f.camera_name}" * several: f for f in drive.frames(0)}, NODE)
        if drive.hint:
            _hint(robot, drive)
        for index, tick in enumerate(ticks):
            robot.send("/clock", new("rosgraph_msgs/Clock", time_message(drive.stamp(index))))
            if odom_from_base := drive.odom_from_base(index):
                robot.send(
                    "/tf", tf_message(drive.stamp(index), "odom", "base_link", odom_from_base)
                )
            for frame in drive.frames(index):
                robot.step(frame, f"/{frame.camera_name}" * several)
            robot.spin(0.05)  # a chance for a broadcast
            if drive.ends and index >= drive.fault.stop + RECOVERY:
                with suppress(TimeoutError):  # the clock stands still, so waiting brings no frame
                    robot.until(lambda: states[-1:] == ["tracking"], 10)
            tick.state = "".join(states[-1:])
    for index, tick in enumerate(ticks):
        tick.resets = sum(_tick_of(drive, seed) <= index for seed in seeds)
    for message in poses:
        ticks[_tick_of(drive, message)].fixes.append(pose_of(message))
    for message in odometry:
        ticks[_tick_of(drive, message)].carried.append(pose_of(message))
    for transform in (t for message in transforms for t in message.transforms):
        if transform.header.frame_id == "map":
            index = _tick_of(drive, transform, TOLERANCE * drive.has_odometry)
            onward = drive.odom_from_base(index)
            ticks[index].carried.append(
                pose_of(transform) @ onward if onward else pose_of(transform)
            )
    return Outcome(drive, ticks)


def _tick_of(drive: Drive, message: Any, post_dating: int = 0) -> int:
    index = round((stamp_of(message) - post_dating - drive.stamp(0)) / TICK)
    return min(max(index, 0), len(drive.ticks) - 1)


def _hint(robot: Robot, drive: Drive) -> None:
    publisher = robot.node.create_publisher(PoseWithCovarianceStamped, "initialpose", 1)
    robot.until(publisher.get_subscription_count)
    pose = pose_with_covariance(drive.hint, np.eye(6))
    publisher.publish(PoseWithCovarianceStamped(header=header(drive.stamp(0), "map"), pose=pose))
    robot.spin(0.5)
