"""Publishers and subscriptions that spare rclpy's executor, whose every round is slow Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile

try:
    from rclpy.event_handler import PublisherEventCallbacks
except ImportError:  # Humble
    from rclpy.qos_event import PublisherEventCallbacks  # type: ignore[no-redef]


def advertise(node: Node, kind: type, topic: str, qos: QoSProfile | int) -> Any:
    """Without the events that each round would wait on. A subscriber that cannot match warns anyway."""
    unwatched = PublisherEventCallbacks(use_default_callbacks=False)
    return node.create_publisher(kind, topic, qos, event_callbacks=unwatched)


def subscribe_in_batches(
    node: Node, kind: type, topic: str, callback: Callable[[list[Any]], None], qos: QoSProfile
) -> Any:
    """The callback gets all that has come.

    A round takes one message of each topic, so a busy topic would fall ever further behind.
    """

    def receive(first: Any) -> None:
        batch = [first]
        with subscription.handle:
            while len(batch) < qos.depth and (
                more := subscription.handle.take_message(kind, False)
            ):
                batch.append(more[0])
        callback(batch)

    subscription = node.create_subscription(kind, topic, receive, qos)
    return subscription
