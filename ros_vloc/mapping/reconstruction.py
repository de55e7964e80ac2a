"""Finishing a map: from its keyframes to adjusted poses, landmarks and a retrieval index."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from ros_vloc.errors import VlocError
from ros_vloc.features.method import Kind
from ros_vloc.mapping import pairs as choose
from ros_vloc.mapping.adjustment import Adjusted, adjust
from ros_vloc.mapping.loops import MIN_LOOPS, close_loops, lookalikes, measure_links, trusted
from ros_vloc.mapping.matching import Pair, match_freely, match_guided
from ros_vloc.mapping.pose_check import (
    MAX_DEGREES,
    check_depths,
    check_landmarks,
    check_poses,
    disagreement,
)
from ros_vloc.mapping.priors import PLACE_SIGMAS, Prior
from ros_vloc.mapping.scene import Keyframes, Poses, Scene
from ros_vloc.mapping.tracks import Residuals, Tracks
from ros_vloc.mapping.triangulation import from_depth, prune, triangulate
from ros_vloc.parallel import in_parallel
from ros_vloc.progress import Progress, silent
from ros_vloc.retrieval.index import SignatureIndex, index_images
from ros_vloc.store.records import LOOKALIKES, Quality, Structure

#: How far a keypoint may miss its landmark, before and after the poses are adjusted.
ROUGH_PIXELS, FINE_PIXELS = 12.0, 3.0


@dataclass(frozen=True)
class _Matcher:
    scene: Scene
    kind: Kind
    progress: Progress

    def freely(self, couples: Iterable[choose.Couple], task: str) -> list[Pair]:
        return self._each(couples, task, partial(match_freely, self.scene))

    def guided(self, couples: Iterable[choose.Couple], poses: Poses) -> list[Pair]:
        return self._each(couples, "matching", partial(match_guided, self.scene, poses))

    def _each(
        self,
        couples: Iterable[choose.Couple],
        task: str,
        match: Callable[[int, int, float], Pair | None],
    ) -> list[Pair]:
        todo = self.progress(sorted(couples), task)
        found = in_parallel(lambda couple: match(*couple, self.kind.least_similarity), todo)
        return [pair for pair in found if pair]


def reconstruct(keyframes: Keyframes, kind: Kind, progress: Progress = silent) -> Structure:
    if not len(keyframes):
        raise VlocError("there are no keyframes to make a map of")
    with threadpool_limits(1, user_api="blas"):  # the cores go to whole pairs instead
        return _reconstruct(Scene(keyframes), kind, progress)


def _reconstruct(scene: Scene, kind: Kind, progress: Progress) -> Structure:
    match, consecutive = _Matcher(scene, kind, progress), choose.consecutive(scene)
    pairs = match.freely(consecutive, "checking the poses")
    check_poses(scene, pairs)
    check_depths(scene, pairs)

    signatures, arrays = index_images(lambda index: scene.keyframes[index].features, len(scene))
    index = SignatureIndex.of(arrays, signatures, kind.descriptor_length)
    revisits = choose.alike(index, signatures, consecutive) | choose.nearest(scene.given)
    suspects = match.freely(revisits - consecutive, "finding loops") + _at_odds(
        scene, scene.given, pairs
    )
    measured = measure_links(scene, triangulate(scene, scene.given, pairs, ROUGH_PIXELS), suspects)
    links = trusted(measured)
    loops = sum(not link.agrees for link in links)
    prior = Prior(scene, drifting=loops >= max(MIN_LOOPS, len(links) / 8))
    pairs += [link.pair for link in links if prior.drifting or link.agrees]

    def adjusted(
        poses: Poses, pairs: list[Pair], pixels: float, sigma: float, rounds: int
    ) -> Adjusted:
        start = Adjusted(poses, triangulate(scene, poses, pairs, pixels), sigma)
        return adjust(
            scene, start, prior, progress(range(rounds * (1 + prior.drifting)), "adjusting")
        )

    state = adjusted(
        close_loops(scene, links) if prior.drifting else scene.given, pairs, ROUGH_PIXELS, 2.0, 5
    )
    prior = prior.reconsidered()
    couples = consecutive | {*map(choose.couple, pairs)}
    pairs = match.guided(
        couples | choose.overlapping(scene, state.poses, state.tracks), state.poses
    )
    state = adjusted(state.poses, pairs, FINE_PIXELS, state.pixel_sigma, 3)

    pruned = state.tracks.in_batches(partial(prune, scene, state.poses, pixels=FINE_PIXELS))
    tracks = from_depth(scene, state.poses, Tracks.joined(pruned))
    check_landmarks(scene, tracks, bool(pairs))
    return Structure(
        [state.poses[index] for index in range(len(scene))],
        tracks.points,
        tracks.covariances(scene, state.poses, state.pixel_sigma),
        np.split(tracks.landmark_of(scene), scene.starts[1:-1]),
        _quality(scene, state, prior, loops if prior.drifting else 0),
        signatures,
        arrays | {LOOKALIKES: lookalikes(scene, state.poses, measured)},
    )


def _at_odds(scene: Scene, poses: Poses, pairs: list[Pair]) -> list[Pair]:
    """The pairs that the poses do not fit, as on either side of a jump."""
    return [
        p
        for p in pairs
        if disagreement(scene, p, poses.between(p.first, p.second)) > MAX_DEGREES / 2
    ]


def _quality(scene: Scene, state: Adjusted, prior: Prior, loops: int) -> Quality:
    shifts = np.linalg.norm(state.poses.positions - scene.given.positions, axis=1)
    metres, radians = PLACE_SIGMAS[0] if prior.drifting else prior.sigmas
    # However rough the given poses were, the images settle them to about this.
    settled = 2 * state.pixel_sigma * float(np.median(scene.pixel_sizes))
    return Quality(
        state.pixel_sigma,
        float(min(metres, settled * _typical_depth(scene, state))),
        float(np.degrees(min(radians, settled))),
        float(np.median(shifts)),
        float(shifts.max()),
        loops,
    )


def _typical_depth(scene: Scene, state: Adjusted) -> float:
    parts = state.tracks.in_batches(lambda part: Residuals(scene, state.poses, part, 1.0))
    depths = np.concatenate([part.local[:, 2].copy() for part in parts])
    return float(np.median(depths)) if len(depths) else 1.0
