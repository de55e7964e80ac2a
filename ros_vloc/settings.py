"""Every setting, defined once. Options, ROS parameters and `config/` are all made from these."""

from __future__ import annotations

import math
from dataclasses import Field, dataclass, field, fields
from typing import Any

from ros_vloc.errors import VlocError


def setting(default: Any, description: str, choices: tuple[str, ...] = (), least: float = 0) -> Any:
    metadata = {"description": description, "choices": choices, "least": least}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        for definition in fields(self):
            _check(definition, getattr(self, definition.name))


def _check(definition: Field[Any], value: Any) -> None:
    name, kind = definition.name, type(definition.default)
    choices, least = definition.metadata["choices"], definition.metadata["least"]
    if not (type(value) is kind or (kind is float and type(value) is int)):
        raise VlocError(f"{name} must be a {kind.__name__}, not {value!r}")
    if choices and value not in choices:
        raise VlocError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    if kind in (int, float) and not (math.isfinite(value) and value >= least):
        raise VlocError(f"{name} must be a finite number of at least {least:g}, not {value!r}")


@dataclass(frozen=True)
class RuntimeSettings(Settings):
    runtime: str = setting(
        "auto",
        "What runs the networks. auto takes the fastest that works here.",
        ("auto", "tensorrt", "cuda", "cpu"),
    )


@dataclass(frozen=True)
class CameraSettings(Settings):
    calibration: str = setting("", "A ROS or Kalibr calibration file, used in CameraInfo's place.")
    images: str = setting(
        "auto",
        "Whether the images are raw or rectified. auto takes a topic named *rect* for rectified.",
        ("auto", "raw", "rectified"),
    )
    mask: str = setting("", "A picture that is black where the camera sees the robot itself.")
    time_offset: float = setting(0.0, "Seconds to add to the images' stamps.", least=-1e10)


@dataclass(frozen=True)
class FrameSettings(Settings):
    map_frame: str = setting("map", "The fixed frame that poses are given in.")
    odom_frame: str = setting("odom", "The robot's odometry frame; empty if it has none.")
    base_frame: str = setting("base_link", "The robot's own frame; a pose topic describes this one.")


@dataclass(frozen=True)
class MappingSettings(Settings):
    features: str = setting(
        "superpoint",
        "superpoint (with SuperGlue; non-commercial), aliked (with LightGlue) or sift (no weights).",
        ("superpoint", "aliked", "sift"),
    )
    depth: bool = setting(True, "Use depth images where there are some.")
    thumbnails: bool = setting(True, "Store a small picture with each keyframe, for reports.")
    overwrite: bool = setting(False, "Replace an existing map.")


@dataclass(frozen=True)
class LocalizationSettings(Settings):
    cold: bool = setting(False, "Treat each frame alone: no tracking, and no memory.")
    planar: bool = setting(False, "For ground robots: estimate x, y and heading only.")
    max_coast_time: float = setting(10.0, "Seconds on odometry alone, after which the state is lost.")
    max_coast_sigma: float = setting(0.3, "Metres of position sigma, beyond which the state is lost.")
