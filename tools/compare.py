"""`vloc compare` on the four cases, and the papers' aims held against it."""

from __future__ import annotations

import sys
import tempfile
import time
from pathlib import Path

from ros_vloc.jobs.comparing import compare_methods
from ros_vloc.jobs.editing import Edit
from ros_vloc.jobs.training import train_map
from ros_vloc.research.comparison import table_of
from ros_vloc.settings import EvaluationSettings
from tools.cases import CASES, DATA, frames_of, map_frames
from tools.large_maps import surround
from tools.table import Table

LARGE = "lounge-far among 1,000 keyframes"
RANKINGS = ("vlad", "graph", "graph-diverse", "graph-blend", "asmk")


def main() -> int:
    results = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        maps = {
            case: map_frames(frames_of(case, "map"), folder / f"{case}.db", "superpoint")
            for case in CASES
        }
        maps[LARGE] = surround(maps["lounge-far"], 1000, folder / "large.db", ("desk", "castle"))
        for title, path in maps.items():
            case, start = title.split()[0], time.perf_counter()
            train_map(Edit(path, path), ("graph", "asmk") if title == LARGE else ())
            print(f"\n{title}, trained in {time.perf_counter() - start:.0f} s\n")
            settings = EvaluationSettings(up="y" if case.startswith("lounge") else "z")
            names = RANKINGS if title == LARGE else ()
            results[title] = compare_methods(path, DATA / case / "query", folder, names, settings)
            print(table_of(results[title]), flush=True)

    table = Table()
    table.start("aim", "case", "plain", "method", "change", "target")

    def row(aim: str, case: str, plain: float, method: float, target: float) -> None:
        cells = [
            aim,
            case,
            f"{plain:.3g}",
            f"{method:.3g}",
            f"{method / plain - 1:+.0%}",
            f"{target:+.0%}",
        ]
        table.row(cells, method <= (1 + target) * plain)

    for case in ("lounge-far", LARGE):
        misses = {
            name: e["frames"] * (1 - e["retrieval_top_k"]["1"]) for name, e in results[case].items()
        }
        row("top-1 misses, graph-blend", case, misses["vlad"], misses["graph-blend"], -0.2)
    medians = {
        case: {name: 100 * e["position_error_m"]["median"] for name, e in results[case].items()}
        for case in CASES
    }
    for case, median in medians.items():
        row(
            "median cm, relative-composed",
            case,
            median["relative-asmk"],
            median["relative-composed"],
            -0.17,
        )
    for name in ("query-matching", "query-alignment"):
        row(
            f"median cm, {name}",
            "lounge-far",
            medians["lounge-far"]["vlad"],
            medians["lounge-far"][name],
            -0.2,
        )
    return table.failures


if __name__ == "__main__":
    sys.exit(main())
