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

from ros_vloc.compiled import compiled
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
        hits = hits.compress((hits[:, 2] >= 0) & (hits[:, 2] < self._layers), axis=0)
        level = np.vstack([origin, hits, ends]).T[:2].copy()  # NumPy is slow along short rows
        first, last = (
            (side // TILE).astype(int) for side in (level.min(axis=1), level.max(axis=1))
        )
        corner, shape = np.append(first * TILE, 0), (*(last - first + 1) * TILE, self._layers)
        hit = np.zeros(shape, np.uint8)
        hit[tuple((hits - corner).astype(int).T)] = 1
        # A ray that grazes a wall passes through cells that hold it.
        grazed = cv2.dilate(hit, np.ones((3, 3), np.uint8)).reshape(shape)
        votes, start = HIT_WEIGHT * hit.astype(np.int16), origin - corner
        _vote_clear(votes, grazed, start, ends - corner, self._rim)
        _weigh(votes, start, NEAR / self._resolution)
        for x, y in np.ndindex(*last - first + 1):
            if (part := votes[x * TILE : (x + 1) * TILE, y * TILE : (y + 1) * TILE]).any():
                tile = self._votes[first[0] + x, first[1] + y]
                np.clip(tile + part, -30_000, 30_000, out=tile)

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


@compiled
def _vote_clear(
    votes: np.ndarray, spared: np.ndarray, start: np.ndarray, ends: np.ndarray, rim: int
) -> None:
    """Set -1 in the voxels on these lines, up to `rim` cells short of their ends."""
    width, length, layers = votes.shape
    for end in ends:
        dx, dy, dz = end[0] - start[0], end[1] - start[1], end[2] - start[2]
        reach = math.hypot(dx, dy)
        for step in range(int((reach - rim) / STEP)):
            share = step * STEP / reach
            x, y, z = int(start[0] + share * dx), int(start[1] + share * dy), start[2] + share * dz
            if x < width and y < length and 0 <= z < layers and not spared[x, y, int(z)]:
                votes[x, y, int(z)] = -1


@compiled
def _weigh(votes: np.ndarray, start: np.ndarray, near: float) -> None:
    """Depth's noise and a heading's error both grow with range, so near views outvote far ones."""
    for x in range(votes.shape[0]):
        for y in range(votes.shape[1]):
            squared = max(((x - start[0]) ** 2 + (y - start[1]) ** 2) / near**2, 1.0)
            weight = math.ceil(NEAR_VOTES / squared)
            for z in range(votes.shape[2]):
                votes[x, y, z] *= weight
