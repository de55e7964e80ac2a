"""Stamps, frame names and poses out of ROS messages, whether rclpy or rosbags made them."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose

#: The topics below an image's on which it is sent compressed.
TRANSPORTS = ("compressed", "ffmpeg", "foxglove")


def header_of(message: Any) -> Any:
    """Foxglove's messages have a header's fields, but no header."""
    if hasattr(message, "header"):
        return message.header
    return SimpleNamespace(stamp=message.timestamp, frame_id=message.frame_id)


def stamp_of(message: Any) -> int:
    stamp = header_of(message).stamp
    return int(stamp.sec) * SECOND + int(stamp.nanosec)


def frame_name(name: str) -> str:
    """ROS 1 allowed a leading slash."""
    return name.strip().lstrip("/")


def without_transport(topic: str) -> str:
    """The image topic that a compressed one stands for."""
    base, _, last = topic.rpartition("/")
    return base if last in TRANSPORTS and base else topic


def pose_of(message: Any) -> Pose:
    """From TransformStamped, PoseStamped, PoseWithCovarianceStamped or Odometry."""
    if hasattr(message, "transform"):
        map_, turn = message.transform.translation, message.transform.rotation
    else:
        pose = getattr(message.pose, "pose", message.pose)
        map_, turn = pose.position, pose.orientation
    try:
        return Pose.from_values([map_.x, map_.y, map_.z, turn.x, turn.y, turn.z, turn.w])
    except ValueError as error:
        raise VlocError(
            f"a pose in {message.header.frame_id[:80]!r} is invalid: {error}"
        ) from error
