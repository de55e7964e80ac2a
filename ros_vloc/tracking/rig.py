"""Several frames' matches as those of one camera, whose parts are tied by mounts and by odometry."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pnp import AS_CALIBRATED, ROBUST_SCALE, Reprojection
from ros_vloc.geometry.pose import Pose, covariance_at_offset
from ros_vloc.relocalization.hypotheses import Hypothesis, capped
from ros_vloc.relocalization.matching import CELLS, NO_MATCHES, Matches
from ros_vloc.relocalization.result import Evidence
from ros_vloc.tracking.measurement import isotropic
from ros_vloc.tracking.odometry import Odometer, Reading
from ros_vloc.tracking.reckoning import Reckoning
from ros_vloc.tracking.trail import UNKNOWN_SPEED

#: The sigmas of a mount in TF, in metres and radians.
MOUNT_SIGMAS = np.array([0.01, 0.01])
#: A match is tried if a pose within the tie's uncertainty could explain it: 99.9% in two dimensions.
MATCH_GATE = 13.8
#: Neighbours err together, so a match counts as if its sigma were at least this many times as large.
MATCH_SIGMAS = 1.75
#: What clutter gives any pose in a frame, in nats.
CLUTTER_NATS = 5.0
#: The way back only finds where to start from, and its sigmas are widened by this to forget it.
FORGETTING = 4.0


@dataclass(frozen=True, eq=False)
class Part:
    """One frame's share."""

    stamp: int
    camera: str
    base_from_camera: Pose
    odometry: Reading | None
    evidence: Evidence
    #: The length of its picture's blur, in radians.
    blur: float = 0.0

    @property
    def matches(self) -> Matches:
        return self.evidence.matches or NO_MATCHES


@dataclass(frozen=True, eq=False)
class Fit:
    """A part's pose in a rig."""

    hypothesis: Hypothesis
    covariance: np.ndarray
    #: Its matches' nats, less what the play in its tie would have given to clutter too.
    gain: float


@dataclass(frozen=True, eq=False)
class Place:
    """One pose of the whole rig, oldest part first."""

    fits: tuple[Fit, ...]

    @property
    def newest(self) -> Fit:
        return self.fits[-1]

    @cached_property
    def nats(self) -> np.ndarray:
        """Of all the parts' matches in turn. A landmark counts once, however many frames show it."""
        nats = np.concatenate(
            [
                fit.hypothesis.nats * (fit.gain / max(fit.hypothesis.score, 1e-9))
                for fit in self.fits
            ]
        )
        ids = np.concatenate([fit.hypothesis.matches.landmark_ids for fit in self.fits])
        rows = np.flatnonzero(nats)
        rows = rows[np.argsort(-nats[rows])]
        firsts, once = rows[np.unique(ids[rows], return_index=True)[1]], np.zeros(len(nats))
        once[firsts] = nats[firsts]
        return once

    @cached_property
    def points(self) -> np.ndarray:
        return np.concatenate([fit.hypothesis.matches.seen.points for fit in self.fits])

    def support(self, nats: np.ndarray | None = None) -> tuple[float, float]:
        """As a single frame's, but the cells are of the scene, so that seeing it again adds little."""
        nats = self.nats if nats is None else nats
        rows = np.flatnonzero(nats)
        if not len(rows):
            return 0.0, 0.0
        offsets = self.points[rows] - self.newest.hypothesis.pose.translation
        side = np.median(np.linalg.norm(offsets, axis=1)) / CELLS
        cells = np.unique(offsets // side @ (1, 1e3, 1e6), return_inverse=True)[1]
        plain = ~np.concatenate([fit.hypothesis.matches.contextual for fit in self.fits])[rows]
        return capped(cells, nats[rows] * plain), capped(cells, nats[rows])


def solve(
    parts: Sequence[Part], odometer: Odometer, index: int, seed: Pose, spread: np.ndarray
) -> Place:
    """From a guess at one part's pose and its covariance: back to the oldest, then on to the newest."""
    *_, oldest = _sweep(parts[index::-1], odometer, seed, spread)
    start = oldest.hypothesis.pose, oldest.covariance * FORGETTING**2
    return Place(tuple(_sweep(parts, odometer, *start)))


def carried(
    start: Part, end: Part, odometer: Odometer, map_from_camera: Pose, covariance: np.ndarray
) -> tuple[Pose, np.ndarray]:
    """One part's camera pose and its covariance, as another's."""
    pose, covariance = mounted(map_from_camera, covariance, start.base_from_camera.inverse())
    if start.odometry and end.odometry:
        reckoning = Reckoning.at(start.odometry, pose, covariance).carried_to(
            end.odometry, odometer
        )
        pose, covariance = reckoning.map_from_base, reckoning.covariance
    else:
        covariance = covariance + isotropic(UNKNOWN_SPEED * (end.stamp - start.stamp) / SECOND)
    pose, covariance = mounted(pose, covariance, end.base_from_camera)
    return pose, covariance + isotropic(MOUNT_SIGMAS) * (start.camera != end.camera)


def mounted(pose: Pose, covariance: np.ndarray, mount: Pose) -> tuple[Pose, np.ndarray]:
    """The pose and covariance of a frame that is fixed to this one."""
    moved = pose @ mount
    return moved, covariance_at_offset(covariance, moved.translation - pose.translation)


def _sweep(
    parts: Sequence[Part], odometer: Odometer, pose: Pose, covariance: np.ndarray
) -> Iterator[Fit]:
    """A Kalman filter along the parts, whose measurements are the matches."""
    for index, part in enumerate(parts):
        if index:
            pose, covariance = carried(parts[index - 1], part, odometer, pose, covariance)
        fit = _fitted(part, pose, covariance)
        pose, covariance = fit.hypothesis.pose, fit.covariance
        yield fit


def _fitted(part: Part, expected: Pose, covariance: np.ndarray) -> Fit:
    nothing = Fit(Hypothesis(expected, part.matches), covariance, 0.0)
    rows = Reprojection(part.matches.seen, expected).linearise(expected, AS_CALIBRATED, 6, np.inf)
    jacobians, residuals = rows[:, :6].reshape(-1, 2, 6), rows[:, 6].reshape(-1, 2, 1)
    spreads = jacobians @ covariance @ jacobians.transpose(0, 2, 1) + 2 * np.eye(2)
    distances = np.sum(residuals * np.linalg.solve(spreads, residuals), axis=(1, 2))
    near = part.matches.one_to_one((MATCH_GATE - distances) * jacobians.any(axis=(1, 2)))
    if len(near) < 2:
        return nothing
    reach = np.sqrt(np.median(spreads[near].trace(axis1=1, axis2=2)))
    starts = [(expected, np.geomspace(max(reach, ROBUST_SCALE), ROBUST_SCALE, 6))]
    starts += [
        (own.pose, np.full(3, ROBUST_SCALE))
        for own in part.evidence.hypotheses
        if np.count_nonzero(own.is_inlier[near]) >= 3
    ]
    tried = Reprojection(part.matches.seen[distances < MATCH_GATE], expected)
    fits = [_descended(part, tried, nothing, *start) for start in starts]
    return max([nothing, *fits], key=lambda fit: fit.gain)


def _descended(part: Part, tried: Reprojection, prior: Fit, pose: Pose, scales: np.ndarray) -> Fit:
    """Gauss-Newton on the matches and the tie, with a loss that narrows through its `scales`."""
    expected, tie = prior.hypothesis.pose, np.linalg.inv(prior.covariance)
    for scale in scales:
        rows = tried.linearise(pose, AS_CALIBRATED, 6, float(scale)) / MATCH_SIGMAS
        system = rows.T @ rows
        information = system[:6, :6] + tie
        pose = pose.moved(
            -np.linalg.solve(information, system[:6, 6] + tie @ expected.step_to(pose))
        )
    strain = expected.step_to(pose)
    # Occam's factor: the share of the tie's range in which the matches fit this well.
    sharpest = MATCH_SIGMAS**2 * system[:6, :6] @ prior.covariance + np.eye(6)
    cost = (strain @ tie @ strain + np.linalg.slogdet(sharpest)[1]) / 2 + CLUTTER_NATS
    hypothesis = replace(prior.hypothesis, pose=pose)
    return Fit(hypothesis, np.linalg.inv(information), hypothesis.score - float(cost))
