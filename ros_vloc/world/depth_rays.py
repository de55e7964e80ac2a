"""Depth images as rays."""

from __future__ import annotations

from functools import lru_cache

import cv2
import numpy as np

from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.pose import Pose
from ros_vloc.mapping.depth import MAX_SPREAD, sample_depths
from ros_vloc.relocalization.result import Fix
from ros_vloc.store.reader import Map
from ros_vloc.world.occupancy import Rays

#: Depth is sampled so many times across the image for surfaces; free space takes fewer of those.
COLUMNS, SPARSER = 320, 4


@lru_cache(maxsize=8)
def _directions(camera: Camera, shape: tuple[int, int], stride: int) -> np.ndarray:
    rows, columns = np.mgrid[: shape[0] : stride, : shape[1] : stride]
    pixels = (np.dstack([columns, rows]) + 0.5) * np.divide(camera.size, shape[::-1]) - 0.5
    return np.dstack(
        [camera.rays(pixels.reshape(-1, 2)).reshape(pixels.shape), np.ones(rows.shape)]
    )


def points_of(depth: np.ndarray, camera: Camera, mask: np.ndarray | None) -> np.ndarray:
    """(rows, columns, 3) in the optical frame; NaN where there is no depth to trust."""
    stride = max(1, round(depth.shape[1] / COLUMNS))
    # A wall is drawn out to the nearest of its samples, so their noise would thicken it.
    steady = cv2.medianBlur(np.ascontiguousarray(depth[::stride, ::stride], np.float32), 3)
    nearness = 1 / np.where(steady > 0, steady, np.nan)
    # At an edge, sensors give depths between the near and the far side. Such a one is like
    # neither of its neighbours.
    for lines in (nearness, nearness.T):
        jumps = np.abs(np.diff(lines, axis=0)) > MAX_SPREAD * np.fmax(lines[1:], lines[:-1])
        lines[1:-1][jumps[1:] & jumps[:-1]] = np.nan
    if mask is not None:
        rows, columns = (
            np.arange(0, side, stride) * whole // side
            for side, whole in zip(depth.shape, mask.shape, strict=True)
        )
        nearness[mask[np.ix_(rows, columns)] == 0] = np.nan
    return np.asarray(_directions(camera, depth.shape, stride) / nearness[..., None])


def ranges_of(points: np.ndarray) -> np.ndarray:
    return np.asarray(np.sqrt(np.einsum("...i,...i", points, points)))


def rays_of(points: np.ndarray, map_from_camera: Pose, max_range: float) -> Rays:
    ranges, few = ranges_of(points), np.s_[::SPARSER, :: SPARSER // 2]
    ends = points[few] * np.minimum(1, max_range / ranges[few])[..., None]
    return Rays(
        map_from_camera.translation,
        map_from_camera.apply(points.reshape(-1, 3).compress(ranges.ravel() <= max_range, axis=0)),
        map_from_camera.apply(ends[np.isfinite(ranges[few])]),
    )


def depth_over_map(map_: Map, fix: Fix, depth: np.ndarray, camera: Camera) -> np.ndarray:
    """For each matched landmark that has a depth, that depth over the map's own."""
    measured = sample_depths(depth, fix.evidence.pixels, camera.size)
    points = map_.landmarks(fix.evidence.landmark_ids).points
    return np.asarray(measured / fix.map_from_camera.apply_inverse(points)[:, 2])[measured > 0]
