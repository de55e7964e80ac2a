"""Poses and landmarks adjusted together, with the given poses as priors."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ros_vloc.geometry.pnp import MEDIAN_ERROR
from ros_vloc.mapping.priors import IMAGE_WEIGHT, Prior
from ros_vloc.mapping.scene import Poses, Scene, block_rows
from ros_vloc.mapping.tracks import Residuals, Tracks, point_system
from ros_vloc.mapping.triangulation import refine_points

MIN_PIXEL_SIGMA = 0.2


@dataclass(frozen=True)
class Adjusted:
    poses: Poses
    tracks: Tracks
    pixel_sigma: float


def adjust(scene: Scene, start: Adjusted, prior: Prior, iterations: Iterable[int]) -> Adjusted:
    """Gauss-Newton on the poses, with the landmarks eliminated (the Schur complement).

    How far to trust the keypoints and the given poses is estimated along the way, so good poses
    stay where they are and rough ones are put right.
    """
    if not len(start.tracks.points) or scene.anchored.all():
        return start
    state = start
    for _ in iterations:
        state = _stepped(scene, state, prior)
    return state


def _stepped(scene: Scene, state: Adjusted, prior: Prior) -> Adjusted:
    size = 6 * len(scene)
    information, gradient = sparse.bsr_matrix((size, size), blocksize=(6, 6)), np.zeros(size)
    for matrix, vector in state.tracks.in_batches(partial(_normal_equations, scene, state)):
        information, gradient = information + matrix, gradient + vector
    steps = solve_with_prior(
        scene, state.poses, information * IMAGE_WEIGHT, gradient * IMAGE_WEIGHT, prior
    )
    poses = state.poses.moved(steps)

    def following(part: Tracks) -> tuple[np.ndarray, np.ndarray]:
        residuals = Residuals(scene, state.poses, part, state.pixel_sigma)
        errors, of_point = residuals.weighted()
        own_steps = steps[scene.owners[part.keypoints]]
        errors += np.einsum("nij,nj->ni", residuals.of_pose(of_point), own_steps)
        part = refine_points(scene, poses, part.stepped(errors, of_point), iterations=1)
        return part.points, _keypoint_errors(scene, poses, part)

    points, errors = map(np.concatenate, zip(*state.tracks.in_batches(following), strict=True))
    pixel_sigma = max(MIN_PIXEL_SIGMA, float(np.median(errors)) / MEDIAN_ERROR)
    return Adjusted(poses, state.tracks.with_points(points), pixel_sigma)


def _normal_equations(
    scene: Scene, state: Adjusted, part: Tracks
) -> tuple[sparse.bsr_matrix, np.ndarray]:
    """What these landmarks say of the keyframes' steps."""
    owners = scene.owners[part.keypoints]
    by_keyframe = sparse.csr_matrix(
        (np.ones(len(owners)), (owners, np.arange(len(owners)))), (len(scene), len(owners))
    )
    layout = owners, np.append(part.starts, len(owners))
    shape = 3 * len(part.points), 6 * len(scene)
    residuals = Residuals(scene, state.poses, part, state.pixel_sigma)
    errors, of_point = residuals.weighted()
    of_pose = residuals.of_pose(of_point)
    covariances, point_gradients = point_system(part, errors, of_point)
    blocks = of_point.transpose(0, 2, 1) @ of_pose
    coupling = sparse.bsr_matrix((blocks, *layout), shape=shape)
    solved = sparse.bsr_matrix((covariances[part.landmarks] @ blocks, *layout), shape=shape)
    own = by_keyframe @ (of_pose.transpose(0, 2, 1) @ of_pose).reshape(-1, 36)
    diagonal = block_rows(own.reshape(-1, 6, 6), np.arange(len(scene)), len(scene))
    gradient = (by_keyframe @ np.einsum("nij,ni->nj", of_pose, errors)).ravel()
    return diagonal - coupling.T @ solved, gradient - solved.T @ point_gradients.ravel()


def solve_with_prior(
    scene: Scene,
    poses: Poses,
    information: sparse.spmatrix,
    gradient: np.ndarray,
    prior: Prior,
    learn: bool = True,
) -> np.ndarray:
    """Each keyframe's step, given the normal equations of what the images say."""
    jacobian, errors = prior.linearise(poses)
    free = np.repeat(~scene.anchored, 6)
    system = sparse.csc_matrix(information + jacobian.T @ jacobian)[free][:, free]
    factors = splu(
        system, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
    )

    def solve(right: np.ndarray) -> np.ndarray:
        answer = np.zeros_like(right)
        answer[free] = factors.solve(right[free])
        return answer

    steps = -solve(gradient + jacobian.T @ errors)
    if learn:
        prior.learn(jacobian, errors + jacobian @ steps, solve)
    return steps.reshape(-1, 6)


def _keypoint_errors(scene: Scene, poses: Poses, tracks: Tracks) -> np.ndarray:
    """In pixels, made up for the three of its observations' errors that each landmark absorbs."""
    counts = tracks.sum(np.ones(len(tracks.keypoints)))[tracks.landmarks]
    spare = np.maximum(1 - 1.5 / counts, 0.25)
    return np.asarray(Residuals(scene, poses, tracks, 1.0).ray_errors / np.sqrt(spare))
