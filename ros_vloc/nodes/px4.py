"""Fixes as PX4's VehicleOdometry, for its uXRCE-DDS bridge."""

from __future__ import annotations

import logging
from collections import deque

import numpy as np
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose
from ros_vloc.nodes.topics import advertise
from ros_vloc.settings import PX4_MIN_RATE

log = logging.getLogger(__name__)

TOPIC = "fmu/in/vehicle_visual_odometry"
#: Forward-right-down from forward-left-up, for the body and for a map of unknown heading.
_FRD_FROM_FLU = Pose(np.diag([1.0, -1, -1]))
_NED_FROM_ENU = Pose(np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]]))
_UNKNOWN = np.full(3, np.nan, np.float32)


class Px4Output:
    def __init__(self, node: Node, north_aligned: bool) -> None:
        try:
            from px4_msgs.msg import VehicleOdometry
        except ImportError as error:
            raise VlocError(
                "the parameter `px4` needs px4_msgs, built for your PX4's version"
            ) from error
        self._node, self._kind = node, VehicleOdometry
        self._frame = (
            VehicleOdometry.POSE_FRAME_NED if north_aligned else VehicleOdometry.POSE_FRAME_FRD
        )
        self._world_from_map = _NED_FROM_ENU if north_aligned else _FRD_FROM_FLU
        qos = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
        self._publisher = advertise(node, VehicleOdometry, TOPIC, qos)
        self._stamps: deque[int] = deque(maxlen=11)
        if not north_aligned:
            log.info("PX4 gets the FRD frame, whose yaw it refuses while it fuses GNSS")

    def problems(self) -> list[str]:
        """PX4 passes over slow vision without a word, so the word must come from here."""
        gap = np.median(np.diff(self._stamps)) / SECOND if len(self._stamps) > 2 else 0.0
        if gap * PX4_MIN_RATE < 1:
            return []
        return [f"PX4 fuses only more than {PX4_MIN_RATE} fixes a second, and gets {1 / gap:.1f}"]

    def publish(self, stamp: int, map_from_base: Pose, covariance: np.ndarray, resets: int) -> None:
        self._stamps.append(stamp)
        values = (self._world_from_map @ map_from_base @ _FRD_FROM_FLU).values().astype(np.float32)
        world, body = self._world_from_map.rotation, map_from_base.rotation.T
        self._publisher.publish(
            self._kind(
                timestamp=max(stamp, self._node.get_clock().now().nanoseconds) // 1000,
                timestamp_sample=stamp // 1000,
                pose_frame=self._frame,
                position=values[:3],
                q=values[[6, 3, 4, 5]],
                velocity=_UNKNOWN,
                angular_velocity=_UNKNOWN,
                position_variance=np.diag(world @ covariance[:3, :3] @ world.T).astype(np.float32),
                orientation_variance=np.diag(body @ covariance[3:, 3:] @ body.T).astype(np.float32),
                velocity_variance=_UNKNOWN,
                reset_counter=resets % 256,
            )
        )
