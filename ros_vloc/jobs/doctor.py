"""Checks of the install and of a recording, each with its remedy."""

from __future__ import annotations

import importlib.util
import platform
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.features.method import KINDS, load_method
from ros_vloc.features.pattern import dead_leaves
from ros_vloc.geometry.frame import SECOND
from ros_vloc.runtime.choice import runtime_faults
from ros_vloc.sources.open import open_source
from ros_vloc.sources.source import NoPosesError, Request
from ros_vloc.store.reader import Map

FRAMES_CHECKED = 600
ROS_MODULES = ("rclpy", "sensor_msgs", "nav_msgs", "diagnostic_msgs", "std_srvs", "tf2_msgs")
_RUNTIME_REMEDIES = {
    "tensorrt": "for the fastest path install an NVIDIA driver, a CUDA build of torch and TensorRT 8.6 or later",
    "cuda": "on a Jetson, install NVIDIA's own torch wheel",
    "cpu": "pip install openvino",
}


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "note", "FAULT"]
    text: str


def check_install(features: str, runtime: str) -> Iterator[Finding]:
    yield Finding(
        "ok",
        f"Python {platform.python_version()}, NumPy {np.__version__}, OpenCV {cv2.__version__}",
    )
    if missing := [name for name in ROS_MODULES if importlib.util.find_spec(name) is None]:
        yield Finding(
            "note",
            f"the nodes need {', '.join(missing)}: source ROS 2's setup.bash, or run `make install`",
        )
    else:
        yield Finding("ok", "ROS 2 is importable")
    for name, fault in runtime_faults() if KINDS[features].networks else ():
        yield (
            Finding("note", f"runtime {name}: {fault}; {_RUNTIME_REMEDIES[name]}")
            if fault
            else Finding("ok", f"runtime {name}")
        )
    try:
        method, picture = load_method(features, runtime), dead_leaves(640, 480, seed=0)
        method.extract(picture)
        start = time.perf_counter()
        found = len(method.extract(picture))
        milliseconds = 1000 * (time.perf_counter() - start)
        yield Finding(
            "ok" if found else "FAULT",
            f"{features} under {method.runtime}: {found} keypoints in {milliseconds:.0f} ms",
        )
    except VlocError as error:
        yield Finding("FAULT", str(error))


def check_map(path: Path) -> Iterator[Finding]:
    try:
        with Map(path) as map_:
            landmarks = sum(len(map_.keyframe(index).features) for index in range(len(map_)))
            yield Finding(
                "ok",
                f"{path}: {len(map_)} keyframes read, with {landmarks // len(map_)} landmarks each",
            )
    except VlocError as error:
        yield Finding("FAULT", str(error))


def check_source(path: Path, request: Request) -> Iterator[Finding]:
    try:
        try:
            source = open_source(path, replace(request, wants_poses=True, wants_depth=True))
        except NoPosesError as error:
            yield Finding("note", f"{error}. It can be localised, or mapped from its images alone")
            source = open_source(path, replace(request, guesses_lens=True))
            if not source.is_calibrated:
                yield Finding("note", f"{path} has no calibration, so its lens will be estimated")
        stamps, posed, mounted, camera = [], 0, False, None
        for frame in islice(source, FRAMES_CHECKED):
            stamps.append(frame.stamp)
            posed, camera = posed + (frame.map_from_camera is not None), frame.camera
            mounted |= bool(
                frame.base_from_camera.translation.any()
                or frame.base_from_camera.rotation.trace() < 3
            )
    except VlocError as error:
        yield Finding("FAULT", str(error))
        return
    assert camera
    period = np.median(np.diff(stamps)) / SECOND if len(stamps) > 1 else 0
    yield Finding("ok", f"{len(source)} images, {period:.3f} s apart; {len(stamps)} were checked")
    across = np.degrees(2 * np.arctan(camera.width / 2 / camera.focal))
    off_centre = np.abs(np.divide((camera.cx, camera.cy), camera.size) - 0.5).max() > 0.2
    if (
        (off_centre and not request.camera.cropped)
        or not 10 < across < 150
        or abs(camera.fx / camera.fy - 1) > 0.1
    ):
        yield Finding(
            "FAULT",
            f"the calibration is implausible ({camera}); unless the image is a crop, calibrate again",
        )
    else:
        yield Finding(
            "ok",
            f"calibration: {camera.width}x{camera.height}, focal length {camera.focal:.0f}, {camera.model}",
        )
    if not mounted:
        yield Finding(
            "note",
            f"no transform from {request.frames.base_frame} to the camera: record /tf_static, or set --base-frame",
        )
    if source.request.wants_poses:
        covered = posed >= 0.9 * len(stamps)
        remedy = (
            ""
            if covered
            else "; unless a cause is named below, put the camera and the poses on one clock, or set --time-offset"
        )
        yield Finding(
            "ok" if covered else "FAULT", f"{posed} of {len(stamps)} images have a pose{remedy}"
        )
    serious = len(source.skipped) > len(stamps) / 10
    yield from (Finding("FAULT" if serious else "note", line) for line in source.skipped.lines())
