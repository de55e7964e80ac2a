"""A node's callbacks, for a fraction of what rclpy's executor spends on each.

That gathers every entity of the node in Python, twice for each message, which costs more than all
that is then done with a transform. Here it runs only for what is rare: services and QoS events.
"""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any

from rclpy.exceptions import InvalidHandle
from rclpy.executors import SingleThreadedExecutor
from rclpy.impl.implementation_singleton import rclpy_implementation as rcl

from ros_vloc.geometry.frame import SECOND

LONGEST_WAIT = SECOND // 5
#: Seconds between the executor's rounds: for events, and while a slow service owes its reply.
EVENT_PERIOD, REPLY_PERIOD = 1.0, 0.05


class Spinner:
    """The callbacks of subscriptions and timers must be plain functions."""

    def __init__(self, node: Any) -> None:
        self._node, self._executor = node, SingleThreadedExecutor(context=node.context)
        self._executor.add_node(node)
        self._wait_set: Any = None
        self._counts = 0, 0, 0
        self._all_services = list(node.services)
        #: Those that can take a request, by their pointers, as of the executor's last round.
        self._services: dict[int, Any] = {}
        self._due = 0.0

    def spin_once(self) -> None:
        """Wait for `LONGEST_WAIT` at most, and run each callback that is ready."""
        if time.monotonic() >= self._due:
            self._run_executor()
        subscriptions, timers = list(self._node.subscriptions), list(self._node.timers)
        ready = self._wait(subscriptions, timers)
        called = [each for each in subscriptions if each.handle.pointer in ready]
        for timer in timers:
            if timer.handle.pointer in ready and timer.handle.is_timer_ready():
                timer.handle.call_timer()
                timer.callback()
        for subscription in called:
            if taken := _take(subscription):
                subscription.callback(taken[0])
        if not ready.isdisjoint(self._services):
            self._run_executor()

    def _run_executor(self) -> None:
        self._executor.spin_once(timeout_sec=0)
        free = filter(self._executor.can_execute, self._all_services)
        self._services = {service.handle.pointer: service.handle for service in free}
        owes = len(self._services) < len(self._all_services)
        self._due = time.monotonic() + (REPLY_PERIOD if owes else EVENT_PERIOD)

    def _wait(self, subscriptions: list[Any], timers: list[Any]) -> set[int]:
        """The pointers of those, and of the services, that are ready."""
        counts = len(subscriptions), len(timers), len(self._services)
        if counts != self._counts or self._wait_set is None:
            self._counts, context = counts, self._node.context.handle
            self._wait_set = rcl.WaitSet(counts[0], 0, counts[1], 0, counts[2], 0, context)
        wait_set = self._wait_set
        wait_set.clear_entities()
        for subscription in subscriptions:
            wait_set.add_subscription(subscription.handle)
        for timer in timers:
            wait_set.add_timer(timer.handle)
        for service in self._services.values():
            wait_set.add_service(service)
        wait_set.wait(LONGEST_WAIT)
        kinds = "subscription", "timer", "service"
        return {pointer for kind in kinds for pointer in wait_set.get_ready_entities(kind)}


def _take(subscription: Any) -> Any:
    with suppress(InvalidHandle), subscription.handle:  # an earlier callback may have ended it
        return subscription.handle.take_message(subscription.msg_type, subscription.raw)
    return None
