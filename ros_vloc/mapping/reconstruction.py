"""Finishing a map: from its keyframes to adjusted poses, landmarks and a retrieval index."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.features.method import Kind
from ros_vloc.mapping.adjustment import Adjusted, adjust
from ros_vloc.mapping.matching import Pair, match_freely, match_guided
from ros_vloc.mapping.pairs import Couple, consecutive_pairs, nearest_pairs, overlapping_pairs
from ros_vloc.mapping.pose_check import MAX_DEGREES, check_poses, disagreement
from ros_vloc.mapping.priors import Prior, shifts_from
from ros_vloc.mapping.scene import Keyframes, Scene
from ros_vloc.mapping.tracks import Residuals, point_system
from ros_vloc.mapping.triangulation import from_depth, prune, triangulate
from ros_vloc.progress import Progress, silent
from ros_vloc.retrieval.index import learn_sketch
from ros_vloc.retrieval.vlad import Vocabulary
from ros_vloc.store.records import Quality, Structure
import os
MIN_LANDMARKS = 50
VOCABULARY_KEYFRAMES = 200
VOCABULARY_DESCRIPTORS = 30_000
#: How far a keypoint may miss its landmark, before and after the poses are adjusted.
ROUGH_PIXELS, FINE_PIXELS = 12.0, float(os.environ.get('FP',3.0))


def reconstruct(keyframes: Keyframes, kind: Kind, progress: Progress = silent) -> Structure:
    if not len(keyframes):
        raise VlocError("there are no keyframes to make a map of")
    scene = Scene(keyframes)

    def match(couples: Iterable[Couple], task: str, how: Callable[[int, int], Pair | None]) -> list[Pair]:
        return [pair for couple in progress(sorted(couples), task) if (pair := how(*couple))]

    def freely(first: int, second: int) -> Pair | None:
        return match_freely(scene, first, second, kind.least_similarity)

    consecutive = consecutive_pairs(scene)
    pairs = match(consecutive, "checking the poses", freely)
    check_poses(scene, pairs)
    state, prior = Adjusted(scene.given, triangulate(scene, scene.given, pairs, ROUGH_PIXELS), 1.0), Prior(scene)

    near = nearest_pairs(scene, scene.given) | overlapping_pairs(scene, scene.given, state.tracks)
    pairs += match(near - consecutive, "matching", freely)
    pairs = [p for p in pairs if disagreement(scene, p, scene.given.between(p.first, p.second)) < 2*MAX_DEGREES]
    state = adjust(scene, Adjusted(scene.given, triangulate(scene, scene.given, pairs, ROUGH_PIXELS), 2.0), prior, 6)

    poses = state.poses
    pairs = match(near | consecutive, "matching closely", lambda a, b: match_guided(scene, poses, a, b, kind.least_similarity))
    state = adjust(scene, Adjusted(poses, triangulate(scene, poses, pairs, FINE_PIXELS), state.pixel_sigma), prior, 4)
    poses = state.poses
    tracks = prune(scene, poses, state.tracks, FINE_PIXELS)
    if not 'NOLONE' in os.environ: tracks = from_depth(scene, poses, tracks)
    if len(tracks.points) < MIN_LANDMARKS:
        raise VlocError("no parallax")

    covariances, _ = point_system(tracks, *Residuals(scene, poses, tracks, state.pixel_sigma).weighted())
    shifts = np.linalg.norm(shifts_from(scene.given, poses)[:, :3], axis=1)
    quality = Quality(
        state.pixel_sigma,
        float(prior.sigmas[0]),
        float(np.degrees(prior.sigmas[1])),
        float(np.median(shifts)),
        float(shifts.max()),
    )
    signatures, arrays = index_keyframes(keyframes)
    ids = np.split(tracks.landmark_of(scene), scene.starts[1:-1])
    return Structure([poses[i] for i in range(len(scene))], tracks.points, covariances, ids, quality, signatures, arrays)


def index_keyframes(keyframes: Keyframes) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Learn a vocabulary; return each keyframe's signature, and the arrays that retrieval needs."""
    chosen = range(0, len(keyframes), -(-len(keyframes) // VOCABULARY_KEYFRAMES))
    share = VOCABULARY_DESCRIPTORS // len(chosen)
    vocabulary = Vocabulary.learn(np.concatenate([keyframes[i].features.descriptors[:share] for i in chosen]))
    signatures = np.array([vocabulary.signature(keyframe.features.descriptors) for keyframe in keyframes])
    return signatures, vocabulary.arrays() | learn_sketch(signatures)
