"""What two views of the same points say of each other."""

from __future__ import annotations

import cv2
import numpy as np

from ros_vloc.geometry.camera import homogeneous
from ros_vloc.geometry.pnp import usac
from ros_vloc.geometry.pose import Pose, skew


def essential_matrix(first_from_second: Pose) -> np.ndarray:
    """E such that a first ray, times E, times its second ray is zero."""
    return np.asarray(skew(first_from_second.translation) @ first_from_second.rotation)


def epipolar_errors(essential: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Sampson's distance for each pair of rays."""
    in_first, in_second = homogeneous(second) @ essential.T, homogeneous(first) @ essential
    gradient = np.sum(in_first[:, :2] ** 2 + in_second[:, :2] ** 2, axis=1)
    return np.asarray(
        np.abs(np.sum(homogeneous(first) * in_first, axis=1)) / np.sqrt(gradient + 1e-30)
    )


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
    a, b = homogeneous(first), homogeneous(second) @ first_from_second.rotation.T
    aa, ab, bb = np.sum(a * a, axis=1), np.sum(a * b, axis=1), np.sum(b * b, axis=1)
    at, bt = a @ first_from_second.translation, b @ first_from_second.translation
    determinant = np.maximum(aa * bb - ab**2, 1e-18)
    return np.asarray(
        np.stack([bb * at - ab * bt, ab * at - aa * bt], axis=1) / determinant[:, None]
    )


def parallax(rotation: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The angle in radians between each pair of rays, once `rotation` has turned the second."""
    a, b = homogeneous(first), homogeneous(second) @ rotation.T
    cosines = np.sum(a * b, axis=1) / np.sqrt(np.sum(a * a, axis=1) * np.sum(b * b, axis=1))
    return np.asarray(np.arccos(np.clip(cosines, -1, 1)))
