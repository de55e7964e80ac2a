"""Fits the numbers in `relocalization/fitted.py`, and again with each place left out, for `make stress`."""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

from ros_vloc.geometry.pose import CHI2_95
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.relocalization import covariance, fitted
from ros_vloc.relocalization.decision import Decider, Decision
from ros_vloc.relocalization.fitted import Fitted
from ros_vloc.relocalization.scoring import RISK, Alternative, judge
from tools.cases import is_wrong_for
from tools.corpus import Maps, Trial, all_trials

LEFT_OUT = Path(__file__).with_name("left_out.json")
#: Where each number starts, and how far from there it may go on little evidence.
ODDS = {
    "sharpness": (6.0, 2.0),
    "inertia": (25.0, 8.0),
    "context_trust": (0.6, 0.15),
    "unknown_place": (0.0, 2.0),
    "mirrored": (-5.0, 1.0),
    # The trials have few views that cannot test a lens, so they may not argue this far down.
    "new_lens_wrong": (-5.0, 0.2),
    "map_lens_wrong": (-9.0, 1.0),
    "moved": (-17.0, 2.0),
    # Small things move far more often than the trials show, so they may not argue this far down.
    "moved_by_cover": (5.0, 0.3),
    "moved_by_misses": (0.4, 0.15),
    # A car misses landmarks on all sides, and the trials have few such views to hold this down.
    "moved_by_enclosure": (0.7, 0.08),
}
SPREADS = {
    "independent": 2.0,
    "shared": 1.0,
    "common": 2.0,
    "bent_off_path": 200.0,
}
#: A wrong fix costs as much as this many right ones refused, and is kept these log odds from passing.
WRONG_COST, MARGIN = 10.0, 1.0
#: The costs of a 95% region that is off. A narrow one misleads a robot; a wide one only slows it.
TOO_NARROW, TOO_WIDE = 30.0, 5.0


@dataclass(frozen=True)
class Sample:
    """One frame's lessons."""

    place: str
    recording: str
    #: The alternatives of each decision whose leader was wrong, and of each whose leader was right.
    wrong: list[Sequence[Alternative]]
    right: list[Sequence[Alternative]]
    #: For a right pose of a clean frame: its error, each source's covariance, and the keyframes'.
    precision: tuple[np.ndarray, np.ndarray, np.ndarray] | None
    rendered: bool


def samples_of(trial: Trial, localizer: Localizer) -> Iterator[Sample]:
    decisions: list[Decision] = []
    name = f"{localizer.map.kind.name} {trial.recording}"
    localizer.relocalizer.decider = Decider(witness=decisions.append, weighs_under=0.2)
    for frame in trial.frames_in(localizer.map):
        decisions.clear()
        result, wrong, right, precision = localizer.cold(frame), [], [], None
        for decision in (each for each in decisions if each.hypotheses):
            sharpened = decision is decisions[-1] and result.evidence.refined
            best = sharpened or decision.refined or decision.hypotheses[0]
            missed = is_wrong_for(frame, best.pose, best.scene_distance, trial.limits)
            # A pose that is refused as imprecise needs no other objection.
            # Nor does one that led to more matching.
            final = decision is decisions[-1] or decision.stage != "coarse"
            if (decision.covariance is None or decision.is_precise()) and final:
                (wrong if missed else right).append(decision.alternatives)
        exact = trial.part in ("clean", "rendered") and trial.recording != "campus by night"
        # Those refused as imprecise too, or a model that refuses its hard cases would look right.
        if exact and decisions and not decisions[-1].verdict.reason:
            best, map_ = result.evidence.refined, localizer.map
            error = best.pose.step_to(frame.map_from_camera)
            precision = (
                error,
                covariance.sources_of_error(map_, best),
                covariance.of_keyframes(map_, best),
            )
        # In a misleading trial the leader may be right by luck, which is nothing to aim for.
        earned = trial.part in ("clean", "rendered") or trial.needed > 0
        yield Sample(trial.place, name, wrong, right * earned, precision, trial.part == "rendered")


def _excess(alternatives: Sequence[Alternative], numbers: Fitted) -> float:
    """Log odds by which a decision's risk is over the limit."""
    return math.log(judge(alternatives, numbers).risk / RISK + 1e-12)


def fit_odds(samples: Sequence[Sample], start: Fitted) -> Fitted:
    centre, widths = np.transpose(list(ODDS.values()))
    first = replace(start, **dict(zip(ODDS, centre, strict=True)))
    # Decisions that are nowhere near the limit would only slow the search.
    wrong = [[d for d in each.wrong if _excess(d, first) < 5] for each in samples]
    right = [
        each.right
        for each in samples
        if each.right and min(_excess(d, first) for d in each.right) > -6
    ]

    def numbers(steps: np.ndarray) -> Fitted:
        return replace(start, **dict(zip(ODDS, map(float, centre + widths * steps), strict=True)))

    def loss(steps: np.ndarray) -> float:
        tried = numbers(steps)
        passed, refused = (
            np.array([min(_excess(d, tried) for d in each) for each in group if each])
            for group in (wrong, right)
        )
        # A frame that is far over the limit is lost whatever the numbers, so its cost levels off.
        lost = 1 / (1 + np.exp(-2 * refused))
        return (
            WRONG_COST * np.logaddexp(0, 2 * (MARGIN - passed)).sum() / 2
            + lost.sum()
            + steps @ steps / 2
        )

    bounds = [(-2.5, 2.5)] * len(ODDS)
    return numbers(minimize(loss, np.zeros(len(ODDS)), bounds=bounds, options={"ftol": 1e-4}).x)


def fit_spreads(samples: Sequence[Sample], start: Fitted) -> Fitted:
    """By the errors' likelihood, with each recording counting alike and needing its share of truths held."""
    known = [each for each in samples if each.precision]
    errors, sources, keyframes = map(
        np.array, zip(*(each.precision for each in known), strict=True)
    )
    counts = Counter(each.recording for each in known)
    shares = np.array([1 / counts[each.recording] for each in known])
    members = [np.array([each.recording == name for each in known]) for name in counts]
    rendered = [known[rows.argmax()].rendered for rows in members]

    def numbers(logs: np.ndarray) -> Fitted:
        return replace(
            start, **{k: v * math.exp(x) for (k, v), x in zip(SPREADS.items(), logs, strict=True)}
        )

    def loss(logs: np.ndarray) -> float:
        whole = np.tensordot(sources, covariance.weights(numbers(logs)), (1, 0)) + keyframes
        surprises = np.einsum("ni,ni->n", errors, np.linalg.solve(whole, errors[..., None])[..., 0])
        # Student's t, so that a few wild truths do not widen every fix.
        unlikely = shares @ (np.linalg.slogdet(whole)[1] + 106 * np.log1p(surprises / 100))
        # Real truths err too, so the region is as wide as exact ones allow, and holds at least 88%.
        over = np.log(
            [
                np.quantile(surprises[rows], 0.985 if exact else 0.88) / CHI2_95
                for rows, exact in zip(members, rendered, strict=True)
            ]
        )
        return (
            unlikely
            + np.sum(np.where(over > 0, TOO_NARROW, TOO_WIDE * np.array(rendered)) * over**2)
            + logs @ logs / 100
        )

    return numbers(minimize(loss, np.zeros(len(SPREADS))).x)


def fit(samples: Sequence[Sample]) -> Fitted:
    numbers = fit_spreads(samples, fit_odds(samples, Fitted()))
    return Fitted(**{name: float(f"{value:.3g}") for name, value in asdict(numbers).items()})


def write(samples: Sequence[Sample], report: Callable[[str], None] = print) -> None:
    file, numbers = Path(fitted.__file__), fit(samples)
    source = file.read_text()
    for name, value in asdict(numbers).items():
        source = re.sub(rf"(?m)^(    {name}: float = ).*$", rf"\g<1>{value}", source)
    file.write_text(source)
    report(f"all: {numbers}")
    without = {}
    for place in sorted({each.place for each in samples}):
        without[place] = asdict(fit([each for each in samples if each.place != place]))
        report(f"without {place}: {[*without[place].values()]}")
    lines = (f"  {json.dumps(place)}: {json.dumps(values)}" for place, values in without.items())
    LEFT_OUT.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def left_out(place: str) -> Fitted:
    """The numbers as fitted without a place. One that was in no fit gets those that ship."""
    return Fitted(**json.loads(LEFT_OUT.read_text()).get(place, {}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", nargs="+", default=["superpoint", "aliked", "sift"])
    parser.add_argument("--size", type=float, default=1, help="scales each trial's frames")
    parser.add_argument("--maps", type=Path, help="a folder in which to keep the maps")
    options, samples = parser.parse_args(), []
    os.environ.setdefault("VLOC_QUICK", "wait")  # as after `vloc prepare`
    with tempfile.TemporaryDirectory() as folder:
        for features in options.features:
            maps = Maps(options.maps or Path(folder), features)
            for trial in all_trials(seed=0, size=options.size):
                samples += samples_of(trial, maps.localizer(trial))
    write(samples)


if __name__ == "__main__":
    main()
