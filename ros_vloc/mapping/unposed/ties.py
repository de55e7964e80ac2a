"""Where one part lies in another, and at what scale, by localising each in the other's landmarks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ros_vloc.features.types import unit
from ros_vloc.geometry.camera import dehomogenise
from ros_vloc.geometry.pnp import (
    AS_CALIBRATED,
    ROBUST_SCALE,
    Correspondences,
    Reprojection,
    ransac_pose,
)
from ros_vloc.geometry.pose import Pose, skew
from ros_vloc.mapping.matching import Pair
from ros_vloc.mapping.pairs import NEARBY, Couple
from ros_vloc.mapping.scene import Poses, Scene
from ros_vloc.mapping.tracks import Tracks
from ros_vloc.mapping.unposed.folds import DEPTH_SHARE, SHARED_DEPTHS

#: So many landmarks must be within so many sigmas.
MIN_INLIERS, INLIER_SIGMAS = 20, 3.0
#: The loss starts wide, to draw in the keyframes that the first guess left far off.
WIDTHS = (20.0, 10.0, 5.0, 3.0, *[ROBUST_SCALE] * 4)


@dataclass(frozen=True)
class Tie:
    """From the guest's frame to the host's: scaled, and then moved."""

    motion: Pose
    scale: float
    #: Of the worst-placed keyframe that was matched, as a share of its distance to the scene.
    position_sigma: float = np.inf
    #: Of the scale, as a share. It is infinite unless depths that both parts measured agree.
    scale_sigma: float = np.inf

    def __call__(self, pose: Pose) -> Pose:
        return self.motion @ Pose(pose.rotation, self.scale * pose.translation)

    def carry(self, seen: Correspondences) -> Correspondences:
        linear = self.scale * self.motion.rotation
        return replace(
            seen,
            points=self.motion.apply(self.scale * seen.points),
            covariances=linear @ seen.covariances @ linear.T,
        )


@dataclass(frozen=True)
class _View:
    """A keyframe of one part, with the other's landmarks that it sees."""

    pose: Pose
    is_guest: bool
    seen: Correspondences
    landmarks: np.ndarray
    #: The same keypoints' distances by its own part's landmarks; 0 unless both parts know them well.
    ranges: np.ndarray

    def under(self, tie: Tie) -> tuple[Reprojection, Pose]:
        """In the host's frame."""
        pose, seen = (
            (tie(self.pose), self.seen) if self.is_guest else (self.pose, tie.carry(self.seen))
        )
        return Reprojection(seen, pose), pose

    def inliers(self, tie: Tie) -> np.ndarray:
        """The landmarks that fit; none, unless half do."""
        fits = Reprojection.errors(*self.under(tie)) < INLIER_SIGMAS
        return np.asarray(self.landmarks[fits & (fits.mean() >= 0.5)])

    def log_ratios(self, tie: Tie) -> np.ndarray:
        """Of how far the two parts put its keypoints, once tied."""
        reprojection, pose = self.under(tie)
        logs = self.log_ratios_from(pose.translation, reprojection.seen)
        return np.asarray(logs - np.log(tie.scale) * self.is_guest)

    def log_ratios_from(self, position: np.ndarray, seen: Correspondences) -> np.ndarray:
        known = self.ranges > 0
        ranges = np.linalg.norm(seen.points[known] - position, axis=1)
        return np.asarray(np.log(ranges / self.ranges[known]))


class Tier:
    """Each part's poses and landmarks are in a frame of its own."""

    def __init__(self, scene: Scene, poses: Poses, tracks: Tracks) -> None:
        self._scene, self._poses, self._points = scene, poses, tracks.points
        self._landmark_of = tracks.landmark_of(scene)
        self._covariances = tracks.covariances(scene, poses, 1.0).astype(float)
        self._sharp = tracks.are_sharp(scene, poses, self._covariances, DEPTH_SHARE)

    def tie(self, pairs: Sequence[Pair], alone: bool = False) -> Tie | None:
        """From pairs whose first keyframes are the host's, and whose second are the guest's.

        One with too few inliers is only a hunch, and its sigmas are infinite. With `alone`, the
        guest's own landmarks are left out.
        """
        matches = np.concatenate([pair.matches for pair in pairs])
        views = [
            *self._views(matches, True),
            *(() if alone else self._views(matches[:, ::-1], False)),
        ]
        if not views or not (tie := _first_guess(max(views, key=lambda view: len(view.seen)))):
            return None
        guests = [self._poses[index] for index in {pair.second for pair in pairs}]
        for width in WIDTHS:
            pivot = tie(guests[0]).translation
            rows = np.concatenate([_linearised(view, tie, pivot, width) for view in views])
            # The scale is held loosely, as a lone keyframe has none.
            information = rows[:, :7].T @ rows[:, :7] + np.diag([1e-6] * 6 + [1.0])
            step = -np.linalg.solve(information, rows[:, :7].T @ rows[:, 7])
            tie = _stepped(tie, step, pivot)

        inliers = np.unique(np.concatenate([view.inliers(tie) for view in views]))
        if len(inliers) < MIN_INLIERS:
            return tie if 2 * len(inliers) >= MIN_INLIERS else None
        covariance = np.linalg.inv(information)
        levers = [_lever(tie(guest).translation - pivot)[:3] for guest in guests]
        sigma = max(np.sqrt(np.trace(lever @ covariance @ lever.T)) for lever in levers)
        points = np.concatenate([view.under(tie)[0].seen.points for view in views])
        distance = np.median(np.linalg.norm(points - pivot, axis=1))
        gaps = np.abs(np.concatenate([view.log_ratios(tie) for view in views]))
        confirmed = np.count_nonzero(gaps < DEPTH_SHARE) >= max(SHARED_DEPTHS, len(gaps) / 2)
        scale_sigma = float(covariance[6, 6] ** 0.5) if confirmed else np.inf
        return Tie(tie.motion, tie.scale, float(sigma / distance), scale_sigma)

    def overlaps(self, tie: Tie, hosts: np.ndarray, guests: np.ndarray) -> dict[Couple, float]:
        """For the couples that would see the same things if the tie were right: about how well."""
        scene, poses, found = self._scene, self._poses, {}
        for guest in guests.tolist():
            ids, position = self._landmark_of[scene.span(guest)], tie(poses[guest]).translation
            points = tie.motion.apply(tie.scale * self._points[ids[ids >= 0][::4]])
            near = np.argsort(np.linalg.norm(poses.positions[hosts] - position, axis=1))[:NEARBY]
            for host in hosts[near].tolist():
                sights = unit(points - poses.positions[host])
                alike = np.maximum(np.sum(sights * unit(points - position), axis=1), 0) ** 2
                seen = scene.cameras[host].sees(dehomogenise(sights @ poses.rotations[host]))
                if worth := float(alike @ seen):
                    found[min(host, guest), max(host, guest)] = worth
        return found

    def _views(self, matches: np.ndarray, is_guest: bool) -> Iterator[_View]:
        """Of the matches' second keypoints, with the landmarks of their first."""
        scene = self._scene
        sightings = np.unique(np.c_[matches[:, 1], self._landmark_of[matches[:, 0]]], axis=0)
        sightings = sightings[sightings[:, 1] >= 0]
        owners = scene.owners[sightings[:, 0]]
        for owner in np.unique(owners):
            keypoints, landmarks = sightings[owners == owner].T
            seen = scene.seeing(keypoints, self._points[landmarks], self._covariances[landmarks])
            pose, own = self._poses[owner], self._landmark_of[keypoints]
            ranges = np.linalg.norm(self._points[own] - pose.translation, axis=1)
            sharp = (own >= 0) & self._sharp[own] & self._sharp[landmarks]
            yield _View(pose, is_guest, seen, landmarks, ranges * sharp)


def _through(in_host: Pose, in_guest: Pose, scale: float) -> Tie:
    return Tie(in_host @ Tie(Pose(), scale)(in_guest).inverse(), scale)


def _first_guess(view: _View) -> Tie | None:
    """By one keyframe's pose in the other part, and by how far away both put its keypoints."""
    if not (found := ransac_pose(view.seen, 2 * INLIER_SIGMAS, 300)):
        return None
    logs = view.log_ratios_from(found.translation, view.seen)
    ratio = float(np.exp(np.median(logs))) if len(logs) else 1.0
    return (
        _through(found, view.pose, ratio)
        if view.is_guest
        else _through(view.pose, found, 1 / ratio)
    )


def _lever(offset: np.ndarray) -> np.ndarray:
    """From a tie's shift, turn and growth about a pivot, to the step of a pose so far from it."""
    lever = np.eye(6, 7)
    lever[:3, 3:6], lever[:3, 6] = -skew(offset), offset
    return lever


def _linearised(view: _View, tie: Tie, pivot: np.ndarray, width: float) -> np.ndarray:
    """Rows of the Jacobian by the tie's step, then the error."""
    reprojection, pose = view.under(tie)
    rows = reprojection.linearise(pose, AS_CALIBRATED, 6, width)
    # To move the guest's landmarks is to move the host's keyframe the other way.
    lever = _lever(pose.translation - pivot) * (1 if view.is_guest else -1)
    return np.asarray(np.c_[rows[:, :6] @ lever, rows[:, 6]])


def _stepped(tie: Tie, step: np.ndarray, pivot: np.ndarray) -> Tie:
    growth = float(np.exp(np.clip(step[6], -0.5, 0.5)))
    about_pivot = Pose(translation=pivot).moved(step[:6]) @ Pose(translation=-growth * pivot)
    return Tie(Tie(about_pivot, growth)(tie.motion), growth * tie.scale)
