"""From matches to landmarks."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ros_vloc.features.nearest import best_of_each
from ros_vloc.geometry.camera import homogeneous
from ros_vloc.mapping.groups import BATCH, batches, first_of_each_set
from ros_vloc.mapping.matching import Pair
from ros_vloc.mapping.scene import Poses, Scene
from ros_vloc.mapping.tracks import Tracks
from ros_vloc.parallel import in_parallel

HYPOTHESES = 3
ROUNDS = 5
#: A landmark's largest sigma, for one pixel of noise, as a share of its distance.
MAX_RELATIVE_SIGMA = 0.5


def triangulate(scene: Scene, poses: Poses, pairs: Iterable[Pair], pixels: float) -> Tracks:
    """Landmarks whose keypoints are all within `pixels` of where they should be."""
    return Tracks.joined(_in_batches(scene, poses, pairs, pixels))  # once the matches are freed


def _in_batches(scene: Scene, poses: Poses, pairs: Iterable[Pair], pixels: float) -> list[Tracks]:
    gathered = bytearray()  # which grows in place, so the pairs need not all be held as well
    for pair in pairs:
        gathered += pair.matches.astype(np.int32).tobytes()
    matches = np.frombuffer(gathered, np.int32).reshape(-1, 2)
    nowhere = len(scene.rays)  # a keypoint beyond the last, in no set
    np.copyto(matches, nowhere, where=~_agree_on_depth(scene, poses, matches, pixels)[:, None])
    sets = first_of_each_set(matches, nowhere + 1)
    sets[nowhere] = -1
    rows = batches(matches[:, 0], sets)
    return list(in_parallel(lambda some: _landmarks_of(scene, poses, matches[some], pixels), rows))


def from_depth(scene: Scene, poses: Poses, tracks: Tracks) -> Tracks:
    """Add a landmark for each keypoint that has a depth and no match."""
    lone = np.flatnonzero((tracks.landmark_of(scene) < 0) & (scene.depths > 0))
    parts = [tracks]
    for some in np.array_split(lone, len(lone) // BATCH + 1):
        offsets = _directions(scene, poses, some) * scene.depths[some, None]
        points = poses.positions[scene.owners[some]] + offsets
        parts.append(Tracks(points, some, np.arange(len(some))))
    return Tracks.joined(parts)


def prune(scene: Scene, poses: Poses, tracks: Tracks, pixels: float) -> Tracks:
    """Drop keypoints that miss their landmark, and landmarks that the rest do not pin down."""
    tracks = tracks.keep(tracks.reprojected(scene, poses)[0] < pixels)
    variances = np.trace(tracks.covariances(scene, poses, 1.0), axis1=1, axis2=2)
    depths = tracks.sum(tracks.reprojected(scene, poses)[1]) / tracks.lengths
    sharp = variances < (MAX_RELATIVE_SIGMA * depths) ** 2
    return tracks.keep((sharp & (tracks.lengths >= 2))[tracks.landmarks])


def _landmarks_of(scene: Scene, poses: Poses, matches: np.ndarray, pixels: float) -> Tracks:
    rounds: list[Tracks] = []
    # One false match joins two landmarks' tracks; the loser gets its turn in the next round.
    while len(matches) and len(rounds) < ROUNDS:
        found = _consensus(scene, poses, matches, pixels).refined(scene, poses)
        rounds.append(prune(scene, poses, found, pixels))
        matches = matches[~np.isin(matches, rounds[-1].keypoints).any(axis=1)]
    return Tracks.joined(rounds)


def _directions(scene: Scene, poses: Poses, keypoints: np.ndarray) -> np.ndarray:
    rotations = poses.rotations[scene.owners[keypoints]]
    return np.asarray(np.einsum("nij,nj->ni", rotations, homogeneous(scene.rays[keypoints])))


def _agree_on_depth(scene: Scene, poses: Poses, matches: np.ndarray, pixels: float) -> np.ndarray:
    """Which matches put both their keypoints where those keypoints' other matches do.

    A false match can lie on the epipolar line, and a few would chain all tracks into one.
    """
    ends, agrees = matches.ravel(), np.ones(len(matches), bool)
    for rows in batches(ends, np.arange(len(scene.rays), dtype=np.int32)):
        near = _near_median_depth(scene, poses, ends[rows], ends[rows ^ 1], pixels)
        agrees[rows[~near] // 2] = False
    return agrees


def _near_median_depth(
    scene: Scene, poses: Poses, own: np.ndarray, partner: np.ndarray, pixels: float
) -> np.ndarray:
    bearings = _directions(scene, poses, partner)
    bearings /= np.linalg.norm(bearings, axis=1, keepdims=True)
    baselines = poses.positions[scene.owners[partner]] - poses.positions[scene.owners[own]]
    # Seen from the partner, the own ray's point is off by `turn - inverse_depth * lever`.
    turn, lever = np.cross(_directions(scene, poses, own), bearings), np.cross(baselines, bearings)
    leverage = np.einsum("ij,ij->i", lever, lever) + 1e-18
    inverse_depths = np.einsum("ij,ij->i", turn, lever) / leverage
    tolerance = pixels * scene.pixel_sizes[partner] / np.sqrt(leverage)

    # Each keypoint's median, in which a short baseline has little say.
    own = own - own.min()
    order = np.lexsort((inverse_depths, own))
    say = np.minimum(np.abs(inverse_depths) / tolerance, 10) + 1e-3
    running = np.cumsum(say[order])
    ends = np.cumsum(totals := np.bincount(own, say))
    middles = np.minimum(np.searchsorted(running, ends - totals / 2), len(order) - 1)
    chosen = order[middles[own]]
    gaps = np.abs(inverse_depths - inverse_depths[chosen])
    return np.asarray(gaps < np.hypot(tolerance, tolerance[chosen]))


def _intersections(
    scene: Scene, poses: Poses, matches: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A point on each match's first ray, by its depth or its partner; and how much to trust it."""
    a, b = (_directions(scene, poses, matches[:, side]) for side in (0, 1))
    origins = poses.positions[scene.owners[matches[:, 0]]]
    baselines = poses.positions[scene.owners[matches[:, 1]]] - origins
    normals = np.cross(a, b)
    parallax = np.sum(normals**2, axis=1)
    along = np.sum(np.cross(baselines, b) * normals, axis=1) / (parallax + 1e-18)
    measured = scene.depths[matches[:, 0]]
    along = np.where((measured > 0) & (parallax < 0.01), measured, along)
    return origins + a * along[:, None], np.minimum(parallax + (measured > 0), 0.01)


def _consensus(scene: Scene, poses: Poses, matches: np.ndarray, pixels: float) -> Tracks:
    """For each connected set of keypoints, the point that most of them agree with."""
    keypoints, edges = np.unique(matches, return_inverse=True)
    edges = edges.reshape(-1, 2).astype(np.int32)
    firsts, labels = np.unique(first_of_each_set(edges, len(keypoints)), return_inverse=True)
    count, order = len(firsts), np.argsort(labels, kind="stable")
    tracks = Tracks(np.zeros((count, 3)), keypoints[order], labels[order])

    candidates, trust = _intersections(scene, poses, matches)
    rng, best = np.random.default_rng(0), np.full(count, -1.0)
    for _ in range(HYPOTHESES):
        points = candidates[best_of_each(labels[edges[:, 0]], trust * rng.random(len(trust)))]
        errors = tracks.with_points(points).reprojected(scene, poses)[0]
        support = tracks.sum(np.maximum(0, 1 - (errors / (2 * pixels)) ** 2))
        tracks = tracks.with_points(np.where((support > best)[:, None], points, tracks.points))
        best = np.maximum(best, support)

    errors = tracks.reprojected(scene, poses)[0]
    # A keyframe sees a landmark once at most.
    single = best_of_each(
        tracks.landmarks.astype(np.int64) * len(scene) + scene.owners[tracks.keypoints], -errors
    )
    return tracks.keep(single[errors[single] < 2 * pixels])
