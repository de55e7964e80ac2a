"""Every command and both nodes, on generated inputs of the usual size and of ten times that."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import DEVNULL
from typing import TypeVar

from ros_vloc.cache import cache_folder
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.sources.encoding import tf_message
from ros_vloc.sources.open import open_source
from ros_vloc.sources.source import Request
from tools.processes import Cost, cost_so_far, isolate, node_command, running, vloc
from tools.robot import Robot
from tools.table import Table
from tools.workloads import Workloads

T = TypeVar("T")
TIMES = 10
#: How many times the work and the memory may be. A recording is streamed, so its length is to cost
#: next to no memory.
MOST_WORK, MOST_MEMORY, MOST_MEMORY_STREAMING = 13.0, 3.0, 1.2
#: Less work than this many seconds is too little to take a ratio to.
LEAST_WORK = 0.2
IDLE_SECONDS, MOST_IDLE = 3.0, 0.02
ODOMETRY_RATE = 100

#: What grows, and the commands. {name} is that workload at the row's size, {name:1} at the usual one.
COMMANDS = {
    "place": (
        "build {hall} new.db",
        "build {photos} new.db",
        "finish draft.db",
        "extend {hall_map} {hall_again} -o new.db",
        "merge {hall_map} {other_hall_map} -o new.db",
        "localize {hall_map} {hall_again:1} -o poses.txt",
        "remove {hall_map} --region 3 -9 -9 5 9 9 -o new.db",
        "transform {hall_map} --pose 1 2 3 -o new.db",
        "train {hall_map} -o new.db",
        "info {hall_map}",
        "view {hall_map}",
        "export {hall_map} -o map.ply",
        "export {hall_map} -o map.txt",
        "export {hall_map} -o colmap",
        "doctor --map {hall_map}",
    ),
    "visits": ("build {laps} new.db",),
    "recording": (
        "localize {office_map:1} {drive} -o poses.txt",
        "evaluate {office_map:1} {drive} -o report --every 5",
        "compare {office_map:1} {drive} -o report --every 10 --methods vlad nearest-sift",
        "remove {office_map:1} --unseen-in {drive} -o new.db",
        "grid {office_map:1} {drive} --sensor scan -o grid.yaml",
        "grid {office_map:1} {drive} --sensor depth -o grid.yaml",
        "transform {office_map:1} --gps {drive} -o new.db",
        "doctor {drive}",
    ),
    "list": (
        "transform {office_map:1} --trajectory {poses} -o new.db",
        "transform {office_map:1} --points {points} -o new.db",
    ),
    "area": ("transform {office_map:1} --grid {site_plan}/grid.yaml -o new.db",),
    "pixels": ("build {sharp_drive} new.db", "localize {sharp_map} {sharp_drive} -o poses.txt"),
}


@dataclass(frozen=True)
class _Named:
    """A workload in a command's text."""

    make: Callable[[int], Path]
    times: int

    def __format__(self, fixed: str) -> str:
        return str(self.make(int(fixed or self.times)))


def warm(run: Callable[..., T], *arguments: object) -> T:
    """Run again if the first run had to build engines or compile loops, which a machine does once."""
    before = set(cache_folder().rglob("*"))
    result = run(*arguments)
    return result if set(cache_folder().rglob("*")) <= before else run(*arguments)


def run_command(text: str, workloads: Workloads, times: int) -> Cost:
    names = {name: _Named(getattr(workloads, name), times) for name in dir(workloads)}
    command, *arguments = [word.format_map(names) for word in text.split()]
    with tempfile.TemporaryDirectory() as folder:
        if command == "finish":  # which uses its draft up
            shutil.copy(workloads.hall_draft(times), Path(folder, "draft.db"))
        return vloc(command, *arguments, folder=folder)[1]


def _frames(bag: Path, posed: bool) -> Iterator[Frame]:
    return iter(open_source(bag, Request(wants_poses=posed)))


def _idle_shares(robot: Robot, process: int, last: Frame) -> list[float]:
    """Of a core, once the images have stopped: with no message at all, and with odometry."""
    shares = []
    for moving in (False, True):
        robot.spin(0.3)
        before = cost_so_far(process)
        for index in range(1, round(IDLE_SECONDS * ODOMETRY_RATE)):
            if moving:
                stamp = last.stamp + index * SECOND // ODOMETRY_RATE
                robot.send("/tf", tf_message(stamp, "odom", "base_link", last.odom_from_base))
            robot.spin(1 / ODOMETRY_RATE)
        shares.append((cost_so_far(process).seconds - before.seconds) / IDLE_SECONDS)
    return shares


def run_relocalizer(workloads: Workloads, times: int) -> tuple[Cost, list[float]]:
    command = node_command("vloc_relocalizer", map=workloads.office_map(), use_sim_time=True)
    frames = list(_frames(workloads.drive(times), posed=False))
    with running(command, DEVNULL) as node, Robot() as robot:
        robot.connect({"": frames[0]}, "/vloc_relocalizer")
        start = cost_so_far(node.pid).seconds
        for frame in frames:
            robot.step(frame)
        cost = replace(cost_so_far(node.pid), start=start)
        return cost, _idle_shares(robot, node.pid, frames[-1]) if times == 1 else []


def run_mapper(workloads: Workloads, times: int) -> tuple[Cost, list[float]]:
    frames = list(_frames(workloads.drive(times), posed=True))
    with (
        tempfile.TemporaryDirectory() as folder,
        running(
            node_command("vloc_mapper", map=f"{folder}/map.db", use_sim_time=True), DEVNULL
        ) as node,
        Robot() as robot,
    ):
        robot.connect({"": frames[0]})
        start = cost_so_far(node.pid).seconds
        for count, frame in enumerate(frames, start=1):
            robot.show(frame)
            robot.spin(0.01)
            if count % 60 == 0:  # or its queue would overflow
                robot.until(lambda count=count: robot.mapped() == count)
        idle = _idle_shares(robot, node.pid, frames[-1]) if times == 1 else []
        start += IDLE_SECONDS * sum(idle)
        if not (reply := robot.call("/vloc_mapper/save")).success:
            raise RuntimeError(reply.message)
        return replace(cost_so_far(node.pid), start=start), idle


def report(table: Table, name: str, grows: str, costs: Sequence[Cost], streams: bool) -> None:
    small, large = costs
    work = (large.seconds - large.start) / max(small.seconds - small.start, LEAST_WORK)
    memory = large.megabytes / small.megabytes
    table.row(
        [
            name,
            grows,
            *(f"{x:.1f}" for x in (small.start, small.seconds, large.seconds, work)),
            round(small.megabytes),
            round(large.megabytes),
            f"{memory:.2f}",
        ],
        work <= MOST_WORK and memory <= (MOST_MEMORY_STREAMING if streams else MOST_MEMORY),
    )


def measure(workloads: Workloads, wanted: Callable[[str], bool]) -> int:
    table, idle = Table(), {}
    table.start(
        *("command", "ten times the", "start, s", "usual, s", "large, s", "times the work"),
        *("usual, MB", "large, MB", "times the memory"),
    )
    for grows, commands in COMMANDS.items():
        for text in commands:
            if wanted(f"{grows} {text}"):
                costs = [warm(run_command, text, workloads, times) for times in (1, TIMES)]
                name = text.replace(":1", "").replace("{", "").replace("}", "")
                report(table, f"`{name}`", grows, costs, streams=grows == "recording")
    for name, run in (("vloc_relocalizer", run_relocalizer), ("vloc_mapper", run_mapper)):
        if wanted(f"nodes {name}"):
            (small, idle[name]), (large, _) = (warm(run, workloads, times) for times in (1, TIMES))
            report(table, f"`{name}`, CPU", "recording", (small, large), run is run_relocalizer)
    if idle:
        table.start("share of a core with no images", "no messages", f"{ODOMETRY_RATE} Hz odometry")
    for name, shares in idle.items():
        table.row([f"`{name}`", *(f"{share:.1%}" for share in shares)], shares[0] <= MOST_IDLE)
    return table.failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        default=[""],
        metavar="TEXT",
        help=f"Rows that hold any of these: a command, nodes, or one of {', '.join(COMMANDS)}.",
    )
    parser.add_argument("--keep", type=Path, help="A folder that keeps the inputs for another run.")
    options = parser.parse_args()
    os.environ.setdefault("VLOC_QUICK", "wait")
    isolate()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (options.keep or Path(scratch)).absolute()).mkdir(parents=True, exist_ok=True)
        return measure(Workloads(folder), lambda row: any(text in row for text in options.only))


if __name__ == "__main__":
    sys.exit(main())
