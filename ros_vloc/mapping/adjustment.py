"""Poses and landmarks adjusted together, with the given poses as priors."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ros_vloc.geometry.pnp import MEDIAN_ERROR
from ros_vloc.mapping.bundle import eliminate_points
from ros_vloc.mapping.cholesky import Cholesky
from ros_vloc.mapping.heap import trim_heap
from ros_vloc.mapping.priors import Prior
from ros_vloc.mapping.scene import Poses, Scene
from ros_vloc.mapping.tracks import Tracks
from ros_vloc.parallel import in_parallel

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
    poses, sigma, layout = start.poses, start.pixel_sigma, _Layout.of(prior, start.tracks)
    parts = start.tracks.halves()
    for _ in iterations:
        trim_heap(len(prior.scene.rays))
        evidence = _evidence(through_lenses(prior), poses, parts, sigma, layout)
        before, poses = poses, step(poses, evidence, prior)
        del evidence  # a large map needs the room
        parts, sigma = _following(through_lenses(prior), before, poses, parts)
    return Adjusted(poses, start.tracks.with_points(np.vstack([p.points for p in parts])), sigma)


def _following(
    scene: Scene, before: Poses, poses: Poses, parts: list[Tracks]
) -> tuple[list[Tracks], float]:
    """The landmarks moved with the poses, and their keypoints' sigma in pixels."""

    def follow(part: Tracks) -> tuple[Tracks, np.ndarray]:
        part = part.carried(scene, before, poses)
        # Each landmark absorbs three of its observations' errors.
        shares = np.sqrt(np.maximum(1 - 1.5 / part.lengths, 0.25), dtype=np.float32)
        return part, part.reprojected(scene, poses)[0] / shares[part.landmarks]

    moved, errors = zip(*in_parallel(follow, parts), strict=True)
    median = float(np.median(np.concatenate(errors), overwrite_input=True))
    return list(moved), max(MIN_PIXEL_SIGMA, median / MEDIAN_ERROR)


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
    layout, parts = _Layout.of(prior, state.tracks), state.tracks.halves()
    evidence = _evidence(through_lenses(prior), state.poses, parts, state.pixel_sigma, layout)
    return _factorised(evidence, prior.linearise(state.poses)[0], prior)


def _factorised(evidence: Evidence, jacobian: sparse.csr_matrix, prior: Prior) -> Cholesky:
    return Cholesky([evidence.information, (jacobian.T @ jacobian).tobsr((6, 6))], prior.free)


@dataclass(frozen=True)
class _Layout:
    #: Which keyframes and lenses share a landmark, as an upper triangle.
    links: sparse.csr_matrix
    #: Each keyframe's lens's row; none if the lenses are held.
    lenses: np.ndarray

    @staticmethod
    def of(prior: Prior, tracks: Tracks) -> _Layout:
        scene = prior.scene
        owners, count = scene.owners[tracks.keypoints], len(scene)
        sees = sparse.csr_matrix(
            (np.ones(len(owners), bool), owners, tracks.bounds), (len(tracks.points), count)
        )
        uses = sparse.csr_matrix((np.ones(count, bool), scene.lenses, np.arange(count + 1)))
        uses = sparse.hstack([sparse.identity(count, bool), uses], "csr")
        links = sparse.triu(uses.T @ (sees.T @ sees) @ uses, format="csr").sorted_indices()
        lenses = count + scene.lenses
        return _Layout(links, lenses if prior.free[lenses].any() else lenses[:0])


def _evidence(
    scene: Scene, poses: Poses, parts: list[Tracks], pixel_sigma: float, layout: _Layout
) -> Evidence:
    starts, columns = layout.links.indptr, layout.links.indices

    def eliminate(part: Tracks) -> tuple[np.ndarray, np.ndarray]:
        bundle = part.bundle(scene, poses, pixel_sigma)
        return eliminate_points(bundle, part.points, layout.lenses, starts, columns)

    (blocks, gradient), *others = in_parallel(eliminate, parts)
    for more_blocks, more_gradient in others:
        blocks += more_blocks
        gradient += more_gradient
    blocks *= IMAGE_WEIGHT
    information = sparse.bsr_matrix((blocks, columns, starts), (gradient.size,) * 2)
    return Evidence(information, gradient * IMAGE_WEIGHT)
