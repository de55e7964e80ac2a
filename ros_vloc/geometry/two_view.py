"""What two views of the same points say of each other."""

from __future__ import annotations

import cv2
import numpy as np

from ros_vloc.compiled import compiled
from ros_vloc.geometry.pnp import as_floats, usac
from ros_vloc.geometry.pose import Pose, skew


def essential_matrix(first_from_second: Pose) -> np.ndarray:
    """E such that a first ray, times E, times its second ray is zero."""
    return np.asarray(skew(first_from_second.translation) @ first_from_second.rotation)


def epipolar_errors(essential: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Sampson's distance for each pair of rays."""
    return _epipolar_errors(*as_floats(essential, first, second))


def ransac_essential(first: np.ndarray, second: np.ndarray, threshold: float) -> np.ndarray | None:
    if len(first) < 8:
        return None
    matrix, none = np.diag([1 / threshold, 1 / threshold, 1]), np.zeros(5)
    try:
        essential, _ = cv2.findEssentialMat(
            second / threshold, first / threshold, matrix, matrix, none, none, usac(1.0, 200)
        )
    except cv2.error:  # degenerate points
        return None
    return None if essential is None or essential.shape != (3, 3) else np.asarray(essential)


def relative_pose(essential: np.ndarray, first: np.ndarray, second: np.ndarray) -> Pose:
    """The first_from_second, with a baseline of 1, that puts most points before both cameras."""
    one, other, direction = cv2.decomposeEssentialMat(essential)
    poses = [Pose(turn, sign * direction.ravel()) for turn in (one, other) for sign in (1, -1)]
    return max(
        poses, key=lambda pose: np.count_nonzero(depths(pose, first, second).min(axis=1) > 0)
    )


def depths(first_from_second: Pose, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(N, 2): how far along each camera's z axis its ray passes closest to the other's."""
    pose = first_from_second
    return _depths(*as_floats(pose.rotation, pose.translation, first, second))


def parallax(rotation: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The angle in radians between each pair of rays, once `rotation` has turned the second."""
    return _parallax(*as_floats(rotation, first, second))


# Mapping calls these thousands of times on a few rays, where NumPy's overheads would be most of the cost.
@compiled
def _times(matrix: np.ndarray, x: float, y: float) -> tuple[float, float, float]:
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2],
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2],
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2],
    )


@compiled
def _epipolar_errors(essential: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    errors = np.empty(len(first))
    for row in range(len(first)):
        x, y = first[row, 0], first[row, 1]
        a, b, c = _times(essential, second[row, 0], second[row, 1])
        d, e, _ = _times(essential.T, x, y)
        errors[row] = abs(a * x + b * y + c) / np.sqrt(a * a + b * b + d * d + e * e + 1e-30)
    return errors


@compiled
def _depths(
    rotation: np.ndarray, shift: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    found = np.empty((len(first), 2))
    for row in range(len(first)):
        x, y = first[row, 0], first[row, 1]
        u, v, w = _times(rotation, second[row, 0], second[row, 1])
        aa, ab, bb = x * x + y * y + 1, x * u + y * v + w, u * u + v * v + w * w
        at, bt = x * shift[0] + y * shift[1] + shift[2], u * shift[0] + v * shift[1] + w * shift[2]
        determinant = max(aa * bb - ab**2, 1e-18)
        found[row, 0] = (bb * at - ab * bt) / determinant
        found[row, 1] = (ab * at - aa * bt) / determinant
    return found


@compiled
def _parallax(rotation: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    angles = np.empty(len(first))
    for row in range(len(first)):
        x, y = first[row, 0], first[row, 1]
        u, v, w = _times(rotation, second[row, 0], second[row, 1])
        across = np.sqrt((y * w - v) ** 2 + (u - x * w) ** 2 + (x * v - y * u) ** 2)
        angles[row] = np.arctan2(across, x * u + y * v + w)
    return angles
