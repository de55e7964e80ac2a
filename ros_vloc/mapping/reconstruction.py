"""Finishing a map: from its keyframes to adjusted poses, landmarks and a retrieval index."""

from __future__ import annotations

from collections.abc import Callable, Iterable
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
from ros_vloc.mapping.scene import Keyframes, Scene
from ros_vloc.mapping.tracks import Residuals
from ros_vloc.mapping.triangulation import from_depth, prune, triangulate
from ros_vloc.parallel import in_parallel
from ros_vloc.progress import Progress, silent
from ros_vloc.retrieval.index import SignatureIndex, index_images
from ros_vloc.store.records import LOOKALIKES, Quality, Structure

#: How far a keypoint may miss its landmark, before and after the poses are adjusted.
ROUGH_PIXELS, FINE_PIXELS = 12.0, 3.0


@threadpool_limits.wrap(limits=1, user_api="blas")  # the cores go to whole pairs instead
def reconstruct(keyframes: Keyframes, kind: Kind, progress: Progress = silent) -> Structure:
    if not len(keyframes):
        raise VlocError("there are no keyframes to make a map of")
    scene = Scene(keyframes)
    signatures, arrays = index_images(lambda index: keyframes[index].features, len(keyframes))

    def match(
        couples: Iterable[choose.Couple], task: str, how: Callable[..., Pair | None]
    ) -> list[Pair]:
        found = in_parallel(
            lambda couple: how(*couple, kind.least_similarity), progress(sorted(couples), task)
        )
        return [pair for pair in found if pair]

    consecutive = choose.consecutive(scene)
    pairs = match(consecutive, "checking the poses", partial(match_freely, scene))
    check_poses(scene, pairs)
    check_depths(scene, pairs)
    tracks = triangulate(scene, scene.given, pairs, ROUGH_PIXELS)

    index = SignatureIndex.of(arrays, signatures, kind.descriptor_length)
    revisits = (
        choose.alike(index, signatures, consecutive) | choose.nearest(scene.given)
    ) - consecutive
    jumps = [
        p
        for p in pairs
        if disagreement(scene, p, scene.given.between(p.first, p.second)) > MAX_DEGREES / 2
    ]
    measured = measure_links(
        scene, tracks, match(revisits, "finding loops", partial(match_freely, scene)) + jumps
    )
    links = trusted(measured)
    loops = sum(not link.agrees for link in links)
    drifts = loops >= max(MIN_LOOPS, len(links) / 5)
    poses, prior = close_loops(scene, links) if drifts else scene.given, Prior(scene, drifts)
    pairs += [
        link.pair
        for link in links
        if (drifts or link.agrees) and choose.couple(link.pair) not in consecutive
    ]
    state = Adjusted(poses, triangulate(scene, poses, pairs, ROUGH_PIXELS), pixel_sigma=2.0)
    state = adjust(scene, state, prior, progress(range(10 if drifts else 5), "adjusting"))

    couples = (
        consecutive
        | {choose.couple(pair) for pair in pairs}
        | choose.overlapping(scene, state.poses, state.tracks)
    )
    pairs = match(couples, "matching", partial(match_guided, scene, state.poses))
    state = Adjusted(
        state.poses, triangulate(scene, state.poses, pairs, FINE_PIXELS), state.pixel_sigma
    )
    state = adjust(scene, state, prior, progress(range(8 if drifts else 3), "adjusting again"))
    tracks = from_depth(scene, state.poses, prune(scene, state.poses, state.tracks, FINE_PIXELS))
    check_landmarks(scene, tracks, bool(pairs))
    return Structure(
        [state.poses[index] for index in range(len(scene))],
        tracks.points,
        tracks.covariances(scene, state.poses, state.pixel_sigma),
        np.split(tracks.landmark_of(scene), scene.starts[1:-1]),
        _quality(scene, state, prior, loops if drifts else 0),
        signatures,
        arrays | {LOOKALIKES: lookalikes(scene, state.poses, measured)},
    )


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
    depths = Residuals(scene, state.poses, state.tracks, 1.0).local[:, 2]
    return float(np.median(depths)) if len(depths) else 1.0
