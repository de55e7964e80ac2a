"""Cameras from CameraInfo messages, and from ROS, Kalibr and EuRoC calibration files."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ros_vloc.errors import VlocError
from ros_vloc.geometry.camera import Camera
from ros_vloc.sources.tables import read_text

MAX_FILE_BYTES = 1 << 20
_MODEL_NAMES = {
    **dict.fromkeys(("", "none", "radtan", "radial-tangential", "plumb bob"), "plumb_bob"),
    **dict.fromkeys(("equi", "fisheye", "kannala_brandt"), "equidistant"),
}


@dataclass(frozen=True)
class Calibration:
    """A camera's raw lens and, where known, the lens of its rectified images."""

    raw: Camera
    rectified: Camera | None = None
    #: For the right camera of a stereo pair: metres from the left one, along the rectified x axis.
    baseline: float = 0.0

    def camera(self, rectified: bool) -> Camera:
        if not rectified:
            return self.raw
        if self.rectified is None and any(self.raw.distortion):
            raise VlocError(
                "the images are rectified, but the calibration has no projection matrix"
            )
        return self.rectified or self.raw


def looks_rectified(topic: str) -> bool:
    """By the names that image_proc and camera drivers give: image_rect, rect/image and so on."""
    return bool({"rect", "rectified", "undistorted"} & set(re.split(r"[/_]", topic.lower())))


def calibration_from_info(info: Any) -> Calibration:
    # ROS 1 spells these four in capitals.
    k, d, r, p = (getattr(info, name if hasattr(info, "k") else name.upper()) for name in "kdrp")
    if not k[0]:
        raise VlocError("CameraInfo is all zeros: calibrate the camera, or give a calibration file")
    whole = _calibration((info.width, info.height), k, info.distortion_model, d, r, p)

    def window(camera: Camera) -> Camera:
        roi, across, down = info.roi, info.binning_x or 1, info.binning_y or 1
        return replace(
            camera,
            width=(roi.width or camera.width) // across,
            height=(roi.height or camera.height) // down,
            fx=camera.fx / across,
            fy=camera.fy / down,
            cx=(camera.cx - roi.x_offset) / across,
            cy=(camera.cy - roi.y_offset) / down,
        )

    return Calibration(
        window(whole.raw), whole.rectified and window(whole.rectified), whole.baseline
    )


def read_yaml(path: Path) -> dict[str, Any]:
    """A YAML mapping, with its keys in lower case."""
    # OpenCV's files, and the copies of EuRoC's made for it, carry marks that YAML does not know.
    text = re.sub(r"^%YAML:.*|!!opencv-matrix", "", read_text(path, MAX_FILE_BYTES))
    text = text.replace("\xa0", " ").expandtabs(2)
    try:
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise VlocError(f"{path} uses YAML aliases, which a calibration file has no need of")
        content = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise VlocError(
            f"{path} is not valid YAML: {' '.join(str(error).split())[:200]}"
        ) from error
    if not isinstance(content, dict):
        raise VlocError(f"{path} is not a calibration file")
    return _lower_keys(content)


def read_calibration(path: Path, topic: str = "") -> Calibration:
    """Of a Kalibr chain's cameras, the one whose `rostopic` is `topic`."""
    content = read_yaml(path)
    try:
        if "camera_matrix" in content:
            return _from_ros(content)
        if "intrinsics" in content:
            return _from_kalibr(content)
        chain = [_lower_keys(v) for key, v in content.items() if re.fullmatch(r"cam\d+", key)]
        wanted = topic.strip("/").removesuffix("/compressed")
        named = [entry for entry in chain if str(entry.get("rostopic")).strip("/") == wanted]
        if len(named or chain) != 1:
            raise VlocError(
                f"none of its {len(chain)} cameras has the rostopic {topic!r}"
                if chain
                else "it has neither ROS's camera_matrix nor Kalibr's intrinsics"
            )
        return _from_kalibr((named or chain)[0])
    except KeyError as error:
        raise VlocError(f"{path} lacks {error}") from error
    except (VlocError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise VlocError(f"{path} is not a usable calibration: {error}") from error


def matrix_values(entry: Any) -> list[float]:
    """A YAML matrix, given as a list, as rows or as a mapping with `data`."""
    values = _lower_keys(entry)["data"] if isinstance(entry, dict) else entry
    return [float(value) for value in np.ravel(np.array(values, object))]


def _lower_keys(mapping: dict[Any, Any]) -> dict[str, Any]:
    return {str(key).lower(): value for key, value in mapping.items()}


def _from_ros(content: dict[str, Any]) -> Calibration:
    optional = ("distortion_coefficients", "rectification_matrix", "projection_matrix")
    return _calibration(
        (int(content["image_width"]), int(content["image_height"])),
        matrix_values(content["camera_matrix"]),
        content.get("distortion_model", ""),
        *(matrix_values(content.get(name, [])) for name in optional),
    )


def _from_kalibr(content: dict[str, Any]) -> Calibration:
    if str(content.get("camera_model", "pinhole")).lower() != "pinhole":
        raise VlocError(f"its camera_model is {content['camera_model']}; only pinhole is supported")
    fx, fy, cx, cy = matrix_values(content["intrinsics"])
    width, height = map(int, matrix_values(content["resolution"]))
    distortion = matrix_values(
        content.get("distortion_coeffs", content.get("distortion_coefficients", []))
    )
    matrix = [fx, 0, cx, 0, fy, cy, 0, 0, 1]
    return _calibration(
        (width, height), matrix, content.get("distortion_model", ""), distortion, [], []
    )


def _calibration(size: tuple[int, int], k: Any, model: str, d: Any, r: Any, p: Any) -> Calibration:
    if len(k) != 9 or len(p) not in (0, 12):
        raise VlocError("the camera matrix needs 9 numbers, and the projection matrix 12")
    if min(size) < 1:
        raise VlocError(f"the calibration is for an image of {size[0]}x{size[1]}")
    model = str(model).strip().lower()
    model = _MODEL_NAMES.get(model, model)
    coefficients = [float(value) for value in d]
    # Drivers pad the list with zeros, and some call eight coefficients plumb_bob.
    needed = 4 if model == "equidistant" else 5
    if not any(coefficients[needed:]):
        coefficients = coefficients[:needed]
    elif model != "equidistant" and model in ("plumb_bob", "rational_polynomial"):
        model = "rational_polynomial"
        coefficients = coefficients if any(coefficients[8:]) else coefficients[:8]
    fx, fy, cx, cy = (float(k[index]) for index in (0, 4, 2, 5))
    raw = Camera(*size, fx, fy, cx, cy, model, tuple(coefficients))
    if not len(p) or not p[0]:
        return Calibration(raw)
    turned = any(r) and [*r] != np.eye(3).ravel().tolist()
    fx, fy, cx, cy = (float(p[index]) for index in (0, 5, 2, 6))
    rectified = Camera(*size, fx, fy, cx, cy, rectification=tuple(map(float, r)) if turned else ())
    return Calibration(raw, rectified, -float(p[3]) / fx)
