"""What the relocaliser tells the robot: visual fixes, the map's transform and odometry."""

from __future__ import annotations

from typing import Any

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped, Twist, TwistWithCovariance
from nav_msgs.msg import Odometry
from rclpy.node import Node
from tf2_msgs.msg import TFMessage

from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.nodes.conversions import header, pose_with_covariance, transform_message, vector
from ros_vloc.nodes.gps import GpsOutput
from ros_vloc.nodes.inputs import LATCHED
from ros_vloc.nodes.px4 import Px4Output
from ros_vloc.nodes.topics import advertise
from ros_vloc.relocalization.result import Fix
from ros_vloc.settings import FrameSettings, RelocalizerSettings
from ros_vloc.tracking.correction import Belief
from ros_vloc.tracking.odometry import motion

#: The twist is a difference of poses, and its variance is not known; filters should not fuse it.
_UNKNOWN_TWIST = np.eye(6).ravel() * 1e3


class Outputs:
    def __init__(self, node: Node, settings: RelocalizerSettings, frames: FrameSettings) -> None:
        self._settings, self._frames = settings, frames
        self._pose = advertise(node, PoseWithCovarianceStamped, "~/pose", 10)
        self._latest = advertise(node, PoseWithCovarianceStamped, "~/latest_pose", LATCHED)
        self._initial = advertise(node, PoseWithCovarianceStamped, "~/initial_pose", 1)
        self._odometry = advertise(node, Odometry, "~/odometry", 10)
        self.gps = GpsOutput(node, frames.base_frame)
        self._tf = advertise(node, TFMessage, "/tf", 100) if settings.publish_tf else None
        self._px4 = Px4Output(node, settings.north_aligned) if settings.px4 else None
        self._filtered = advertise(node, Odometry, "~/filtered", 10) if settings.filtered else None
        self._seeded = self._last_fix_resets = self._last_fix = self._last_broadcast = -1
        self._last_filtered = 0
        self._previous: Belief | None = None

    def fix(self, frame: Frame, fix: Fix, resets: int) -> None:
        """A measurement by sight alone, at the instant of capture."""
        if resets == self._last_fix_resets and frame.stamp <= self._last_fix:
            return  # another camera has spoken for this instant, and consumers drop what is not newer
        self._last_fix, self._last_fix_resets = frame.stamp, resets
        map_from_base, covariance = fix.of_base(frame.base_from_camera)
        message = PoseWithCovarianceStamped(
            header=header(frame.stamp, self._frames.map_frame),
            pose=pose_with_covariance(map_from_base, covariance),
        )
        if self._px4:
            self._px4.publish(frame.stamp, map_from_base, covariance, resets)
        self._pose.publish(message)
        self._latest.publish(message)
        self.gps.publish(frame.stamp, map_from_base, covariance)
        if resets != self._seeded and self._initial.get_subscription_count():
            self._initial.publish(message)
            self._seeded = resets

    def broadcast(self, now: int, belief: Belief | None) -> None:
        """map -> odom; nothing if there is no belief."""
        if belief and not self._filtered:
            self._post_date(now, belief)

    def filtered(self, message: Any, estimate: Belief) -> None:
        """Pass on a filter's estimate, which this node's own has borne out."""
        assert self._filtered
        self._filtered.publish(message)
        self._last_filtered = estimate.stamp
        self._post_date(estimate.stamp, estimate)

    def problems(self) -> list[str]:
        problems = self._px4.problems() if self._px4 else []
        if self._filtered and self._last_fix - self._last_filtered > SECOND:
            problems.append("the filter is silent or contradicts the fixes, so it is not passed on")
        return problems

    def without_odometry(self, belief: Belief, root: str, base_from_root: Pose) -> None:
        """With no odom frame, the map is joined to the top of the robot's own tree."""
        self._transform(belief.stamp, root, belief.map_from_base @ base_from_root)
        self.odometry(belief)

    def _post_date(self, stamp: int, belief: Belief) -> None:
        if stamp != self._last_broadcast and (map_from_odom := belief.map_from_odom):
            self._last_broadcast = stamp
            ahead = round(self._settings.transform_tolerance * SECOND)
            self._transform(stamp + ahead, self._frames.odom_frame, map_from_odom)

    def _transform(self, stamp: int, child: str, map_from_child: Pose) -> None:
        if self._tf:
            self._tf.publish(
                TFMessage(
                    transforms=[
                        transform_message(stamp, self._frames.map_frame, child, map_from_child)
                    ]
                )
            )

    @property
    def is_odometry_wanted(self) -> bool:
        return bool(self._odometry.get_subscription_count())

    def odometry(self, belief: Belief) -> None:
        previous, self._previous = self._previous, belief
        if not self.is_odometry_wanted:
            return
        rates = np.zeros(6)
        if previous and 0 < belief.stamp - previous.stamp < SECOND:
            before, after = previous.map_from_base, belief.map_from_base
            if previous.odometry and belief.odometry:
                before, after = previous.odometry.path_from_base, belief.odometry.path_from_base
            rates = motion(before, after) * SECOND / (belief.stamp - previous.stamp)
        twist = Twist(linear=vector(rates[:3]), angular=vector(rates[3:]))
        self._odometry.publish(
            Odometry(
                header=header(belief.stamp, self._frames.map_frame),
                child_frame_id=self._frames.base_frame,
                pose=pose_with_covariance(belief.map_from_base, belief.covariance),
                twist=TwistWithCovariance(twist=twist, covariance=_UNKNOWN_TWIST),
            )
        )
