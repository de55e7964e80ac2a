"""A camera's pose from rays to known points, and how well the points determine it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ros_vloc.compiled import compiled
from ros_vloc.geometry.p3p import consensus
from ros_vloc.geometry.pose import Pose

#: The scale, in sigmas, of the Cauchy loss.
ROBUST_SCALE = 1.5
MIN_POINTS = 6
#: The median length, in sigmas, of a normal error in two dimensions.
MEDIAN_ERROR = 1.177
#: How a camera differs from its calibration: the share that its focal length is longer by, its
#: principal point's shift in focal lengths, and its turn about x, y and z while a rolling shutter
#: moves one focal length down the image.
AS_CALIBRATED = np.zeros(6)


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
        rows, own = row_numbers(rows), (self.rays, self.sigmas, self.points, self.covariances)
        return Correspondences(*(each.take(rows, axis=0) for each in own))


def row_numbers(rows: np.ndarray) -> np.ndarray:
    """For `take`, which is several times faster than indexing."""
    return rows.nonzero()[0] if rows.dtype == bool else rows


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


def ransac_pose(
    seen: Correspondences,
    sigmas: float,
    iterations: int,
    groups: np.ndarray | None = None,
    least: int = MIN_POINTS,
) -> Pose | None:
    """The pose that puts the most points within so many sigmas of their rays. See `consensus`."""
    if len(seen) < MIN_POINTS:
        return None
    # The votes are counted in float32, which UTM coordinates would swamp.
    centre = np.ones(len(seen)) @ seen.points / len(seen)
    groups = np.zeros(len(seen), np.int64) if groups is None else groups.astype(np.int64)
    rays, reaches, points = as_floats(seen.rays, seen.sigmas * sigmas, seen.points - centre)
    found, weight = consensus(rays, reaches, points, groups, least, iterations)
    rotation = found[:, :3].T.copy()
    return Pose(rotation, centre - rotation @ found[:, 3]) if weight > 3 else None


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
        self._rays, self._points = as_floats(seen.rays, seen.points)
        self._whitening = _whitening(
            self._points, *as_floats(seen.covariances, seen.sigmas, near.rotation, near.translation)
        )

    @property
    def areas(self) -> np.ndarray:
        """The product of each ray's two sigmas."""
        return np.asarray(1 / (self._whitening[:, 0] * self._whitening[:, 2]))

    def errors(self, pose: Pose, lens: np.ndarray = AS_CALIBRATED) -> np.ndarray:
        """Each point's distance from its ray, in sigmas; infinite behind the camera."""
        rotation, position = as_floats(pose.rotation, pose.translation)
        return _errors(self._rays, self._points, self._whitening, rotation, position, lens)

    def linearise(self, pose: Pose, lens: np.ndarray, unknowns: int, scale: float) -> np.ndarray:
        """Two rows for each point: its Jacobian by the pose's step and as much of the lens as makes
        up `unknowns`, then its residual. A Cauchy loss of this `scale` weights them."""
        rotation, position = as_floats(pose.rotation, pose.translation)
        return _linearise(
            self._rays, self._points, self._whitening, rotation, position, lens, unknowns, scale
        )

    def refine(self, pose: Pose, iterations: int = 4) -> Pose:
        return self.fit(pose, AS_CALIBRATED, (), [ROBUST_SCALE] * iterations)[0]

    def fit(
        self, pose: Pose, lens: np.ndarray, lens_sigmas: Sequence[float], scales: Sequence[float]
    ) -> tuple[Pose, np.ndarray]:
        """Gauss-Newton, a step for each of the loss's `scales`. The lens is free within its sigmas."""
        rotation, position, lens = (
            np.array(x, float) for x in (pose.rotation, pose.translation, lens)
        )
        given = self._rays, self._points, self._whitening, _precisions(lens_sigmas)
        _descend(
            *given,
            np.array(scales, float),
            rotation := np.ascontiguousarray(rotation),
            position,
            lens,
        )
        return Pose(rotation, position), lens

    def covariance(
        self, pose: Pose, lens: np.ndarray, lens_sigmas: Sequence[float], scale: float
    ) -> np.ndarray:
        """Of the pose's step and then the lens, if all errors are independent and of the stated size."""
        rows = self.linearise(pose, lens, 6 + len(lens_sigmas), scale)[:, :-1]
        return np.linalg.inv(_damped(rows.T @ rows, lens_sigmas))

    def covariances(
        self,
        pose: Pose,
        groups: np.ndarray,
        lens: np.ndarray = AS_CALIBRATED,
        lens_sigmas: Sequence[float] = (),
        scale: float = ROBUST_SCALE,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The pose's covariance, twice over.

        First as if all errors were independent and of the stated size. Then by how far the pose
        moves when each group of points is left out (a jackknife), which shows errors they share.
        """
        rows = self.linearise(pose, lens, 6 + len(lens_sigmas), scale)
        parts = _group_products(rows, groups.astype(np.int64))
        information = _damped(parts[:, :-1, :-1].sum(axis=0), lens_sigmas)
        # A group that alone fixes a direction is not quite left out, or the pose would fly off.
        moves = np.linalg.solve(information - 0.9 * parts[:, :-1, :-1], parts[:, :-1, -1:])[
            :, :6, 0
        ]
        return np.linalg.inv(information)[:6, :6], moves.T @ moves


#: These keep a system solvable when the points leave a direction free; its sigma is then huge.
_DAMPING, _TINY = 1e-10, 1e-30


def as_floats(*arrays: np.ndarray) -> list[np.ndarray]:
    """Of the one type and layout that the kernels are compiled for."""
    return [np.ascontiguousarray(array, np.float64) for array in arrays]


def _damped(information: np.ndarray, lens_sigmas: Sequence[float]) -> np.ndarray:
    """In place."""
    added = _precisions(lens_sigmas) + _DAMPING * information.diagonal() + _TINY
    information.flat[:: len(information) + 1] += added
    return information


def _precisions(lens_sigmas: Sequence[float]) -> np.ndarray:
    return np.array([0.0] * 6 + [sigma**-2 for sigma in lens_sigmas])


@compiled
def _projected(
    points: np.ndarray, row: int, rotation: np.ndarray, position: np.ndarray
) -> tuple[float, float, float]:
    """A point's ray, and its inverse depth."""
    a, b, c = (
        points[row, 0] - position[0],
        points[row, 1] - position[1],
        points[row, 2] - position[2],
    )
    nearness = 1 / (a * rotation[0, 2] + b * rotation[1, 2] + c * rotation[2, 2])
    x = (a * rotation[0, 0] + b * rotation[1, 0] + c * rotation[2, 0]) * nearness
    y = (a * rotation[0, 1] + b * rotation[1, 1] + c * rotation[2, 1]) * nearness
    return x, y, nearness if nearness < math.inf else 0.0


@compiled
def _by_point(
    rotation: np.ndarray, axis: int, ray: float, nearness: float
) -> tuple[float, float, float]:
    """How a ray's x or y changes with its point."""
    return (
        (rotation[0, axis] - ray * rotation[0, 2]) * nearness,
        (rotation[1, axis] - ray * rotation[1, 2]) * nearness,
        (rotation[2, axis] - ray * rotation[2, 2]) * nearness,
    )


@compiled
def _by_lens(x: float, y: float, u: float, v: float) -> tuple[tuple[float, ...], ...]:
    """How the ray (x, y) changes with the lens. The shutter acts by the ray (u, v) that was seen,
    which no unknown changes."""
    return (
        (x, 1.0, 0.0, v * u * v, -v * (1 + u * u), v * v),
        (y, 0.0, 1.0, v * (1 + v * v), -v * u * v, -v * u),
    )


@compiled
def _residual(x: float, y: float, u: float, v: float, lens: np.ndarray) -> tuple[float, float]:
    (across, down), dx, dy = _by_lens(x, y, u, v), x - u, y - v
    for i in range(6):
        dx, dy = dx + across[i] * lens[i], dy + down[i] * lens[i]
    return dx, dy


@compiled
def _whitening(
    points: np.ndarray,
    covariances: np.ndarray,
    sigmas: np.ndarray,
    rotation: np.ndarray,
    position: np.ndarray,
) -> np.ndarray:
    """The three entries of the inverse Cholesky factor of each ray's covariance."""
    factors = np.empty((len(points), 3))
    for row in range(len(points)):
        xx = xy = yy = 0.0
        x, y, nearness = _projected(points, row, rotation, position)
        if nearness > 0:
            across, down = _by_point(rotation, 0, x, nearness), _by_point(rotation, 1, y, nearness)
            for i in range(3):
                for j in range(3):
                    xx += across[i] * covariances[row, i, j] * across[j]
                    xy += across[i] * covariances[row, i, j] * down[j]
                    yy += down[i] * covariances[row, i, j] * down[j]
        first = 1 / math.sqrt(max(xx, 0.0) + sigmas[row] ** 2)
        second = 1 / math.sqrt(max(yy - (xy * first) ** 2, 0.0) + sigmas[row] ** 2)
        factors[row, 0], factors[row, 1], factors[row, 2] = first, -xy * first**2 * second, second
    return factors


@compiled
def _errors(
    rays: np.ndarray,
    points: np.ndarray,
    whitening: np.ndarray,
    rotation: np.ndarray,
    position: np.ndarray,
    lens: np.ndarray,
) -> np.ndarray:
    errors = np.empty(len(rays))
    for row in range(len(rays)):
        x, y, nearness = _projected(points, row, rotation, position)
        dx, dy = _residual(x, y, rays[row, 0], rays[row, 1], lens)
        dx, dy = whitening[row, 0] * dx, whitening[row, 1] * dx + whitening[row, 2] * dy
        errors[row] = math.sqrt(dx * dx + dy * dy) if nearness > 0 else np.inf
    return errors


@compiled
def _linearise(
    rays: np.ndarray,
    points: np.ndarray,
    whitening: np.ndarray,
    rotation: np.ndarray,
    position: np.ndarray,
    lens: np.ndarray,
    unknowns: int,
    scale: float,
) -> np.ndarray:
    rows = np.zeros((2 * len(rays), unknowns + 1))
    for row in range(len(rays)):
        x, y, nearness = _projected(points, row, rotation, position)
        if not nearness > 0:
            continue
        u, v = rays[row, 0], rays[row, 1]
        first, shared, second = whitening[row, 0], whitening[row, 1], whitening[row, 2]
        dx, dy = _residual(x, y, u, v, lens)
        dx, dy = first * dx, shared * dx + second * dy
        weight = 1 / math.sqrt(1 + (dx * dx + dy * dy) / (scale * scale))
        rows[2 * row, unknowns], rows[2 * row + 1, unknowns] = weight * dx, weight * dy
        first, shared, second = weight * first, weight * shared, weight * second
        gain = nearness * (1 + lens[0])
        across, down = _by_point(rotation, 0, x, gain), _by_point(rotation, 1, y, gain)
        for i in range(3):
            rows[2 * row, i] = -first * across[i]
            rows[2 * row + 1, i] = -shared * across[i] - second * down[i]
        for line in range(2 * row, 2 * row + 2):
            for i in range(3):
                j, k = (i + 1) % 3, (i + 2) % 3
                rows[line, 3 + i] = rows[line, k] * (points[row, j] - position[j])
                rows[line, 3 + i] -= rows[line, j] * (points[row, k] - position[k])
        sideways, upward = _by_lens(x, y, u, v)
        for i in range(6):
            if 6 + i < unknowns:
                rows[2 * row, 6 + i] = first * sideways[i]
                rows[2 * row + 1, 6 + i] = shared * sideways[i] + second * upward[i]
    return rows


@compiled
def _group_products(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each group, the product of its points' rows with themselves."""
    width, count = rows.shape[1], 1
    for group in groups:
        count = max(count, group + 1)
    products = np.zeros((count, width, width))
    for row in range(len(rows)):
        product = products[groups[row // 2]]
        for i in range(width):
            for j in range(width):
                product[i, j] += rows[row, i] * rows[row, j]
    return products


@compiled
def _descend(
    rays: np.ndarray,
    points: np.ndarray,
    whitening: np.ndarray,
    precisions: np.ndarray,
    scales: np.ndarray,
    rotation: np.ndarray,
    position: np.ndarray,
    lens: np.ndarray,
) -> None:
    """Moves the last three, the pose as `Pose.moved` does."""
    for scale in scales:
        rows = _linearise(rays, points, whitening, rotation, position, lens, len(precisions), scale)
        step, gain = _gauss_newton_step(rows, precisions, lens)
        for i in range(len(step) - 6):
            lens[i] += step[6 + i]
        x, y, z = step[3], step[4], step[5]
        angle = math.sqrt(x * x + y * y + z * z) + _TINY
        sine, versine = math.sin(angle) / angle, 2 * (math.sin(angle / 2) / angle) ** 2
        for i in range(3):  # Rodrigues' formula, on each column
            position[i] += step[i]
            a, b, c = rotation[0, i], rotation[1, i], rotation[2, i]
            u, v, w = y * c - z * b, z * a - x * c, x * b - y * a
            rotation[0, i] = a + sine * u + versine * (y * w - z * v)
            rotation[1, i] = b + sine * v + versine * (z * u - x * w)
            rotation[2, i] = c + sine * w + versine * (x * v - y * u)
        if gain < 0.05 and scale == scales[-1]:
            break


@compiled
def _gauss_newton_step(
    rows: np.ndarray, precisions: np.ndarray, lens: np.ndarray
) -> tuple[np.ndarray, float]:
    """The step, and how much it lowers the sum of squares."""
    size = len(precisions)
    system = np.dot(rows.T, rows)
    for i in range(size):
        system[i, i] += precisions[i] + _DAMPING * system[i, i] + _TINY
        if i >= 6:
            system[i, size] += precisions[i] * lens[i - 6]
    step, gain = np.zeros(size), 0.0
    for i in range(size):  # positive definite, so elimination needs no pivoting
        gain += system[i, size] ** 2 / system[i, i]
        for j in range(i + 1, size):
            factor = system[j, i] / system[i, i]
            for k in range(i, size + 1):
                system[j, k] -= factor * system[i, k]
    if not 0 <= gain < np.inf:
        return step, 0.0
    for i in range(size - 1, -1, -1):
        total = -system[i, size]
        for j in range(i + 1, size):
            total -= system[i, j] * step[j]
        step[i] = total / system[i, i]
    return step, gain
