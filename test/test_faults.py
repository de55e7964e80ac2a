"""A quick share of the drives with faults that `make stress` runs, and one through the real node."""

import numpy as np
import pytest

from tools import faults
from tools.fault_node import through_the_node
from tools.fault_trials import plan, through_the_navigator


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sites")


#: The first seed of each fault, some with no odometry, two in which one pose fits a cabinet and a wall,
#: and one whose wheels stick just before a slow camera's frame.
SEEDS = [*range(len(faults.FAULTS)), 18, 23, 25, 64, 184, 242]


@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"{seed}, {plan(seed)[0]}")
def test_no_output_is_wrong_and_tracking_comes_back(seed, folder):
    name, _, drive = plan(seed)
    outcome = through_the_navigator(drive, folder, "sift")
    assert outcome.passed and outcome.outputs, outcome.story()
    assert name != "none" or all(outcome.posed)


def test_the_judge_counts_a_wrong_output_and_a_slow_recovery(folder):
    drive = faults.stuck(np.random.default_rng(0), odometry=True)
    drive.blind(range(drive.fault.start, len(drive.ticks)))  # so that nothing can reveal it
    outcome = through_the_navigator(drive, folder, "sift")
    assert outcome.wrong and not outcome.recovered


def test_a_kidnapping_through_the_node_is_announced_and_told_in_the_log(folder):
    with (folder / "log").open("w") as log:
        outcome = through_the_node(plan(11)[2], folder, "sift", log)
    assert outcome.passed and outcome.ticks[-1].resets == 2, outcome.story()
    told = (folder / "log").read_text()
    assert told.index("first fix, at") < told.index("the pose jumped by 2.9")
