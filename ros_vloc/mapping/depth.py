"""Keypoints' depths, from an aligned depth image."""

from __future__ import annotations

import numpy as np

from ros_vloc.errors import VlocError

MAX_DEPTH = 30.0
#: Depths round a keypoint that differ by more than this share are on both sides of an edge.
MAX_SPREAD = 0.05


def sample_depths(depth: np.ndarray, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The depth at each pixel of an image of `size`; 0 where it is missing or straddles an edge."""
    scale = np.divide(depth.shape[::-1], size)
    if abs(scale[0] / scale[1] - 1) > 0.02:
        raise VlocError(f"the {depth.shape[1]}x{depth.shape[0]} depth is not aligned to the image")
    around = np.mgrid[-1:2, -1:2].reshape(2, -1).T
    centres = np.rint((pixels + 0.5) * scale - 0.5).astype(int)
    x, y = np.clip(centres[:, None] + around, 0, np.subtract(depth.shape[::-1], 1)).T
    values = depth[y, x]
    middle = np.median(values, axis=0)
    steady = (np.ptp(values, axis=0) < MAX_SPREAD * middle) & (middle < MAX_DEPTH)
    return np.where(steady, middle, 0.0)
