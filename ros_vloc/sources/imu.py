"""What a bag's accelerometer felt about each of some pictures."""

from __future__ import annotations

from bisect import bisect
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from ros_vloc.geometry.frame import SECOND
from ros_vloc.sources.source import Source

#: To either side: long enough to average vibration out, and too short for the camera to turn much.
WINDOW = SECOND // 10


def forces_about(source: Source, views: Mapping[int, tuple[str, int]]) -> dict[int, np.ndarray]:
    """For each camera's name and stamp, the mean specific force in its optical frame, if known."""
    by_time = sorted((stamp, name, key) for key, (name, stamp) in views.items())
    stamps, felt = [stamp for stamp, _, _ in by_time], defaultdict(list)
    for camera, stamp, force in source.accelerations():
        near = slice(bisect(stamps, stamp - WINDOW), bisect(stamps, stamp + WINDOW))
        for _, name, key in by_time[near]:
            if name == camera and np.isfinite(force).all():
                felt[key].append(force)
    return {key: np.mean(forces, axis=0) for key, forces in felt.items()}
