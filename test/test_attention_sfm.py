"""The graph-attention solver: its network, its adjustment, and a map by it."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from ros_vloc import Map, Pose, VlocError
from ros_vloc.features.types import unit
from ros_vloc.mapping.matching import Pair
from ros_vloc.mapping.unposed.solver import Lenses
from ros_vloc.research.attention_sfm.adjustment import solved
from ros_vloc.research.attention_sfm.network import WEIGHTS, Network
from ros_vloc.research.attention_sfm.projections import Projections
from ros_vloc.research.attention_sfm.solver import solve
from ros_vloc.research.attention_sfm.tracks import tracks_of
from support.folders import write_tum
from tools import scenes, sfm_scenes, train_sfm
from tools.sfm import no_guess
from tools.unposed import similarity_errors


def generated(seed, views=12):
    """Training draws from seed 0 alone."""
    rng = np.random.default_rng([1, seed])
    poses = sfm_scenes.path(rng, views)
    return poses, sfm_scenes.tracks(rng, poses, 60)


def miss(model, table):
    return np.linalg.norm(unit(model.in_views(table)) - table.bearings, axis=1).mean()


def test_the_shipped_network_explains_scenes_that_it_never_saw():
    network, tables = Network.trained(), [generated(seed)[1] for seed in range(10)]
    guessed, plain = ([miss(f(x), x) for x in tables] for f in (network.guess, no_guess))
    assert np.mean(guessed) < 0.1 * np.mean(plain) and WEIGHTS.stat().st_size < 5e6


def test_the_guess_does_not_hang_on_how_views_and_points_are_numbered():
    network, table, rng = Network.trained(), generated(0)[1], np.random.default_rng(0)
    views, points, cells = map(rng.permutation, (*table.shape, len(table.views)))
    other = Projections(
        views[table.views[cells]], points[table.points[cells]], table.bearings[cells]
    )
    seen, other_seen = (network.guess(x).in_views(x) for x in (table, other))
    assert other_seen == pytest.approx(seen[cells], abs=1e-3)


def test_training_lowers_the_error_and_its_file_loads(tmp_path, monkeypatch):
    monkeypatch.setattr(train_sfm, "SCENES_A_STEP", 1)
    monkeypatch.setattr(train_sfm, "WARMING_STEPS", 1)
    untrained, table = train_sfm.train(0), generated(0)[1]
    train_sfm.train(8).save(tmp_path / "weights.npz")
    trained = Network.trained(tmp_path / "weights.npz")
    assert miss(trained.guess(table), table) < miss(untrained.guess(table), table)


LOCAL_MINIMUM = pytest.mark.xfail(strict=True, reason="the adjustment stops at twice the noise")


@pytest.mark.parametrize("seed", [*range(4), pytest.param(4, marks=LOCAL_MINIMUM)])
def test_adjustment_takes_the_guess_to_the_true_poses(seed):
    truth, table = generated(seed)
    model = solved(Network.trained().guess(table), table, sfm_scenes.NOISE * 2)
    poses = [
        Pose(*both).inverse() for both in zip(model.rotations, model.translations, strict=True)
    ]
    errors = similarity_errors(poses, [truth[index] for index in range(len(truth))])[0]
    assert miss(model, table) < 1.3 * sfm_scenes.NOISE
    assert np.median(errors) < 0.1 * np.linalg.norm(truth.positions.std(axis=0))


class Views(SimpleNamespace):
    """As much of a `Scene` as tracks need."""

    def __len__(self):
        return self.owners[-1] + 1


def test_tracks_leave_out_false_matches_and_views_that_hang_apart():
    """Seven views of 200 points; the last three match only each other."""
    rng, count = np.random.default_rng(0), 200
    rays = rng.uniform(-0.5, 0.5, (count, 2)) + 0.02 * np.arange(7)[:, None, None]
    scene = Views(rays=rays.reshape(-1, 2), owners=np.repeat(np.arange(7), count))
    pairs = []
    for first in (0, 1, 2, 4, 5):
        partners = np.r_[np.roll(np.arange(10), 1), 10:count]
        matches = np.c_[np.arange(count) + first * count, partners + (first + 1) * count]
        pairs.append(Pair(first, first + 1, matches))
    tracks = np.array(tracks_of(scene, pairs))
    assert len(tracks) >= 60 and np.all(tracks == tracks[:, :1] + count * np.arange(4))
    for few in ([], pairs[:1]):
        assert solve(scene, few, Lenses.CALIBRATED) == []
    with pytest.raises(VlocError, match="--calibration"):
        solve(scene, pairs, Lenses.GUESSED)


def test_a_map_is_built_by_it_with_no_pycolmap(room, tmp_path, vloc, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    bases = [scenes.on_floor(1 + x / 4, 1.6 * x - 0.6, x / 2) for x in np.linspace(0, 1, 6)]
    frames = list(scenes.film(room, bases, 1, scenes.CAMERA.resized(400, 300)))
    source = write_tum(tmp_path / "walk", [replace(f, map_from_camera=Pose()) for f in frames])
    options = "--poses", "none", "--solver", "graph-attention", "--features", "sift"
    vloc("build", source, tmp_path / "map.db", *options)
    with Map(tmp_path / "map.db") as map_:
        poses = [map_.pose(index) for index in range(len(map_))]
    assert similarity_errors(poses, [frame.map_from_camera for frame in frames])[0].max() < 0.01
