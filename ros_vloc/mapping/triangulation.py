"""From matches to landmarks."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from ros_vloc.features.nearest import distinct
from ros_vloc.geometry.camera import homogeneous
from ros_vloc.geometry.pnp import as_floats
from ros_vloc.mapping.groups import BATCH, batches, best_in_each, first_of_each_set
from ros_vloc.mapping.heap import trim_heap
from ros_vloc.mapping.intersection import Sights, intersections, mark_disagreeing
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
    trim_heap(len(scene.rays))
    return Tracks.joined(_in_batches(scene, poses, pairs, pixels))  # once the matches are freed


def _in_batches(scene: Scene, poses: Poses, pairs: Iterable[Pair], pixels: float) -> list[Tracks]:
    gathered = bytearray()  # which grows in place, so the pairs need not all be held as well
    spans = [array("q") for _ in range(len(scene))]
    start = 0
    for pair in pairs:
        gathered += pair.matches.astype(np.int32).tobytes()
        for side, keyframe in enumerate((pair.first, pair.second)):
            spans[keyframe].extend((start, start + len(pair.matches), side))
        start += len(pair.matches)
    matches = np.frombuffer(gathered, np.int32).reshape(-1, 2)
    nowhere = len(scene.rays)  # a keypoint beyond the last, in no set
    np.copyto(
        matches, nowhere, where=_at_other_depths(scene, poses, matches, spans, pixels)[:, None]
    )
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
    sharp = tracks.are_sharp(
        scene, poses, tracks.covariances(scene, poses, 1.0), MAX_RELATIVE_SIGMA
    )
    return tracks.keep((sharp & (tracks.lengths >= 2))[tracks.landmarks])


def _landmarks_of(scene: Scene, poses: Poses, matches: np.ndarray, pixels: float) -> Tracks:
    rounds: list[Tracks] = []
    # One false match joins two landmarks' tracks; the loser gets its turn in the next round.
    while len(matches) and len(rounds) < ROUNDS:
        found = _consensus(scene, poses, matches, pixels).refined(scene, poses)
        rounds.append(prune(scene, poses, found, pixels))
        taken = np.isin(matches, rounds[-1].keypoints)
        matches = matches[~(taken[:, 0] | taken[:, 1])]
    return Tracks.joined(rounds)


def _directions(scene: Scene, poses: Poses, keypoints: np.ndarray) -> np.ndarray:
    rotations = poses.rotations[scene.owners[keypoints]]
    return np.asarray(np.einsum("nij,nj->ni", rotations, homogeneous(scene.rays[keypoints])))


def _sights(scene: Scene, poses: Poses) -> Sights:
    rotations, positions = as_floats(poses.rotations, poses.positions)
    return Sights(rotations, positions, scene.owners, scene.rays)


def _at_other_depths(
    scene: Scene,
    poses: Poses,
    matches: np.ndarray,
    spans: Sequence[Sequence[int]],
    pixels: float,
) -> np.ndarray:
    """Which matches put one of their keypoints elsewhere than its other matches do.

    A false match can lie on the epipolar line, and a few would chain all tracks into one.
    Each keyframe's `spans` are, for each of its pairs, where the matches start and end, and its side.
    """
    marks, sights, starts = np.zeros(len(matches), bool), _sights(scene, poses), scene.starts
    for index, own in enumerate(spans):
        keypoints, ranges = (starts[index], starts[index + 1]), np.array(own, int).reshape(-1, 3)
        mark_disagreeing(
            sights, scene.pixel_sizes, matches, ranges, keypoints, float(pixels), marks
        )
    return marks


def _consensus(scene: Scene, poses: Poses, matches: np.ndarray, pixels: float) -> Tracks:
    """For each connected set of keypoints, the point that most of them agree with."""
    places, is_first = distinct(matches.ravel().astype(np.int64))
    keypoints, ranks = np.unique(matches.ravel()[is_first], return_inverse=True)
    edges = ranks[places].reshape(-1, 2).astype(np.int32)
    labels, is_first = distinct(first_of_each_set(edges, len(keypoints)).astype(np.int64))
    count, order = int(is_first.sum()), np.argsort(labels, kind="stable")
    tracks = Tracks(np.zeros((count, 3)), keypoints[order], labels[order])

    candidates, trust = intersections(_sights(scene, poses), scene.depths, matches)
    sets = labels[edges[:, 0]]
    rng, best = np.random.default_rng(0), np.full(count, -1.0)
    for _ in range(HYPOTHESES):
        points = candidates[best_in_each(sets, trust * rng.random(len(trust)), count)]
        errors = tracks.with_points(points).reprojected(scene, poses)[0]
        support = tracks.sum(np.maximum(0, 1 - (errors / (2 * pixels)) ** 2))
        tracks = tracks.with_points(np.where((support > best)[:, None], points, tracks.points))
        best = np.maximum(best, support)

    errors = tracks.reprojected(scene, poses)[0]
    # A keyframe sees a landmark once at most.
    sightings, is_first = distinct(tracks.landmarks * len(scene) + scene.owners[tracks.keypoints])
    single = best_in_each(sightings, -errors.astype(float), int(is_first.sum()))
    return tracks.keep(single[errors[single] < 2 * pixels])
