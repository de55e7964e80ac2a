"""Calibrations as ROS, OpenCV, Kalibr and the SLAM systems save them."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.sources.documents import read_document
from ros_vloc.sources.intrinsics import Calibration, calibration_from_info, make_calibration
from ros_vloc.sources.messages import without_transport

log = logging.getLogger(__name__)

#: One camera's part of a file.
Entry = dict[str, Any]

_MATRIX = ("camera_matrix", "cameramatrix", "k", "mtx", "intrinsic_matrix")
_DISTORTION = (
    *("distortion_coefficients", "distortion_coeffs", "dist_coeffs", "distcoeffs", "dist_coeff"),
    *("distortion", "dist", "d"),
)
_OPENCV_ORDER = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
#: What a stereo driver calls its first and second camera.
_SIDES = tuple(
    re.compile(rf"(?<![a-z]){names}(?![a-z\d])")
    for names in ("(left|infra1|fisheye1)", "(right|infra2|fisheye2)")
)


class NoSizeError(VlocError):
    """The file leaves the images' size to be seen from them, as ORB-SLAM2's often do."""


def read_calibration(
    path: Path, topic: str = "", size: tuple[int, int] | None = None
) -> Calibration:
    """Of several cameras, the one that the topic names; with no topic, the first.

    `size` is the images', for a file that gives none.
    """
    content = read_document(path)
    try:
        cameras = _cameras(content)
        entry = cameras[_choose(cameras, topic, path)]
        calibration = _reader(entry)({"size_seen": size} | entry)
    except NoSizeError:
        raise NoSizeError(
            f"{path} does not give the images' size; add image_width and image_height"
        ) from None
    except KeyError as error:
        raise VlocError(f"{path} lacks {error}") from error
    except (VlocError, TypeError, ValueError, AttributeError, OverflowError, IndexError) as error:
        raise VlocError(f"{path} is not a usable calibration: {error}") from error
    if _is_made_from(entry, topic):
        # Kalibr describes the images that it was shown, whatever was done to them before.
        return replace(calibration, rectified=calibration.raw)
    return calibration


def looks_rectified(topic: str) -> bool:
    """By the names that image_proc and camera drivers give: image_rect, rect/image and so on."""
    return bool({"rect", "rectified", "undistorted"} & set(re.split(r"[/_]", topic.lower())))


def matrix_values(entry: Any) -> list[float]:
    """A matrix or a number, given as a list, as rows or as a mapping with `data`."""
    values = entry["data"] if isinstance(entry, dict) else entry
    return [float(value) for value in np.ravel(np.array(values, object))]


def _cameras(content: Entry) -> dict[str, Entry]:
    """The file's cameras in order, by the names cam0, cam1 and so on."""
    if chain := {key: content[key] for key in content if re.fullmatch(r"cam\d+", key)}:
        return dict(sorted(chain.items(), key=lambda item: int(item[0][3:])))
    if "value0" in content:  # Basalt
        listed = zip(content["value0"]["intrinsics"], content["value0"]["resolution"], strict=True)
        entries = [
            {**lens["intrinsics"], "model": lens["camera_type"], "resolution": size}
            for lens, size in listed
        ]
    else:
        entries = _dotted_cameras(content) or [_unwrapped(content)]
    return {f"cam{index}": entry for index, entry in enumerate(entries)}


def _dotted_cameras(content: Entry) -> list[Entry]:
    """ORB-SLAM's and OpenVSLAM's: Camera.fx, or Camera1.fx and Camera2.fx, or LEFT.K and RIGHT.K."""

    def section(name: str) -> Entry:
        return {key[len(name) + 1 :]: content[key] for key in content if key.startswith(f"{name}.")}

    common = section("camera")
    if pair := [found for side in ("left", "right") if "k" in (found := section(side))]:
        return pair
    numbered = [
        common | found for name in ("camera1", "camera2") if "fx" in (found := section(name))
    ]
    return numbered or ([common] if "fx" in common else [])


def _unwrapped(content: Entry) -> Entry:
    """Less the levels above the camera: stella_vslam's Camera, or a node's ros__parameters."""
    if isinstance(content.get("camera"), dict):
        return dict(content["camera"])
    while len(content) == 1 and isinstance(inner := next(iter(content.values())), dict):
        content = inner
    return content


def _is_made_from(entry: Entry, topic: str) -> bool:
    named = without_transport(str(entry.get("rostopic", ""))).strip("/")
    return bool(named) and named.lower() == without_transport(topic).strip("/").lower()


def _choose(cameras: dict[str, Entry], topic: str, path: Path) -> str:
    names, words = list(cameras), topic.lower().split("/")
    if len(names) == 1:
        return names[0]
    if not topic:
        log.warning(
            "%s has %d cameras; taking the first. --image cam1 takes another", path, len(names)
        )
        return names[0]
    found = [name for name in names if _is_made_from(cameras[name], topic)]
    # Kalibr's own numbers need not be the driver's, so they count only for a bare name.
    if len(words) == 1 or not any("rostopic" in entry for entry in cameras.values()):
        found = found or [
            name for name in names if words[0] in str(cameras[name].get("rostopic")).split("/")
        ]
        found = found or [name for name in names if name in words]
        if len(names) == len(_SIDES):
            sides = zip(names, _SIDES, strict=True)
            found = found or [name for name, side in sides if side.search(topic.lower())]
    if len(found) != 1:
        known = ", ".join(str(cameras[name].get("rostopic", name)) for name in names)
        raise VlocError(
            f"none of its {len(names)} cameras ({known}) is known to be that of {topic!r}; "
            "give a file with that camera alone"
        )
    return found[0]


def _reader(entry: Entry) -> Callable[[Entry], Calibration]:
    for keys, read in (
        (("roi",), _from_echo),
        (_MATRIX, _from_matrices),
        (("intrinsics",), _from_kalibr),
        (("projection_parameters",), _from_camodocal),
        (("cam_fx",), _from_svo),
        (("fx",), _from_named_numbers),
    ):
        if any(key in entry for key in keys) and (read is not _from_echo or "k" in entry):
            return read
    raise VlocError("it has no camera_matrix, K, intrinsics, projection_parameters or fx")


def _numbers(entry: Entry, *names: str) -> list[float]:
    """Those under the first of these names that the entry has."""
    return next((matrix_values(entry[name]) for name in names if entry.get(name) is not None), [])


def _size(entry: Entry) -> tuple[int, int]:
    size = _numbers(entry, "resolution", "image_size", "imagesize") or (
        _numbers(entry, "image_width", "width", "cols", "cam_width")
        + _numbers(entry, "image_height", "height", "rows", "cam_height")
    )
    size = size or _numbers(entry, "size_seen")
    if len(size) != 2:
        raise NoSizeError
    return int(size[0]), int(size[1])


def _from_centre(entry: Entry, intrinsics: list[float], model: str, d: list[float]) -> Calibration:
    fx, fy, cx, cy = intrinsics
    return make_calibration(_size(entry), [fx, 0, cx, 0, fy, cy, 0, 0, 1], model, d)


def _from_echo(entry: Entry) -> Calibration:
    """A CameraInfo message."""
    info: Entry = {name: _numbers(entry, name) for name in "kdrp"}
    info |= {name: int(entry[name]) for name in ("width", "height", "binning_x", "binning_y")}
    roi = {name: int(entry["roi"][name]) for name in ("x_offset", "y_offset", "width", "height")}
    info |= {"roi": SimpleNamespace(**roi), "distortion_model": entry["distortion_model"] or ""}
    return calibration_from_info(SimpleNamespace(**info))


def _from_matrices(entry: Entry) -> Calibration:
    """ROS's and OpenCV's."""
    fisheye = any(_numbers(entry, "fisheye_model"))
    return make_calibration(
        _size(entry),
        _numbers(entry, *_MATRIX),
        "equidistant" if fisheye else entry.get("distortion_model") or "",
        _numbers(entry, *_DISTORTION),
        _numbers(entry, "rectification_matrix", "r"),
        _numbers(entry, "projection_matrix", "p"),
    )


def _from_kalibr(entry: Entry) -> Calibration:
    """The spherical models put their own numbers before fx, fy, cx and cy."""
    projection = str(entry.get("camera_model", "pinhole")).lower()
    model, d = str(entry.get("distortion_model") or ""), _numbers(entry, *_DISTORTION)
    *own, fx, fy, cx, cy = matrix_values(entry["intrinsics"])
    spherical = {"omni": "unified", "ds": "double_sphere", "eucm": "extended_unified"}
    if projection in spherical:
        if any(d) and (projection, model.lower()) != ("omni", "radtan"):
            raise VlocError(f"{projection} with {model} distortion is not supported")
        model, d = spherical[projection], own + (d if any(d) else [])
    elif projection != "pinhole" or own:
        raise VlocError(
            f"its camera_model is {projection}, with {len(own) + 4} intrinsics; known are pinhole "
            f"with four, and {', '.join(spherical)}"
        )
    return _from_centre(entry, [fx, fy, cx, cy], model, d)


def _from_camodocal(entry: Entry) -> Calibration:
    """As in the VINS systems."""
    kind = str(entry.get("model_type", "pinhole")).lower()
    numbers = entry["projection_parameters"].copy()
    for section in ("distortion_parameters", "mirror_parameters"):
        numbers |= entry.get(section, {})
    layouts = {
        "pinhole": ("plumb_bob", "fx fy cx cy k1 k2 p1 p2"),
        "pinhole_full": ("plumb_bob", "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6"),
        "kannala_brandt": ("equidistant", "mu mv u0 v0 k2 k3 k4 k5"),
        "mei": ("unified", "gamma1 gamma2 u0 v0 xi k1 k2 p1 p2"),
    }
    if kind not in layouts:
        raise VlocError(f"its model_type is {kind}; known are {', '.join(layouts)}")
    model, names = layouts[kind]
    values = [float(numbers[name]) for name in names.split()]
    return _from_centre(entry, values[:4], model, values[4:])


def _from_svo(entry: Entry) -> Calibration:
    kind = str(entry.get("cam_model", "pinhole")).lower()
    if kind not in ("pinhole", "equidistantcamera"):
        raise VlocError(f"its cam_model is {kind}; known are Pinhole and EquidistantCamera")
    bare = {re.sub(r"^cam_", "", key): value for key, value in entry.items()}
    bare |= {name: bare[f"d{i}"] for i, name in enumerate(_OPENCV_ORDER) if f"d{i}" in bare}
    return _from_named_numbers(bare)


def _from_named_numbers(entry: Entry) -> Calibration:
    """ORB-SLAM's, stella_vslam's and Basalt's."""
    kind = str(
        entry.get("type") or entry.get("model") or entry.get("distortion_model") or "pinhole"
    )
    intrinsics = [float(entry[name]) for name in ("fx", "fy", "cx", "cy")]

    def named(*names: str) -> list[float]:
        return [float(entry.get(name, 0)) for name in names]

    match kind.lower():
        case "pinhole" | "perspective" | "pinhole-radtan8" | "plumb_bob" | "radtan":
            model, d = "plumb_bob", _numbers(entry, *_DISTORTION) or named(*_OPENCV_ORDER)
        case "rectified":
            model, d = "plumb_bob", []
        case "kannalabrandt8" | "fisheye" | "kb4" | "equidistant" | "equidistantcamera":
            model, d = "equidistant", _numbers(entry, *_DISTORTION) or named("k1", "k2", "k3", "k4")
        case "ds":
            model, d = "double_sphere", [float(entry["xi"]), float(entry["alpha"])]
        case "eucm" | "ucm":
            model, d = "extended_unified", [float(entry["alpha"]), float(entry.get("beta", 1))]
        case _:
            raise VlocError(f"its camera model {kind[:40]} is not supported")
    return _from_centre(entry, intrinsics, model, d)
