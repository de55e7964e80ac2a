"""The `cuda` runtime on a machine with no network: parity with fp32, accuracy and speed.

All that it needs beyond the usual scientific packages is in the file that `tools.gpu_kit` packs.
"""

from __future__ import annotations

import argparse
import logging
import os
import shutil
import sys
import tempfile
import time
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tools.table import Table

if TYPE_CHECKING:
    from ros_vloc.features.memory import Memory

KIT = Path(__file__).parent.parent / ".gpu-kit" / "kit.zip"
CASE = "desk"
TARGET_MS, HOST_TARGET_MS, MOST_SECONDS = 5, 4, 480


class Watch:
    """Counts and times the downloads, each of which waits for the device."""

    def __init__(self, memory: Memory) -> None:
        self._get, self.runs, self.seconds = memory.get, 0, 0.0
        memory.get = self

    def __call__(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        start = time.perf_counter()
        found = self._get(*arrays)
        self.runs, self.seconds = self.runs + 1, self.seconds + time.perf_counter() - start
        return found


def check(folder: Path, rehearsed_frames: int | None, table: Table) -> None:
    """The package is imported only here, once the kit's wheels are on the path."""
    from ros_vloc import Localizer, Map, Request, open_source
    from ros_vloc.features.device_memory import memory_at
    from ros_vloc.features.matcher import GPU_BATCH
    from ros_vloc.features.method import load_method
    from ros_vloc.runtime.cuda_device import CudaDevice
    from ros_vloc.runtime.cuda_runtime import CudaRuntime
    from ros_vloc.runtime.parity import agreement_with_torch
    from tools.cases import HLOC, Score
    from tools.stand_in_gpu import StandInGpu

    real = rehearsed_frames is None
    device = CudaDevice() if real else StandInGpu()
    watch, runtime = Watch(memory_at(device.place)), CudaRuntime(device)
    method = load_method("superpoint", runtime)

    table.start(f"on {device.name}", "agreement with fp32 on the CPU", "ms a run")
    matchers = [method.match.graph(batch=batch) for batch in (1, GPU_BATCH)]
    for graph in (method.extract.graph(640, 480), *matchers):
        network = runtime.load(graph)
        agreement, inputs = agreement_with_torch(graph, network), graph.sample(0)
        start, repeats = time.perf_counter(), 20 if real else 1
        for _ in range(repeats):
            network(inputs)
        each = 1000 * (time.perf_counter() - start) / repeats
        table.row([graph.name, f"{agreement:.1%}", f"{each:.2f}"], agreement > 0.95)

    source = open_source(folder / "query", Request(wants_poses=True))
    frames, times = list(islice(source, rehearsed_frames)), []
    localizer = Localizer(Map(folder / "map.db"), method)
    for frame in frames:  # compiles the kernels, and loads the engines and keyframes
        localizer.cold(replace(frame, map_from_camera=None))

    def timed(frame):
        start = time.perf_counter()
        result = localizer.cold(frame)
        times.append(1000 * (time.perf_counter() - start))
        return result

    watch.runs, watch.seconds = 0, 0.0
    score = Score.of(frames, timed)
    needed = int(0.9 * HLOC[CASE][0] * len(frames) / len(source))
    mean, host = np.mean(times), np.mean(times) - 1000 * watch.seconds / len(frames)
    table.start(f"cold fixes on {len(frames)} decoded frames of {CASE}", "measured", "target")
    table.row(["within 5 cm and 5°", score.within(0.05), needed], score.within(0.05) >= needed)
    table.row(["wrong", score.wrong, 0], not score.wrong)
    table.row(["ms, mean", f"{mean:.1f}", TARGET_MS], mean <= TARGET_MS if real else None)
    table.row(["ms, 95th percentile", f"{np.percentile(times, 95):.1f}", ""])
    table.row(
        ["ms on the host", f"{host:.1f}", HOST_TARGET_MS], host <= HOST_TARGET_MS if real else None
    )
    table.row(["synchronisations a frame", f"{watch.runs / len(frames):.1f}", ""])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearse",
        type=int,
        metavar="FRAMES",
        help="use a stand-in on the CPU, for so many frames",
    )
    frames = parser.parse_args().rehearse
    if not KIT.exists():
        sys.exit(f"{KIT} is missing: run `make gpu-kit` where there is a network, and bring it")
    logging.basicConfig(level=logging.WARNING)
    logging.getLogger("ros_vloc.runtime").setLevel(logging.INFO)
    start, table = time.monotonic(), Table()
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(KIT) as kit:
        kit.extractall(scratch)
        for wheel in Path(scratch, "wheels").iterdir():
            shutil.unpack_archive(wheel, f"{scratch}/packages", "zip")
        sys.path.append(f"{scratch}/packages")
        os.environ["VLOC_WEIGHTS"] = f"{scratch}/weights"
        os.environ.setdefault("VLOC_CACHE", f"{scratch}/cache")
        check(Path(scratch), frames, table)
    seconds = time.monotonic() - start
    in_time = seconds < MOST_SECONDS if frames is None else None
    table.row(["seconds for this check", round(seconds), MOST_SECONDS], in_time)
    return table.failures


if __name__ == "__main__":
    sys.exit(main())
