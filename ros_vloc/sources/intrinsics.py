"""A camera's calibration, from its numbers or a CameraInfo message, and what can be wrong with it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.camera import Camera

_MODEL_NAMES = {
    **dict.fromkeys(("", "none", "radtan", "radial_tangential", "brown_conrady"), "plumb_bob"),
    **dict.fromkeys(("equi", "fisheye", "kannala_brandt"), "equidistant"),
}
#: The share of the image's side beyond which no lens is off centre by accident of manufacture.
OFF_CENTRE = 0.1
_USUAL_SIZES = (
    *((320, 240), (424, 240), (640, 360), (640, 400), (640, 480), (752, 480), (848, 480)),
    *((800, 600), (960, 540), (1024, 768), (1280, 720), (1280, 800), (1280, 960), (1280, 1024)),
    *((1440, 1080), (1600, 1200), (1920, 1080), (1920, 1200), (2560, 1440), (3840, 2160)),
)
_USUAL_SCALES = (1 / 8, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 3 / 2, 2, 3, 4)


@dataclass(frozen=True)
class Calibration:
    """A camera's raw lens and, where known, the lens of its rectified images."""

    raw: Camera
    rectified: Camera | None = None
    #: For the right camera of a stereo pair: metres from the left one, along the rectified x axis.
    baseline: float = 0.0
    #: Why the numbers seem to be for images of another size, if they do.
    doubt: str = ""

    def camera(self, rectified: bool, cropped: bool = False) -> Camera:
        if self.doubt and not cropped:
            raise VlocError(self.doubt)
        if not rectified:
            return self.raw
        if self.rectified is None and self.raw.lens.bends:
            raise VlocError(
                "the images are rectified, but the calibration has no projection matrix; "
                "if it was made from these very images, set images to raw"
            )
        return self.rectified or self.raw


def calibration_from_info(info: Any) -> Calibration:
    """The same numbers give the same object, so that what a camera has worked out is kept."""
    # ROS 1 spells these four in capitals.
    names, roi = "kdrp" if hasattr(info, "k") else "KDRP", info.roi
    return _calibration_of(
        (info.width, info.height),
        info.distortion_model,
        tuple(tuple(np.asarray(getattr(info, name), float).tolist()) for name in names),
        (roi.x_offset, roi.y_offset, roi.width, roi.height),
        (info.binning_x or 1, info.binning_y or 1),
    )


@lru_cache(maxsize=32)
def _calibration_of(
    size: tuple[int, int],
    model: str,
    matrices: tuple[tuple[float, ...], ...],
    roi: tuple[int, int, int, int],
    binning: tuple[int, int],
) -> Calibration:
    (k, d, r, p), (left, top, width, height), (across, down) = matrices, roi, binning
    if len(k) and not k[0]:
        raise VlocError("CameraInfo is all zeros: calibrate the camera, or give a calibration file")
    whole = make_calibration(size, k, model, d, r, p)

    def window(camera: Camera) -> Camera:
        return replace(
            camera,
            width=(width or camera.width) // across,
            height=(height or camera.height) // down,
            fx=camera.fx / across,
            fy=camera.fy / down,
            cx=(camera.cx - left) / across,
            cy=(camera.cy - top) / down,
        )

    return replace(
        whole, raw=window(whole.raw), rectified=whole.rectified and window(whole.rectified)
    )


def make_calibration(
    size: tuple[int, int], k: Any, model: str, d: Any, r: Any = (), p: Any = ()
) -> Calibration:
    """From CameraInfo's fields, with the matrices flat."""
    if len(k) != 9 or len(p) not in (0, 12):
        raise VlocError("the camera matrix needs 9 numbers, and the projection matrix 12")
    if k[6] or k[7]:
        raise VlocError("the camera matrix is transposed: cx and cy belong in its last column")
    if min(size) < 1:
        raise VlocError(f"the calibration is for an image of {size[0]}x{size[1]}")
    fx, fy, cx, cy = (float(k[index]) for index in (0, 4, 2, 5))
    raw = Camera(*size, fx, fy, cx, cy, *_lens(model, [float(value) for value in d]))
    if not len(p) or not p[0]:
        return Calibration(raw, doubt=_doubt(raw))
    turned = any(r) and [*r] != np.eye(3).ravel().tolist()
    fx, fy, cx, cy = (float(p[index]) for index in (0, 5, 2, 6))
    rectified = Camera(*size, fx, fy, cx, cy, rectification=tuple(map(float, r)) if turned else ())
    return Calibration(raw, rectified, -float(p[3]) / fx, _doubt(raw))


def _lens(model: str, coefficients: list[float]) -> tuple[str, tuple[float, ...]]:
    """Drivers pad the coefficients with zeros, and some call eight or more plumb_bob."""
    model = re.sub(r"[- ]", "_", str(model).strip().lower())
    model = _MODEL_NAMES.get(model, model)
    polynomial = model in ("plumb_bob", "rational_polynomial")
    lengths = (5, 8, 12, 14) if polynomial else (4,) if model == "equidistant" else ()
    length = next((n for n in lengths if not any(coefficients[n:])), len(coefficients))
    coefficients = coefficients[:length]
    if polynomial and len(coefficients) != 5:
        model = "rational_polynomial" if len(coefficients) > 5 else "plumb_bob"
    return model, tuple(coefficients)


def _doubt(camera: Camera) -> str:
    """A driver that changes resolution often keeps K, whose centre then betrays the old size."""
    size, implied = np.array(camera.size), 2 * np.array([camera.cx, camera.cy]) + 1
    off_centre = np.abs(implied / size - 1) / 2
    if off_centre.max() <= OFF_CENTRE:
        return ""
    others = np.array([*_USUAL_SIZES, *np.outer(_USUAL_SCALES, size), size[::-1]])
    misfit = np.abs(implied / others - 1).max(axis=1).min()
    if misfit > OFF_CENTRE and off_centre.min() < 2 * OFF_CENTRE:
        return ""
    width, height = implied
    return (
        f"the calibration's principal point ({camera.cx:.0f}, {camera.cy:.0f}) is the centre of "
        f"an image of about {width:.0f}x{height:.0f}, not of {camera.width}x{camera.height}; calibrate at this "
        "resolution or, if the images are an off-centre crop, set cropped"
    )
