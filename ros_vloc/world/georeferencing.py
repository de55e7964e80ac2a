"""Fitting a map to satellite fixes. Its new frame is east, north and up from the first of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.evaluation.layout import is_z_up
from ros_vloc.geometry.earth import Georeference, earth_from_enu
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose
from ros_vloc.sources.gps import GpsFix
from ros_vloc.store.reader import Map
from ros_vloc.world.moving import Placement
from ros_vloc.world.similarity import Doubt, Freedom, Similarity, fit_similarity
from ros_vloc.world.survey import MAX_DEGREES, Terms, check_scale, with_scale_if_asked

LEAST_FIXES = 6
#: Fixes farther apart than this are not interpolated.
MAX_GAP = 3 * SECOND // 2
#: Metres along each axis, of a receiver that does not state its own; and the least that any fit is
#: held to, since the map errs too.
USUAL_SIGMAS, LEAST_SIGMA = np.array([2.5, 2.5, 5.0]), 0.1
#: A fix that misses by so many of the usual miss's sigmas is a stray, as from a reflection.
STRAY_SIGMAS, MOST_STRAYS = 4.5, 0.2
#: The rest may miss by this many times what the receiver states.
MAX_MISS = 2.0
#: So many sigmas show that a tilt or a scale is real.
SIGNIFICANT = 4.0


@dataclass(frozen=True)
class Track:
    """A camera's poses in the map, with where the receiver was at each, in order of time."""

    earth_from_enu: Pose
    poses: list[Pose]
    #: (N, 3) in east, north and up; and in each camera's frame.
    fixes: np.ndarray
    antennas: np.ndarray
    #: What the receiver typically states along the three axes; 0 if it does not.
    stated: np.ndarray


def track_of(poses: Mapping[int, Pose], fixes: Sequence[GpsFix]) -> Track:
    """`poses` are map_from_camera, by stamp."""
    fixes = sorted(fixes, key=lambda fix: fix.stamp)
    times, wanted = np.array([fix.stamp for fix in fixes]), np.array(sorted(poses), np.int64)
    before, after = np.searchsorted(times, wanted, "right") - 1, np.searchsorted(times, wanted)
    inside = (before >= 0) & (after < len(times))
    wanted, before, after = wanted[inside], before[inside], after[inside]
    close = times[after] - times[before] <= MAX_GAP
    wanted, before, after = wanted[close], before[close], after[close]
    if len(set(before)) < LEAST_FIXES:
        raise VlocError(
            f"only {len(set(before))} of {len(fixes)} GPS fixes are from when the camera's place "
            f"in the map is known; at least {LEAST_FIXES} are needed, on the images' clock"
        )
    starts, ends = (
        np.array([earth_from_enu(*fixes[i].place).translation for i in rows])
        for rows in (before, after)
    )
    shares = (wanted - times[before]) / np.maximum(times[after] - times[before], 1)
    # A stray must not become the origin.
    spreads = np.linalg.norm(starts - np.median(starts, axis=0), axis=1)
    origin = earth_from_enu(*fixes[before[np.argmax(spreads <= 5 * np.median(spreads))]].place)
    return Track(
        origin,
        [poses[stamp] for stamp in wanted.tolist()],
        origin.apply_inverse(starts + shares[:, None] * (ends - starts)),
        np.array([fixes[i].antenna for i in before]),
        np.median([fixes[i].sigmas for i in before], axis=0)[[0, 0, 1]],
    )


def fit_gps(map_: Map, track: Track, terms: Terms) -> Placement:
    return with_scale_if_asked(map_, terms, partial(_placement, map_, track, terms))


class _Fit:
    """To the fixes that are not strays."""

    def __init__(self, track: Track, freedom: Freedom) -> None:
        cameras = np.array([pose.translation for pose in track.poses])
        levers = np.einsum("nij,nj->ni", [pose.rotation for pose in track.poses], track.antennas)
        self.change = Similarity()
        # Least squares would follow a fix from another continent, so start without the outermost.
        spreads = np.linalg.norm(track.fixes - np.median(track.fixes, axis=0), axis=1)
        kept = spreads <= 5 * np.median(spreads)
        for _ in range(6):
            self.kept, antennas = kept, cameras + levers / self.change.scale
            self.change = fit_similarity(track.fixes[kept], antennas[kept], freedom)
            misses = self.change.apply(antennas) - track.fixes
            usual = _pooled(np.median(np.abs(misses), axis=0) / 0.6745)
            sigmas = np.maximum(usual, np.maximum(track.stated, LEAST_SIGMA))
            kept = np.linalg.norm(misses / sigmas, axis=1) < STRAY_SIGMAS
        self.misses, points = misses[self.kept], self.change.apply(antennas[self.kept])
        count = len(points)
        spare = max(1 - freedom.mask.sum() / (3 * count), 0.1)
        self.sigmas = _pooled(np.sqrt(np.mean(self.misses**2, axis=0) / spare))
        # A receiver's error wanders slowly, so many fixes count for few.
        likeness = np.sum(self.misses[1:] * self.misses[:-1], axis=0) / (
            np.sum(self.misses**2, axis=0) + 1e-12
        )
        repeats = np.clip((1 + likeness) / (1 - likeness), 1, count / 3)
        self.doubt = Doubt(points, np.maximum(self.sigmas, 0.01) * np.sqrt(repeats), freedom)


def _pooled(sigmas: np.ndarray) -> np.ndarray:
    """East and north err alike."""
    level = np.sqrt(np.mean(sigmas[:2] ** 2))
    return np.array([level, level, sigmas[2]])


def _placement(map_: Map, track: Track, terms: Terms, with_scale: bool) -> Placement:
    fit = _Fit(track, Freedom(with_scale))
    # A map's own gravity is better than GPS's, which a straight path does not give at all.
    tilt = np.degrees(np.arccos(np.clip(fit.change.move.rotation[2, 2], -1, 1)))
    if level := map_.header.scaled and is_z_up(map_) and tilt < SIGNIFICANT * fit.doubt.degrees:
        fit = _Fit(track, Freedom(with_scale, tilt=False))
    strays = np.count_nonzero(~fit.kept)
    report = (
        f"{len(fit.misses)} GPS positions miss the map with a sigma of {fit.sigmas[0]:.2f} m "
        f"along each level axis and {fit.sigmas[2]:.2f} m in height; {strays} more are strays"
    )
    stated = np.maximum(np.where(track.stated > 0, track.stated, USUAL_SIGMAS), LEAST_SIGMA)
    limits = np.maximum(MAX_MISS * stated, terms.tolerance)
    if strays > MOST_STRAYS * len(fit.kept) or np.any(fit.sigmas > limits):
        raise VlocError(
            f"{report}. At most {limits[0]:.2f} m, {limits[2]:.2f} m and {MOST_STRAYS:.0%} are "
            "allowed: check the clocks, and the map for drift, or raise --tolerance"
        )
    remedy = "cover more ground" + ("" if level else ", and not along one line")
    if not 2 * fit.doubt.degrees <= MAX_DEGREES:
        raise VlocError(
            f"{report}. The map could be turned by {min(2 * fit.doubt.degrees, 180):.0f}°; {remedy}"
        )
    check_scale(fit.doubt.scale, remedy)
    if not with_scale:
        scaled = _Fit(track, Freedom(True, tilt=not level))
        error = abs(scaled.change.scale - 1)
        metres = error * np.linalg.norm(map_.positions - map_.positions.mean(axis=0), axis=1).max()
        if error > SIGNIFICANT * scaled.doubt.scale and metres > limits[0]:
            raise VlocError(f"{report}. The map's scale puts its ends {metres:.1f} m off")
    # What all the fixes share cannot show in the misses, and does not average out.
    shared = np.maximum(fit.sigmas, stated)
    sigmas = _pooled(np.hypot(shared, fit.doubt.at(fit.change.apply(map_.positions)).max(axis=0)))
    reference = Georeference(track.earth_from_enu, (float(sigmas[0]), float(sigmas[2])))
    latitude, longitude, height = reference.values()[:3]
    report += (
        f"\nx is east, y north and z up{' (as it was)' if level else ''} from {latitude:.7f}°, "
        f"{longitude:.7f}°, {height:.2f} m; sigmas are {sigmas[0]:.2f} m level, {sigmas[2]:.2f} m "
        f"in height and {fit.doubt.degrees:.2f}°"
    )
    return Placement(fit.change, report, with_scale, reference)
