"""The rendered office as a laser and a GPS receiver would sense it, and a grid's score against it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.ndimage import binary_dilation
from scipy.spatial import cKDTree

from ros_vloc.geometry.earth import geodetic
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.sources.encoding import header, new
from ros_vloc.world.grid_files import FREE, OCCUPIED, Grid
from tools.render import Panel

BEAMS, LASER_RANGE = 720, 12.0


def walls_of(panels: Iterable[Panel], height: float) -> np.ndarray:
    """(N, 2, 2): the start and the span of each upright face that reaches this height."""
    upright = (p for p in panels if p.down[2] < 0 and p.corner[2] > height)
    return np.array([(panel.corner[:2], panel.across[:2]) for panel in upright])


def laser_ranges(walls: np.ndarray, poses: Sequence[Pose]) -> np.ndarray:
    """One turn of beams, from -180°. The laser goes from the first pose to the second meanwhile."""
    shares = np.linspace(0, 1, BEAMS)[:, None]
    step = poses[0].step_to(poses[1])
    origins = poses[0].translation[:2] @ (1, 1j) + shares * (step[:2] @ (1, 1j))
    angles = 2 * np.pi * np.arange(BEAMS)[:, None] / BEAMS - np.pi + shares * step[5]
    beams = np.exp(1j * angles) * (poses[0].rotation[:2, 0] @ (1, 1j))
    starts, spans = (walls @ (1, 1j)).T
    with np.errstate(all="ignore"):
        ranges = ((starts - origins) / spans).imag / (beams / spans).imag
        along = ((origins + ranges * beams - starts) / spans).real
    return np.where((ranges > 0) & (along >= 0) & (along <= 1), ranges, np.inf).min(axis=1)


def scan_message(stamp: int, frame: str, ranges: np.ndarray, seconds: float) -> Any:
    step, none = 2 * np.pi / BEAMS, np.empty(0, np.float32)
    return new(
        "sensor_msgs/LaserScan",
        *(header(stamp, frame), -np.pi, np.pi - step, step, seconds / (BEAMS - 1), seconds),
        *(0.1, LASER_RANGE, ranges.astype(np.float32), none),
    )


def gps_message(stamp: int, frame: str, position: np.ndarray, sigma: float, status: int = 0) -> Any:
    """`position` is Earth-centred."""
    return new(
        "sensor_msgs/NavSatFix",
        *(header(stamp, frame), new("sensor_msgs/NavSatStatus", status, 1), *geodetic(position)),
        *((np.eye(3) * sigma**2).ravel(), 2),
    )


def walls_seen(frames: Iterable[Frame], heights: tuple[float, float], reach: float) -> np.ndarray:
    """From exact depth and poses: a point for each 2 cm of what stands within these heights."""
    seen = []
    for frame in frames:
        assert frame.read_depth and frame.map_from_camera
        pixels = np.mgrid[: frame.camera.width, : frame.camera.height : 4].reshape(2, -1).T
        depths = frame.read_depth()[pixels[:, 1], pixels[:, 0], None]
        points = np.c_[frame.camera.rays(pixels), np.ones(len(pixels))] * depths
        points = frame.map_from_camera.apply(points[np.linalg.norm(points, axis=1) < reach])
        seen.append(thinned(points[(points[:, 2] > heights[0]) & (points[:, 2] < heights[1])]))
    return thinned(np.concatenate(seen))


def thinned(points: np.ndarray) -> np.ndarray:
    squares = np.floor(points[:, :2] / 0.02) @ (1, 1e6)
    return np.asarray(points[np.unique(squares, return_index=True)[1]] * (1, 1, 0))


def points_on(walls: np.ndarray) -> np.ndarray:
    points = (walls[:, 0] + np.linspace(0, 1, 1500)[:, None, None] * walls[:, 1]).reshape(-1, 2)
    return np.c_[points, np.zeros(len(points))]


def score(grid: Grid, seen: np.ndarray, walls: np.ndarray) -> tuple[float, int, float]:
    """The share of the seen points within 10 cm of an occupied cell's centre; how many of them are
    free; and the share of the occupied cells beside free space that are within 10 cm of a wall."""
    occupied = grid.cells == OCCUPIED
    # Noise thickens a wall on its far side too, where that harms nothing.
    faces = occupied & binary_dilation(grid.cells == FREE, iterations=2)
    found = cKDTree(grid.centres(occupied)).query(seen)[0] <= 0.1
    true = cKDTree(points_on(walls)).query(grid.centres(faces))[0] <= 0.1
    return float(found.mean()), int(np.sum(grid.at(seen) == FREE)), float(true.mean())
