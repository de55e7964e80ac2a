"""Topics for RViz and Foxglove. Nothing is computed for one that has no subscriber."""

from __future__ import annotations

import array
import math
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from geometry_msgs.msg import PoseArray, PoseStamped
from nav_msgs.msg import Path
from rclpy.node import Node
from sensor_msgs.msg import Image, PointCloud2, PointField

from ros_vloc.evaluation.drawing import draw_matches
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import BODY_FROM_OPTICAL, Pose
from ros_vloc.nodes.conversions import header, pose_message
from ros_vloc.nodes.inputs import LATCHED
from ros_vloc.nodes.topics import advertise
from ros_vloc.relocalization.result import Fix, Result
from ros_vloc.store.reader import Map

MAX_LANDMARKS, MAX_KEYFRAMES, MAX_PATH = 200_000, 5000, 1000
PATH_SPACING = 0.1
#: A picture that overflows Fast DDS's 512 kB of shared memory takes the pose before it along, which
#: is then seconds late.
MATCHES_PIXELS = 400 * 300


@dataclass(frozen=True)
class _Waypoint:
    stamp: int
    frame: str
    pose: Pose

    @cached_property
    def message(self) -> Any:
        """Made once: a long path's, made anew each second, would hold up TF."""
        return PoseStamped(header=header(self.stamp, self.frame), pose=pose_message(self.pose))


class Display:
    def __init__(self, node: Node, map_frame: str) -> None:
        self._frame = map_frame
        self._landmarks = advertise(node, PointCloud2, "~/landmarks", LATCHED)
        self._keyframes = advertise(node, PoseArray, "~/keyframes", LATCHED)
        self._path = advertise(node, Path, "~/path", 1)
        self._matches = advertise(node, Image, "~/matches", 1)
        self._trail: deque[_Waypoint] = deque(maxlen=MAX_PATH)
        #: How many subscribers each of the map's topics had when it was last looked at.
        self._audiences: dict[Any, int] = {}

    def reset(self) -> None:
        self._trail.clear()
        self._audiences.clear()

    def frame(self, frame: Frame, result: Result) -> None:
        if isinstance(result, Fix):
            pose = result.map_from_camera @ frame.base_from_camera.inverse()
            if not self._trail or self._trail[-1].pose.distance_to(pose)[0] > PATH_SPACING:
                self._trail.append(_Waypoint(frame.stamp, self._frame, pose))
        if self._matches.get_subscription_count():
            picture = draw_matches(frame.image, result)
            scale = min(1.0, math.sqrt(MATCHES_PIXELS / (picture.size / 3)))
            size = [max(1, int(side * scale)) for side in picture.shape[1::-1]]
            picture = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
            message = Image(
                header=header(frame.stamp, self._frame), encoding="bgr8", step=picture.strides[0]
            )
            message.height, message.width = picture.shape[:2]
            message.data = array.array("B", picture.tobytes())
            self._matches.publish(message)

    def update(self, map_: Map, now: int) -> None:
        head = header(now, self._frame)
        if self._has_newcomer(self._landmarks):
            points = map_.points(MAX_LANDMARKS).astype("<f4")
            fields = [
                PointField(name=name, offset=4 * i, datatype=PointField.FLOAT32, count=1)
                for i, name in enumerate("xyz")
            ]
            cloud = PointCloud2(
                header=head, height=1, width=len(points), fields=fields, is_dense=True
            )
            cloud.point_step, cloud.row_step, cloud.data = (
                12,
                points.nbytes,
                array.array("B", points.tobytes()),
            )
            self._landmarks.publish(cloud)
        if self._has_newcomer(self._keyframes):
            # Arrows point along x, and a camera looks along z.
            chosen = np.arange(0, len(map_), -(-len(map_) // MAX_KEYFRAMES))
            poses = [
                pose_message(map_.pose(index) @ BODY_FROM_OPTICAL.inverse()) for index in chosen
            ]
            self._keyframes.publish(PoseArray(header=head, poses=poses))
        if self._path.get_subscription_count():
            trail = [waypoint.message for waypoint in list(self._trail)]
            self._path.publish(Path(header=head, poses=trail))

    def _has_newcomer(self, publisher: Any) -> bool:
        before, self._audiences[publisher] = (
            self._audiences.get(publisher, 0),
            publisher.get_subscription_count(),
        )
        return self._audiences[publisher] > before
