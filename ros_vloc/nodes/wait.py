"""vloc_wait: exits once the robot has a place in the map, so that what needs one can start."""

from __future__ import annotations

import logging
from typing import Any

from rclpy.node import Node
from tf2_msgs.msg import TFMessage

from ros_vloc.errors import VlocError
from ros_vloc.nodes.parameters import declare, refuse_unknown
from ros_vloc.nodes.run import run
from ros_vloc.settings import FrameSettings
from ros_vloc.sources.messages import frame_name

log = logging.getLogger(__name__)

NAME = "vloc_wait"


class WaitNode(Node):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(NAME, **options)
        self._frames, self._placed = declare(self, FrameSettings), False
        refuse_unknown(self)
        # Relative, as under a namespaced Nav2.
        topic = self.create_subscription(TFMessage, "tf", self._tf, 100).topic_name
        log.info("waiting for a transform from %s on %s", self._frames.map_frame, topic)

    def done(self) -> bool:
        return self._placed

    def close(self) -> None:
        if not self._placed:
            raise VlocError("stopped before the robot had a place in the map")

    def _tf(self, message: Any) -> None:
        frames = self._frames
        self._placed |= any(
            frame_name(transform.header.frame_id) == frames.map_frame
            and (not frames.odom_frame or frame_name(transform.child_frame_id) == frames.odom_frame)
            for transform in message.transforms
        )


def main() -> None:
    run(NAME, WaitNode)
