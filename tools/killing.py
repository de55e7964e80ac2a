"""Kills a mapping process at random moments, and checks what it left."""

from __future__ import annotations

import pickle
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ros_vloc.jobs.building import MapBuilder
from ros_vloc.jobs.finishing import finish_map
from ros_vloc.settings import MappingSettings
from ros_vloc.store.reader import Map, MapFile
from ros_vloc.store.writer import MapWriter
from tools import scenes
from tools.render import Renderer

FRAMES, FILM = 10, "frames.pickle"
SMALL = scenes.CAMERA.resized(320, 240)


@dataclass
class Outcome:
    lost: int = 0
    finishable: int = 0
    finished: int = 0


def _victim(path: Path) -> None:
    """Maps as the node does, and prints the count after each commit."""
    frames = pickle.loads(path.with_name(FILM).read_bytes())
    print(0, flush=True)
    with MapBuilder(path, settings=MappingSettings("sift")) as builder:
        for frame in frames:
            builder.add(frame)
            print(builder.keyframes, flush=True)
        builder.finish()


def _run(path: Path, seconds: float | None) -> tuple[int, float]:
    """The keyframes that the victim said it had committed, and how long it lived."""
    with subprocess.Popen(
        [sys.executable, "-m", "tools.killing", path],
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parent.parent,
    ) as process:
        process.stdout.readline()
        start = time.monotonic()
        if seconds is not None:
            time.sleep(seconds)
            process.kill()
        return max(map(int, [0, *process.stdout.read().split()])), time.monotonic() - start


def kill_trials(folder: Path, count: int, rng: np.random.Generator) -> Outcome:
    """The moments span creating the file, committing keyframes and finishing."""
    bases = [scenes.round_the_room(index / 60) for index in range(FRAMES)]
    frames = list(scenes.film(Renderer(scenes.room()), bases, camera=SMALL))
    (folder / FILM).write_bytes(pickle.dumps(frames))
    outcome, (_, whole) = Outcome(), _run(folder / "whole.db", None)
    for trial in range(count):
        path = folder / f"killed-{trial}.db"
        committed, _ = _run(path, rng.uniform(0, 0.8 * whole))
        if not path.exists():
            outcome.lost += committed
            continue
        with MapWriter(path) as writer:
            writer.resume()
        with MapFile(path) as draft:
            outcome.lost += max(0, committed - len(list(draft)))
        if committed >= 2:
            outcome.finishable += 1
            finish_map(path)
            with Map(path) as map_:
                outcome.finished += len(map_) >= committed and [*folder.glob(f"*{path.name}*")] == [
                    path
                ]
    return outcome


if __name__ == "__main__":
    _victim(Path(sys.argv[1]))
