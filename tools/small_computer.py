"""The relocaliser node where the CPU is short: what it uses while lost, and how it drives on little."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ros_vloc.features.pattern import dead_leaves
from ros_vloc.geometry.frame import SECOND, Frame
from tools import drive, trials
from tools.processes import node_command, running
from tools.robot import Robot

#: Seconds. They are enough to hold more than one new search of the view.
SETTLING, WATCHED = 4, 40
SHARES = {"a third": 1 / 3, "a sixth": 1 / 6}


def rows(map_path: Path, frames: list[Frame]) -> Iterator[tuple[list[object], bool]]:
    share = share_while_lost(map_path, frames[0])
    yield ["share of a core while lost before one view", f"{share:.0%}", "25%"], share < 0.25
    for name, part in SHARES.items():
        yield from _on_part_of_a_core(map_path, frames[: drive.KIDNAPPING], name, part)


def _on_part_of_a_core(
    map_path: Path, frames: list[Frame], name: str, share: float
) -> Iterator[tuple[list[object], bool]]:
    result = drive.drive(map_path, frames, in_real_time=True, share=share)
    errors = result.errors()[:, 0]
    right, wrong = np.mean(errors < 0.5), np.count_nonzero(np.isfinite(errors) & (errors >= 0.5))
    yield (
        [f"on {name} of a core: frames with a right map -> base", f"{right:.0%}", "90%"],
        right >= 0.9,
    )
    yield ["and with a wrong one", wrong, 0], not wrong
    # Searching, tracking, and in the blackout coasting and lost, before tracking again.
    yield (
        ["its states, over one blackout", " ".join(result.states), "at most 5"],
        len(result.states) <= 5,
    )


def share_while_lost(map_path: Path, like: Frame) -> float:
    """At camera rate, before an unmapped view that changes only by its noise."""
    view = replace(like, image=dead_leaves(*like.camera.size, 77), map_from_camera=None)
    pictures = itertools.cycle(trials.applied(trials.exposed(1), [view] * 10))
    command, used = node_command("vloc_relocalizer", map=map_path, use_sim_time=True), []
    with running(command) as node, Robot() as robot:
        robot.connect({"": view})
        start = time.monotonic()
        for index in range((SETTLING + WATCHED) * drive.RATE):
            robot.spin(start + index / drive.RATE - time.monotonic())
            robot.show(replace(next(pictures), stamp=view.stamp + index * SECOND // drive.RATE))
            used.append(_cpu_seconds(node.pid))
    return (used[-1] - used[SETTLING * drive.RATE]) / WATCHED


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
