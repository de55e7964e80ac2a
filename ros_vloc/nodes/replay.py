"""vloc_replay: plays any recording that `vloc` reads as image, camera_info, depth, TF and /clock."""

from __future__ import annotations

import importlib
import logging
import os
import time
from collections.abc import Mapping
from typing import Any

from rclpy.node import Node
from rclpy.qos import ReliabilityPolicy

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.nodes.inputs import LATCHED
from ros_vloc.nodes.parameters import declare, refuse_unknown
from ros_vloc.nodes.run import Worker, run
from ros_vloc.settings import CameraSettings, FrameSettings, ReplaySettings
from ros_vloc.sources.encoding import messages_of, new, serialise, time_message
from ros_vloc.sources.open import open_source
from ros_vloc.sources.source import Request

log = logging.getLogger(__name__)

NAME = "vloc_replay"
#: Seconds. A longer pause in the recording is cut to this.
LONGEST_PAUSE = 1.0
#: Seconds for listeners to fit their subscriptions before the first frame, and to finish the last.
SETTLE = 2.0
#: These name other machines, which are then reached whatever the discovery range.
_WAYS_OUT = ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER")
#: ROS keeps these topics out of namespaces.
_GLOBAL = ("/clock", "/tf", "/tf_static")


def require_isolation(environment: Mapping[str, str]) -> None:
    """Each release of ROS reads its own variable: Humble only the older, and Kilted only the newer."""
    is_old = environment.get("ROS_DISTRO") == "humble"
    name, value = (
        ("ROS_LOCALHOST_ONLY", "1") if is_old else ("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
    )
    remedies = [f"set {name}={value}"] if environment.get(name) != value else []
    remedies += [f"unset {name}" for name in _WAYS_OUT if environment.get(name)]
    if remedies:
        raise VlocError(
            "a replay must not reach a real robot: use replay.launch.xml, or give it a "
            f"ROS_DOMAIN_ID of its own and {' and '.join(remedies)}"
        )


class ReplayNode(Node):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        require_isolation(os.environ)
        super().__init__(NAME, **options)
        self._settings, self._frames = declare(self, ReplaySettings), declare(self, FrameSettings)
        camera, poses = declare(self, CameraSettings), self._settings.with_poses
        refuse_unknown(self)
        if not self._settings.source:
            raise VlocError("set the parameter `source` to a bag or a folder")
        topics = (self._settings.image,) if self._settings.image != "auto" else ()
        request = Request(
            topics, wants_poses=poses, wants_depth=poses, camera=camera, frames=self._frames
        )
        self._source = iter(open_source(self._settings.source, request))
        self._next: Frame | None = next(self._source)
        self._outlets: dict[str, Any] = {}
        for topic, message in self._messages(self._next):
            self._outlet(topic, message)
        self._due: float | None = None
        self._ended = False
        self._worker = Worker(self._step)

    def done(self) -> bool:
        self._worker.check()
        return self._ended

    def close(self) -> None:
        self._worker.stop()

    def _messages(self, frame: Frame) -> list[tuple[str, Any]]:
        return [
            ("/clock", new("rosgraph_msgs/Clock", time_message(frame.stamp))),
            *messages_of(frame, self._frames),
        ]

    def _outlet(self, topic: str, message: Any) -> Any:
        if topic not in self._outlets:
            package, _, name = message.__msgtype__.split("/")
            kind = getattr(importlib.import_module(f"{package}.msg"), name)
            self._outlets[topic] = self.create_publisher(
                kind,
                topic if topic in _GLOBAL else topic.lstrip("/"),
                LATCHED if topic == "/tf_static" else 30,
            )
        return self._outlets[topic]

    def _step(self) -> None:
        if self._due is None:
            # A node announces its diagnostics only once it is ready for frames, and subscribes
            # reliably only once it has found this publisher.
            listeners = self.get_subscriptions_info_by_topic("image")
            fitted = any(x.qos_profile.reliability == ReliabilityPolicy.RELIABLE for x in listeners)
            ready = fitted and self.get_publishers_info_by_topic("/diagnostics")
            self._due = time.monotonic() + SETTLE if ready else None
        wait = 0.05 if self._due is None or self._ended else self._due - time.monotonic()
        if wait > 0 or self._due is None:
            time.sleep(min(wait, 0.05))
        elif frame := self._next:
            for topic, message in self._messages(frame):
                self._outlet(topic, message).publish(serialise(message))
            self._next = next(self._source, None)
            pause = (
                (self._next.stamp - frame.stamp) / SECOND / self._settings.speed
                if self._next
                else 0
            )
            self._due += min(max(pause, 0), LONGEST_PAUSE) if self._next else SETTLE
        else:
            log.info("the recording has ended")
            self._ended = True


def main() -> None:
    run(NAME, ReplayNode)
