"""A real case among up to 100,000 other keyframes, and a long bag of large frames."""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from ros_vloc.geometry.frame import SECOND
from ros_vloc.sources.encoding import record, write_bag
from tools import scenes
from tools.cases import DATA, frames_of, map_frames
from tools.large_maps import surround
from tools.processes import vloc
from tools.render import Renderer
from tools.table import Table
from tools.test_assets import SHARED

#: Keyframes, and how many times as long a query may take.
SIZES = {1_000: 1.3, 10_000: 1.3, 100_000: 2.0}


def large_maps(folder: Path, table: Table, sizes: list[int]) -> None:
    table.start(
        "keyframes round lounge",
        "ms a query",
        "over the case alone",
        "fixes",
        "wrong",
        "seconds to be ready",
        "MB of memory",
    )
    base, query, alone = (
        map_frames(frames_of("lounge", "map"), folder / "lounge.db", "superpoint"),
        DATA / "lounge" / "query",
        None,
    )
    vloc("prepare", base)
    for count in (0, *sizes):
        path = surround(base, count, folder / "large.db", ("desk", "castle")) if count else base
        output, cost = vloc("localize", path, query, "--cold", "-o", folder / "poses.txt")
        seconds, memory = cost.seconds, cost.megabytes
        score = json.loads(
            subprocess.check_output(
                [sys.executable, SHARED / "tools" / "score.py", query, folder / "poses.txt"]
            )
        )
        mean = float(re.findall(r"([\d.]+) ms", output)[0])
        alone, ready = alone or (mean, score["fixes"]), seconds - mean * score["frames"] / 1000
        passed = (
            mean <= next((most for size, most in SIZES.items() if count <= size), np.inf) * alone[0]
            and score["fixes"] >= 0.98 * alone[1]
            and not score["wrong"]
            and ready < 10
            and memory < 1500
        )
        table.row(
            [
                f"{count:,}" if count else "none",
                mean,
                f"{mean / alone[0]:.2f}",
                score["fixes"],
                score["wrong"],
                f"{ready:.1f}",
                round(memory),
            ],
            passed,
        )


def large_frames(folder: Path, table: Table, count: int) -> None:
    camera = scenes.Camera(1920, 1080, 1400, 1400, 959.5, 539.5)
    there = list(
        scenes.film(
            Renderer(scenes.room()),
            [scenes.round_the_room(index / 600) for index in range(min(count, 100))],
            camera=camera,
        )
    )
    frames = (
        replace(f, stamp=scenes.START + i * SECOND // 30, read_depth=None)
        for i, f in enumerate(islice(cycle(there + there[::-1]), count))
    )
    write_bag(bag := folder / "1080p", record(frames))
    size = sum(file.stat().st_size for file in bag.iterdir()) / 1e9
    table.start(
        f"{count:,} raw 1080p frames, {size:.1f} GB", "seconds", "ms a frame", "MB of memory"
    )
    vloc("prepare", "--size", "1920x1080")
    for name, arguments in {
        "build": (bag, folder / "1080p.db"),
        "localize": (folder / "1080p.db", bag, "-o", folder / "poses.txt"),
    }.items():
        cost = vloc(name, *arguments)[1]
        each = 1000 * cost.seconds / count
        table.row([name, f"{cost.seconds:.1f}", f"{each:.1f}", round(cost.megabytes)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keyframes", nargs="*", type=int, default=[*SIZES], help="Of each map.")
    parser.add_argument("--frames", type=int, default=1200, help="Of the bag; 0 for none.")
    options, table = parser.parse_args(), Table()
    os.environ.setdefault("VLOC_QUICK", "wait")
    for part, size in ((large_maps, options.keyframes), (large_frames, options.frames)):
        if size:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder), table, size)
    return table.failures


if __name__ == "__main__":
    sys.exit(main())
