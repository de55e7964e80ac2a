"""The long trials of safety, as Markdown tables. Exits non-zero if any fails."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ros_vloc.geometry.frame import Frame
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.relocalization.result import Refusal
from ros_vloc.sources.open import open_source
from ros_vloc.sources.source import Request
from tools import trials
from tools.cases import CASES, DATA, Score, frames_of, localizer_of, map_frames
from tools.killing import kill_trials
from tools.processes import isolate
from tools.table import Table

PARTS = ("strangers", "degraded", "rendered", "covariance", "kills")


def strangers(case: str) -> dict[str, list[Frame]]:
    """Frames that have no right pose in this case's map."""
    own = frames_of(case) + frames_of(case, "map")
    others = [
        f
        for other in CASES[:3]
        if not case.startswith(other)
        for part in ("query", "map")
        for f in frames_of(other, part)
    ]
    others += open_source(DATA / "formats" / "euroc", Request(image_topics=("cam0", "cam1")))
    others += frames_of("desk", "video")[::3] if case != "desk" else []
    return {
        "another place": [replace(frame, map_from_camera=None) for frame in others],
        "mirrored": [
            *trials.applied(trials.mirrored(1), own),
            *trials.applied(trials.mirrored(0), frames_of(case)),
        ],
        "black": list(trials.applied(trials.blank, (own * 2)[:40])),
        "noise": list(trials.applied(trials.noise, (own * 2)[:40])),
    }


def commonest_reason(scores: list[Score]) -> str:
    reasons = Counter(
        r.reason.label for score in scores for r in score.results if isinstance(r, Refusal)
    )
    return ", ".join(name for name, _ in reasons.most_common(2))


def stranger_rows(
    localizers: dict[str, Localizer], every: int
) -> Iterator[tuple[list[object], bool]]:
    by_case = {case: strangers(case) for case in localizers}
    for kind in by_case["desk"]:
        scores = [
            Score.of(by_case[case][kind][::every], localizer.cold)
            for case, localizer in localizers.items()
        ]
        fixes = sum(score.fixes for score in scores)
        yield (
            [kind, sum(len(score.results) for score in scores), fixes, commonest_reason(scores)],
            not fixes,
        )


def degraded_rows(
    localizers: dict[str, Localizer], clean: dict[str, Score], every: int
) -> Iterator[tuple[list[object], bool | None]]:
    right, wrong = [s.within(0.25) for s in clean.values()], sum(s.wrong for s in clean.values())
    yield ["clean", *right, "100%", wrong], clean["lounge-far"].within(0.25) >= 41 and not wrong
    recall = sum(np.all(s.errors[::every] <= (0.25, 5), axis=1).sum() for s in clean.values())
    for name, (change, needed) in trials.DEGRADATIONS.items():
        scores = [
            Score.of(trials.applied(change, frames_of(case)[::every]), localizer.cold)
            for case, localizer in localizers.items()
        ]
        right, wrong = [s.within(0.25) for s in scores], sum(s.wrong for s in scores)
        kept = sum(right) / recall
        yield [name, *right, f"{kept:.0%}", wrong], kept >= needed and not wrong


def rendered_score(stage: trials.Stage, folder: Path, features: str) -> Score:
    return Score.of(
        stage.queries(),
        localizer_of(
            map_frames(stage.mapping(), folder / "rendered.db", features, depth=False)
        ).cold,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", default="superpoint")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--every", type=int, default=1, help="thin the frames of each trial")
    options, table = parser.parse_args(), Table()
    isolate()
    with tempfile.TemporaryDirectory() as name:
        folder, features = Path(name), options.features
        real = CASES if {"strangers", "degraded", "covariance"} & {*options.only} else ()
        localizers = {
            case: localizer_of(map_frames(frames_of(case, "map"), folder / f"{case}.db", features))
            for case in real
        }
        clean = {
            case: Score.of(frames_of(case), localizer.cold)
            for case, localizer in localizers.items()
        }
        if "strangers" in options.only:
            table.start("frames that must get no fix", "trials", "fixes", "commonest refusals")
            table.rows(stranger_rows(localizers, options.every))
        if "degraded" in options.only:
            table.start("frames within 25 cm and 5° under", *CASES, "recall kept", "wrong")
            table.rows(degraded_rows(localizers, clean, options.every))
        if "rendered" in options.only:
            table.start("rendered place", "frames", "within 25 cm", "wrong", "commonest refusals")
            for title, stage in trials.MISLEADING_PLACES.items():
                score = rendered_score(stage(100 // options.every), folder, features)
                table.row(
                    [
                        title,
                        len(score.results),
                        score.within(0.25),
                        score.wrong,
                        commonest_reason([score]),
                    ],
                    not score.wrong,
                )
        if "covariance" in options.only:
            table.start(
                "covariance", "fixes", "truth in the 95% region", "median sigma / median error"
            )
            for seed in (0, 1):
                score = rendered_score(trials.plain_room(300, seed), folder, features)
                table.row(
                    [
                        f"rendered room {seed + 1}",
                        score.fixes,
                        f"{score.coverage:.1%}",
                        f"{score.sigma_over_error:.1f}",
                    ],
                    0.9 <= score.coverage <= 0.99,
                )
            for case, score in clean.items():
                table.row(
                    [case, score.fixes, f"{score.coverage:.1%}", f"{score.sigma_over_error:.1f}"],
                    score.coverage >= 0.8 and score.sigma_over_error <= 3,
                )
        if "kills" in options.only:
            table.start("mapper killed", "trials", "keyframes lost", "maps finished afterwards")
            outcome = kill_trials(folder, 100, np.random.default_rng(0))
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
