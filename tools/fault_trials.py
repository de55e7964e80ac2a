"""Seeded drives with faults, through the code that runs on the robot. No output may be wrong."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from ros_vloc.features.method import KINDS
from ros_vloc.geometry.pose import largest_sigmas
from ros_vloc.relocalization.result import Fix
from ros_vloc.settings import LocalizationSettings
from ros_vloc.tracking.navigator import Navigator
from tools import sites
from tools.fault_node import through_the_node
from tools.fault_outcomes import Outcome, Tick
from tools.faults import FAULTS, Drive
from tools.processes import isolate
from tools.table import Table

HEADINGS = (
    "runs",
    "outputs",
    "wrong",
    "wrong but unrevealable",
    "slow to recover",
    "frames with a fix",
)


def plan(seed: int) -> tuple[str, str, Drive]:
    """A seed's fault, features and drive. Every 135 seeds hold each combination, two in three with odometry."""
    lap, fault = divmod(seed, len(FAULTS))
    name, features = list(FAULTS)[fault], list(KINDS)[(lap + fault) % len(KINDS)]
    odometry = (lap + lap // len(KINDS)) % 3 != 1
    return name, features, FAULTS[name](np.random.default_rng(seed), odometry)


def through_the_navigator(drive: Drive, folder: Path, features: str) -> Outcome:
    """As the node does it: odometry at every tick, and a broadcast before and after its frames."""
    localizer = sites.localizer_at(drive.site, folder, features)
    navigator, ticks = Navigator(localizer, LocalizationSettings(planar=drive.planar)), []
    estimator = navigator.estimator
    if drive.hint:
        navigator.suggest(drive.hint)
    for index in range(len(drive.ticks)):
        tick, stamp, odometry = Tick(), drive.stamp(index), drive.odom_from_base(index)
        estimator.arbiter.sense(stamp, odometry)
        if belief := estimator.published(stamp, odometry, step=True):
            tick.carried.append(belief.map_from_base)
        for frame in drive.frames(index):
            result = navigator.locate(frame)
            localizer.catch_up()
            if isinstance(result, Fix):
                tick.fixes.append(result.of_base(frame.base_from_camera)[0])
                if odometry is None and (belief := estimator.belief(stamp, None)):
                    tick.carried.append(belief.map_from_base)
            tick.story.append(result.stage if isinstance(result, Fix) else result.reason.label)
        if belief := estimator.published(stamp, odometry, step=True):
            tick.carried.append(belief.map_from_base)
            tick.sigma = largest_sigmas(estimator.belief(stamp, odometry).covariance)[0]
        tick.state, tick.resets = estimator.state(stamp, odometry).value, estimator.arbiter.resets
        tick.story += [*(event.text for event in estimator.arbiter.events), *navigator.suspects()]
        estimator.arbiter.events.clear()
        ticks.append(tick)
    return Outcome(drive, ticks)


def rows(runs: Iterable[tuple[str, Outcome]]) -> Iterator[tuple[list[object], bool]]:
    by_fault: dict[str, list[Outcome]] = {name: [] for name in FAULTS}
    for name, outcome in runs:
        by_fault[name].append(outcome)
    for name, outcomes in by_fault.items():
        if not outcomes:
            continue
        posed = np.mean([each for outcome in outcomes for each in outcome.posed])
        cells = [
            sum(getattr(outcome, count) for outcome in outcomes)
            for count in ("outputs", "wrong", "hidden")
        ]
        slow = sum(not outcome.recovered for outcome in outcomes)
        passed = all(outcome.passed for outcome in outcomes) and (name != "none" or posed >= 0.99)
        yield [name, len(outcomes), *cells, slow, f"{posed:.1%}"], passed


def report(
    table: Table, runs: int = 500, through_node: int = 15, folder: Path | None = None
) -> None:
    """The first seeds go through the real node as well. Maps are kept in `folder`, if one is given."""
    with tempfile.TemporaryDirectory() as scratch:
        for title, count, driver in (
            ("drives with a fault", runs, through_the_navigator),
            ("the same through the node", through_node, through_the_node),
        ):
            if count:
                table.start(title, *HEADINGS)
                table.rows(rows(_driven(count, driver, folder or Path(scratch))))


def _driven(
    count: int, driver: Callable[[Drive, Path, str], Outcome], folder: Path
) -> Iterator[tuple[str, Outcome]]:
    """One kind of features at a time, so that what is remembered of the pictures is used."""
    for wanted in KINDS:
        for seed in range(count):
            name, features, drive = plan(seed)
            if features == wanted:
                outcome = driver(drive, folder, features)
                if not outcome.passed:
                    print(f"seed {seed} fails: {name}, {features}, {drive.size}", file=sys.stderr)
                yield name, outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--through-node", type=int, default=15)
    parser.add_argument("--maps", type=Path, help="a folder in which to keep the sites' maps")
    parser.add_argument("--seed", type=int, help="tell this one run's story, tick by tick")
    options, table = parser.parse_args(), Table()
    isolate()
    if options.seed is None:
        report(table, options.runs, options.through_node, options.maps)
        return table.failures
    name, features, drive = plan(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        outcome = through_the_navigator(drive, options.maps or Path(scratch), features)
    print(name, features, drive.size, outcome.story(), sep="\n")
    return not outcome.passed


if __name__ == "__main__":
    sys.exit(main())
