"""Fitting a map to what was measured: a trajectory, points, or one distance."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial import cKDTree
from scipy.special import stdtrit

from ros_vloc.errors import VlocError
from ros_vloc.evaluation.layout import scene_distance
from ros_vloc.geometry.transforms import Trajectory, TransformError
from ros_vloc.relocalization.result import WRONG_DEGREES, wrong_beyond
from ros_vloc.store.reader import Map
from ros_vloc.world.moving import Placement
from ros_vloc.world.similarity import Doubt, Freedom, Similarity, fit_similarity

#: A fit may use up half of what makes a fix wrong.
MAX_DEGREES = WRONG_DEGREES / 2
MAX_SCALE_DOUBT = 0.05
#: However well they fit, measurements are taken to err by this share of the distance to the scene.
LEAST_NOISE = 0.002
#: A measured distance must be this share of the distance to the scene.
LEAST_BASELINE = 0.1
LISTED_POINTS = 12


@dataclass(frozen=True)
class Terms:
    """What the user asks of a fit."""

    fit_scale: bool = False
    #: Metres; 0 for the default.
    tolerance: float = 0.0

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance < np.inf:
            raise VlocError("--tolerance must be a length in metres")

    def limit(self, distance_to_scene: float) -> float:
        return self.tolerance or wrong_beyond(distance_to_scene)[0] / 2


def with_scale_if_asked(map_: Map, terms: Terms, fit: Callable[[bool], Placement]) -> Placement:
    """`fit(with_scale)`. Where a rigid fit is refused, say if another scale would mend it."""
    if terms.fit_scale or not map_.header.scaled:
        return fit(True)
    try:
        return fit(False)
    except VlocError as refusal:
        try:
            scale = fit(True).new_from_old.scale
        except VlocError:
            raise refusal from None
        raise VlocError(
            f"{refusal}. It fits if the map is scaled by {scale:.4g}: if the map's lengths are "
            "wrong, and not the file's units, give --fit-scale"
        ) from None


def check_scale(sigma: float, remedy: str) -> None:
    """`sigma` is a share of the scale."""
    if not 2 * sigma <= MAX_SCALE_DOUBT:
        raise VlocError(f"the scale could be off by {min(2 * sigma, 1):.0%}; {remedy}")


def fit_trajectory(map_: Map, trajectory: Trajectory, terms: Terms, camera: str = "") -> Placement:
    """Onto a mapping camera's poses in another frame."""
    poses, cameras = {}, set()
    for index, keyframe in enumerate(map_):
        if camera.strip("/") in ("", keyframe.camera_name.strip("/")):
            try:
                poses[index] = trajectory.at(keyframe.stamp)
            except TransformError:
                continue
            cameras.add(keyframe.camera_name)
    if len(poses) < 3:
        raise VlocError(
            f"{trajectory.name} covers the times of {len(poses)} keyframes"
            f"{f' of {camera}' if camera else ''}; at least 3 are needed"
        )
    if len(cameras) > 1:
        raise VlocError(
            f"say with --image which camera the trajectory is of: {', '.join(sorted(cameras))}"
        )
    rows, distance = list(poses), scene_distance(map_)
    there = np.array([pose.translation for pose in poses.values()])
    turns = np.sum([pose.rotation @ map_.rotations[i].T for i, pose in poses.items()], axis=0)
    uncovered = cKDTree(map_.positions[rows]).query(map_.positions)[0].max()

    def fit(with_scale: bool) -> Placement:
        freedom = Freedom(with_scale)
        change = fit_similarity(there, map_.positions[rows], freedom, turns)
        metres, degrees = np.transpose(
            [change.carry(map_.pose(i)).distance_to(pose) for i, pose in poses.items()]
        )
        report = (
            f"misses {len(rows)} of the map's {len(map_)} keyframes by {np.median(metres):.3f} m "
            f"and {np.median(degrees):.2f}° at the median, and by {metres.max():.3f} m (keyframe "
            f"{rows[metres.argmax()]}) and {degrees.max():.2f}° at most"
        )
        if np.median(degrees) > MAX_DEGREES:
            raise VlocError(f"{trajectory.name} {report}; is it of the optical frame?")
        if metres.max() > (limit := terms.limit(change.scale * distance)):
            raise VlocError(f"{trajectory.name} {report}; --tolerance is {limit:.2f} m")
        swing = np.radians(np.median(degrees))
        if with_scale:
            noise = max(np.sqrt(np.mean(metres**2)), LEAST_NOISE * change.scale * distance, 1e-3)
            doubt = Doubt(change.apply(map_.positions[rows]), noise, freedom)
            check_scale(doubt.scale, f"{trajectory.name} covers too short a path")
            swing = np.hypot(swing, 2 * doubt.scale)
        if (reach := swing * change.scale * uncovered) > limit:
            raise VlocError(
                f"{trajectory.name} {report}, and a keyframe beyond it may be {reach:.2f} m off; "
                f"--tolerance is {limit:.2f} m"
            )
        return Placement(change, f"the trajectory {report}", with_scale)

    return with_scale_if_asked(map_, terms, fit)


def fit_survey_points(map_: Map, here: np.ndarray, there: np.ndarray, terms: Terms) -> Placement:
    if len(here) < 3:
        raise VlocError(f"a fit needs three points that are not in a line; there are {len(here)}")
    return with_scale_if_asked(map_, terms, partial(_fit_points, map_, here, there, terms))


def _fit_points(
    map_: Map, here: np.ndarray, there: np.ndarray, terms: Terms, with_scale: bool
) -> Placement:
    freedom = Freedom(with_scale)

    def fitted(targets: np.ndarray) -> tuple[Similarity, np.ndarray]:
        change = fit_similarity(targets, here, freedom)
        return change, np.linalg.norm(change.apply(here) - targets, axis=1)

    (change, misses), mirrored = fitted(there), fitted(there * (1, 1, -1))[1]
    distance = change.scale * scene_distance(map_)
    limit = terms.limit(distance)
    worst = sorted(np.argsort(-misses)[:LISTED_POINTS])
    report = "the fit misses " + ", ".join(f"point {i + 1} by {misses[i]:.3f} m" for i in worst)
    upturned = _is_upside_down(change.move.rotation @ map_.rotations) and not (
        map_.header.scaled and _is_upside_down(map_.rotations)
    )
    if mirrored.max() <= limit and (misses.max() > limit or upturned):
        raise VlocError(
            "the points fit a mirror image of the map; are x and y swapped, as in northing and "
            "easting? If z is meant to point down, add a point at another height"
        )
    if misses.max() > limit:
        raise VlocError(f"{report}; --tolerance is {limit:.2f} m")
    # Few points absorb much of their own errors, and a small error swings a distant keyframe far.
    spare = 3 * len(here) - int(freedom.mask.sum())
    noise = np.sqrt(np.sum(misses**2) / spare) * stdtrit(spare, 0.975) / 2
    doubt = Doubt(change.apply(here), max(noise, LEAST_NOISE * distance, 1e-3), freedom)
    remedy = "give more points, far apart and not in a line"
    if 2 * doubt.degrees > MAX_DEGREES:
        raise VlocError(f"{report}, and leaves the map free to turn; check them, or {remedy}")
    check_scale(doubt.scale, remedy)
    reach = 2 * np.linalg.norm(doubt.at(change.apply(map_.positions)), axis=1).max()
    report += f"; a keyframe may be {reach:.2f} m off"
    if reach > limit:
        raise VlocError(f"{report}, and --tolerance is {limit:.2f} m; check them, or {remedy}")
    tilt = np.degrees(np.arccos(np.clip(change.move.rotation[2, 2], -1, 1)))
    report += f"; z tilts by {tilt:.1f}°"
    if len(here) == 3:
        report += "\nthree points cannot show an error across their own plane; a fourth would"
    return Placement(change, report, with_scale)


def _is_upside_down(rotations: np.ndarray) -> bool:
    """Cameras are upright, or look down."""
    return bool(np.mean(rotations[:, 2, 1] + rotations[:, 2, 2]) > 0.5)


def fit_distance(map_: Map, values: Sequence[float]) -> Placement:
    """From two keyframes' numbers, or two points of the map, and the metres between them."""
    *ends, metres = values
    if len(ends) not in (2, 6) or not np.isfinite(values).all() or metres <= 0:
        raise VlocError("--distance takes KEYFRAME KEYFRAME METRES, or X0 Y0 Z0 X1 Y1 Z1 METRES")
    if len(ends) == 2 and not set(ends) <= set(range(len(map_))):
        raise VlocError(f"{map_.path} has the keyframes 0 to {len(map_) - 1}")
    first, second = (
        map_.positions[np.array(ends, int)] if len(ends) == 2 else np.split(np.array(ends), 2)
    )
    length = float(np.linalg.norm(first - second))
    if length < LEAST_BASELINE * scene_distance(map_):
        raise VlocError("those two are too close together to scale the map by; measure farther")
    if not 1e-4 < metres / length < 1e4:
        raise VlocError(f"that would scale the map by {metres / length:.3g}; give metres")
    report = f"{length:.4g} in the old map is now {metres:g} m; one distance has no residual"
    return Placement(Similarity(scale=metres / length), report, metric=True)
