"""A calibrated camera. A ray is (x/z, y/z) in the optical frame; pixel centres are at whole numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.expect import expect
from ros_vloc.geometry.lenses import Lens, make_lens

MAX_SIDE = 8192
MAX_OFF_AXIS = math.radians(80)  # further out, x/z grows too fast to be of use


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
        for name in ("width", "height"):
            expect(name, getattr(self, name), int, np.integer)
        expect("model", self.model, str)
        for name in ("distortion", "rectification"):
            if not isinstance(values := getattr(self, name), tuple):
                expect(name, values, tuple, list, np.ndarray)
                object.__setattr__(self, name, tuple(np.array(values, object).ravel()))
        check_size(self.width, self.height)
        numbers = (self.fx, self.fy, self.cx, self.cy, *self.distortion, *self.rectification)
        if (
            not all(isinstance(number, Real) and -1e6 < float(number) < 1e6 for number in numbers)
            or min(self.fx, self.fy) < 1
        ):
            raise VlocError("the calibration needs finite numbers and positive focal lengths")
        _ = self.lens  # which checks the model and its coefficients
        if self.rectification and (
            len(self.rectification) != 9
            or not np.allclose(self._turn @ self._turn.T, np.eye(3), atol=1e-2)
        ):
            raise VlocError("the calibration's rectification matrix is not a rotation")

    @cached_property
    def lens(self) -> Lens:
        return make_lens(self.model, self.distortion)

    @property
    def focal(self) -> float:
        """Pixels to the radian on the axis. For the spherical models that is not fx or fy."""
        return (self.fx + self.fy) / 2 * self.lens.magnification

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
        rays = bent = (np.asarray(pixels, float) - (self.cx, self.cy)) / (self.fx, self.fy)
        if len(bent) and self.lens.bends:
            with np.errstate(all="ignore"):
                rays = self.lens.unbend(bent)
                held = np.abs(self.lens.bend(rays) - bent).max(axis=1) * self.fx <= 0.1
                rays[~held | (np.hypot(*rays.T) > math.tan(MAX_OFF_AXIS))] = np.nan
        return dehomogenise(homogeneous(rays) @ self._turn) if self.rectification else rays

    def pixels(self, rays: np.ndarray) -> np.ndarray:
        if self.rectification:
            rays = dehomogenise(homogeneous(rays) @ self._turn.T)
        return np.asarray(self.lens.bend(rays) * (self.fx, self.fy) + (self.cx, self.cy))

    def pixel_sizes(self, rays: np.ndarray) -> np.ndarray:
        """How far each ray moves for one pixel. A fisheye's outer pixels are much coarser."""
        return self.lens.coarseness(rays) / self.focal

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


def homogeneous(rays: np.ndarray) -> np.ndarray:
    return np.concatenate([rays, np.ones((len(rays), 1))], axis=1)


def dehomogenise(points: np.ndarray) -> np.ndarray:
    """The rays to points in the optical frame. Points behind the camera get absurdly wide ones."""
    return np.asarray(points[:, :2] / np.maximum(points[:, 2:], 1e-9) + 1e6 * (points[:, 2:] <= 0))
