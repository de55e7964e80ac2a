"""The time and peak memory of finishing a map of so many made-up keyframes."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from ros_vloc.store.records import Header
from ros_vloc.store.writer import MapWriter
from tools.made_up_keyframes import KIND, MadeUpKeyframes, weaving

#: This gives each keyframe about 680 keypoints.
DENSITY = 148


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="+", type=int)
    for count in parser.parse_args().counts:
        keyframes = MadeUpKeyframes(weaving(count), weaving(count), density=DENSITY)
        with tempfile.TemporaryDirectory() as folder:
            with MapWriter(Path(folder) / "map.db") as writer:
                header = Header(KIND.name, KIND.weights_hash, "map")
                writer.start(header, (keyframes[index] for index in range(count - 1)))
                writer.add(keyframes[count - 1])  # so that the draft is kept
            # In a process of its own, whose peak is not that of making the keyframes.
            with subprocess.Popen([sys.executable, "-m", "ros_vloc", "finish", writer.path]) as job:
                _, status, usage = os.wait4(job.pid, 0)
        if status:
            return 1
        seconds = usage.ru_utime + usage.ru_stime
        print(
            f"{count} keyframes: {usage.ru_maxrss / 1024:.0f} MB, {seconds:.0f} CPU-seconds",
            flush=True,
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
