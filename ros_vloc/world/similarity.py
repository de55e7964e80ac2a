"""A rigid move with a change of scale: fitting one to points, and how well they pin it down."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ros_vloc.geometry.pose import Pose, fit_points, skew


@dataclass(frozen=True)
class Similarity:
    """Scales about the old origin, and then moves."""

    move: Pose = field(default_factory=Pose)
    scale: float = 1.0

    def apply(self, points: np.ndarray) -> np.ndarray:
        return self.move.apply(self.scale * points)

    def carry(self, pose: Pose) -> Pose:
        """A camera's pose in the new frame."""
        return Pose(self.move.rotation @ pose.rotation, self.apply(pose.translation))

    def __str__(self) -> str:
        scaled = f"scaled by {self.scale:.6g}, then " if self.scale != 1 else ""
        values = " ".join(f"{x:.6f}" for x in self.move.values())
        return f"{scaled}moved by x y z qx qy qz qw = {values}"


@dataclass(frozen=True)
class Freedom:
    """What a fit may change, besides position and heading."""

    scale: bool = False
    tilt: bool = True

    @property
    def mask(self) -> np.ndarray:
        """Over a step: a shift, a turn and the scale's logarithm."""
        return np.array([True, True, True, self.tilt, self.tilt, True, self.scale])


def fit_similarity(
    there: np.ndarray, here: np.ndarray, freedom: Freedom, turns: np.ndarray | float = 0.0
) -> Similarity:
    """By least squares; `turns` is a sum of rotations that vote too."""
    targets, sources = there - there.mean(axis=0), here - here.mean(axis=0)
    spread = max(float(np.sum(sources**2)), 1e-18)
    scale = float(np.sqrt(np.sum(targets**2) / spread)) if freedom.scale else 1.0
    if freedom.tilt:
        rotation = fit_points(targets, scale * sources, turns).rotation
    else:
        heading = np.angle(np.vdot(sources @ (1, 1j, 0), targets @ (1, 1j, 0)))
        rotation = Pose.from_vectors((0, 0, heading), (0, 0, 0)).rotation
    if freedom.scale:
        scale = max(float(np.sum(targets * (sources @ rotation.T))) / spread, 1e-9)
    shift = there.mean(axis=0) - scale * rotation @ here.mean(axis=0)
    return Similarity(Pose(rotation, shift), scale)


class Doubt:
    """How far off a fit may be, if its points err independently by `sigmas` along the new axes."""

    def __init__(self, points: np.ndarray, sigmas: np.ndarray | float, freedom: Freedom) -> None:
        self._centre, self._free = points.mean(axis=0), freedom.mask
        jacobian = self._jacobians(points).reshape(-1, 7)
        # The trace of a prior makes what the points leave open vast, and not singular.
        gain = np.linalg.solve(jacobian.T @ jacobian + 1e-9 * np.eye(7), np.eye(7))
        noise = np.broadcast_to(sigmas, points.shape).reshape(-1, 1) ** 2
        middle = jacobian.T @ (noise * jacobian) + 1e-9 * noise.max() * np.diag(self._free)
        self._covariance = gain @ middle @ gain

    @property
    def degrees(self) -> float:
        """The turn's sigma about its worst axis."""
        return float(np.degrees(np.sqrt(np.linalg.eigvalsh(self._covariance[3:6, 3:6])[-1])))

    @property
    def scale(self) -> float:
        """The scale's sigma, as a share of it."""
        return float(np.sqrt(self._covariance[6, 6]))

    def at(self, points: np.ndarray) -> np.ndarray:
        """(N, 3) sigmas of where the fit puts these points."""
        jacobians = self._jacobians(points)
        return np.asarray(np.sqrt(np.abs(np.sum(jacobians @ self._covariance * jacobians, axis=2))))

    def _jacobians(self, points: np.ndarray) -> np.ndarray:
        arms = points - self._centre
        shifts = np.broadcast_to(np.eye(3), (len(arms), 3, 3))
        return np.asarray(np.dstack([shifts, -skew(arms), arms]) * self._free)
