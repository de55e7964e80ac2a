"""Speed beside hloc's networks, in one run. Every time is a mean over all frames, decoding and refusals included."""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import ros_vloc
from ros_vloc.evaluation.replay import replay
from ros_vloc.features.method import load_method
from ros_vloc.jobs.building import MapBuilder
from ros_vloc.sources.pose_lists import tum_line
from tools import drive, scenes, small_computer, stages
from tools.cases import CASES, DATA, HLOC, frames_of, localizer_of, map_frames
from tools.drift import drifted, error_after_alignment
from tools.processes import PROGRAMS, isolate, node_command, running
from tools.render import Renderer
from tools.robot import Robot
from tools.table import Table
from tools.test_assets import REFERENCE, SHARED
from tools.traffic import Replaying, Traffic

PARTS = ("cold", "mapping", "host", "interfaces", "drive", "drift")
EASY = (*CASES[:3], "husky")
#: Case of the map, frames, features, whether cold, and how many times faster than the peer.
QUERIES = [
    *((case, f"{case}/query", "superpoint", True, 70) for case in EASY),
    *(
        (case, f"{case}/query", "superpoint", True, 20)
        for case in ("lounge-far", "village", "campus")
    ),
    ("lounge", "desk/query", "superpoint", True, 20),
    ("desk", "lounge/query", "superpoint", True, 20),
    ("desk", "desk/video", "superpoint", False, 600),
    *((case, f"{case}/query", "aliked", True, 40) for case in EASY),
    ("desk", "desk/query", "sift", True, None),
]


def output_of(*command: object) -> str:
    return subprocess.run([*map(str, command)], capture_output=True, text=True, check=True).stdout


@dataclass
class Bench:
    folder: Path
    runtime: str
    peer_device: str
    table: Table
    rounds: int

    def peer(self, case: str) -> float:
        """Its milliseconds for a query. A shared machine's speed drifts, so it is asked each time."""
        script, models = SHARED / "tools" / "peer_time.py", REFERENCE / "valis" / "superglue_models"
        output = output_of(sys.executable, script, models, DATA / case, self.peer_device)
        return json.loads(output)["query_ms"]

    def map_of(self, case: str, features: str = "superpoint") -> Path:
        path = self.folder / f"{case}-{features}.db"
        if not path.exists():
            output_of(
                PROGRAMS / "vloc",
                "build",
                DATA / case / "map",
                path,
                "--features",
                features,
                "--runtime",
                self.runtime,
            )
        return path

    def localize(self, path: Path, source: Path, cold: bool = True) -> tuple[float, float]:
        """The command's own mean and 95th percentile, in milliseconds."""
        options = ["-o", self.folder / "command.txt", "--runtime", self.runtime, *["--cold"] * cold]
        summary = output_of(PROGRAMS / "vloc", "localize", path, source, *options)
        mean, slow = re.findall(r"([\d.]+) ms", summary)
        return float(mean), float(slow)

    def timed(self, path: Path, source: Path, cold: bool) -> tuple[np.ndarray, float, dict]:
        """Each frame's milliseconds, the mean of all threads' CPU time, and the poses' score."""
        written = self.folder / "poses.txt"
        with ros_vloc.Map(path) as map_, written.open("w") as poses:
            localizer, frames = ros_vloc.Localizer(map_, self.runtime), ros_vloc.open_source(source)
            localizer.prepare(next(iter(frames)).camera)
            seconds, start = [], time.process_time()
            for step in replay(localizer, frames, ros_vloc.LocalizationSettings(cold=cold)):
                seconds.append(step.seconds)
                if isinstance(step.result, ros_vloc.Fix):
                    print(tum_line(step.frame.stamp, step.result.map_from_camera), file=poses)
            cpu = 1000 * (time.process_time() - start) / len(seconds)
        score = output_of(sys.executable, SHARED / "tools" / "score.py", source, written)
        return 1000 * np.array(seconds), cpu, json.loads(score)

    def side_by_side(self) -> list[list[tuple[float, np.ndarray, float, dict]]]:
        """For each of the queries and each round, the peer's time and then what `timed` gives."""
        runs = [[] for _ in QUERIES]
        paths = [self.map_of(case, features) for case, _, features, *_ in QUERIES]
        seen = [frames.split("/")[0] for _, frames, *_ in QUERIES]
        for case in [*dict.fromkeys(seen)] * self.rounds:
            peer = self.peer(case)
            for index, (_, frames, _, cold, _) in enumerate(QUERIES):
                if seen[index] == case:
                    runs[index].append((peer, *self.timed(paths[index], DATA / frames, cold)))
        return runs

    def cold(self, plot: Path | None) -> None:
        times = "peer, ms", "ms", "95th percentile", "CPU, ms", "times faster", "target"
        self.table.start("query", "features", *times, "right", "5 cm, 5°", "wrong", "median, cm")
        bars, ratios, medians = {}, [], []
        for (case, frames, features, cold, target), runs in zip(
            QUERIES, self.side_by_side(), strict=True
        ):
            seen, (peers, times, cpus, scores) = frames.split("/")[0], zip(*runs, strict=True)
            each, cpu, score = np.concatenate(times), np.mean(cpus), scores[-1]
            peer, mean, own = np.mean(peers), each.mean(), seen == case
            title = (case if cold else "desk/video, tracking") if own else f"{seen} in {case}'s map"
            ours = (f"{x:.{int(x < 20)}f}" for x in (mean, np.percentile(each, 95), cpu))
            speed = [f"{peer:.0f}", *ours, f"{peer / mean:.0f}"]
            wrong, near = score["wrong" if own else "fixes"], score["within_5cm_5deg"]
            accuracy = [f"{score['right']} of {score['frames']}", near, wrong, score["median_cm"]]
            needed = (
                0 if not (own and target and case in CASES[:3]) else HLOC[case][0] if cold else 285
            )
            self.table.row(
                [
                    title,
                    features,
                    *speed,
                    target or "",
                    *(accuracy if own else ["", "", wrong, ""]),
                ],
                not wrong and peer / mean >= (target or 0) and near >= needed,
            )
            if features == "superpoint":
                bars[title] = peer, mean
                ratios += [peer / mean] * (title in EASY)
                medians += [score["median_cm"] / HLOC[case][1]] if title in CASES[:3] else []
        faster, error = (float(np.exp(np.mean(np.log(each)))) for each in (ratios, medians))
        self.table.row(
            ["geometric mean of the first four", *[""] * 5, f"{faster:.0f}", 100, *[""] * 4],
            faster >= 100,
        )
        self.table.row(
            ["median error over hloc's, first three", *[""] * 6, 0.8, *[""] * 3, f"{error:.2f}"],
            error <= 0.8,
        )
        if plot:
            draw(bars, plot)

    def mapping(self) -> None:
        self.table.start(
            "mapping", "ms a frame", "peer's query over that", "target", "MB", "share of hloc's"
        )
        method, shares = load_method("superpoint", self.runtime), []
        for case in CASES[:3]:
            source = ros_vloc.open_source(
                DATA / case / "map", ros_vloc.Request(wants_poses=True, wants_depth=True)
            )
            path, settings = self.folder / "timed.db", ros_vloc.MappingSettings(overwrite=True)
            peers, seconds = [], []
            for index in range(1 + self.rounds):  # the first run loads the engine
                peers += [self.peer(case)] if index else []
                start = time.perf_counter()
                with MapBuilder(path, settings=settings, runtime=method) as builder:
                    builder.add_all(source)
                    builder.finish()
                seconds.append(time.perf_counter() - start)
            each, size = 1000 * np.mean(seconds[1:]) / len(source), path.stat().st_size / 1e6
            peer = np.mean(peers)
            cells = [
                case,
                f"{each:.0f}",
                f"{peer / each:.0f}",
                50,
                f"{size:.1f}",
                f"{size / HLOC[case][2]:.0%}",
            ]
            self.table.row(cells, peer / each >= 50)
            shares.append(size / HLOC[case][2])
        self.table.row(
            ["mean", "", "", "17%", "", f"{np.mean(shares):.0%}"], np.mean(shares) <= 1 / 6
        )

    def host(self) -> None:
        """A GPU's plan on CPU tensors. The time to launch each of torch's operations is not known."""
        self.table.start("a cold VGA fix on desk, as a GPU would do it", "mean", "target")
        runtime, frames = Replaying(), frames_of("desk")[::4]
        method = load_method("superpoint", runtime)
        localizer = ros_vloc.Localizer(ros_vloc.Map(self.map_of("desk")), method)
        runtime.forget()
        for frame in frames:  # brings the keyframes to the device
            localizer.cold(frame)
        runtime.replay()
        start = time.perf_counter()
        with Traffic() as traffic:
            for frame in frames:
                localizer.cold(frame)
        left = 1000 * (time.perf_counter() - start - traffic.seconds) / len(frames)
        self.table.row(["ms outside torch", f"{left:.1f}", 4], left <= 4)
        for name, count in traffic.counts.items():
            self.table.row([name, f"{count / len(frames):.1f}", ""])

    def interfaces(self) -> None:
        self.table.start("cold query on desk through", "ms", "over the command line's")
        path, source = self.map_of("desk"), DATA / "desk" / "query"
        command = self.localize(path, source)[0]
        self.table.row(["the command line", command, ""])
        steps = ros_vloc.localize(
            path, source, ros_vloc.LocalizationSettings(cold=True), runtime=self.runtime
        )
        ends = [time.perf_counter() for _ in steps]
        times = {"Python": 1000 * float(np.mean(np.diff(ends)))}
        frames = [replace(frame, map_from_camera=None) for frame in frames_of("desk")]
        with (
            running(node_command("vloc_relocalizer", map=path, cold=True, runtime=self.runtime)),
            Robot(compressed=True) as robot,
        ):
            robot.connect({"": frames[0]}, "/vloc_relocalizer")
            for frame in frames:
                robot.step(frame, seconds=0.05)
            robot.until(lambda: robot.status()["frames"] == str(len(frames)))
            times["the node, from arrival to publishing"] = float(robot.status()["mean ms"])
        for name, mean in times.items():
            self.table.row(
                [name, f"{mean:.1f}", f"{mean / command - 1:+.0%}"], mean <= 1.15 * command
            )
        program = (
            "import sys, ros_vloc; steps = ros_vloc.localize(*sys.argv[1:3], runtime=sys.argv[3]); "
            "print(type(next(steps)[1]).__name__)"
        )
        start = time.perf_counter()
        fixed = (
            output_of(sys.executable, "-c", program, path, source, self.runtime).strip() == "Fix"
        )
        self.table.row(
            [
                "a new process, to its first fix and exit",
                f"{1000 * (time.perf_counter() - start):.0f}",
                "",
            ],
            fixed and time.perf_counter() - start < 3,
        )

    def drive(self) -> None:
        self.table.start("a rendered drive at 30 Hz, VGA, through the nodes", "measured", "target")
        renderer, path = Renderer(scenes.room()), self.folder / "room.db"
        lap = [
            replace(frame, read_depth=None)
            for frame in scenes.film(renderer, stages.laps(600), drive.RATE)
        ]
        output_of(PROGRAMS / "vloc", "prepare", "--runtime", self.runtime)
        with running(node_command("vloc_mapper", map=path, runtime=self.runtime)), Robot() as robot:
            robot.connect({"": lap[0]})
            start = time.monotonic()
            for index, frame in enumerate(lap):
                robot.spin(start + index / drive.RATE - time.monotonic())
                robot.show(frame)
            robot.spin(1.2)
            judged = sum(
                int(count)
                for name, count in robot.status().items()
                if name.startswith(("frames", "keyframes"))
            )
        self.table.row(
            [
                "frames that the mapper had dealt with a second after the last",
                f"{judged} of {len(lap)}",
                "all",
            ],
            judged == len(lap),
        )
        frames = drive.film_drive(renderer)
        result = drive.drive(path, frames, in_real_time=True)
        errors = result.errors()
        near, worst = (
            np.mean(np.all(errors < (0.05, 2), axis=1)),
            errors[np.isfinite(errors[:, 0]), 0].max(),
        )
        prompt = np.mean(np.delete(result.delays, drive.BLACKOUT) < 0.05)
        self.table.row(["map -> base within 5 cm and 2°", f"{near:.1%}", "95%"], near >= 0.95)
        self.table.row(["worst error", f"{100 * worst:.1f} cm", "50 cm"], worst < 0.5)
        self.table.row(
            [
                "largest correction in one step while tracking",
                f"{100 * result.corrections.max():.1f} cm",
                "2 cm",
            ],
            result.corrections.max() <= 0.02,
        )
        self.table.row(
            ["frames outside the blackout with a visual pose within 50 ms", f"{prompt:.1%}", "95%"],
            prompt >= 0.95,
        )
        self.table.rows(small_computer.rows(path, frames))

    def drift(self) -> None:
        self.table.start(
            "median error after alignment, cm",
            "clean poses",
            "2% drift and a 10 cm jump, five seeds",
            "median ratio",
            "target",
        )
        for case in CASES[:3]:
            clean, errors = (
                error_after_alignment(localizer_of(self.map_of(case)), frames_of(case)),
                [],
            )
            for seed in range(5):
                try:
                    path = map_frames(
                        drifted(frames_of(case, "map"), seed),
                        self.folder / "drifted.db",
                        "superpoint",
                    )
                    errors.append(error_after_alignment(localizer_of(path), frames_of(case)))
                except ros_vloc.VlocError:
                    errors.append(np.inf)
            ratio = np.median(errors) / clean
            self.table.row(
                [
                    case,
                    f"{100 * clean:.2f}",
                    ", ".join(f"{100 * e:.2f}" for e in errors),
                    f"{ratio:.2f}",
                    2,
                ],
                ratio <= 2,
            )


def draw(bars: dict[str, tuple[float, float]], path: Path) -> None:
    axes = (figure := Figure(figsize=(8, 3.8), layout="constrained")).subplots()
    rows, (peer, ours) = np.arange(len(bars)), np.transpose(list(bars.values()))
    axes.barh(rows - 0.2, peer, 0.38, color="#b6bdc9", label="hloc's networks")
    labels = [f"{b:.1f} ms, {a / b:.0f} times faster" for a, b in bars.values()]
    axes.bar_label(
        axes.barh(rows + 0.2, ours, 0.38, color="#1a9850", label="ros_vloc"),
        labels,
        padding=4,
        fontsize=9,
    )
    axes.set(
        xscale="log",
        xlim=(1, None),
        xlabel="milliseconds a frame",
        yticks=rows,
        yticklabels=list(bars),
    )
    axes.invert_yaxis()
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=100)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtime", default="cpu")
    parser.add_argument("--peer-device", default="cpu")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--plot", type=Path, help="save a chart of the cold queries here")
    parser.add_argument("--maps", type=Path, help="a folder in which to keep the maps")
    parser.add_argument("--rounds", type=int, default=3, help="of the peer and then ros_vloc")
    options = parser.parse_args()
    os.environ.setdefault("VLOC_QUICK", "wait")  # as after `vloc prepare`
    isolate()
    print(
        re.search(r"(?:model name|Hardware|CPU part)\s*: (.*)", Path("/proc/cpuinfo").read_text())[
            1
        ]
    )
    print(
        f"ros_vloc under {load_method('superpoint', options.runtime).runtime}; the peer on {options.peer_device}"
    )
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(
            options.maps or Path(folder),
            options.runtime,
            options.peer_device,
            Table(),
            options.rounds,
        )
        for part in options.only:
            bench.cold(options.plot) if part == "cold" else getattr(bench, part)()
    return bench.table.failures


if __name__ == "__main__":
    sys.exit(main())
