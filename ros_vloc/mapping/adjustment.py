"""Poses and landmarks adjusted together, with the given poses as priors."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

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
    poses, tracks, pixel_sigma = start.poses, start.tracks, start.pixel_sigma
    if not len(tracks.points) or scene.anchored.all():
        return start
    owners = scene.owners[tracks.keypoints]
    by_keyframe = sparse.csr_matrix(
        (np.ones(len(owners)), (owners, np.arange(len(owners)))), (len(scene), len(owners))
    )
    layout = owners, np.append(tracks.starts, len(owners))
    shape = 3 * len(tracks.points), 6 * len(scene)
    for _ in iterations:
        residuals = Residuals(scene, poses, tracks, pixel_sigma)
        errors, of_point = residuals.weighted()
        of_pose = residuals.of_pose(of_point)
        covariances, point_gradients = point_system(tracks, errors, of_point)
        blocks = of_point.transpose(0, 2, 1) @ of_pose
        coupling = sparse.bsr_matrix((blocks, *layout), shape=shape)
        solved = sparse.bsr_matrix((covariances[tracks.landmarks] @ blocks, *layout), shape=shape)
        own = by_keyframe @ (of_pose.transpose(0, 2, 1) @ of_pose).reshape(-1, 36)
        information = (
            block_rows(own.reshape(-1, 6, 6), np.arange(len(scene)), len(scene))
            - coupling.T @ solved
        )
        gradient = (by_keyframe @ np.einsum("nij,ni->nj", of_pose, errors)).ravel()
        gradient -= solved.T @ point_gradients.ravel()

        steps = solve_with_prior(
            scene, poses, information * IMAGE_WEIGHT, gradient * IMAGE_WEIGHT, prior
        )
        shifts = np.einsum("nij,nj->ni", covariances, point_gradients) + (
            solved @ steps.ravel()
        ).reshape(-1, 3)
        poses = poses.moved(steps)
        tracks = refine_points(
            scene, poses, tracks.with_points(tracks.points - shifts), iterations=1
        )
        pixel_sigma = _pixel_sigma(scene, poses, tracks)
    return Adjusted(poses, tracks, pixel_sigma)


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


def _pixel_sigma(scene: Scene, poses: Poses, tracks: Tracks) -> float:
    counts = tracks.sum(np.ones(len(tracks.keypoints)))[tracks.landmarks]
    errors = Residuals(scene, poses, tracks, 1.0).ray_errors
    # A landmark absorbs three of its observations' errors; 1.177 is the median of a 2-D normal's size.
    spare = np.maximum(1 - 1.5 / counts, 0.25)
    return max(MIN_PIXEL_SIGMA, float(np.median(errors / np.sqrt(spare))) / 1.177)
