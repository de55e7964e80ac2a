"""Running the real nodes, on a network that no robot shares."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

PROGRAMS = Path(sys.executable).parent


@cache
def _claim_domain() -> tuple[int, socket.socket]:
    """A domain that no other test or benchmark here holds, and the claim, which ends with the process."""
    claim = socket.socket(socket.AF_UNIX)
    # Or results would depend on when a background build of the quick extractor ends.
    os.environ.setdefault("VLOC_QUICK", "off")
    # Domains above 101 collide with the system's ephemeral ports, and robots mostly use low ones.
    for offset in range(39):
        domain = 60 + (os.getpid() + offset) % 39
        with suppress(OSError):
            claim.bind(f"\0ros_vloc-domain-{domain}")
            return domain, claim
    raise RuntimeError("every private ROS domain is taken")


def isolate() -> None:
    """Give this process and its children a domain of their own, on this machine only."""
    # Started in the background, this process ignores Ctrl-C, and its children would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["ROS_DOMAIN_ID"] = str(_claim_domain()[0])
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    for name in (
        "ROS_STATIC_PEERS",
        "ROS_DISCOVERY_SERVER",
        "FASTRTPS_DEFAULT_PROFILES_FILE",
        "FASTDDS_DEFAULT_PROFILES_FILE",
        "CYCLONEDDS_URI",
    ):
        os.environ.pop(name, None)


def node_command(program: str, *remaps: str, **parameters: object) -> list[str]:
    arguments = [part for remap in remaps for part in ("-r", remap)]
    arguments += [part for name, value in parameters.items() for part in ("-p", f"{name}:={value}")]
    return [str(PROGRAMS / program), "--ros-args", *arguments]


@contextmanager
def running(
    command: Sequence[str], output: IO[str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """A process that gets Ctrl-C when the block ends, and is waited for."""
    process = subprocess.Popen(command, stdout=output, stderr=output, stdin=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(300)
        finally:
            process.kill()
