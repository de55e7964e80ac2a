"""A stand-in robot on real DDS: it publishes frames, and keeps what the nodes answer."""

from __future__ import annotations

import importlib
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image
from std_srvs.srv import Trigger

from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.nodes.inputs import LATCHED
from ros_vloc.settings import FrameSettings
from ros_vloc.sources.encoding import messages_of, new, serialise, time_message
from ros_vloc.sources.messages import stamp_of

PATIENCE, RESEND = 180.0, 10.0


class Robot:
    def __init__(
        self, reliable: bool = True, compressed: bool = False, namespace: str = ""
    ) -> None:
        """In a namespace, its topics are there but for /clock."""
        self._context = rclpy.Context()
        rclpy.init(context=self._context)
        self.node = rclpy.create_node("robot", namespace=namespace, context=self._context)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._reliable, self._compressed, self._publishers = reliable, compressed, {}
        self._sensor_qos = QoSProfile(
            depth=30,
            reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
        )
        self._messages_heard = 0
        self._diagnostics = self.listen(DiagnosticArray, "diagnostics")
        self._handled: list[int] = []

    def __enter__(self) -> Robot:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown()
        self.node.destroy_node()
        rclpy.try_shutdown(context=self._context)

    def listen(
        self,
        kind: type,
        topic: str,
        qos: QoSProfile | int = 1000,
        keep: Callable[[Any], Any] = lambda message: message,
    ) -> list[Any]:
        heard: list[Any] = []

        def hear(message: Any) -> None:
            self._messages_heard += 1
            heard.append(keep(message))

        self.node.create_subscription(kind, topic, hear, qos)
        return heard

    def drain(self) -> None:
        """Take in all that has arrived."""
        count = -1
        while count != self._messages_heard:
            count = self._messages_heard
            for _ in range(2):  # the first may only finish the executor's last round
                self._executor.spin_once(0.002)

    def spin(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._executor.spin_once(left)

    def until(self, condition: Callable[[], Any], seconds: float = PATIENCE) -> Any:
        end = time.monotonic() + seconds
        while not (value := condition()):
            if time.monotonic() > end:
                raise TimeoutError(f"still waiting; the last diagnostics were {self.status()}")
            self._executor.spin_once(0.02)
        return value

    def status(self) -> dict[str, str]:
        if not self._diagnostics:
            return {}
        status = self._diagnostics[-1].status[0]
        return {"message": status.message, **{pair.key: pair.value for pair in status.values}}

    def call(self, service: str, request: Any = None, kind: Any = Trigger) -> Any:
        client = self.node.create_client(kind, service)
        self.until(client.service_is_ready)
        self.spin(0.2)  # the reply's channel is matched a moment after the request's
        reply = client.call_async(request or kind.Request())
        self.until(reply.done)
        return reply.result()

    def publisher(self, topic: str, message: Any) -> Any:
        if topic not in self._publishers:
            package, _, name = message.__msgtype__.split("/")
            kind = getattr(importlib.import_module(f"{package}.msg"), name)
            latched = QoSProfile(depth=10, durability=LATCHED.durability)
            qos = {"/tf_static": latched, "/tf": 100, "/clock": 10}.get(topic, self._sensor_qos)
            self._publishers[topic] = self.node.create_publisher(
                kind, topic if topic == "/clock" else topic.lstrip("/"), qos
            )
        return self._publishers[topic]

    def send(self, topic: str, message: Any) -> None:
        self.publisher(topic, message).publish(serialise(message))

    def messages(self, frame: Frame, prefix: str = "") -> list[tuple[str, Any]]:
        """With a prefix, the camera has topics and a TF frame of its own."""
        messages = [("/clock", new("rosgraph_msgs/Clock", time_message(frame.stamp)))]
        for topic, message in messages_of(
            frame, FrameSettings(), self._compressed, f"{prefix.strip('/')}optical"
        ):
            messages.append((topic if topic.startswith("/tf") else prefix + topic, message))
        return messages

    def connect(self, frames: Mapping[str, Frame], relocalizer: str = "") -> None:
        """Advertise what these cameras send, and wait until a node has fitted itself to it."""
        for prefix, frame in frames.items():
            # With a pose, so that /tf is advertised even if the first frame has none.
            for topic, message in self.messages(replace(frame, odom_from_base=Pose()), prefix):
                self.publisher(topic, message)
        if relocalizer:
            self._handled = self.listen(Image, f"{relocalizer}/matches", keep=stamp_of)
        self.until(self.status)
        for topic in ("/tf", "/tf_static"):
            self.until(self._publishers[topic].get_subscription_count)
        if relocalizer:
            self.until(lambda: self.node.count_publishers(f"{relocalizer}/matches"))
        for topic in [topic for topic in self._publishers if "image" in topic or "info" in topic]:
            self.until(lambda topic=topic: self._is_fitted(topic))
        for prefix, frame in frames.items():
            for topic, message in self.messages(frame, prefix):
                if topic == "/tf_static" or topic.endswith("camera_info"):
                    self.send(topic, message)
        self.spin(0.5)

    def _is_fitted(self, topic: str) -> bool:
        offered = [
            info.qos_profile.reliability
            for info in self.node.get_subscriptions_info_by_topic(topic.lstrip("/"))
        ]
        return (
            offered == [self._sensor_qos.reliability]
            and self._publishers[topic].get_subscription_count()
        )

    def show(self, frame: Frame, prefix: str = "") -> None:
        for topic, message in self.messages(frame, prefix):
            if topic != "/tf_static":
                self.send(topic, message)

    def step(self, frame: Frame, prefix: str = "", seconds: float = 0.0) -> None:
        """Show the relocaliser a frame and wait until it has dealt with it, so that no test races a clock."""
        start, count = time.monotonic(), len(self._handled)
        self.show(frame, prefix)
        resend = start + RESEND

        def is_handled() -> bool:
            nonlocal resend
            if not self._reliable and time.monotonic() > resend:  # it may have been dropped
                resend += RESEND
                self.show(frame, prefix)
            return len(self._handled) > count

        self.until(is_handled)
        self.drain()
        self.spin(start + seconds - time.monotonic())

    def mapped(self) -> int:
        """How many frames a mapper has dealt with, by its last diagnostics."""
        counts = self.status().items()
        return sum(int(count) for key, count in counts if key.startswith(("keyframes", "frames ")))
