"""A service whose work takes seconds, during which the node's timers and subscriptions must go on."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.node import Node
from rclpy.task import Future
from std_srvs.srv import Trigger

from ros_vloc.errors import VlocError
from ros_vloc.nodes.run import give_way


def slow_service(node: Node, name: str, work: Callable[[], str]) -> None:
    """`work` runs on a thread, one call at a time. The reply is its message, or its VlocError's."""

    async def answer(_request: Any, response: Any) -> Any:
        done: Future = Future(executor=node.executor)

        def run() -> None:
            give_way()
            try:
                done.set_result(work())
            except Exception as error:
                done.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        try:
            response.message, response.success = await done, True
        except VlocError as error:
            response.message = str(error)
        return response

    # In the node's default group, a callback that waits would hold up all the others.
    node.create_service(Trigger, name, answer, callback_group=MutuallyExclusiveCallbackGroup())
