"""Rays from a range sensor, gathered into a grid.

Votes are kept for layers of height, so that a ray over a box or under a table does not clear it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import binary_dilation

from ros_vloc.errors import VlocError
from ros_vloc.geometry.pose import Pose
from ros_vloc.world.grid_files import FREE, MAX_CELLS, OCCUPIED, UNKNOWN, Grid

#: One sighting of an obstacle outweighs this many of nothing there.
HIT_WEIGHT = 3
#: Metres round an obstacle that are never free, since its place is no surer than that.
RIM = 0.05
#: A view from within so many metres has so many votes.
NEAR, NEAR_VOTES = 1.5, 32
#: In cells.
TILE, STEP = 64, 0.7


@dataclass(frozen=True, eq=False)
class Rays:
    """One view, in the map's frame."""

    origin: np.ndarray
    #: (N, 3): surfaces, and ends of lines from the origin along which there is nothing.
    hits: np.ndarray
    clear_to: np.ndarray


class Occupancy:
    def __init__(self, resolution: float, low: float, high: float, layers: int) -> None:
        """Only what is between the heights `low` and `high` counts."""
        self._resolution, self._layers = resolution, layers
        self._low, self._voxel = (
            np.array([0, 0, low]),
            np.array([resolution, resolution, (high - low) / layers]),
        )
        self._rim = math.ceil(RIM / resolution - 1e-6)
        self._votes: dict[tuple[int, int], np.ndarray] = defaultdict(
            lambda: np.zeros((TILE, TILE, layers), np.int16)
        )
        self._visited: list[np.ndarray] = []

    def add(self, rays: Rays) -> None:
        """A view votes once on each voxel, however many of its rays meet that."""
        origin, hits, ends = (
            (points - self._low) / self._voxel for points in (rays.origin, rays.hits, rays.clear_to)
        )
        self._visited.append(origin[:2])
        hits = hits[(hits[:, 2] >= 0) & (hits[:, 2] < self._layers)]
        level = np.vstack([origin, hits, ends])[:, :2]
        first, last = (
            (side // TILE).astype(int) for side in (level.min(axis=0), level.max(axis=0))
        )
        corner, shape = np.append(first * TILE, 0), (*(last - first + 1) * TILE, self._layers)
        hit = np.zeros(shape, np.uint8)
        hit[tuple((hits - corner).astype(int).T)] = 1
        passed = self._along(origin - corner, ends - corner, shape)
        # A ray that grazes a wall passes through cells that hold it.
        passed &= cv2.dilate(hit, np.ones((3, 3), np.uint8)).reshape(shape) == 0
        # Depth's noise and a heading's error both grow with range, so near views outvote far ones.
        across, along = np.ogrid[: shape[0], : shape[1]]
        ranges = np.hypot(across + corner[0] - origin[0], along + corner[1] - origin[1])
        weights = NEAR_VOTES * (NEAR / np.maximum(ranges * self._resolution, NEAR)) ** 2
        votes = (HIT_WEIGHT * hit.view(np.int8) - passed) * np.ceil(weights).astype(np.int16)[
            ..., None
        ]
        for x, y in np.ndindex(*last - first + 1):
            if (part := votes[x * TILE : (x + 1) * TILE, y * TILE : (y + 1) * TILE]).any():
                tile = self._votes[first[0] + x, first[1] + y]
                np.clip(tile + part, -30_000, 30_000, out=tile)

    def _along(self, start: np.ndarray, ends: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Marks the voxels on these lines, short of their ends."""
        lengths = np.linalg.norm(ends[:, :2] - start[:2], axis=1)
        counts = np.maximum((lengths - self._rim) / STEP, 0).astype(int)
        strides = ((ends - start).T * STEP / np.maximum(lengths, 1e-9)).astype(np.float32)
        firsts = np.repeat(np.cumsum(counts) - counts, counts)
        steps = (np.arange(len(firsts)) - firsts).astype(np.float32)
        x, y, z = (
            np.float32(first) + np.repeat(stride, counts) * steps
            for first, stride in zip(start, strides, strict=True)
        )
        # With a spare layer below and above, for what is outside the heights that count.
        passed = np.zeros((shape[0] + 1, shape[1] + 1, shape[2] + 2), bool)
        passed[x.astype(int), y.astype(int), np.clip(z + 1, 0, shape[2] + 1).astype(int)] = True
        return passed[:-1, :-1, 1:-1]

    def grid(self) -> Grid:
        if not self._votes:
            raise VlocError("the sensor saw nothing within the heights and the range that count")
        visited = np.floor(self._visited).astype(int)
        tiles = np.vstack([list(self._votes), visited // TILE])
        first, size = tiles.min(axis=0), (np.ptp(tiles, axis=0) + 1) * TILE
        if size.prod() > MAX_CELLS:
            raise VlocError(f"the grid would have over {MAX_CELLS:,} cells; raise --resolution")
        occupied, free = np.zeros((2, *size), bool)
        for key, votes in self._votes.items():
            x, y = (key - first) * TILE
            occupied[x : x + TILE, y : y + TILE] = votes.max(axis=2) > 0
            # To have looked over a place is not to have seen that nothing stands there.
            free[x : x + TILE, y : y + TILE] = votes[:, :, 0] < 0
        free &= ~binary_dilation(occupied, np.ones((3, 3), bool), self._rim)
        cells = np.full(size, UNKNOWN, np.uint8)
        cells[free], cells[occupied] = FREE, OCCUPIED
        known = np.argwhere(cells != UNKNOWN)
        if not len(known):
            raise VlocError("the sensor saw nothing within the heights and the range that count")
        # Nav2 needs the robot to be on the grid.
        known = np.vstack([known, visited - first * TILE])
        low, high = known.min(axis=0), known.max(axis=0) + 1
        cells = np.pad(cells[low[0] : high[0], low[1] : high[1]], 1, constant_values=UNKNOWN)
        corner = np.append((first * TILE + low - 1) * self._resolution, 0)
        return Grid(cells.T, self._resolution, Pose(translation=corner))
