"""Every setting, defined once. Options, ROS parameters and `config/` are all made from these."""

from __future__ import annotations

import math
from dataclasses import Field, dataclass, field, fields
from typing import Any

from ros_vloc.errors import VlocError

#: Fixes a second. PX4 starts to fuse vision only with gaps under 200 ms.
PX4_MIN_RATE = 5


def setting(default: Any, description: str, choices: tuple[str, ...] = (), least: float = 0) -> Any:
    metadata = {"description": description, "choices": choices, "least": least}
    return field(default=default, metadata=metadata)


def described(definition: Field[Any]) -> str:
    choices = ", ".join(definition.metadata["choices"])
    return definition.metadata["description"] + (f" One of: {choices}." if choices else "")


@dataclass(frozen=True)
class Settings:
    def __post_init__(self) -> None:
        for definition in fields(self):
            _check(definition, getattr(self, definition.name))


def _check(definition: Field[Any], value: Any) -> None:
    name = definition.name
    kind: Any = type(definition.default)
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
    optical_frame: str = setting(
        "",
        "The camera's optical frame in TF (z forward, y down), if the images' frame_id names another or none.",
    )
    cropped: bool = setting(
        False,
        "The images are an off-centre crop, so a principal point far from their centre is no mistake.",
    )


@dataclass(frozen=True)
class FrameSettings(Settings):
    map_frame: str = setting("map", "The fixed frame that poses are given in.")
    odom_frame: str = setting("odom", "The robot's odometry frame; empty if it has none.")
    base_frame: str = setting(
        "base_link", "The robot's own frame; a pose topic describes this one."
    )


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
class MethodSettings(Settings):
    retrieval: str = setting(
        "vlad",
        "How keyframes are ranked for a frame. All but vlad need `vloc train`.",
        ("vlad", "graph", "graph-diverse", "graph-blend", "asmk", "composed", "spatial"),
    )
    refinement: str = setting(
        "none",
        "How the map's query network polishes a cold fix. It needs `vloc train`.",
        ("none", "query-matching", "query-alignment"),
    )


@dataclass(frozen=True)
class LocalizationSettings(MethodSettings):
    cold: bool = setting(False, "Treat each frame alone: no tracking, and no memory.")
    max_sigma: float = setting(
        0.0,
        "Metres of position sigma, beyond which a fix is refused as imprecise. "
        "0 sets the limit by the distance to the scene.",
    )
    planar: bool = setting(False, "For ground robots: estimate x, y and heading only.")
    max_coast_time: float = setting(
        10.0, "Seconds of motion on odometry alone, after which the state is lost."
    )
    max_coast_sigma: float = setting(
        0.0,
        "Metres of position sigma, beyond which the state is lost. "
        "0 ends coasting before its 95% region reaches a wrong pose.",
    )


@dataclass(frozen=True)
class EvaluationSettings(Settings):
    mode: str = setting("both", "Which way to localise.", ("both", "cold", "tracking"))
    up: str = setting(
        "auto",
        "The map's vertical axis, for horizontal errors and the plan. auto tells it from the keyframes.",
        ("auto", "x", "y", "z"),
    )
    every: int = setting(1, "In the cold run, take only every so many frames.", least=1)
    min_recall: float = setting(
        0.0, "Fail if a smaller share of frames is within 5 cm and 5 degrees."
    )
    min_coverage: float = setting(0.0, "Fail if a smaller share of frames gets a fix.")
    max_wrong: int = setting(
        -1,
        "Fail with more wrong fixes than this; -1 for no limit.",
        least=-1,
    )
    max_median_error: float = setting(
        0.0, "Fail with a larger median error, in metres; 0 for no limit."
    )
    max_gap: float = setting(
        0.0, "Fail with a longer time without a fix, in seconds; 0 for no limit."
    )


@dataclass(frozen=True)
class NodeSettings(Settings):
    map: str = setting("", "The map's file.")
    cameras: tuple[str, ...] = setting(
        (),
        "For several cameras, their names. Each NAME has the topics NAME/image, NAME/camera_info "
        "and NAME/depth, and its own camera parameters: NAME.calibration, NAME.images, NAME.mask, "
        "NAME.time_offset, NAME.optical_frame and NAME.cropped.",
    )


@dataclass(frozen=True)
class MapperSettings(NodeSettings):
    pose_source: str = setting(
        "tf",
        "Where the poses come from: TF, the topic `pose` or the topic `odom`.",
        ("tf", "pose", "odom"),
    )
    extend: bool = setting(False, "Add to the existing map, placing frames by localising in it.")


@dataclass(frozen=True)
class RelocalizerSettings(NodeSettings):
    autostart: bool = setting(True, "Configure and activate at once, with no lifecycle manager.")
    publish_tf: bool = setting(True, "Broadcast map -> odom. Turn off if anything else does.")
    filtered: bool = setting(
        False,
        "Check a map-frame filter, such as robot_localization's: its Odometry on ~/unchecked goes "
        "on to ~/filtered, and gives map -> odom, only while it agrees with what the camera saw.",
    )
    tf_rate: float = setting(20.0, "Broadcasts a second.", least=1)
    transform_tolerance: float = setting(0.2, "Seconds by which the broadcast is post-dated.")
    max_rate: float = setting(0.0, "The most frames a second to work on; 0 for no limit.")
    on_demand: bool = setting(False, "Rest after each fix, until ~/relocalize is called.")
    px4: bool = setting(
        False, "Publish each fix on fmu/in/vehicle_visual_odometry. Needs px4_msgs."
    )
    north_aligned: bool = setting(
        False, "The map's x is east and its y true north, so PX4 gets NED."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.px4 and (self.on_demand or 0 < self.max_rate <= PX4_MIN_RATE):
            raise VlocError(
                f"PX4 fuses only more than {PX4_MIN_RATE} fixes a second: with px4, turn off "
                "on_demand and raise max_rate"
            )


@dataclass(frozen=True)
class ReplaySettings(Settings):
    source: str = setting("", "The bag or folder to play.")
    image: str = setting("auto", "Its image topic, if it has several.")
    with_poses: bool = setting(False, "Also play its poses, as map -> base in TF, for a mapper.")
    speed: float = setting(1.0, "How many times faster than it was recorded.", least=0.01)


#: Each node's parameters.
PARAMETERS: dict[str, tuple[type[Settings], ...]] = {
    "vloc_mapper": (
        MapperSettings,
        MappingSettings,
        FrameSettings,
        CameraSettings,
        RuntimeSettings,
    ),
    "vloc_relocalizer": (
        RelocalizerSettings,
        LocalizationSettings,
        FrameSettings,
        CameraSettings,
        RuntimeSettings,
    ),
    "vloc_replay": (ReplaySettings, FrameSettings, CameraSettings),
    "vloc_wait": (FrameSettings,),
}
