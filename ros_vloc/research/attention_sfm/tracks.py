"""From matches to the tracks that the network is shown. Its paper's have no false match, and these
must come close: one false match can join two tracks, and a few such fold the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial import cKDTree

from ros_vloc.mapping.matching import Pair
from ros_vloc.mapping.scene import Scene

#: A match keeps this share of so many nearest matches round it, from one picture to the other.
NEIGHBOURS, KEPT_SHARE = 24, 0.7
#: A pair is weak under this share of the matches of each of its keyframes' best.
WEAK_SHARE = 0.2
#: A point in fewer views carries no scale from one pair to the next.
LEAST_VIEWS = 3
PER_VIEW = 60


def tracks_of(scene: Scene, pairs: Sequence[Pair]) -> list[np.ndarray]:
    """Each track's keypoints, in the largest set of keyframes that tracks connect."""
    pairs = [kept for pair in pairs if len((kept := _locally_alike(scene, pair)).matches)]
    if not pairs:
        return []
    labels = connected_components(_believed(scene, pairs))[1]
    keypoints = np.flatnonzero(np.bincount(labels)[labels] >= LEAST_VIEWS)
    keypoints = keypoints[np.argsort(labels[keypoints], kind="stable")]
    tracks = np.split(keypoints, np.flatnonzero(np.diff(labels[keypoints])) + 1)
    # One that is twice in a keyframe has a false match in it.
    tracks = [track for track in tracks if len(track) and np.diff(scene.owners[track]).all()]
    tracks = _thinned(scene, tracks)
    steps = [step for track in tracks for step in pairwise(scene.owners[track])]
    sets = connected_components(_graph(np.array(steps, int).reshape(-1, 2), len(scene)))[1]
    largest = np.bincount(sets).argmax()
    return [track for track in tracks if sets[scene.owners[track[0]]] == largest]


def _locally_alike(scene: Scene, pair: Pair) -> Pair:
    """A window matched to the next one lies on its epipolar line, but among other neighbours."""
    count = min(NEIGHBOURS, len(pair.matches) // 2)
    here, there = (cKDTree(rays).query(rays, count + 1)[1][:, 1:] for rays in pair.rays(scene))
    kept = (here[:, :, None] == there[:, None]).any(axis=2).mean(axis=1)
    return replace(pair, matches=pair.matches[kept >= KEPT_SHARE])


def _believed(scene: Scene, pairs: Sequence[Pair]) -> sparse.csr_matrix:
    """The graph of matches that a third view confirms, and of all in the strongest pairs that hold
    the keyframes together, since a sharp turn may have no third view."""
    ends = np.array([(pair.first, pair.second) for pair in pairs])
    counts, best = np.array([len(pair.matches) for pair in pairs]), np.zeros(len(scene))
    np.maximum.at(best, ends, counts[:, None])
    tree = minimum_spanning_tree(sparse.csr_matrix((1 / counts, tuple(ends.T)), (len(scene),) * 2))
    in_tree = np.asarray((tree + tree.T)[tuple(ends.T)]).ravel() > 0
    matches = np.concatenate([pair.matches for pair in pairs])
    every, strong, backbone = (
        _graph(matches[np.repeat(chosen, counts)], len(scene.rays))
        for chosen in (counts > 0, counts >= WEAK_SHARE * best[ends].min(axis=1), in_tree)
    )
    return (every @ every).multiply(strong) + backbone


def _graph(edges: np.ndarray, nodes: int) -> sparse.csr_matrix:
    one_way = sparse.csr_matrix((np.ones(len(edges)), tuple(edges.T)), (nodes, nodes))
    return one_way + one_way.T


def _thinned(scene: Scene, tracks: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Tracks at random, until each keyframe is in so many that go on to a later one, and so many
    that come from an earlier one. A weak link thereby keeps all that it has."""
    counts, kept = np.zeros((2, len(scene)), int), []
    for row in np.random.default_rng(0).permutation(len(tracks)):
        views = scene.owners[tracks[row]]
        if min(counts[0, views[:-1]].min(), counts[1, views[1:]].min()) < PER_VIEW:
            counts[0, views[:-1]] += 1
            counts[1, views[1:]] += 1
            kept.append(tracks[row])
    return kept
