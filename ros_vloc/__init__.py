"""Camera relocalisation for ROS 2. These names are the Python API, and none of them needs ROS."""

from __future__ import annotations

import importlib
import os
from typing import Any

__version__ = "0.1.0"

# OpenCV's idle threads would spin after each call, on cores that the robot shares.
os.environ.setdefault("OPENCV_THREAD_POOL_ACTIVE_WAIT_WORKER", "0")

# Loaded on first use, so that `vloc --help` does not wait for SciPy.
_MODULES = {
    "errors": ("VlocError",),
    "settings": ("CameraSettings", "FrameSettings", "LocalizationSettings", "MappingSettings"),
    "geometry.camera": ("Camera",),
    "geometry.frame": ("Frame",),
    "geometry.pose": ("Pose",),
    "store.reader": ("Map",),
    "jobs.localizer": ("Localizer",),
    "tracking.navigator": ("Navigator",),
    "relocalization.result": ("Fix", "Reason", "Refusal"),
    "sources.open": ("open_source",),
    "sources.source": ("Request",),
    "jobs.building": ("MapBuilder", "build_map", "extend_map"),
    "jobs.localizing": ("localize",),
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
