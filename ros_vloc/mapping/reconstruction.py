"""Finishing a map: from its keyframes to adjusted poses, landmarks and a retrieval index."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from ros_vloc.errors import VlocError
from ros_vloc.features.method import Kind
from ros_vloc.geometry.pose import Pose
from ros_vloc.mapping import pairs as choose
from ros_vloc.mapping.adjustment import Adjusted, adjust, through_lenses
from ros_vloc.mapping.advice import untied_stretches
from ros_vloc.mapping.loops import (
    Link,
    as_ties,
    close_loops,
    count_loops,
    lookalikes,
    measure_links,
    trusted,
)
from ros_vloc.mapping.matching import Pair, match_freely, match_guided
from ros_vloc.mapping.opposite import opposite_links
from ros_vloc.mapping.pose_check import at_odds, check_depths, check_landmarks, check_poses
from ros_vloc.mapping.priors import KINDS, FirstGuess, Odometry, Places, Prior, Unheld
from ros_vloc.mapping.repeats import keypoint_depths, true_to_depths, without_repeats
from ros_vloc.mapping.scene import Keyframes, Scene
from ros_vloc.mapping.self_check import halves_disagree
from ros_vloc.mapping.shortening import shortened
from ros_vloc.mapping.tracks import Tracks
from ros_vloc.mapping.triangulation import from_depth, prune, triangulate
from ros_vloc.mapping.uncertainty import Drift, covariances, fitted_to, floats, of_solved
from ros_vloc.parallel import in_parallel, meanwhile
from ros_vloc.progress import Progress, silent
from ros_vloc.retrieval.index import SignatureIndex, index_images
from ros_vloc.store.records import LOOKALIKES, Quality, Structure
from ros_vloc.store.uncertainty import KEYFRAME_COVARIANCES, moved_covariances

#: How far a keypoint may miss its landmark, before and after the poses are adjusted.
ROUGH_PIXELS, FINE_PIXELS = 12.0, 3.0
#: Matches sought close to where drifting poses expect them would only confirm the drift.
DRIFT_PIXELS = (24.0, 10.0)
#: Drift is looked into, and then believed, at these multiples of its own uncertainty. Once loops
#: have shown it, the first is enough.
SUSPECTED, BELIEVED = 1.2, 2.0
ITERATIONS = 5
#: So many keypoints are usually enough to check the poses and to find loops.
STRONGEST = 400


@dataclass(frozen=True)
class Solved:
    """Says that the poses came from these same images, and so are no evidence."""

    #: The matches that they rest on.
    pairs: list[Pair]
    #: Whether the lenses did too.
    guessed_lens: bool = False
    #: Whether they were pieced together from parts, which leaves the loops through those open.
    joined: bool = False


def reconstruct(
    keyframes: Keyframes, kind: Kind, progress: Progress = silent, solved: Solved | None = None
) -> Structure:
    """Anchored keyframes stay where they are, and count as exact."""
    if not len(keyframes):
        raise VlocError("there are no keyframes to make a map of")
    with threadpool_limits(1, user_api="blas"):  # the cores go to whole pairs instead
        scene = Scene(keyframes)
        scene.descriptors = shortened(scene.descriptors, len(scene))
        return _reconstruct(_Work(scene, kind, progress, solved))


@dataclass(frozen=True)
class _Work:
    scene: Scene
    kind: Kind
    progress: Progress
    solved: Solved | None

    def match_freely(self, couples: Iterable[choose.Couple], task: str) -> list[Pair]:
        match = partial(match_freely, self.scene, strongest=STRONGEST)
        return list(self._each(couples, task, match))

    def match_again(
        self, state: Adjusted, prior: Prior, couples: set[choose.Couple], pixels: float
    ) -> Adjusted:
        """With new landmarks, from matches that these poses guide."""
        scene, poses = through_lenses(prior), state.poses
        couples = couples | choose.overlapping(scene, poses, state.tracks)
        known = keypoint_depths(scene, poses, state.tracks)

        def match(first: int, second: int, least: float) -> Pair | None:
            pair = match_guided(scene, poses, pixels, first, second, least)
            return pair if pair and true_to_depths(scene, poses, known, pair) else None

        pairs = self._each(couples, "matching", match)
        tracks = triangulate(scene, poses, pairs, pixels)
        return Adjusted(poses, tracks, max(state.pixel_sigma, pixels / 6))

    def adjust(self, state: Adjusted, prior: Prior) -> Adjusted:
        return adjust(state, prior, self.progress(range(ITERATIONS), "adjusting"))

    def _each(
        self,
        couples: Iterable[choose.Couple],
        task: str,
        match: Callable[[int, int, float], Pair | None],
    ) -> Iterator[Pair]:
        todo = self.progress(sorted(couples), task)
        found = in_parallel(lambda couple: match(*couple, self.kind.least_similarity), todo)
        return filter(None, found)


def _reconstruct(work: _Work) -> Structure:
    scene, consecutive = work.scene, choose.consecutive(work.scene)
    indexing = partial(index_images, lambda index: scene.keyframes[index].features, len(scene))
    with meanwhile(indexing) as indexed:
        pairs = _checked_steps(work, consecutive)
        tracks = triangulate(scene, scene.given, pairs, ROUGH_PIXELS)
    distance = _distance_to_scene(scene, tracks)

    signatures, arrays = indexed.result()
    index = SignatureIndex.of(arrays, signatures, work.kind.descriptor_length)
    revisits = choose.alike(index, signatures, consecutive) | choose.nearest(scene.given)
    suspects = work.match_freely(revisits - consecutive, "finding loops") + at_odds(scene, pairs)
    measured = measure_links(scene, tracks, suspects, distance)
    links = trusted(measured)
    del tracks, index  # a large map needs the room

    settled = _settle_poses(work, pairs, links, distance)
    state, spread = settled.state, settled.covariances
    tracks = from_depth(scene, state.poses, prune(scene, state.poses, state.tracks, FINE_PIXELS))
    check_landmarks(scene, tracks, bool(pairs))
    arrays[LOOKALIKES] = lookalikes(scene, state.poses, measured)
    arrays[KEYFRAME_COVARIANCES] = spread.astype(np.float32)
    landmark_ids = np.split(tracks.landmark_of(scene), scene.starts[1:-1])
    quality = _quality(state, settled.prior, settled.loops)
    if work.solved:
        radians = min(halves_disagree(scene, state.poses, tracks), _settled_to(state, scene))
        degrees = float(np.degrees(radians))
        quality = replace(quality, position_sigma=radians * distance, degrees_sigma=degrees)
    drifts = settled.drifts and not scene.anchored.any()
    return Structure(
        [state.poses[index] for index in range(len(scene))],
        tracks.points,
        tracks.covariances(scene, state.poses, state.pixel_sigma),
        landmark_ids,
        quality,
        signatures,
        arrays,
        untied_stretches(scene, landmark_ids, settled.tied, spread, distance) if drifts else (),
    )


def _checked_steps(work: _Work, consecutive: set[choose.Couple]) -> list[Pair]:
    """The pairs of these couples. Raises if they contradict the given poses or depths."""
    if work.solved:
        return [pair for pair in work.solved.pairs if choose.couple(pair) in consecutive]
    pairs = work.match_freely(consecutive, "checking the poses")
    pairs = without_repeats(work.scene, pairs, work.kind.least_similarity)
    check_poses(work.scene, pairs)
    check_depths(work.scene, pairs)
    return pairs


@dataclass(frozen=True)
class _Settled:
    state: Adjusted
    #: What the given poses proved to be.
    prior: Prior
    #: The keyframes'.
    covariances: np.ndarray
    #: Whether the poses show drift, even if too faintly to be corrected.
    drifts: bool = False
    loops: int = 0
    #: Couples of keyframes in opposite passes.
    tied: Sequence[choose.Couple] = ()


def _settle_poses(work: _Work, pairs: list[Pair], links: list[Link], distance: float) -> _Settled:
    """All poses are first taken for odometry. Those that show no drift are then held as places."""
    scene, loops = work.scene, count_loops(links)
    pairs = pairs + [link.pair for link in links if loops or link.agrees]
    couples = choose.consecutive(scene) | {*map(choose.couple, pairs)}
    odometry = Odometry(scene, distance)
    if work.solved and not loops:
        return _settle_solved(work, work.solved, pairs, couples, odometry)

    poses = close_loops(scene, links, odometry) if loops else scene.given
    state = Adjusted(poses, triangulate(scene, poses, pairs, ROUGH_PIXELS), ROUGH_PIXELS / 6)
    state = work.adjust(state, odometry)
    drift = Drift.of(state, odometry)
    if drift.sigmas > SUSPECTED:
        for pixels in DRIFT_PIXELS:
            state = work.adjust(work.match_again(state, odometry, couples, pixels), odometry)
        drift = Drift.of(state, odometry)

    opposite = opposite_links(
        through_lenses(odometry), state.poses, state.tracks, distance, work.kind
    )
    loops += count_loops(opposite)
    if opposite and (loops or drift.sigmas > BELIEVED):
        odometry.tie(as_ties(scene, opposite))
        state = work.adjust(work.adjust(state, odometry), odometry)
        drift = Drift.of(state, odometry)

    if drift.sigmas > (SUSPECTED if loops else BELIEVED):
        state = work.adjust(work.match_again(state, odometry, couples, FINE_PIXELS), odometry)
        tied = odometry.tied(state.poses)
        state, spread = _in_given_frame(state, odometry)
        spread[~scene.anchored] += _bend(state, odometry)
        return _Settled(state, odometry, spread, True, loops, tied)

    places = Places(odometry)
    # Begun at the given poses, a bad one among good ones would be held where it is.
    poses = scene.given.moved(-odometry.jitter * ~scene.anchored[:, None])
    tracks = state.tracks.carried(scene, state.poses, poses)
    state = work.adjust(Adjusted(poses, tracks, ROUGH_PIXELS / 6), places)
    state = work.adjust(work.match_again(state, places, couples, FINE_PIXELS), places)
    spread = covariances(state, places)
    spread[~scene.anchored] += drift.left_in()[~scene.anchored]
    return _Settled(state, places, spread, drift.sigmas > SUSPECTED)


def _settle_solved(
    work: _Work, solved: Solved, pairs: list[Pair], couples: set[choose.Couple], odometry: Odometry
) -> _Settled:
    scene, distance = work.scene, odometry.distance
    prior: Prior
    if solved.joined:
        prior, couples = Unheld(scene, distance), couples | {*map(choose.couple, solved.pairs)}
        tracks = triangulate(scene, scene.given, pairs + solved.pairs, ROUGH_PIXELS)
        state = work.adjust(Adjusted(scene.given, tracks, ROUGH_PIXELS / 4), prior)
    else:
        prior = FirstGuess(odometry)
        state = Adjusted(scene.given, triangulate(scene, scene.given, pairs, FINE_PIXELS), 1.0)
    for pixels in ((1 + solved.joined) * FINE_PIXELS, FINE_PIXELS):
        state = work.adjust(work.match_again(state, prior, couples, pixels), prior)
    spread = of_solved(state, scene, distance, solved.guessed_lens)
    return _Settled(state, prior, spread + _bend(state, prior))


def _in_given_frame(state: Adjusted, odometry: Odometry) -> tuple[Adjusted, np.ndarray]:
    """The map at its best overall fit to the given poses, and its keyframes' covariances.

    Frames will come with the given calibration, so the landmarks are fitted to that again.
    """
    scene, poses, spread = odometry.scene, state.poses, covariances(state, odometry)
    if floats(odometry):
        poses = fitted_to(scene.given, poses, odometry.distance)
        spread = moved_covariances(spread, Pose(poses.rotations[0] @ state.poses.rotations[0].T))
    poses = poses.moved(odometry.turns_to_given_centres(poses))
    tracks = state.tracks.carried(scene, state.poses, poses)
    return Adjusted(poses, tracks, state.pixel_sigma), spread


def _quality(state: Adjusted, prior: Prior, loops: int) -> Quality:
    shifts = np.linalg.norm(state.poses.positions - prior.scene.given.positions, axis=1)
    jitter = np.sqrt(np.mean(prior.sigmas[0, KINDS].reshape(2, 3) ** 2, axis=1))
    settled = _settled_to(state, prior.scene)
    share, radians = (settled, settled) if floats(prior) else np.minimum(jitter, settled)
    return Quality(
        state.pixel_sigma,
        float(share * prior.distance),
        float(np.degrees(radians)),
        float(np.median(shifts)),
        float(shifts.max()),
        loops,
    )


def _bend(state: Adjusted, prior: Prior) -> np.ndarray:
    """With no good poses to hold it, the map bends by the errors that its keypoints share."""
    return np.diag(np.repeat([prior.distance, 1], 3) * _settled_to(state, prior.scene)) ** 2


def _settled_to(state: Adjusted, scene: Scene) -> float:
    """However rough the given poses were, the images settle them to about this angle."""
    return 2 * state.pixel_sigma * float(np.median(scene.pixel_sizes))


def _distance_to_scene(scene: Scene, tracks: Tracks) -> float:
    """The median depth: the unit of every length that finishing judges by."""
    depths = tracks.reprojected(scene, scene.given)[1]
    if not len(depths):
        depths = scene.depths[scene.depths > 0]
    return float(np.median(depths)) if len(depths) else 1.0
