"""The lenses of a recording that has no calibration, from what its frames show of a map."""

from __future__ import annotations

import logging
from collections import defaultdict
from dataclasses import replace

import numpy as np

from ros_vloc.geometry.camera import Camera
from ros_vloc.relocalization.self_calibration import fitted_camera
from ros_vloc.sources.source import Source
from ros_vloc.tracking.follower import Follower

log = logging.getLogger(__name__)

#: A lens is the median of so many frames' estimates, from at most so many tries through a video.
ESTIMATES, TRIES = 5, 40


def estimate_lenses(source: Source, localizer: Follower) -> None:
    """Give the source its lenses, unless it has a calibration."""
    if source.is_calibrated:
        return
    found: defaultdict[str, list[Camera]] = defaultdict(list)
    every = max(1, len(source) // TRIES) if source.is_continuous else 1
    for number, frame in enumerate(source):
        if number % every == 0 and len(found[frame.camera_name]) < ESTIMATES:
            found[frame.camera_name] += filter(None, [fitted_camera(localizer.relocalizer, frame)])
        elif source.is_continuous and len(found[frame.camera_name]) == ESTIMATES:
            break
    source.lenses = {name: _median(cameras) for name, cameras in found.items() if cameras}
    for name, camera in source.lenses.items():
        log.info("%s has no calibration; its focal length seems %.0f pixels", name, camera.focal)


def _median(cameras: list[Camera]) -> Camera:
    middle = sorted(cameras, key=lambda camera: camera.focal)[len(cameras) // 2]
    cx, cy = np.median([(camera.cx, camera.cy) for camera in cameras], axis=0)
    return replace(middle, cx=float(cx), cy=float(cy))
