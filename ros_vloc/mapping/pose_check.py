"""Do the given poses describe these images? If not, which usual mistake explains them best?"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import BODY_FROM_OPTICAL, Pose
from ros_vloc.geometry.two_view import depths, epipolar_errors, essential_matrix, parallax
from ros_vloc.mapping.groups import median
from ros_vloc.mapping.matching import Pair
from ros_vloc.mapping.scene import Poses, Scene
from ros_vloc.mapping.tracks import Tracks

MAX_PAIRS = 120
#: The typical pair's error, in degrees, beyond which the poses are no use even if nothing fits better.
MAX_DEGREES = 1.0
#: Errors below this are the keypoints' own.
NOISE_DEGREES = 0.08
#: Every rig has some clock offset, and the adjustment absorbs one that errs by less than this.
SKEW_DEGREES = 0.25
#: A mistake is believed when undoing it leaves this share of the error.
BETTER = 0.6
MIN_LANDMARKS = 50
#: The least share of the keypoints that must get a landmark.
MIN_PLACED = 0.05
CLOCK_OFFSETS = np.geomspace(0.02, 5, 28)

_MISTAKES: dict[str, Callable[[Pose], Pose]] = {
    "they are inverted: the map's pose in the camera, not the camera's in the map": Pose.inverse,
    "they are of a body frame (x forward, z up), not of the optical frame (z forward, y down); "
    "publish the transform from one to the other": lambda pose: pose @ BODY_FROM_OPTICAL,
    "they are of the optical frame, yet were taken for the base's and moved again": (
        lambda pose: pose @ BODY_FROM_OPTICAL.inverse()
    ),
    "their camera looks along -z with y up, as in OpenGL; the optical frame has z forward, y down": (
        lambda pose: pose @ Pose(np.diag([1.0, -1, -1]))
    ),
    "their quaternions are in the order w, x, y, z, not x, y, z, w": (
        lambda pose: Pose.from_values(pose.values()[[0, 1, 2, 4, 5, 6, 3]])
    ),
    "their quaternions are in the order x, y, z, w, but were read as w, x, y, z": (
        lambda pose: Pose.from_values(pose.values()[[0, 1, 2, 6, 3, 4, 5]])
    ),
    "their rotations are inverted": lambda pose: Pose(pose.rotation.T, pose.translation),
    "the camera is upside down, and they do not say so": lambda pose: (
        pose @ Pose(np.diag([-1.0, -1, 1]))
    ),
}


def misses(first_from_second: Pose, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """In radians: how far each pair of rays is from any point before both cameras."""
    apart = parallax(first_from_second.rotation, first, second)
    before = np.minimum(*depths(first_from_second, first, second).T) > 0
    return np.where(
        before, epipolar_errors(essential_matrix(first_from_second), first, second), apart
    )


def disagreement(scene: Scene, pair: Pair, first_from_second: Pose) -> float:
    """In degrees: how far the pair's typical match misses."""
    rays = (side[:: max(1, len(side) // 50)] for side in pair.rays(scene))
    return float(np.degrees(median(misses(first_from_second, *rays))))


def at_odds(scene: Scene, pairs: Sequence[Pair], degrees: float = MAX_DEGREES / 2) -> list[Pair]:
    """The pairs that the given poses do not fit, as on either side of a jump."""
    return [
        pair
        for pair in pairs
        if disagreement(scene, pair, scene.given.between(pair.first, pair.second)) > degrees
    ]


def runs_backwards(motion: Pose, first: np.ndarray, second: np.ndarray, clear: float) -> bool:
    """Whether the rays move along the right lines but the wrong way, as a wheel does in a film.

    Angles under `clear` are noise.
    """
    moved = parallax(motion.rotation, first, second) > clear
    on_lines = epipolar_errors(essential_matrix(motion), first, second) < clear / 2
    behind = depths(motion, first, second).max(axis=1) < 0
    return bool(np.mean(moved & behind) > 0.25 and np.mean(behind & on_lines) > 0.6)


def is_backwards(scene: Scene, pair: Pair) -> bool:
    motion, (first, second) = scene.given.between(pair.first, pair.second), pair.rays(scene)
    return runs_backwards(motion, first, second, np.radians(MAX_DEGREES / 2))


def check_poses(scene: Scene, pairs: Sequence[Pair]) -> None:
    """Raise with the likely cause if the poses contradict these pairs of consecutive keyframes."""
    pairs = [pair for pair in pairs if not scene.anchored[[pair.first, pair.second]].all()]
    pairs = pairs[:: -(-len(pairs) // MAX_PAIRS) or 1]
    if not pairs:
        return

    def error(pose_of: Callable[[int], Pose], chosen: Sequence[Pair] = pairs) -> float:
        errors = [
            disagreement(scene, p, pose_of(p.first).inverse() @ pose_of(p.second)) for p in chosen
        ]
        # A mean, since some mistakes show only while the camera turns; capped, since some pairs are false.
        return float(np.mean(np.minimum(errors, 3 * MAX_DEGREES)))

    given = error(scene.given.__getitem__)
    if given < NOISE_DEGREES:
        return
    few = pairs[:: -(-len(pairs) // 25)]
    cause, pose_of = min(
        _corrections(scene, given >= SKEW_DEGREES), key=lambda entry: error(entry[1], few)
    )
    corrected = error(pose_of)
    if corrected > BETTER * given:
        if given < MAX_DEGREES:
            return
        cause = (
            "a clock offset, or they are of another recording or another frame, "
            "or the calibration is wrong"
        )
    if sum(is_backwards(scene, pair) for pair in few) > len(few) / 4:
        cause += ". Or the place repeats, like bays or shelves, and needs frames under half a repeat apart"
    raise VlocError(
        f"the poses contradict the images by {given:.1f}° on average. Likely cause: {cause}"
    )


def _corrections(scene: Scene, clock: bool) -> Iterator[tuple[str, Callable[[int], Pose]]]:
    for cause, undo in _MISTAKES.items():
        yield cause, lambda index, undo=undo: undo(scene.given[index])  # type: ignore[misc]
    for offset in (*CLOCK_OFFSETS, *-CLOCK_OFFSETS) if clock else ():
        cause = f"a clock offset; the images fit the poses {abs(offset):.2g} s {'later' if offset > 0 else 'earlier'}"
        yield cause, _shifted_in_time(scene, offset).__getitem__


def _shifted_in_time(scene: Scene, seconds: float) -> Poses:
    before, after = np.zeros((2, len(scene)), int)
    shares = np.zeros(len(scene))
    for run in scene.runs:
        times = (scene.stamps[run] - scene.stamps[run[0]]) / SECOND
        places = np.interp(times + seconds, times, np.arange(len(run)))
        before[run], after[run] = run[places.astype(int)], run[np.ceil(places).astype(int)]
        shares[run] = places % 1
    start = scene.given.rows(before)
    return start.moved(start.steps_to(scene.given.rows(after)) * shares[:, None])


def check_depths(scene: Scene, pairs: Sequence[Pair]) -> None:
    """Raise if the depth images and the poses are not in the same units."""
    ratios = [np.empty(0)]
    for pair in pairs[:: -(-len(pairs) // MAX_PAIRS) or 1]:
        relative, rays = scene.given.between(pair.first, pair.second), pair.rays(scene)
        measured = scene.depths[pair.matches[:, 0]]
        usable = (measured > 0) & (parallax(relative.rotation, *rays) > np.radians(2))
        ratios.append(depths(relative, *rays)[usable, 0] / measured[usable])
    ratio = np.concatenate(ratios)
    if len(ratio) >= MIN_LANDMARKS and not 0.8 < np.median(ratio) < 1.25:
        raise VlocError(
            f"the poses make the scene {np.median(ratio):.3g} times as far as the depth images do. "
            "Likely cause: one of them is not in metres; if it is the depth, map without it"
        )


def check_landmarks(scene: Scene, tracks: Tracks, matched: bool) -> None:
    """Raise if too little of what the keyframes saw could be placed."""
    if len(tracks.points) >= MIN_LANDMARKS and len(tracks.keypoints) >= MIN_PLACED * len(
        scene.rays
    ):
        return
    extent = np.linalg.norm(np.ptp(scene.given.positions, axis=0))
    cause = (
        f"no parallax: the camera moved within {extent:.2f} m, which is too little for what it saw. "
        "Drive or carry it sideways as well as turning it, or record depth"
    )
    if not matched and len(scene) > 1:
        cause = "the keyframes do not overlap, or have too little texture"
    raise VlocError(
        f"only {len(tracks.points)} landmarks could be placed from {len(scene)} keyframes. Likely cause: {cause}"
    )
