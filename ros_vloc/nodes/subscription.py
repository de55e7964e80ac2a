"""A subscription that fits itself to whoever publishes.

A reliable subscriber hears nothing from a best-effort publisher, and a best-effort one loses many
large images that a reliable publisher would have sent again. So neither choice can be fixed.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from ros_vloc.nodes.topics import subscribe_in_batches
from ros_vloc.sources.messages import stamp_of
from ros_vloc.sources.video import VIDEO_TYPES

SILENCE = 2.0
_PUBLISHED = "has a publisher, but is silent"


@dataclass(frozen=True)
class _Offer:
    topic: str
    kind: type
    reliable: bool = False
    latched: bool = False
    depth: int = 1


class FittedSubscription:
    def __init__(
        self,
        node: Node,
        topic: str,
        kinds: Sequence[type],
        callback: Callable[[Any], None],
        depth: int,
        suffixes: Sequence[str] = (),
        caught_up: Callable[[], None] | None = None,
    ) -> None:
        """`suffixes` name the topics below this one that will do when it has no publisher.

        With `caught_up`, the callback gets all the messages that wait in one go, and then that is called.
        """
        self._node, self._callback, self._depth = node, callback, depth
        self._caught_up = caught_up
        self.name = node.resolve_topic_name(topic)
        self._topics = [self.name, *(f"{self.name}/{suffix}" for suffix in suffixes)]
        self._kinds = {
            f"{kind.__module__.split('.')[0]}/msg/{kind.__name__}": kind for kind in kinds
        }
        self._offer = _Offer(self.name, kinds[0], depth=depth)
        self._subscriptions = [self._subscribe(self._offer)]
        self._stamps: deque[int] = deque(maxlen=depth)
        self._found = "has no publisher"
        self.last_heard: float | None = None

    def refit(self) -> None:
        offer = self._best_offer() or self._offer
        # The old subscription overlaps the new by one round, so that no message falls between.
        overlap = offer != self._offer and offer.kind is self._offer.kind
        stale = (
            self._subscriptions
            if offer != self._offer and not overlap
            else self._subscriptions[:-1]
        )
        for subscription in stale:
            self._node.destroy_subscription(subscription)
        self._subscriptions = self._subscriptions[len(stale) :]
        if offer != self._offer:
            self._offer = offer
            self._subscriptions.append(self._subscribe(offer))

    def deepen(self, depth: int) -> None:
        """Queue this many messages from the next refit on."""
        if depth > self._depth:
            self._depth, self._stamps = depth, deque(self._stamps, depth)

    @property
    def is_settled(self) -> bool:
        return (
            self._found is _PUBLISHED
            and len(self._subscriptions) == 1
            and self._offer.depth == self._depth
        )

    def silence(self) -> str | None:
        """What is wrong, if no message has come lately."""
        if self.last_heard is None:
            return f"{self.name} {self._found}"
        quiet = time.monotonic() - self.last_heard
        return f"{self._offer.topic} has been silent for {quiet:.0f} s" if quiet > SILENCE else None

    def _best_offer(self) -> _Offer | None:
        self._found = "has no publisher"
        for topic in self._topics:
            everyone = self._node.get_publishers_info_by_topic(topic)
            if usable := [info for info in everyone if info.topic_type in self._kinds]:
                self._found = _PUBLISHED
                profiles = [info.qos_profile for info in usable]
                reliable = all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in profiles)
                latched = all(
                    qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in profiles
                )
                return _Offer(
                    topic,
                    self._kinds[usable[0].topic_type],
                    reliable,
                    reliable and latched,
                    self._depth,
                )
            if everyone:
                kind = everyone[0].topic_type
                self._found = (
                    f"is video that needs the package {kind.partition('/')[0]}; install it"
                    if kind in VIDEO_TYPES
                    else f"is of type {kind}, not {' or '.join(self._kinds)}"
                )
        return None

    def _subscribe(self, offer: _Offer) -> Any:
        qos = QoSProfile(
            depth=offer.depth,
            reliability=ReliabilityPolicy.RELIABLE
            if offer.reliable
            else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL
            if offer.latched
            else DurabilityPolicy.VOLATILE,
        )
        if self._caught_up:
            return subscribe_in_batches(self._node, offer.kind, offer.topic, self._receive_all, qos)
        return self._node.create_subscription(offer.kind, offer.topic, self._receive, qos)

    def _receive(self, message: Any) -> None:
        self.last_heard = time.monotonic()
        if len(self._subscriptions) == 1 or stamp_of(message) not in self._stamps:
            self._stamps.append(stamp_of(message))
            self._callback(message)

    def _receive_all(self, messages: list[Any]) -> None:
        assert self._caught_up
        for message in messages:
            self._receive(message)
        self._caught_up()
