"""Rigid transforms. One named `a_from_b` takes coordinates in b to coordinates in a."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

#: The 95th percentile of chi-squared with a pose's six degrees of freedom.
CHI2_95 = 12.592
_ONES = np.ones(3)


@dataclass(frozen=True, eq=False)
class Pose:
    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))
    translation: np.ndarray = field(default_factory=lambda: np.zeros(3))

    @staticmethod
    def from_values(values: Sequence[float] | np.ndarray) -> Pose:
        """From x, y, z, qx, qy, qz, qw. Raises ValueError unless they are a pose."""
        numbers = np.array(values, float)
        if numbers.shape != (7,) or not np.abs(numbers).max() < 1e9:
            raise ValueError("a pose needs seven finite numbers")
        if abs(np.linalg.norm(numbers[3:]) - 1) > 0.05:
            raise ValueError("the quaternion is not of unit length")
        return Pose(Rotation.from_quat(numbers[3:]).as_matrix(), numbers[:3])

    @staticmethod
    def from_vectors(
        rotation: Sequence[float] | np.ndarray, translation: Sequence[float] | np.ndarray
    ) -> Pose:
        """From a rotation vector in radians and a translation."""
        return Pose(exp_rotation(np.array(rotation, float)), np.array(translation, float))

    @staticmethod
    def from_matrix(matrix: np.ndarray) -> Pose:
        """From a 4x4 matrix. Raises ValueError unless it is rigid."""
        rotation = matrix[:3, :3]
        proper = np.isfinite(matrix).all() and np.linalg.det(rotation) > 0
        if not proper or not np.allclose(rotation @ rotation.T, np.eye(3), atol=1e-2):
            raise ValueError("the matrix is not a rigid transform")
        return Pose(Rotation.from_matrix(rotation).as_matrix(), np.array(matrix[:3, 3], float))

    def values(self) -> np.ndarray:
        """x, y, z, qx, qy, qz, qw."""
        return np.concatenate([self.translation, Rotation.from_matrix(self.rotation).as_quat()])

    def __matmul__(self, other: Pose) -> Pose:
        return Pose(self.rotation @ other.rotation, self.apply(other.translation))

    def inverse(self) -> Pose:
        return Pose(self.rotation.T, -self.translation @ self.rotation)

    def apply(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(points @ self.rotation.T + self.translation)

    def apply_inverse(self, points: np.ndarray) -> np.ndarray:
        return np.asarray((points - self.translation) @ self.rotation)

    def moved(self, step: np.ndarray) -> Pose:
        """Shift by step[:3] and turn on the spot by step[3:], both along the parent's axes.

        Every covariance in this package is of such a step, as in ROS.
        """
        return Pose(exp_rotation(step[3:]) @ self.rotation, self.translation + step[:3])

    def step_to(self, other: Pose) -> np.ndarray:
        """The step that `moved` needs to reach `other`."""
        turn = log_rotation(other.rotation @ self.rotation.T)
        return np.concatenate([other.translation - self.translation, turn])

    def distance_to(self, other: Pose) -> tuple[float, float]:
        """Metres and degrees."""
        cosine = (float(np.vdot(self.rotation, other.rotation)) - 1) / 2
        degrees = math.degrees(math.acos(max(-1.0, min(1.0, cosine))))
        return math.dist(self.translation.tolist(), other.translation.tolist()), degrees


#: A camera that looks along a body's x axis, upright (REP 103).
BODY_FROM_OPTICAL = Pose(np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]]))


def exp_rotation(vector: np.ndarray) -> np.ndarray:
    return np.asarray(cv2.Rodrigues(np.ascontiguousarray(vector, float).reshape(3, 1))[0])


def log_rotation(matrix: np.ndarray) -> np.ndarray:
    """SciPy takes a hundred times as long, so it gets only turns near 180°, where this loses the axis."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = matrix.tolist()
    axis, cosine = (zy - yz, xz - zx, yx - xy), xx + yy + zz - 1  # twice the sine, and the cosine
    if cosine < -1.99:
        return np.asarray(Rotation.from_matrix(matrix).as_rotvec())
    sine = math.hypot(*axis)
    return np.array(axis) * (math.atan2(sine, cosine) / sine if sine else 0.0)


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Of (N, 3) vectors, several times faster than NumPy's norm."""
    return np.asarray(np.sqrt(vectors**2 @ _ONES))


def skew(vectors: np.ndarray) -> np.ndarray:
    """The matrices of the cross product with each of (..., 3) vectors."""
    matrices = np.zeros((*vectors.shape, 3))
    x, y, z = vectors[..., 0], vectors[..., 1], vectors[..., 2]
    matrices[..., 2, 1], matrices[..., 0, 2], matrices[..., 1, 0] = x, y, z
    matrices[..., 1, 2], matrices[..., 2, 0], matrices[..., 0, 1] = -x, -y, -z
    return matrices


def covariance_at_offset(covariance: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """The covariance of a frame fixed to this one, `offset` away along the parent's axes."""
    lever = np.eye(6)
    lever[:3, 3:] = -skew(offset)
    return np.asarray(lever @ covariance @ lever.T)


def largest_sigmas(covariance: np.ndarray) -> tuple[float, float]:
    """The standard deviations along the worst directions, in metres and degrees."""
    position, angle = np.linalg.eigvalsh([covariance[:3, :3], covariance[3:, 3:]])[:, -1]
    return math.sqrt(max(position, 0)), math.degrees(math.sqrt(max(angle, 0)))


def fit_rigid(targets: Sequence[Pose], sources: Sequence[Pose]) -> Pose:
    """The transform that best takes each source to its target.

    Orientations count as well as positions, so a straight path leaves no roll undecided.
    """
    there, here = (np.array([pose.translation for pose in poses]) for poses in (targets, sources))
    turns = np.sum(
        [a.rotation @ b.rotation.T for a, b in zip(targets, sources, strict=True)], axis=0
    )
    return fit_points(there, here, turns)


def fit_points(there: np.ndarray, here: np.ndarray, turns: np.ndarray | float = 0.0) -> Pose:
    """The transform that best takes `here` to `there`; `turns` is a sum of rotations that vote too."""
    left, _, right = np.linalg.svd((there - there.mean(0)).T @ (here - here.mean(0)) + turns)
    rotation = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
    return Pose(rotation, there.mean(0) - rotation @ here.mean(0))
