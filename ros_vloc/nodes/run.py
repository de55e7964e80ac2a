"""Running a node as a program: logging, signals, and one short message for a user's mistake."""

from __future__ import annotations

import argparse
import gc
import json
import logging
import os
import signal
import sys
import textwrap
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.logging import get_logger
from rclpy.signals import SignalHandlerOptions
from rclpy.utilities import remove_ros_args

from ros_vloc.cache import cache_folder, is_writable
from ros_vloc.errors import VlocError
from ros_vloc.settings import PARAMETERS, described

#: This halves a worker's weight against the executor's.
WORKER_NICENESS = 3


class _RosHandler(logging.Handler):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._logger = get_logger(name)

    def emit(self, record: logging.LogRecord) -> None:
        # rclpy allows one severity for each line of source.
        if record.levelno >= logging.ERROR:
            self._logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self._logger.warning(self.format(record))
        else:
            self._logger.info(self.format(record))


def give_way() -> None:
    """Let the executor go before the calling thread on a core that is short: TF cannot wait."""
    with suppress(OSError):
        os.nice(WORKER_NICENESS)  # Linux applies both to this thread alone
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


class Worker:
    """A thread that repeats a step. If a step raises, the node stops: it must not seem alive."""

    def __init__(self, step: Callable[[], None]) -> None:
        self._step, self._stopping = step, threading.Event()
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def check(self) -> None:
        if self._error:
            raise self._error

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        give_way()
        try:
            while not self._stopping.is_set():
                self._step()
        except BaseException as error:
            self._error = error


def find_log_folder() -> None:
    """ROS will not start without a folder for its logs, which a read-only home denies it."""
    home = Path(os.environ.get("ROS_HOME") or "~/.ros")
    if not is_writable(Path(os.environ.get("ROS_LOG_DIR") or home / "log").expanduser()):
        os.environ["ROS_LOG_DIR"] = str(cache_folder() / "log")


def _read_command_line(name: str, description: str | None) -> None:
    """Answer --help, and refuse arguments that ROS would pass over in silence."""
    parameters = [
        textwrap.fill(
            f"  {field.name} (default {json.dumps(field.default)}): {described(field)}",
            width=79,
            subsequent_indent=" " * 6,
        )
        for kind in PARAMETERS[name]
        for field in fields(kind)
    ]
    parser = argparse.ArgumentParser(
        name,
        usage="%(prog)s --ros-args [-p NAME:=VALUE] [-r TOPIC:=TOPIC] [--params-file FILE] ...",
        description=description,
        epilog="\n".join(["parameters:", *parameters]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    if {"-h", "--help"} & {*sys.argv}:
        parser.parse_args(["--help"])
    try:
        parser.parse_args(remove_ros_args()[1:])
    except RuntimeError as error:  # rcl's, for a malformed rule or parameter file
        parser.error(str(error))


def run(name: str, create: Callable[[], Any], linger: float = 0.0) -> None:
    """Spin until a signal comes or the node is `done`, then `close` it. More signals do not cut that short.

    `linger` is how many seconds more it takes in what was already on its way.
    """
    _read_command_line(name, sys.modules[create.__module__].__doc__)
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    find_log_folder()
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    log = logging.getLogger("ros_vloc")
    log.addHandler(_RosHandler(name))
    log.setLevel(logging.INFO)
    # The executor and the worker take turns at the interpreter; the default 5 ms would show in latency.
    sys.setswitchinterval(0.001)
    try:
        node = create()
        gc.freeze()  # or each full collection would stall a frame to walk all that start-up made
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        # A timeout makes a new timer in every round, and a node's own wake it often enough.
        timeout = None if any(node.timers) else 0.1
        try:
            while not stopping.is_set() and not node.done():
                executor.spin_once(timeout_sec=timeout)
            end = time.monotonic() + linger
            while time.monotonic() < end:
                executor.spin_once(timeout_sec=0.1)
        finally:
            node.close()
            node.destroy_node()
    except VlocError as error:
        log.error("%s", error)
        sys.exit(1)
    finally:
        rclpy.try_shutdown()
