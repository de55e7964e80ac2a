"""The quick SuperPoint's making and use, with a recipe of seconds."""

import fcntl
import os
import signal
import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from ros_vloc import VlocError
from ros_vloc.features.distillation import training
from ros_vloc.features.distillation.pictures import collage
from ros_vloc.features.distillation.soap import Soap
from ros_vloc.features.distilled import Distilled
from ros_vloc.features.method import KINDS, load_method
from ros_vloc.features.quick import Quick, build_once
from ros_vloc.features.recipe import Recipe
from ros_vloc.runtime.openvino_runtime import OpenVinoRuntime
from ros_vloc.runtime.torch_runtime import TorchRuntime

FULL = KINDS["superpoint"].networks[0]
SHORT = Recipe(lessons=1, pictures=12, passes=1, least_agreement=0.6)
SIZE = 160, 128


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VLOC_CACHE", str(tmp_path))
    monkeypatch.delenv("VLOC_QUICK")
    return tmp_path


@pytest.fixture
def lessons(monkeypatch):
    """The lessons that were given, by a trainer that leaves the full network as it is."""
    given = []

    def after_lesson(state, *_):
        given.append(state["lessons"] + 1)
        return {**state, "lessons": given[-1]}

    monkeypatch.setattr(training, "first_state", lambda full, _: {"lessons": 0, "weights": full})
    monkeypatch.setattr(training, "after_lesson", after_lesson)
    return given


def test_a_launch_goes_on_while_it_is_made_and_after_a_kill_and_then_picks_it_up(cache, lap):
    killed = Quick(FULL, OpenVinoRuntime(), SHORT)
    assert killed(SIZE) is None
    builder = killed.builders[SIZE]
    while not [*cache.glob("distilled/*.lock")]:
        assert builder.poll() is None, (cache / "quick.log").read_text()
        time.sleep(0.02)
    assert os.getpriority(os.PRIO_PROCESS, builder.pid) == 19
    builder.send_signal(signal.SIGKILL)
    builder.wait()
    assert killed(SIZE) is None

    quick = Quick(FULL, OpenVinoRuntime(), SHORT)
    assert quick(SIZE) is None
    # As `vloc prepare` would. A busy machine might give the builder itself no turn for minutes.
    assert Quick(FULL, OpenVinoRuntime(), SHORT).prepare(SIZE)
    image = np.ascontiguousarray(lap[0].image[100 : 100 + SIZE[1], 200 : 200 + SIZE[0]])
    found, full = quick(SIZE)(image), load_method("superpoint", TorchRuntime()).extract(image)[:30]
    quick.builders[SIZE].kill()
    quick.builders[SIZE].wait()
    partners = (full.descriptors @ found.descriptors.T).argmax(axis=1)
    assert np.mean(np.linalg.norm(full.pixels - found.pixels[partners], axis=1) < 2) > 0.6
    assert len([*cache.glob("distilled/*.pt")]) == 1


def test_a_second_builder_for_a_size_ends_at_once(cache):
    with (cache / "quick-160x128.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert build_once(SIZE, SHORT) == 0
    assert not (cache / "distilled").exists()


def test_a_builder_makes_the_engine_that_a_launch_looks_for(lessons):
    assert build_once(SIZE, SHORT) == 0
    quick = Quick(FULL, OpenVinoRuntime(), SHORT)
    assert quick(SIZE) and not quick.builders
    assert quick.prepare((96, 64)) and lessons == [1]


def test_an_interrupted_distillation_goes_on_from_its_last_lesson(lessons, monkeypatch):
    def interrupted(state, *rest):
        if state["lessons"] == 2:
            raise KeyboardInterrupt
        return whole(state, *rest)

    whole, definition = training.after_lesson, Distilled.of(FULL, replace(SHORT, lessons=4))
    monkeypatch.setattr(training, "after_lesson", interrupted)
    with pytest.raises(KeyboardInterrupt):
        definition.weights()
    monkeypatch.setattr(training, "after_lesson", whole)
    definition.weights()
    assert lessons == [1, 2, 3, 4]


def test_a_network_that_fails_its_check_is_neither_used_nor_made_again(
    lessons, monkeypatch, caplog
):
    def spoilt(full, _):
        return {"lessons": 0, "weights": {**full, "convDb.weight": full["convDb.weight"].flip(0)}}

    monkeypatch.setattr(training, "first_state", spoilt)
    monkeypatch.setenv("VLOC_QUICK", "wait")
    for _ in range(2):
        assert Quick(FULL, OpenVinoRuntime(), SHORT)(SIZE) is None
    assert lessons == [1] and "reproduces only" in caplog.text


def test_the_switch_turns_it_off_and_only_superpoint_on_a_cpu_has_one(cache, monkeypatch):
    assert isinstance(load_method("superpoint", "cpu").quick, Quick)
    others = ("aliked", "cpu"), ("sift", "cpu"), ("superpoint", TorchRuntime(torch.device("cpu")))
    assert not any(load_method(*choice).quick(SIZE) for choice in others)
    monkeypatch.setenv("VLOC_QUICK", "OFF")
    quick = load_method("superpoint", "cpu").quick
    assert quick(SIZE) is None and not quick.prepare(SIZE) and not quick.builders
    monkeypatch.setenv("VLOC_QUICK", "soon")
    with pytest.raises(VlocError, match="one of background, wait, off"):
        load_method("superpoint", "cpu")


def test_the_optimiser_solves_a_badly_conditioned_fit_and_can_be_resumed():
    torch.manual_seed(0)
    inputs = torch.randn(200, 8) * torch.logspace(0, -2, 8) @ torch.linalg.qr(torch.randn(8, 8))[0]
    weight, truth, state = torch.randn(3, 8, requires_grad=True), torch.randn(3, 8), []
    for step in range(400):
        (inputs @ (weight - truth).T).square().mean().backward()
        (optimiser := Soap([weight], state)).step(0.5 * (1 - step / 400))
        state = optimiser.state
    assert (weight - truth).abs().max() < 0.1


def test_every_seed_gives_a_picture_with_something_in_it():
    pictures = [collage(64, np.random.default_rng(seed)) for seed in range(100)]
    assert {(x.shape, x.dtype.name) for x in pictures} == {((64, 64), "uint8")}
    assert np.median([x.std() for x in pictures]) > 20
