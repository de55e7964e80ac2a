"""Revisits: where the robot saw a place again, and the drift that they reveal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ros_vloc.geometry.pnp import Correspondences, Reprojection, ransac_pose
from ros_vloc.geometry.pose import Pose
from ros_vloc.mapping.adjustment import Evidence, step
from ros_vloc.mapping.matching import Pair
from ros_vloc.mapping.priors import Odometry, Ties
from ros_vloc.mapping.scene import Poses, Scene
from ros_vloc.mapping.tracks import Tracks

MIN_INLIERS = 20
#: How far odometry can be off between two keyframes: at once, and for each length of the way
#: between them. Lengths are shares of the distance to the scene, and angles are degrees. A revisit
#: that needs more is a look-alike.
POSSIBLE, POSSIBLE_PER_LENGTH = np.array([0.1, 4.0]), np.array([0.04, 1.2])
#: A link within these sigmas of the given poses shows no drift.
AGREEING_SIGMAS = 5.0
#: Drift is believed when this many links show it.
MIN_LOOPS = 3


@dataclass(frozen=True)
class Link:
    """Where the second of a pair is, by the landmarks of the first."""

    pair: Pair
    pose: Pose
    covariance: np.ndarray
    possible: bool
    agrees: bool


def measure_links(
    scene: Scene, tracks: Tracks, pairs: Sequence[Pair], distance: float
) -> list[Link]:
    landmark_of, covariances = (
        tracks.landmark_of(scene),
        tracks.covariances(scene, scene.given, 1.0),
    )
    links = []
    for pair in pairs:
        pair = max(
            pair, pair.reversed(), key=lambda p: np.count_nonzero(landmark_of[p.matches[:, 0]] >= 0)
        )
        own, other = landmark_of[pair.matches[:, 0]], pair.matches[:, 1]
        own, other = own[own >= 0], other[own >= 0]
        seen = scene.seeing(other, tracks.points[own], covariances[own])
        if len(seen) >= MIN_INLIERS and (pose := ransac_pose(seen, 6, 100)):
            links += _link(scene, pair, seen, pose, distance)
    return links


def trusted(links: Sequence[Link]) -> list[Link]:
    # A keyframe with a look-alike cannot tell drift from yet another look-alike.
    doubled = {
        end for link in links if not link.possible for end in (link.pair.first, link.pair.second)
    }
    return [
        link
        for link in links
        if link.possible and (link.agrees or not {link.pair.first, link.pair.second} & doubled)
    ]


def count_loops(links: Sequence[Link]) -> int:
    """How many links show drift; 0 if they are too few to be believed."""
    loops = sum(not link.agrees for link in links)
    return loops if loops >= max(MIN_LOOPS, len(links) / 8) else 0


def lookalikes(scene: Scene, poses: Poses, links: Sequence[Link]) -> np.ndarray:
    """Rows of a place's position, then the pose values of the move from there to its double."""
    rows = []
    for link in (link for link in links if not link.possible):
        first, second = link.pair.first, link.pair.second
        here, there = poses[first] @ scene.given[first].inverse() @ link.pose, poses[second]
        rows += [
            [*a.translation, *(b @ a.inverse()).values()] for a, b in ((here, there), (there, here))
        ]
    return np.reshape(rows, (-1, 10))


def _link(
    scene: Scene, pair: Pair, seen: Correspondences, pose: Pose, distance: float
) -> list[Link]:
    reprojection = Reprojection(seen, pose)
    pose = reprojection.refine(pose)
    if np.count_nonzero(reprojection.errors(pose) < 4) < max(MIN_INLIERS, len(seen) / 2):
        return []
    # The landmarks rest on the very poses that are in doubt, and share their errors.
    depth = float(np.median(pose.apply_inverse(seen.points)[:, 2]))
    baseline = scene.given[pair.first].distance_to(pose)[0]
    covariance = 4 * reprojection.covariances(pose, np.zeros(len(seen)))[0] + slack(depth, baseline)
    agrees = agrees_with_given(scene, pair.second, pose, covariance)
    limits = possible_drift(scene.travelled_between(pair.first, pair.second), distance)
    possible = agrees or bool(np.all(scene.given[pair.second].distance_to(pose) < limits))
    return [Link(pair, pose, covariance, possible, agrees)]


def slack(depth: float, baseline: float) -> np.ndarray:
    """A link's covariance, however many landmarks it has."""
    return np.diag([0.004 * depth + 0.02 * baseline] * 3 + [0.005] * 3) ** 2


def agrees_with_given(scene: Scene, index: int, pose: Pose, covariance: np.ndarray) -> bool:
    gap = scene.given[index].step_to(pose)
    return bool(gap @ np.linalg.solve(covariance, gap) < AGREEING_SIGMAS**2)


def possible_drift(way: float | np.ndarray, distance: float) -> np.ndarray:
    """A length and degrees."""
    return np.asarray((POSSIBLE + POSSIBLE_PER_LENGTH * way / distance) * (distance, 1))


def as_ties(scene: Scene, links: Sequence[Link]) -> Ties:
    couples = np.array([(link.pair.first, link.pair.second) for link in links])
    return Ties(
        couples,
        scene.given.rows(couples[:, 0]),
        Poses.of([link.pose for link in links]),
        np.linalg.inv(np.linalg.cholesky([link.covariance for link in links])),
    )


def close_loops(scene: Scene, links: Sequence[Link], prior: Odometry) -> Poses:
    """The poses that best fit the links and the robot's steps: a start for the full adjustment."""
    ties, poses = as_ties(scene, links), scene.given
    # The loss starts wide, to let the loops pull at all, and narrows to shed the false ones.
    for width in np.geomspace(100, 3, 12):
        jacobian, errors = ties.errors(poses)
        weights = np.repeat(1 / np.sqrt(1 + np.sum(errors**2, axis=1) / width**2), 6)
        jacobian = sparse.diags(weights) @ jacobian
        gradient = jacobian.T @ (errors.ravel() * weights)
        evidence = Evidence((jacobian.T @ jacobian).tobsr((6, 6)), gradient)
        poses = step(poses, evidence, prior, learn=False)
    return poses
