"""Finishing's mathematics, on keyframes that are made up and so have an exact truth."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from ros_vloc import Map, Pose
from ros_vloc.features.types import unit
from ros_vloc.geometry.pose import CHI2_95
from ros_vloc.mapping import adjustment
from ros_vloc.mapping.cholesky import Cholesky
from ros_vloc.mapping.editing import grafted
from ros_vloc.mapping.extension import settled_keyframes
from ros_vloc.mapping.matching import match_freely
from ros_vloc.mapping.priors import Odometry, Ties
from ros_vloc.mapping.reconstruction import reconstruct
from ros_vloc.mapping.scene import Scene
from ros_vloc.mapping.shortening import shortened
from ros_vloc.mapping.triangulation import triangulate
from ros_vloc.progress import silent
from ros_vloc.store.records import Header
from ros_vloc.store.uncertainty import KEYFRAME_COVARIANCES, keyframe_covariance
from ros_vloc.store.writer import MapWriter
from tools import scenes
from tools.drift import erring_steadily, keyframe_errors
from tools.made_up_keyframes import KIND, MadeUpKeyframes, weaving

BASES = weaving(24)


def rough(bases, seed):
    rng = np.random.default_rng(seed)
    return [base.moved(rng.normal(0, np.repeat([0.03, 0.005], 3))) for base in bases]


@pytest.mark.parametrize("seed", range(3))
def test_the_block_cholesky_solves_and_samples_as_the_dense_inverse_does(seed):
    rng, count = np.random.default_rng(seed), 12
    pattern = np.kron(rng.random((count, count)) < 0.1, np.ones((6, 6)))
    root = rng.normal(size=pattern.shape) * pattern
    matrix, free = root.T @ root + np.eye(len(root)), rng.random(count) < 0.8
    factors = Cholesky([sparse.bsr_matrix(matrix / 2, blocksize=(6, 6))] * 2, free)
    rows, inverse = np.ix_(*[np.repeat(free, 6)] * 2), np.zeros_like(matrix)
    inverse[rows] = np.linalg.inv(matrix[rows])
    solved = factors.solve(np.eye(len(matrix)).reshape(count, 6, -1))
    assert np.allclose(solved.reshape(matrix.shape), inverse)
    assert np.allclose(
        np.cov(factors.sample(20_000, rng).reshape(6 * count, -1)), inverse, atol=0.05
    )


@pytest.mark.parametrize("reach", [1, 4, 40])
def test_the_block_cholesky_solves_a_ring_however_dense(reach):
    rng, apart = np.random.default_rng(0), np.subtract.outer(*[np.arange(40)] * 2) % 40
    root = rng.normal(size=(240, 240)) * np.kron(apart <= reach, np.ones((6, 6)))
    matrix, right = root.T @ root + np.eye(240), rng.normal(size=(40, 6, 1))
    factors = Cholesky([sparse.bsr_matrix(matrix, blocksize=(6, 6))], np.ones(40, bool))
    assert np.allclose(matrix @ factors.solve(right).ravel(), right.ravel())


def test_the_odometry_jacobian_is_that_of_its_errors():
    prior = Odometry(Scene(MadeUpKeyframes(BASES[:5], BASES[:5])), 4.0)
    poses, rng = prior.scene.given, np.random.default_rng(0)
    whitening = np.eye(6) + 0.2 * rng.normal(size=(1, 6, 6))
    prior.tie(Ties(np.array([[0, 4]]), poses.rows([0]), poses.rows([4]), whitening))
    jacobian, before, _ = prior._terms(poses)
    steps = 1e-6 * rng.normal(size=(len(prior.free), 6))
    prior.others = prior.others + steps[5:]
    change = prior._terms(poses.moved(steps[:5]))[1] - before
    assert np.allclose(jacobian @ steps.ravel(), change.ravel(), atol=2e-7)


def test_the_images_normal_equations_predict_how_their_gradient_changes(monkeypatch):
    monkeypatch.setattr("tools.made_up_keyframes.PIXEL_NOISE", 0)
    keyframes = list(MadeUpKeyframes(BASES[:5], BASES[:5]))
    scene = Scene(keyframes)
    pairs = [match_freely(scene, first, first + 1, 0.7) for first in range(4)]
    tracks = triangulate(scene, scene.given, pairs, 3)
    scene.depths[tracks.keypoints] = tracks.reprojected(scene, scene.given)[1]
    layout = adjustment._Layout.of(prior := Odometry(scene, 4.0), tracks)
    before = adjustment._evidence(scene, scene.given, [tracks], 1.0, layout)
    steps = 2e-5 * np.random.default_rng(0).normal(size=(6, 6))
    prior.others[0], poses = steps[5], scene.given.moved(steps[:5])
    after = adjustment._evidence(
        adjustment.through_lenses(prior), poses, tracks.halves(), 1.0, layout
    )
    upper = np.triu(before.information.toarray())
    predicted = (upper + np.triu(upper, 1).T) @ steps.ravel()
    assert np.allclose((after.gradient - before.gradient).ravel(), predicted, rtol=0.02, atol=0.05)


@pytest.mark.parametrize(
    ("report", "aligned", "metres"),
    [
        (lambda bases, _: bases, False, 0.001),
        (rough, False, 0.02),
        (lambda bases, seed: scenes.drifting(bases, 0.02, seed), True, 0.06),
    ],
    ids=["exact", "rough", "drifting"],
)
def test_keyframe_covariances_hold_the_truth_and_are_not_vague(report, aligned, metres):
    surprises, sigmas, sizes = [], [], []
    for seed in range(4):
        keyframes = MadeUpKeyframes(BASES, report(BASES, seed), seed)
        structure = reconstruct(keyframes, KIND)
        spread = structure.arrays[KEYFRAME_COVARIANCES].astype(float)
        errors = keyframe_errors(structure.poses, keyframes.truths, aligned)
        surprises.append(errors[:, None] @ np.linalg.solve(spread, errors[:, :, None]))
        sigmas.append(np.sqrt(np.trace(spread[:, :3, :3], axis1=1, axis2=2)))
        sizes.append(np.linalg.norm(errors[:, :3], axis=1))
    assert np.mean(np.array(surprises) < CHI2_95) > 0.85
    assert np.median(sizes) < metres
    assert np.median(sigmas) < max(3 * np.median(sizes), 0.001)


@pytest.mark.parametrize(("rank", "length"), [(60, 64), (128, 128)])
def test_descriptors_are_shortened_only_if_that_keeps_their_likeness(rank, length):
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(128, 128)))[0][:rank]
    whole = unit(rng.normal(size=(8, 500, rank)) @ axes).astype(np.float32)
    short = shortened(whole.__getitem__, len(whole))
    assert short(0).shape == (500, length)
    assert np.allclose(short(0) @ short(7).T, whole[0] @ whole[7].T, atol=1e-4)


def test_one_bad_pose_among_good_ones_is_put_right():
    given = list(BASES)
    given[10] = given[10].moved(np.array([0.04, 0, 0, 0, 0, np.radians(0.7)]))
    keyframes = MadeUpKeyframes(BASES, given)
    errors = keyframe_errors(reconstruct(keyframes, KIND).poses, keyframes.truths, aligned=False)
    assert np.abs(errors[:, :3]).max() < 0.01 and np.degrees(np.abs(errors[:, 3:]).max()) < 0.15


@pytest.mark.parametrize("report", [list, erring_steadily])
def test_poses_in_any_unit_give_the_same_map(report):
    def built(scale):
        keyframes = [
            replace(k, given_pose=Pose(k.given_pose.rotation, scale * k.given_pose.translation))
            for k in MadeUpKeyframes(BASES, report(BASES))
        ]
        structure = reconstruct(keyframes, KIND)
        units = np.repeat([scale, 1], 3)
        variances = np.diagonal(structure.arrays[KEYFRAME_COVARIANCES], axis1=1, axis2=2)
        positions = np.array([pose.translation for pose in structure.poses])
        return positions / scale, len(structure.points), np.sqrt(variances) / units

    positions, landmarks, sigmas = built(1)
    for scale in (0.1, 100):
        scaled = built(scale)
        assert np.allclose(scaled[0], positions, atol=1e-3)
        assert scaled[1] == pytest.approx(landmarks, rel=0.01)
        assert np.allclose(scaled[2], sigmas, rtol=0.2)


def test_keyframes_added_to_a_map_are_solved_with_only_those_near_them(tmp_path, monkeypatch):
    made = MadeUpKeyframes(weaving(60), weaving(60))
    old = [made[index] for index in range(57)]
    with MapWriter(tmp_path / "map.db") as writer:
        header = Header(KIND.name, KIND.weights_hash, "map")
        writer.finish(header, old.__getitem__, reconstruct(old, KIND))
    base, solved = Map(writer.path), []

    def counting(keyframes, *others):
        solved.append(len(keyframes))
        return reconstruct(keyframes, *others)

    monkeypatch.setattr("ros_vloc.mapping.editing.reconstruct", counting)
    new = [replace(made[index], recording="later") for index in range(57, 60)]
    keyframes = [*settled_keyframes(base), *new]
    addition, packed = grafted(base, keyframes, silent), []
    with MapWriter(tmp_path / "longer.db") as writer:
        writer.extend(base, lambda index: packed.append(index) or keyframes[index], addition)
    assert solved[0] < 30 and {*packed} == {57, 58, 59}
    (longer := Map(writer.path)).check_whole()
    structure = longer.structure()
    assert len(structure.signatures) == len(structure.poses) == 60
    assert 57 in longer.neighbours(56) and 56 in longer.neighbours(57)
    assert len(np.intersect1d(structure.landmark_ids[56], structure.landmark_ids[57])) > 30
    assert np.abs(keyframe_errors(structure.poses, made.truths, aligned=False)).max() < 0.005


def test_a_released_map_has_covariances_too(data):
    with Map(data / "released" / "format1-castle-superpoint.db") as map_:
        assert KEYFRAME_COVARIANCES not in map_.arrays
        sigmas = np.sqrt(np.diag(keyframe_covariance(map_, 0)))
        assert sigmas[0] == pytest.approx(map_.quality.position_sigma) and sigmas.min() > 0
