"""Large maps, long recordings and large frames: each command's time and memory beside the small case's."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.sources.encoding import record, write_bag
from tools import scenes, stages
from tools.cases import DATA, frames_of, map_frames
from tools.large_maps import surround
from tools.render import Renderer
from tools.table import Table
from tools.test_assets import SHARED

#: Keyframes, and how many times as long a query may take.
SIZES = {1_000: 1.3, 10_000: 1.3, 100_000: 2.0}
#: Runs the command, and prints its peak memory. A child's own rusage would count its parent's too.
MEASURED = (
    "import sys, ros_vloc.cli.main as m; status = m.main(); "
    "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]); sys.exit(status)"
)


def vloc(*arguments: object) -> tuple[str, float, float]:
    """The output, the seconds and the peak memory in MB."""
    start = time.perf_counter()
    output = subprocess.run(
        [sys.executable, "-c", MEASURED, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        check=True,
    ).stdout
    return output, time.perf_counter() - start, int(output.split()[-1]) / 1024


def large_maps(folder: Path, table: Table) -> None:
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
    for count in (0, *SIZES):
        path = surround(base, count, folder / "large.db", ("desk", "castle")) if count else base
        output, seconds, memory = vloc(
            "localize", path, query, "--cold", "-o", folder / "poses.txt"
        )
        score = json.loads(
            subprocess.check_output(
                [sys.executable, SHARED / "tools" / "score.py", query, folder / "poses.txt"]
            )
        )
        mean = float(re.findall(r"([\d.]+) ms", output)[0])
        alone, ready = alone or (mean, score["fixes"]), seconds - mean * score["frames"] / 1000
        passed = (
            mean <= SIZES.get(count, 1) * alone[0]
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


def through_rooms(count: int, wander: float) -> Iterator[Frame]:
    """A lap of 100 frames in each of so many different rooms."""
    for room in range(count):
        renderer = Renderer(scenes.shifted(scenes.room(room), 10 * room, 0))
        for frame in scenes.film(renderer, stages.laps(100, wander, shift=10 * room)):
            yield replace(frame, stamp=frame.stamp + room * 11 * SECOND, read_depth=None)


def commands(folder: Path, table: Table) -> None:
    timings: dict[str, list[tuple[float, float]]] = {}
    vloc("prepare")
    for rooms in (1, 10):
        (here := folder / f"{rooms}").mkdir()
        first, second, path, new = (
            here / "first",
            here / "second",
            here / "map.db",
            ("-o", here / "new.db", "--overwrite"),
        )
        for bag, wander in ((first, 0), (second, 0.2)):
            write_bag(bag, record(through_rooms(rooms, wander), compressed=True))
        for name, arguments in {
            "build": (first, path),
            "localize": (path, second, "-o", here / "poses.txt"),
            "evaluate": (path, second, "-o", here, "--mode", "tracking"),
            "info": (path,),
            "view": (path, "-o", here / "view.html"),
            "export": (path, "-o", here / "colmap"),
            "transform": (path, "--pose", 1, 2, 3, *new),
            "remove": (path, "--region", 3, -9, -9, 5, 9, 9, *new),
            "extend": (path, second, *new),
            "merge": (path, path, *new),
            "doctor": (second, "--map", path),
        }.items():
            timings.setdefault(name, []).append(vloc(name, *arguments)[1:])
    table.start("command", "100 frames: s", "MB", "1,000 frames: s", "MB", "times as long")
    for name, (small, large) in timings.items():
        table.row(
            [
                name,
                f"{small[0]:.1f}",
                round(small[1]),
                f"{large[0]:.1f}",
                round(large[1]),
                f"{large[0] / small[0]:.1f}",
            ],
            large[0] <= 12 * small[0],
        )


def large_frames(folder: Path, table: Table) -> None:
    camera = scenes.Camera(1920, 1080, 1400, 1400, 959.5, 539.5)
    there = list(
        scenes.film(
            Renderer(scenes.room()),
            [scenes.round_the_room(index / 600) for index in range(100)],
            camera=camera,
        )
    )
    frames = (
        replace(f, stamp=scenes.START + i * SECOND // 30, read_depth=None)
        for i, f in enumerate((there + there[::-1]) * 6)
    )
    write_bag(bag := folder / "1080p", record(frames))
    size = sum(file.stat().st_size for file in bag.iterdir()) / 1e9
    table.start(f"1,200 raw 1080p frames, {size:.1f} GB", "seconds", "ms a frame", "MB of memory")
    vloc("prepare", "--size", "1920x1080")
    for name, arguments in {
        "build": (bag, folder / "1080p.db"),
        "localize": (folder / "1080p.db", bag, "-o", folder / "poses.txt"),
    }.items():
        _, seconds, memory = vloc(name, *arguments)
        table.row([name, f"{seconds:.1f}", f"{seconds / 1.2:.1f}", round(memory)])


def main() -> int:
    parts = {"maps": large_maps, "commands": commands, "frames": large_frames}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    table = Table()
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), table)
    return table.failures


if __name__ == "__main__":
    sys.exit(main())
