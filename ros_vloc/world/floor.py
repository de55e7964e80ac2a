"""How high the floor is in a map, which need not be at zero."""

from __future__ import annotations

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.pose import Pose

#: Surfaces are told to be level over so many samples, and by this cosine.
PATCH, LEVEL = 8, 0.9
#: The floor is the lowest level that has this share of the most common one's points. It is small,
#: since a camera may see far more of the desks.
FLOOR_SHARE, FLOOR_BAND = 0.03, 0.05
#: With more than this share of all that was seen well below it, a level is not the floor.
MOST_BELOW = 0.02
LEAST_FLOOR_POINTS = 50


def level_points(points: np.ndarray, map_from_camera: Pose, max_range: float) -> np.ndarray:
    """From a depth image's points: a sample, in the map, of the surfaces below the camera that face up."""
    offsets = points[::PATCH, ::PATCH] @ map_from_camera.rotation.T
    corners = offsets[:-1, :-1]
    normals = np.cross(offsets[1:, :-1] - corners, offsets[:-1, 1:] - corners)
    level = np.abs(normals[..., 2]) > LEVEL * np.linalg.norm(normals, axis=2)
    chosen = level & (corners[..., 2] < 0) & (np.linalg.norm(corners, axis=2) <= max_range)
    return np.asarray(corners[chosen] + map_from_camera.translation)


def lowest_level(heights: np.ndarray, share: float = FLOOR_SHARE) -> float:
    heights = np.sort(heights)
    counts = np.searchsorted(heights, heights + FLOOR_BAND) - np.arange(len(heights))
    height = heights[np.argmax(counts >= share * counts.max())]
    for _ in range(3):
        height = np.median(heights[np.abs(heights - height) < 2 * FLOOR_BAND])
    return float(height)


def floor_height(level: np.ndarray, heights: np.ndarray, clearance: float) -> float:
    """From `level_points`, and the heights of surfaces of any kind. A floor that rose by
    `clearance` would be drawn as an obstacle."""
    if len(level) < LEAST_FLOOR_POINTS:
        raise VlocError("the depth shows no level floor; give its height in the map with --floor")
    height = lowest_level(level[:, 2])
    floor = level[np.abs(level[:, 2] - height) < 4 * FLOOR_BAND]
    if (below := np.mean(heights < height - 4 * FLOOR_BAND)) > MOST_BELOW:
        raise VlocError(
            f"the lowest level surface is at z = {height:.2f} m, but {below:.0%} of the depth is "
            "below it; give the floor's height in the map with --floor"
        )
    offsets = np.c_[floor[:, :2] - floor[:, :2].mean(axis=0), np.ones(len(floor))]
    plane = np.linalg.lstsq(offsets, floor[:, 2] - height, rcond=None)[0]
    if (rise := np.percentile(np.abs(offsets @ plane), 99)) > clearance:
        slope = np.degrees(np.arctan(np.hypot(*plane[:2])))
        raise VlocError(
            f"the floor slopes by {slope:.1f}° in the map, and leaves its level by {rise:.2f} m; "
            "level the map with `vloc transform`, or raise --min-height"
        )
    return float(height)
