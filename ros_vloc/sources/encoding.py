"""Frames back into ROS messages, for replays and for the bags that demos and tests write."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer

from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.settings import FrameSettings
from ros_vloc.sources.bag_files import message_types

OPTICAL_FRAME = "camera_optical_frame"


def new(kind: str, *fields: Any) -> Any:
    """A rosbags message of a type such as "std_msgs/Header", from its fields in order."""
    return message_types(ros1=False).types[kind.replace("/", "/msg/")](*fields)


def serialise(message: Any) -> bytes:
    return bytes(message_types(ros1=False).serialize_cdr(message, message.__msgtype__))


def time_message(stamp: int) -> Any:
    return new("builtin_interfaces/Time", *divmod(stamp, SECOND))


def header(stamp: int, frame: str) -> Any:
    return new("std_msgs/Header", time_message(stamp), frame)


def image_message(head: Any, pixels: np.ndarray, encoding: str) -> Any:
    data = np.ascontiguousarray(pixels).view(np.uint8).ravel()
    height, width = pixels.shape[:2]
    return new("sensor_msgs/Image", head, height, width, encoding, 0, len(data) // height, data)


def info_message(head: Any, camera: Camera) -> Any:
    matrix = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]], float)
    return new(
        "sensor_msgs/CameraInfo",
        *(head, camera.height, camera.width, camera.model, np.array(camera.distortion, float)),
        *(matrix.ravel(), np.eye(3).ravel(), np.c_[matrix, np.zeros(3)].ravel(), 0, 0),
        new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False),
    )


def tf_message(stamp: int, parent: str, child: str, parent_from_child: Pose) -> Any:
    values = parent_from_child.values()
    parts = new("geometry_msgs/Vector3", *values[:3]), new("geometry_msgs/Quaternion", *values[3:])
    transform = new(
        "geometry_msgs/TransformStamped",
        header(stamp, parent),
        child,
        new("geometry_msgs/Transform", *parts),
    )
    return new("tf2_msgs/TFMessage", [transform])


def messages_of(
    frame: Frame, frames: FrameSettings, compressed: bool = False, optical: str = OPTICAL_FRAME
) -> Iterator[tuple[str, Any]]:
    """The topics and messages that a robot would have sent for this frame, the image last."""
    head = header(frame.stamp, optical)
    # A rectified image is sent as a raw one, from a camera turned by the rectification.
    unturned = Pose(np.reshape(frame.camera.rectification or np.eye(3), (3, 3)).T)
    yield (
        "/tf_static",
        tf_message(frame.stamp, frames.base_frame, optical, frame.base_from_camera @ unturned),
    )
    if frame.odom_from_base:
        yield (
            "/tf",
            tf_message(frame.stamp, frames.odom_frame, frames.base_frame, frame.odom_from_base),
        )
    if frame.map_from_camera:
        child = frames.odom_frame if frame.odom_from_base else frames.base_frame
        map_from_child = (
            frame.map_from_camera @ (frame.odom_from_camera or frame.base_from_camera).inverse()
        )
        yield "/tf", tf_message(frame.stamp, frames.map_frame, child, map_from_child)
    yield "/camera_info", info_message(head, frame.camera)
    if frame.read_depth:
        depth = frame.read_depth()
        yield (
            "/depth",
            image_message(head, np.rint(depth * 1000 * (depth < 65)).astype("<u2"), "16UC1"),
        )
    if compressed:
        data = cv2.imencode(".jpg", frame.image, [cv2.IMWRITE_JPEG_QUALITY, 92])[1].ravel()
        yield (
            "/image/compressed",
            new("sensor_msgs/CompressedImage", head, "mono8; jpeg compressed mono8", data),
        )
    else:
        yield "/image", image_message(head, frame.image, "mono8")


def write_bag(path: Path, messages: Iterable[tuple[int, str, Any]], sqlite: bool = False) -> None:
    """A ROS 2 bag, in MCAP by default, of (time of receipt, topic, message)."""
    storage = StoragePlugin.SQLITE3 if sqlite else StoragePlugin.MCAP
    with Writer(path, version=8, storage_plugin=storage) as writer:
        connections = {}
        for stamp, topic, message in messages:
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, message.__msgtype__, typestore=message_types(ros1=False)
                )
            writer.write(connections[topic], stamp, serialise(message))


def record(frames: Iterable[Frame], compressed: bool = False) -> Iterator[tuple[int, str, Any]]:
    """What a recorder would have received of these frames."""
    for index, frame in enumerate(frames):
        for topic, message in messages_of(frame, FrameSettings(), compressed):
            if topic != "/tf_static" or index == 0:
                yield frame.stamp, topic, message
