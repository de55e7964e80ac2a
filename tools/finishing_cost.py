"""The time and peak memory of finishing, extending and merging a map of so many made-up keyframes."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from ros_vloc.jobs.building import MapBuilder
from ros_vloc.jobs.finishing import finish_map
from ros_vloc.store.reader import MapFile
from ros_vloc.store.records import Header
from ros_vloc.store.writer import MapWriter
from tools.made_up_keyframes import KIND, MadeUpKeyframes, weaving

#: This gives each keyframe about 680 keypoints.
DENSITY = 148
EXTENDED_BY, MERGED_WITH = 10, 40


def driven_again(count: int, length: int) -> MadeUpKeyframes:
    """A stretch from the middle of the way, a little to one side."""
    aside = np.array([0.1, 0.2, 0, 0, 0, 0])
    bases = [base.moved(aside) for base in weaving(count // 2 + length)[-length:]]
    return MadeUpKeyframes(bases, bases, density=DENSITY)


def leave_unfinished(keyframes: MadeUpKeyframes, path: Path) -> None:
    with MapWriter(path) as writer:
        last = len(keyframes) - 1
        writer.start(
            Header(KIND.name, KIND.weights_hash, "map"), map(keyframes.__getitem__, range(last))
        )
        writer.add(keyframes[last])  # so that the draft is kept


def extend(base: str, output: str) -> None:
    """As `vloc extend`, which would want pictures."""
    with MapFile(base) as map_:
        keyframes = driven_again(len(map_), EXTENDED_BY)
    with MapBuilder(output, extend=base) as builder:
        for keyframe in keyframes:
            builder.add_keyframe(keyframe)
        print(builder.finish())


def measure(title: str, *arguments: object) -> None:
    """In a process of its own, whose peak is not that of making the keyframes."""
    start = time.monotonic()
    with subprocess.Popen([sys.executable, *map(str, arguments)]) as job:
        _, status, usage = os.wait4(job.pid, 0)
    if status:
        sys.exit(f"{title} failed")
    seconds, busy = time.monotonic() - start, usage.ru_utime + usage.ru_stime
    print(f"{title}: {usage.ru_maxrss / 1024:.0f} MB, {seconds:.1f} s, {busy:.1f} CPU-seconds")
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="+", type=int)
    parser.add_argument("--maps", type=Path, help="a folder in which to keep the finished maps")
    options = parser.parse_args()
    for count in options.counts:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            path, other = (options.maps or folder) / f"map{count}.db", folder / "other.db"
            leave_unfinished(MadeUpKeyframes(weaving(count), weaving(count), density=DENSITY), path)
            measure(f"finishing {count}", "-m", "ros_vloc", "finish", path)
            program = "import sys, tools.finishing_cost as cost; cost.extend(*sys.argv[1:])"
            measure(f"extending by {EXTENDED_BY}", "-c", program, path, folder / "extended.db")
            leave_unfinished(driven_again(count, MERGED_WITH), other)
            finish_map(other)
            merge = "merge", path, other, "-o", folder / "merged.db"
            measure(f"merging with {MERGED_WITH}", "-m", "ros_vloc", *merge)


if __name__ == "__main__":
    main()
