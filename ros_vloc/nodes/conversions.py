"""This package's values as rclpy messages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import (
    Point,
    PoseWithCovariance,
    Quaternion,
    Transform,
    TransformStamped,
    Vector3,
)
from geometry_msgs.msg import Pose as PoseMessage
from std_msgs.msg import Header

from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose


def header(stamp: int, frame: str) -> Any:
    return Header(stamp=Time(sec=stamp // SECOND % 2**31, nanosec=stamp % SECOND), frame_id=frame)


def vector(values: np.ndarray, kind: Any = Vector3) -> Any:
    return kind(**dict(zip("xyzw", map(float, values), strict=False)))


def pose_message(pose: Pose) -> Any:
    values = pose.values()
    return PoseMessage(
        position=vector(values[:3], Point), orientation=vector(values[3:], Quaternion)
    )


def pose_with_covariance(pose: Pose, covariance: np.ndarray) -> Any:
    return PoseWithCovariance(
        pose=pose_message(pose), covariance=((covariance + covariance.T) / 2).ravel()
    )


def transform_message(stamp: int, parent: str, child: str, parent_from_child: Pose) -> Any:
    values = parent_from_child.values()
    transform = Transform(translation=vector(values[:3]), rotation=vector(values[3:], Quaternion))
    return TransformStamped(header=header(stamp, parent), child_frame_id=child, transform=transform)


def diagnostics(
    node: Any, level: bytes, summary: str, problems: Sequence[str], values: Mapping[str, object]
) -> Any:
    """Any problem makes the status a warning at least, and shows in its message."""
    status = DiagnosticStatus(
        level=max(level, DiagnosticStatus.WARN) if problems else level,
        name=node.get_name(),
        hardware_id=node.get_fully_qualified_name(),
        message="; ".join([summary, *problems]),
        values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
    )
    return DiagnosticArray(header=header(node.get_clock().now().nanoseconds, ""), status=[status])
