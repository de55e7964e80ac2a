"""Running the real commands and nodes, on a network that no robot shares, and what they cost."""

from __future__ import annotations

import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import IO

PROGRAMS = Path(sys.executable).parent
#: Runs `vloc`, and prints its peak memory. A child's own rusage would count its parent's too.
_MEASURED = (
    "import sys, ros_vloc.cli.main as m; status = m.main(); "
    "print(open('/proc/self/status').read(), file=sys.stderr); sys.exit(status)"
)


@dataclass(frozen=True)
class Cost:
    seconds: float
    #: At the peak.
    megabytes: float
    #: The seconds of those that went before any work: a command's imports, or a node's start.
    start: float = 0.0


def megabytes_in(status: str, field: str = "VmHWM") -> float:
    """From the text of a process's /proc/PID/status."""
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def cost_so_far(process: int) -> Cost:
    """In CPU-seconds."""
    folder = Path(f"/proc/{process}")
    ticks = (folder / "stat").read_text().rpartition(")")[2].split()[11:13]
    seconds = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return Cost(seconds, megabytes_in((folder / "status").read_text()))


def vloc(*arguments: object, folder: str | None = None) -> tuple[str, Cost]:
    """What the command prints when it is run in `folder`, and its cost. It must succeed."""
    command = [sys.executable, "-X", "importtime", "-c", _MEASURED, *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    seconds = time.perf_counter() - start
    if done.returncode:
        said = re.sub(r"import time:.*\n", "", done.stderr).partition("Name:\t")[0]
        raise RuntimeError(f"vloc {' '.join(command[5:])}: {done.stdout}{said}")
    imports = sum(map(int, re.findall(r"import time: +(\d+)", done.stderr))) / 1e6
    return done.stdout, Cost(seconds, megabytes_in(done.stderr), imports)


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
    command: Sequence[str], output: IO[str] | int | None = None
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
