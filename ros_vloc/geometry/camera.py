"""Lens models. A ray is (x/z, y/z) in the optical frame; pixel centres are at whole numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from ros_vloc.errors import VlocError

MAX_SIDE = 8192
MAX_OFF_AXIS = math.radians(80)  # further out, x/z grows too fast to be of use
_COEFFICIENTS = {"plumb_bob": (0, 4, 5), "rational_polynomial": (0, 5, 8), "equidistant": (0, 4)}
_UNTIL_EXACT = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-3)
# OpenCV 5 folded the iterating form into the plain one.
_undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)


def check_size(width: int, height: int) -> None:
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        raise VlocError(f"the image is {width}x{height}; each side must be 1 to {MAX_SIDE} pixels")


@dataclass(frozen=True)
class Camera:
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    model: str = "plumb_bob"
    distortion: tuple[float, ...] = ()
    #: For a rectified image: the row-major rotation from the optical frame into the rectified one.
    rectification: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        check_size(self.width, self.height)
        numbers = (self.fx, self.fy, self.cx, self.cy, *self.distortion, *self.rectification)
        if not all(abs(number) < 1e6 for number in numbers) or min(self.fx, self.fy) < 1:
            raise VlocError("the calibration needs finite numbers and positive focal lengths")
        if self.model not in _COEFFICIENTS:
            raise VlocError(
                f"unknown distortion model {self.model!r}; known are {', '.join(_COEFFICIENTS)}"
            )
        if len(self.distortion) not in _COEFFICIENTS[self.model]:
            raise VlocError(
                f"{self.model} takes {_COEFFICIENTS[self.model][-1]} distortion coefficients, "
                f"not {len(self.distortion)}"
            )
        if self.rectification and (
            len(self.rectification) != 9
            or not np.allclose(self._turn @ self._turn.T, np.eye(3), atol=1e-2)
        ):
            raise VlocError("the calibration's rectification matrix is not a rotation")

    @property
    def focal(self) -> float:
        return (self.fx + self.fy) / 2

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def resized(self, width: int, height: int) -> Camera:
        """The camera of this one's images scaled to another size."""
        across, down = width / self.width, height / self.height
        return replace(
            self,
            width=width,
            height=height,
            fx=self.fx * across,
            fy=self.fy * down,
            cx=(self.cx + 0.5) * across - 0.5,
            cy=(self.cy + 0.5) * down - 0.5,
        )

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """(N, 2) rays through pixels; NaN where the lens model does not hold."""
        distorted = (np.asarray(pixels, float) - (self.cx, self.cy)) / (self.fx, self.fy)
        rays = distorted
        if len(rays) and (self.model == "equidistant" or any(self.distortion)):
            if self.model == "equidistant":
                rays = cv2.fisheye.undistortPoints(rays[:, None], np.eye(3), self._coefficients[:4])
            else:
                matrix = np.array([[self.fx, 0, 0], [0, self.fy, 0], [0, 0, 1]], float)
                centred = (distorted * (self.fx, self.fy))[:, None]
                rays = _undistort(
                    centred, matrix, self._coefficients, R=None, P=None, criteria=_UNTIL_EXACT
                )
            rays = rays.reshape(-1, 2)
            missed = np.abs(self._distort(rays) - distorted).max(axis=1) * self.focal > 0.1
            rays[missed | (np.hypot(*rays.T) > math.tan(MAX_OFF_AXIS))] = np.nan
        return dehomogenise(homogeneous(rays) @ self._turn) if self.rectification else rays

    def pixels(self, rays: np.ndarray) -> np.ndarray:
        if self.rectification:
            rays = dehomogenise(homogeneous(rays) @ self._turn.T)
        return np.asarray(self._distort(rays) * (self.fx, self.fy) + (self.cx, self.cy))

    def pixel_sizes(self, rays: np.ndarray) -> np.ndarray:
        """How far each ray moves for one pixel. A fisheye's outer pixels are much coarser."""
        if self.model != "equidistant":
            return np.full(len(rays), 1 / self.focal)
        return np.asarray((1 + np.sum(rays**2, axis=1)) ** 0.75 / self.focal)

    def sees(self, rays: np.ndarray) -> np.ndarray:
        """Which rays fall inside the image."""
        # Far outside the image a lens polynomial folds back into it, so the rays are bounded first.
        near = np.sum(rays**2, axis=1) <= self._widest_ray**2
        x, y = self.pixels(np.where(near[:, None], rays, 0)).T
        return np.asarray(
            near & (x >= 0) & (y >= 0) & (x <= self.width - 1) & (y <= self.height - 1)
        )

    @cached_property
    def _widest_ray(self) -> float:
        grid = np.mgrid[0 : self.width : 17j, 0 : self.height : 17j].reshape(2, -1).T  # type: ignore[misc]
        return float(np.nan_to_num(np.hypot(*self.rays(grid).T)).max())

    @cached_property
    def _turn(self) -> np.ndarray:
        return np.reshape(self.rectification, (3, 3))

    @cached_property
    def _coefficients(self) -> np.ndarray:
        return np.array([*self.distortion, *[0.0] * 8][:8], float)

    def _distort(self, rays: np.ndarray) -> np.ndarray:
        if self.model == "equidistant":
            radius = np.maximum(np.hypot(*rays.T), 1e-12)
            angle = np.arctan(radius)
            bent = angle * np.polyval([*self._coefficients[3::-1], 1], angle**2)
            return np.asarray(rays * (bent / radius)[:, None])
        if not any(self.distortion):
            return rays
        k1, k2, p1, p2, k3, k4, k5, k6 = self._coefficients
        x, y = rays.T
        r2 = x * x + y * y
        gain = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        across = x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)
        down = y * gain + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)
        return np.stack([across, down], axis=1)


def homogeneous(rays: np.ndarray) -> np.ndarray:
    return np.concatenate([rays, np.ones((len(rays), 1))], axis=1)


def dehomogenise(points: np.ndarray) -> np.ndarray:
    """The rays to points in the optical frame. Points behind the camera get absurdly wide ones."""
    return np.asarray(points[:, :2] / np.maximum(points[:, 2:], 1e-9) + 1e6 * (points[:, 2:] <= 0))
