"""Poses and landmarks adjusted together, with the given poses as priors."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ros_vloc.geometry.pnp import MEDIAN_ERROR
from ros_vloc.mapping.bundle import eliminate_points
from ros_vloc.mapping.cholesky import Cholesky
from ros_vloc.mapping.priors import Prior
from ros_vloc.mapping.scene import Poses, Scene
from ros_vloc.mapping.tracks import Tracks

MIN_PIXEL_SIGMA = 0.2
#: Keypoints share errors of calibration and shutter, so they know less than their number suggests.
#: At full weight they would bend good poses.
IMAGE_WEIGHT = 1 / 9


@dataclass(frozen=True)
class Adjusted:
    poses: Poses
    tracks: Tracks
    pixel_sigma: float


@dataclass(frozen=True)
class Evidence:
    """The normal equations of what the images say of the first rows of a prior's unknowns."""

    #: Only its upper triangle of 6x6 blocks is read.
    information: sparse.bsr_matrix
    gradient: np.ndarray


def adjust(start: Adjusted, prior: Prior, iterations: Iterable[int]) -> Adjusted:
    """Gauss-Newton on the poses, with the landmarks eliminated. The prior learns along the way."""
    if prior.scene.anchored.all() or not len(start.tracks.points):
        return start
    state, layout = start, _layout(prior.scene, start.tracks)
    for _ in iterations:
        poses = step(state.poses, _evidence(state, prior, layout), prior)
        state = _following(state, poses, through_lenses(prior))
    return state


def _following(state: Adjusted, poses: Poses, scene: Scene) -> Adjusted:
    tracks = state.tracks.carried(scene, state.poses, poses)
    return Adjusted(poses, tracks, _pixel_sigma(scene, poses, tracks))


def through_lenses(prior: Prior) -> Scene:
    """The scene with the calibrations corrected as the adjustment has found so far."""
    return prior.scene.through(prior.others[: prior.scene.lens_count])


def step(poses: Poses, evidence: Evidence, prior: Prior, learn: bool = True) -> Poses:
    """The poses after one step. The prior's own unknowns move too."""
    jacobian, errors = prior.linearise(poses)
    factors = _factorised(evidence, jacobian, prior)

    def solve(right: np.ndarray) -> np.ndarray:
        return factors.solve(right.reshape(len(prior.free), 6, -1)).reshape(right.shape)

    gradient = jacobian.T @ errors
    gradient[: evidence.gradient.size] += evidence.gradient.ravel()
    steps = -solve(gradient)
    if learn:
        prior.learn(jacobian, errors + jacobian @ steps, solve)
    steps = steps.reshape(-1, 6)
    prior.others = prior.others + steps[len(poses) :]
    return poses.moved(steps[: len(poses)])


def posterior(state: Adjusted, prior: Prior) -> Cholesky:
    """The factors of the system whose inverse is the covariance of all the unknowns."""
    evidence = _evidence(state, prior, _layout(prior.scene, state.tracks))
    return _factorised(evidence, prior.linearise(state.poses)[0], prior)


def _factorised(evidence: Evidence, jacobian: sparse.csr_matrix, prior: Prior) -> Cholesky:
    return Cholesky([evidence.information, (jacobian.T @ jacobian).tobsr((6, 6))], prior.free)


def _layout(scene: Scene, tracks: Tracks) -> sparse.csr_matrix:
    """Which keyframes and lenses share a landmark, as an upper triangle."""
    owners, count = scene.owners[tracks.keypoints], len(scene)
    sees = sparse.csr_matrix(
        (np.ones(len(owners), bool), owners, tracks.bounds), (len(tracks.points), count)
    )
    uses = sparse.csr_matrix((np.ones(count, bool), scene.lenses, np.arange(count + 1)))
    uses = sparse.hstack([sparse.identity(count, bool), uses], "csr")
    return sparse.triu(uses.T @ (sees.T @ sees) @ uses, format="csr").sorted_indices()


def _evidence(state: Adjusted, prior: Prior, layout: sparse.csr_matrix) -> Evidence:
    scene = through_lenses(prior)
    blocks, gradient = eliminate_points(
        state.tracks.bundle(scene, state.poses, state.pixel_sigma),
        state.tracks.points,
        len(scene) + scene.lenses,
        layout.indptr,
        layout.indices,
    )
    blocks *= IMAGE_WEIGHT
    information = sparse.bsr_matrix((blocks, layout.indices, layout.indptr), (gradient.size,) * 2)
    return Evidence(information, gradient * IMAGE_WEIGHT)


def _pixel_sigma(scene: Scene, poses: Poses, tracks: Tracks) -> float:
    """Made up for the three of its observations' errors that each landmark absorbs."""
    errors = tracks.reprojected(scene, poses)[0]
    errors /= np.sqrt(np.maximum(1 - 1.5 / tracks.lengths, 0.25), dtype=np.float32)[
        tracks.landmarks
    ]
    return max(MIN_PIXEL_SIGMA, float(np.median(errors, overwrite_input=True)) / MEDIAN_ERROR)
