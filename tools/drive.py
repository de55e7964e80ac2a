"""A rendered robot drives a loop with drifting odometry, a five-second blackout and a kidnapping."""

from __future__ import annotations

import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from std_msgs.msg import String
from tf2_msgs.msg import TFMessage

from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.nodes.inputs import LATCHED
from ros_vloc.sources.messages import pose_of, stamp_of
from tools import scenes
from tools.processes import node_command, running
from tools.render import Renderer
from tools.robot import Robot
from tools.throttling import throttled

RATE, SECONDS, LAP_SECONDS = 30, 20, 20
BLACKOUT = range(5 * RATE, 10 * RATE)
KIDNAPPING = 14 * RATE
TOLERANCE = SECOND // 5


def film_drive(renderer: Renderer) -> list[Frame]:
    laps = np.arange(RATE * SECONDS) / (RATE * LAP_SECONDS)
    driven = [scenes.round_the_room(lap, 0.2) for lap in laps]
    carried = [scenes.round_the_room(lap + 0.4, 0.2) for lap in laps]
    # The wheels know nothing of being carried, and go on counting the motion that follows.
    felt = driven[:KIDNAPPING] + [
        driven[KIDNAPPING] @ carried[KIDNAPPING].inverse() @ pose for pose in carried[KIDNAPPING:]
    ]
    odometry = [scenes.on_floor(3, -2, 1) @ pose for pose in scenes.drifting(felt, 0.02)]
    frames = scenes.film(renderer, driven[:KIDNAPPING] + carried[KIDNAPPING:], RATE)
    return [
        replace(
            frame,
            image=frame.image * (index not in BLACKOUT),
            read_depth=None,
            odom_from_base=odometry[index],
        )
        for index, frame in enumerate(frames)
    ]


@dataclass(frozen=True)
class Drive:
    frames: list[Frame]
    #: By frame: map_from_base as TF gave it, or None; and seconds until its visual pose came.
    poses: list[Pose | None]
    delays: np.ndarray
    #: For each broadcast while tracking, how far it moved the base.
    corrections: np.ndarray
    states: list[str]
    odometry: list[Odometry]

    def errors(self) -> np.ndarray:
        """Metres and degrees, outside the blackout and the second after the kidnapping; infinite with no pose."""
        judged = [
            i
            for i in range(len(self.frames))
            if i not in BLACKOUT and not KIDNAPPING <= i < KIDNAPPING + RATE
        ]
        truths = [frame.map_from_camera @ frame.base_from_camera.inverse() for frame in self.frames]
        return np.array(
            [
                self.poses[i].distance_to(truths[i]) if self.poses[i] else (np.inf, np.inf)
                for i in judged
            ]
        )


def drive(map_path: Path, frames: list[Frame], in_real_time: bool, share: float = 0) -> Drive:
    """If not in real time, each frame waits for the node. A `share` holds that to so much of a core."""
    with (
        running(node_command("vloc_relocalizer", map=map_path, use_sim_time=True)) as node,
        Robot() as robot,
        ExitStack() as limits,
    ):
        arrivals = robot.listen(
            PoseWithCovarianceStamped,
            "/vloc_relocalizer/pose",
            keep=lambda m: (stamp_of(m), time.monotonic()),
        )
        states = robot.listen(
            String, "/vloc_relocalizer/state", LATCHED, keep=lambda message: message.data
        )
        odometry = robot.listen(Odometry, "/vloc_relocalizer/odometry")
        transforms = robot.listen(
            TFMessage, "/tf", keep=lambda message: (message.transforms[0], states[-1:])
        )
        robot.connect(
            {"": replace(frames[0], map_from_camera=None)},
            "" if in_real_time else "/vloc_relocalizer",
        )
        if share:
            limits.enter_context(throttled(node, share))
            robot.spin(0.3)  # for the throttle to start
        sent, start = [], time.monotonic()
        for index, frame in enumerate(replace(frame, map_from_camera=None) for frame in frames):
            if in_real_time:
                robot.spin(start + index / RATE - time.monotonic())
                sent.append(time.monotonic())
                robot.show(frame)
            else:
                sent.append(time.monotonic())
                robot.step(frame, seconds=1 / RATE)
        robot.spin(0.2)
    broadcasts = [
        (stamp_of(t) - TOLERANCE, pose_of(t), state)
        for t, state in transforms
        if (t.header.frame_id, t.child_frame_id) == ("map", "odom")
    ]
    stamps, poses, corrections = [frame.stamp for frame in frames], [], []
    for frame in frames:
        # A consumer can use a transform until its post-dated stamp has passed.
        usable = [
            pose for stamp, pose, _ in broadcasts if frame.stamp - TOLERANCE <= stamp <= frame.stamp
        ]
        poses.append(usable[-1] @ frame.odom_from_base if usable else None)
    for (before, old, was), (stamp, new, state) in zip(broadcasts, broadcasts[1:], strict=False):
        if was == state == ["tracking"] and stamp - before < TOLERANCE:
            base = frames[min(np.searchsorted(stamps, stamp), len(frames) - 1)].odom_from_base
            corrections.append((old @ base).distance_to(new @ base)[0])
    arrived = dict(arrivals)
    delays = np.array(
        [arrived.get(stamp, np.inf) - when for stamp, when in zip(stamps, sent, strict=True)]
    )
    return Drive(frames, poses, delays, np.array(corrections), states, odometry)
