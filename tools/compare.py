"""`vloc compare` on the real cases, and the papers' aims held against it."""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path

from ros_vloc.evaluation.figures import Figures
from ros_vloc.jobs.comparing import compare_methods
from ros_vloc.jobs.editing import Edit
from ros_vloc.jobs.training import train_map
from ros_vloc.research.comparison import table_of
from ros_vloc.settings import EvaluationSettings
from tools.cases import CASES, DATA, frames_of, limits_of, map_frames
from tools.large_maps import surround
from tools.table import Table
from tools.test_assets import ROOT

#: `lounge-far` among 1,000 keyframes.
LARGE = "large"
#: Where retrieval misses often enough to be improved on.
HARD = ("lounge-far", "campus", "village")
RANKINGS = ("vlad", "graph", "graph-diverse", "graph-blend", "asmk")
OUT = ROOT / "out" / "compare"


def compared(title: str, folder: Path) -> dict[str, Figures]:
    case, large = "lounge-far" if title == LARGE else title, title == LARGE
    path = map_frames(frames_of(case, "map"), folder / "map.db", "superpoint")
    if large:
        path = surround(path, 1000, folder / "large.db", ("desk", "castle"))
    start = time.process_time()
    train_map(Edit(path, path), ("graph", "asmk") if large else ())
    print(f"\n{title}, trained in {time.process_time() - start:.0f} CPU-seconds\n")
    settings = EvaluationSettings(up="y" if case.startswith("lounge") else "z")
    names = RANKINGS if large else ()
    return compare_methods(path, DATA / case / "query", OUT / title, names, settings)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(dict.fromkeys([*CASES, *HARD, LARGE])))
    results = {}
    for case in parser.parse_args().cases:
        with tempfile.TemporaryDirectory() as folder:
            results[case] = compared(case, Path(folder))
        print(table_of(results[case]), flush=True)
        if limits := limits_of(case):
            print(
                "Its truth is rough: only beyond {} m or {}° is a pose really wrong.".format(
                    *limits
                )
            )

    table = Table()
    table.start("aim", "case", "plain", "method", "change", "target")

    def row(aim: str, case: str, plain: float, method: float, target: float) -> None:
        change = f"{method / plain - 1:+.0%}" if plain else ""
        cells = [aim, case, f"{plain:.3g}", f"{method:.3g}", change, f"{target:+.0%}"]
        table.row(cells, method <= (1 + target) * plain)

    for case, entries in results.items():
        if case in (*HARD, LARGE):
            misses = (
                entry["frames"] * (1 - entry["retrieval_top_k"]["1"])
                for entry in (entries["vlad"], entries["graph-blend"])
            )
            row("top-1 misses, graph-blend", case, *misses, -0.2)
        aims = [("relative-asmk", "relative-composed", -0.17)] * (case != LARGE)
        aims += [
            ("vlad", f"query-{name}", -0.2) for name in ("matching", "alignment") if case in HARD
        ]
        for *names, target in aims:
            medians = (100 * entries[name]["position_error_m"]["median"] for name in names)
            row(f"median cm, {names[1]}", case, *medians, target)
    return table.failures


if __name__ == "__main__":
    sys.exit(main())
