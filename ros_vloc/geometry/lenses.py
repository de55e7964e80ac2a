"""How each kind of lens bends (N, 2) rays on their way to the sensor, and the way back.

A bent ray is a pixel less the principal point, over the focal lengths. Coefficients are in the order
of the tool that defined the model: OpenCV's for the first two, Kalibr's for the rest.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import cv2
import numpy as np

from ros_vloc.errors import VlocError

_UNTIL_EXACT = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6)
# OpenCV 5 folded the iterating form into the plain one.
_undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)


class Lens(ABC):
    #: The slope of the bending on the axis, which the spherical models do not fold into fx and fy.
    magnification = 1.0
    bends = True

    @abstractmethod
    def bend(self, rays: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def unbend(self, bent: np.ndarray) -> np.ndarray:
        """May be anything where the model does not hold; bending the answer again shows that."""

    def coarseness(self, rays: np.ndarray) -> np.ndarray:
        """A pixel's side at each ray, relative to one on the axis."""
        radius, step = np.maximum(np.hypot(*rays.T), 1e-3), 1e-4
        inner, outer = (self.bend(np.outer(r, (1, 0)))[:, 0] for r in (radius, radius + step))
        area = np.abs(inner / radius * (outer - inner) / step)
        return np.asarray(self.magnification / np.sqrt(np.maximum(area, 1e-12)))


class Polynomial(Lens):
    """k1, k2, p1, p2, k3, k4, k5, k6, a thin prism's s1 to s4, and a tilted sensor's two angles."""

    def __init__(self, *coefficients: float) -> None:
        self._all = np.array([*coefficients, *[0.0] * 14][:14], float)
        self.bends = bool(self._all.any())
        self._prism = self._all[8:12].reshape(2, 2) if self._all[8:12].any() else None
        self._tilt = _tilt_homography(*self._all[12:]) if self._all[12:].any() else None

    def bend(self, rays: np.ndarray) -> np.ndarray:
        if not self.bends:
            return rays
        k1, k2, p1, p2, k3, k4, k5, k6 = self._all[:8]
        x, y = rays.T
        r2 = x * x + y * y
        gain = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        across = x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
        down = y * gain + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
        bent = np.stack([across, down], axis=1)
        if self._prism is not None:
            bent = bent + np.stack([r2, r2 * r2], axis=1) @ self._prism.T
        if self._tilt is not None:
            tilted = bent @ self._tilt[:, :2].T + self._tilt[:, 2]
            bent = tilted[:, :2] / tilted[:, 2:]
        return bent

    def unbend(self, bent: np.ndarray) -> np.ndarray:
        if not self.bends:
            return bent
        rays = _undistort(
            bent[:, None], np.eye(3), self._all, R=None, P=None, criteria=_UNTIL_EXACT
        )
        return np.asarray(rays).reshape(-1, 2)

    def coarseness(self, rays: np.ndarray) -> np.ndarray:
        return np.ones(len(rays))


class Equidistant(Lens):
    """Kannala and Brandt's k1 to k4."""

    def __init__(self, *coefficients: float) -> None:
        self._all = np.array(coefficients or [0.0] * 4, float)

    def bend(self, rays: np.ndarray) -> np.ndarray:
        radius = np.maximum(np.hypot(*rays.T), 1e-12)
        angle = np.arctan(radius)
        bent = angle * np.polyval([*self._all[::-1], 1], angle**2)
        return np.asarray(rays * (bent / radius)[:, None])

    def unbend(self, bent: np.ndarray) -> np.ndarray:
        return cv2.fisheye.undistortPoints(bent[:, None], np.eye(3), self._all).reshape(-1, 2)

    def coarseness(self, rays: np.ndarray) -> np.ndarray:
        return np.asarray((1 + np.sum(rays**2, axis=1)) ** 0.75)


class Unified(Lens):
    """Mei's: a sphere seen from xi behind its centre, then k1, k2, p1 and p2."""

    def __init__(self, xi: float, *polynomial: float) -> None:
        _require(xi > -1, "xi above -1")
        self._xi, self._polynomial, self.magnification = xi, Polynomial(*polynomial), 1 / (1 + xi)

    def bend(self, rays: np.ndarray) -> np.ndarray:
        return self._polynomial.bend(rays / (1 + self._xi * np.sqrt(1 + _squares(rays))))

    def unbend(self, bent: np.ndarray) -> np.ndarray:
        return _through_sphere(self._polynomial.unbend(bent), 1.0, self._xi)


class ExtendedUnified(Lens):
    """Khomutenko's alpha and beta: an ellipsoid in the sphere's place."""

    def __init__(self, alpha: float, beta: float) -> None:
        _require(0 <= alpha <= 1 and beta > 0, "alpha from 0 to 1, and a positive beta")
        self._alpha, self._beta = alpha, beta

    def bend(self, rays: np.ndarray) -> np.ndarray:
        distance = np.sqrt(1 + self._beta * _squares(rays))
        return np.asarray(rays / (self._alpha * distance + 1 - self._alpha))

    def unbend(self, bent: np.ndarray) -> np.ndarray:
        return np.asarray(bent / _height(self._beta * _squares(bent), self._alpha))


class DoubleSphere(Lens):
    """Usenko's xi and alpha."""

    def __init__(self, xi: float, alpha: float) -> None:
        _require(xi > -1 and 0 <= alpha <= 1, "xi above -1, and alpha from 0 to 1")
        self._xi, self._alpha, self.magnification = xi, alpha, 1 / (1 + xi)

    def bend(self, rays: np.ndarray) -> np.ndarray:
        squares = _squares(rays)
        shifted = 1 + self._xi * np.sqrt(1 + squares)
        distance = np.sqrt(squares + shifted**2)
        return np.asarray(rays / (self._alpha * distance + (1 - self._alpha) * shifted))

    def unbend(self, bent: np.ndarray) -> np.ndarray:
        return _through_sphere(bent, _height(_squares(bent), self._alpha), self._xi)


class FieldOfView(Lens):
    """Devernay and Faugeras's one angle."""

    def __init__(self, angle: float) -> None:
        _require(abs(angle) < math.pi, "an angle below pi")
        self._angle = max(abs(angle), 1e-6)
        self._slope = 2 * math.tan(self._angle / 2)
        self.magnification = self._slope / self._angle

    def bend(self, rays: np.ndarray) -> np.ndarray:
        radius = np.sqrt(_squares(rays) + 1e-24)
        return np.asarray(rays * np.arctan(radius * self._slope) / (radius * self._angle))

    def unbend(self, bent: np.ndarray) -> np.ndarray:
        radius = np.sqrt(_squares(bent) + 1e-24)
        return np.asarray(bent * np.tan(radius * self._angle) / (radius * self._slope))


#: Each model's lens, and how many coefficients it may have.
MODELS: dict[str, tuple[type[Lens], tuple[int, ...]]] = {
    "plumb_bob": (Polynomial, (0, 4, 5)),
    "rational_polynomial": (Polynomial, (0, 5, 8, 12, 14)),
    "equidistant": (Equidistant, (0, 4)),
    "unified": (Unified, (1, 5)),
    "extended_unified": (ExtendedUnified, (2,)),
    "double_sphere": (DoubleSphere, (2,)),
    "fov": (FieldOfView, (1,)),
}


def make_lens(model: str, coefficients: Sequence[float]) -> Lens:
    if model not in MODELS:
        raise VlocError(f"unknown distortion model {model[:40]!r}; known are {', '.join(MODELS)}")
    kind, counts = MODELS[model]
    if len(coefficients) not in counts:
        allowed = " or ".join(str(count) for count in counts if count)
        raise VlocError(f"{model} takes {allowed} distortion coefficients, not {len(coefficients)}")
    return kind(*coefficients)


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise VlocError(f"the lens model needs {what}")


def _squares(rays: np.ndarray) -> np.ndarray:
    return np.asarray(np.sum(rays**2, axis=1, keepdims=True))


def _height(squares: np.ndarray, alpha: float) -> np.ndarray:
    """The z that goes with a bent ray of the unified models, given its squared length."""
    root = np.sqrt(1 - (2 * alpha - 1) * squares)
    return np.asarray((1 - alpha**2 * squares) / (alpha * root + 1 - alpha))


def _through_sphere(across: np.ndarray, z: np.ndarray | float, xi: float) -> np.ndarray:
    """The ray to where a line of sight, from xi behind the unit sphere's centre, leaves it."""
    squares = _squares(across)
    reach = (z * xi + np.sqrt(z**2 + (1 - xi**2) * squares)) / (z**2 + squares)
    return np.asarray(reach * across / (reach * z - xi))


def _tilt_homography(about_x: float, about_y: float) -> np.ndarray:
    """OpenCV's: turn the sensor, then project along the axis."""
    turn = (
        cv2.Rodrigues(np.array([0, -about_y, 0]))[0] @ cv2.Rodrigues(np.array([-about_x, 0, 0]))[0]
    )
    x, y, z = turn[:, 2]
    return np.asarray(np.array([[z, 0, -x], [0, z, -y], [0, 0, 1]]) @ turn)
