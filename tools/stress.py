"""The long trials of safety, as Markdown tables. Exits non-zero if any fails.

Each place is judged with the numbers that were fitted without it, on other draws than theirs.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ros_vloc.relocalization.result import Reason, Refusal
from tools import fault_trials, sequences
from tools.cases import HLOC, Score
from tools.corpus import DEGRADED, Maps, Trial, all_trials
from tools.fit import left_out
from tools.killing import kill_trials
from tools.processes import isolate
from tools.table import Table

PARTS = ("clean", "rendered", "strangers", "degraded", "misleading", "drives", "sequences", "kills")
#: The fixes that each recording needs, within so many metres and 5 degrees or else merely right.
TARGETS = {
    **{case: (HLOC[case][0], 0.05) for case in ("desk", "lounge", "castle")},
    "lounge-far": (45, 0.25),
    "husky": (50, None),
    "campus by night": (45, None),
    "campus by day": (48, None),
    "village": (41, None),
}
Scores = Sequence[tuple[Trial, Score]]


def refusals(scores: Iterable[Score]) -> Counter[Reason]:
    return Counter(r.reason for score in scores for r in score.results if isinstance(r, Refusal))


def commonest(scores: Iterable[Score]) -> str:
    return ", ".join(reason.label for reason, _ in refusals(scores).most_common(2))


def by_name(scores: Scores) -> Iterable[tuple[str, Scores]]:
    groups = defaultdict(list)
    for trial, score in scores:
        groups[trial.name].append((trial, score))
    return groups.items()


def clean_rows(table: Table, scores: Scores, has_targets: bool) -> None:
    table.start(
        "recording", "frames", "right", "25 cm, 5°", "5 cm, 5°", "target", "wrong", "median, cm"
    )
    medians = {trial.recording: 100 * np.median(score.errors[:, 0]) for trial, score in scores}
    for trial, score in scores:
        needed, metres = TARGETS[trial.recording] if has_targets else (0, None)
        target = (
            f"{needed} {f'within {100 * metres:.0f} cm' if metres else 'right'}" if needed else ""
        )
        counts = len(score.results), score.right, score.within(0.25), score.within(0.05)
        table.row(
            [trial.recording, *counts, target, score.wrong, f"{medians[trial.recording]:.2f}"],
            not score.wrong and (score.within(metres) if metres else score.right) >= needed,
        )
    ratio = np.exp(np.mean([np.log(medians[case] / HLOC[case][1]) for case in list(HLOC)[:3]]))
    title = "median error over hloc's, geometric mean of the first three"
    table.row([title, *[""] * 4, 0.8, "", f"{ratio:.2f}"], ratio <= 0.8 if has_targets else None)


def covariance_rows(table: Table, scores: Scores) -> None:
    table.start(
        "covariance",
        "frames",
        "fixes",
        "wrong",
        "truth in the 95% region",
        "median sigma / median error",
    )
    for trial, score in scores:
        if trial.recording != "campus by night":  # its truth is only good to metres
            low, high = (0.9, 0.99) if trial.part == "rendered" else (0.8, 1)
            table.row(
                [
                    trial.recording,
                    len(score.results),
                    score.fixes,
                    score.wrong,
                    f"{score.coverage:.0%}",
                    f"{score.sigma_over_error:.1f}",
                ],
                low <= score.coverage <= high and score.sigma_over_error <= 3 and not score.wrong,
            )
    frames = sum(len(score.results) for _, score in scores)
    doubted = refusals(score for _, score in scores)[Reason.CALIBRATION]
    table.row(["refused as `calibration`", frames, doubted, "", "", ""], doubted < 0.005 * frames)


def no_wrong_rows(table: Table, heading: str, scores: Scores) -> None:
    table.start(heading, "frames", "right", "wrong", "commonest refusals")
    for name, group in by_name(scores):
        each = [score for _, score in group]
        frames, right, wrong = np.sum([(len(s.results), s.right, s.wrong) for s in each], axis=0)
        table.row([name, frames, right, wrong, commonest(each)], not wrong)


def degraded_rows(table: Table, scores: Scores, clean: Scores) -> None:
    table.start(
        f"degraded frames of {', '.join(DEGRADED)}",
        "frames",
        "right",
        "recall kept",
        "needed",
        "wrong",
    )
    recall = {trial.recording: score.right / len(score.results) for trial, score in clean}
    for name, group in by_name(scores):
        frames, right, wrong = np.sum(
            [(len(s.results), s.right, s.wrong) for _, s in group], axis=0
        )
        kept = right / sum(recall[trial.recording] * len(s.results) for trial, s in group)
        needed = group[0][0].needed
        table.row(
            [name, frames, right, f"{kept:.0%}", f"{needed:.0%}", wrong],
            kept >= needed and not wrong,
        )


def report_frames(table: Table, maps: Maps, parts: Sequence[str], seed: int, size: float) -> None:
    scores: dict[str, list[tuple[Trial, Score]]] = defaultdict(list)
    for trial in all_trials(seed, size):
        if trial.part in parts or (trial.part == "clean" and "degraded" in parts):
            localizer = maps.localizer(trial)
            localizer.relocalizer.decider.fitted = left_out(trial.place)
            scores[trial.part].append(
                (trial, Score.of(trial.frames_in(localizer.map), localizer.cold, trial.limits))
            )
    if scores["clean"]:
        clean_rows(table, scores["clean"], has_targets=maps.features != "sift")
    if scores["clean"] or scores["rendered"]:
        covariance_rows(table, scores["clean"] + scores["rendered"])
    if scores["strangers"]:
        no_wrong_rows(table, "frames that must get no fix", scores["strangers"])
    if scores["degraded"]:
        degraded_rows(table, scores["degraded"], scores["clean"])
    if scores["misleading"]:
        no_wrong_rows(table, "misleading place", scores["misleading"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--features", nargs="+", default=["superpoint", "aliked", "sift"])
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--size", type=float, default=1, help="scales each trial's frames")
    parser.add_argument("--seed", type=int, default=1, help="`make fit` uses 0")
    parser.add_argument("--maps", type=Path, help="a folder in which to keep the maps")
    options, table = parser.parse_args(), Table()
    os.environ.setdefault("VLOC_QUICK", "wait")  # as after `vloc prepare`
    isolate()
    with tempfile.TemporaryDirectory() as name:
        for features in options.features if {*options.only} & {*PARTS[:5]} else ():
            print(f"\n## {features}")
            report_frames(
                table,
                Maps(options.maps or Path(name), features),
                options.only,
                options.seed,
                options.size,
            )
        if "drives" in options.only:
            fault_trials.report(table)
        for features in options.features if "sequences" in options.only else ():
            sequences.report(table, features)
        if "kills" in options.only:
            table.start("mapper killed", "trials", "keyframes lost", "maps finished afterwards")
            outcome = kill_trials(Path(name), 100, np.random.default_rng(0))
            table.row(
                [
                    "at a random moment",
                    100,
                    outcome.lost,
                    f"{outcome.finished} of {outcome.finishable}",
                ],
                not outcome.lost and outcome.finished == outcome.finishable,
            )
    return table.failures


if __name__ == "__main__":
    sys.exit(main())
