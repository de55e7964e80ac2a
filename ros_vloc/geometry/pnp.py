"""A camera's pose from rays to known points, and how well the points determine it."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from ros_vloc.geometry.camera import dehomogenise
from ros_vloc.geometry.pose import Pose, exp_rotation, skew

#: The scale, in sigmas, of the Cauchy loss.
ROBUST_SCALE = 1.5
MIN_POINTS = 6
#: The median length, in sigmas, of a normal error in two dimensions.
MEDIAN_ERROR = 1.177


@dataclass(frozen=True)
class Correspondences:
    rays: np.ndarray  # (N, 2)
    #: Each ray's standard deviation.
    sigmas: np.ndarray
    points: np.ndarray  # (N, 3)
    covariances: np.ndarray  # (N, 3, 3)

    def __len__(self) -> int:
        return len(self.rays)

    def __getitem__(self, rows: np.ndarray) -> Correspondences:
        return Correspondences(
            self.rays[rows], self.sigmas[rows], self.points[rows], self.covariances[rows]
        )


def usac(threshold: float, iterations: int) -> cv2.UsacParams:
    """Seeded RANSAC, so that the same matches always give the same answer."""
    parameters = cv2.UsacParams()
    parameters.threshold = threshold
    parameters.maxIterations = iterations
    parameters.confidence = 0.999
    parameters.randomGeneratorState = 0
    parameters.sampler = cv2.SAMPLING_UNIFORM
    parameters.score = cv2.SCORE_METHOD_MSAC
    parameters.loMethod = cv2.LOCAL_OPTIM_NULL
    return parameters


def ransac_pose(seen: Correspondences, sigmas: float, iterations: int) -> Pose | None:
    """The pose that puts the most points within so many sigmas of their rays."""
    if len(seen) < MIN_POINTS:
        return None
    # OpenCV works in float32, which UTM coordinates would swamp, and expects pixel-sized errors.
    centre, unit = np.median(seen.points, axis=0), float(np.median(seen.sigmas))
    try:
        found, _, turn, shift, _ = cv2.solvePnPRansac(
            seen.points - centre,
            seen.rays / unit,
            np.diag([1 / unit, 1 / unit, 1]),
            None,  # type: ignore[arg-type]
            params=usac(sigmas, iterations),
        )
    except cv2.error:  # degenerate points
        return None
    if not found or not np.isfinite([turn, shift]).all():
        return None
    rotation = exp_rotation(turn).T
    return Pose(rotation, centre - rotation @ shift.ravel())


def ray_jacobians(local: np.ndarray) -> np.ndarray:
    """(N, 2, 3): how each ray changes with its point in the optical frame."""
    inverse_depth = 1 / np.maximum(local[:, 2], 1e-6)
    jacobians = np.zeros((len(local), 2, 3))
    jacobians[:, 0, 0] = jacobians[:, 1, 1] = inverse_depth
    jacobians[:, :, 2] = -local[:, :2] * inverse_depth[:, None] ** 2
    return jacobians


class Reprojection:
    """Errors in sigmas. Each landmark's own uncertainty counts, as seen from a pose near `near`."""

    def __init__(self, seen: Correspondences, near: Pose) -> None:
        self.seen = seen
        of_point = ray_jacobians(near.apply_inverse(seen.points)) @ near.rotation.T
        spread = of_point @ seen.covariances @ of_point.transpose(0, 2, 1)
        # The inverse Cholesky factor of each 2x2 covariance.
        first = np.sqrt(spread[:, 0, 0] + seen.sigmas**2)
        shared = spread[:, 0, 1] / first
        second = np.sqrt(np.maximum(spread[:, 1, 1] - shared**2, 0) + seen.sigmas**2)
        #: The area that each point may land in, over the area of its ray's own noise.
        self.vagueness = first * second / seen.sigmas**2
        self._whitening = np.zeros((len(seen), 2, 2))
        self._whitening[:, 0, 0] = 1 / first
        self._whitening[:, 1, 0] = -shared / (first * second)
        self._whitening[:, 1, 1] = 1 / second

    def errors(self, pose: Pose) -> np.ndarray:
        """Each point's distance from its ray, in sigmas; infinite behind the camera."""
        local = pose.apply_inverse(self.seen.points)
        return np.where(
            local[:, 2] > 1e-3, np.hypot(*self._residuals(dehomogenise(local)).T), np.inf
        )

    def refine(self, pose: Pose, iterations: int = 4) -> Pose:
        for _ in range(iterations):
            jacobian, residuals = self._linearise(pose)
            step = -np.linalg.solve(_damped(jacobian.T @ jacobian), jacobian.T @ residuals)
            pose = pose.moved(step)
            if np.sum((jacobian @ step) ** 2) < 0.05:
                break
        return pose

    def covariances(self, pose: Pose, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pose's covariance, twice over.

        First as if all errors were independent and of the stated size. Then by how far the pose
        moves when each group of points is left out (a jackknife), which shows errors they share.
        """
        jacobian, residuals = self._linearise(pose)
        members = np.repeat(groups, 2) == np.unique(groups)[:, None]
        parts = (members[:, None, :] * jacobian.T) @ np.c_[jacobian, residuals]
        information = _damped(jacobian.T @ jacobian)
        # A group that alone fixes a direction is not quite left out, or the pose would fly off.
        moves = np.linalg.solve(information - 0.9 * parts[:, :, :6], parts[:, :, 6:])[:, :, 0]
        return np.linalg.inv(information), moves.T @ moves

    def free_focal(self, pose: Pose, iterations: int = 4) -> tuple[float, float, np.ndarray]:
        """If the focal length were free too: by what share the rays would widen, that share's sigma,
        and the pose's step for each unit of it."""
        share = 0.0
        for _ in range(iterations):
            jacobian, residuals = self._linearise(pose, widening=share)
            covariance = np.linalg.inv(_damped(jacobian.T @ jacobian))
            step = -covariance @ jacobian.T @ residuals
            pose, share = pose.moved(step[:6]), float(np.clip(share + step[6], -0.5, 1))
            if abs(step[6]) < 0.005:
                break
        return share, float(np.sqrt(covariance[6, 6])), covariance[:6, 6] / covariance[6, 6]

    def _residuals(self, predicted: np.ndarray) -> np.ndarray:
        return np.asarray(np.einsum("nij,nj->ni", self._whitening, predicted - self.seen.rays))

    def _linearise(
        self, pose: Pose, widening: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """By the pose's step, and by the rays' widening if one is given."""
        offsets, narrowing = self.seen.points - pose.translation, 1 / (1 + (widening or 0))
        local = offsets @ pose.rotation
        predicted = dehomogenise(local) * narrowing
        residuals = self._residuals(predicted)
        of_point = self._whitening @ ray_jacobians(local) @ (pose.rotation.T * narrowing)
        columns = [-of_point, of_point @ skew(offsets)]
        if widening is not None:
            columns.append(self._whitening @ predicted[:, :, None] * -narrowing)
        weights = (local[:, 2] > 1e-3) / np.sqrt(1 + np.sum(residuals**2, axis=1) / ROBUST_SCALE**2)
        jacobian = np.concatenate(columns, axis=2) * weights[:, None, None]
        return jacobian.reshape(-1, jacobian.shape[2]), (residuals * weights[:, None]).ravel()


def _damped(information: np.ndarray) -> np.ndarray:
    """Invertible even when the points leave a direction free; that direction's sigma is huge."""
    return np.asarray(information + np.diag(1e-6 + 1e-12 * np.diag(information)))
