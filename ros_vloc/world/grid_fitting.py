"""Fitting a map to an occupancy grid: its landmarks onto the walls, with its views clear of them.

Every heading and position is tried on a coarse raster, and the best few are refined and compared.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import binary_dilation
from scipy.spatial import cKDTree

from ros_vloc.errors import VlocError
from ros_vloc.geometry.pose import Pose
from ros_vloc.store.reader import Map
from ros_vloc.world.floor import lowest_level
from ros_vloc.world.grid_files import FREE, OCCUPIED, Grid, heading_of
from ros_vloc.world.occupancy import RIM
from ros_vloc.world.similarity import Freedom, fit_similarity

#: Landmarks count between these heights above the floor, which leaves out the ceiling too; once
#: for each square of this side; and if their level sigma is no more than a wall's thickness.
HEIGHTS, SQUARE, NEAR = (0.25, 1.9), 0.1, 0.15
#: Of the most common height's landmarks. Fewer, lower down, are false ones.
FLOOR_SHARE = 0.25
MOST_KEYFRAMES, MOST_SQUARES, LEAST_SQUARES = 400, 3000, 30
#: The coarse raster has so many cells from the map's middle to its edge, at most.
RADIUS_CELLS, CANDIDATES = 40, 16
#: On that raster, a line of sight should meet no wall at these shares of its length.
CLEAR = (0, 0.25, 0.5)
#: A good fit puts this share of the squares near a wall, and this share of the path in free space.
LEAST_ON_WALLS, LEAST_PATH_FREE = 0.6, 0.9
#: Fits that put a landmark this far apart are rivals. The better must lead by this share of the
#: squares, and by this many sigmas of a coin's tosses over those that tell the two apart.
DISTINCT, LEAST_LEAD, LEAD_SIGMAS = 0.5, 0.05, 3.0
#: Where furniture has moved, what is left of it may favour the wrong way round by chance. So with
#: no hint, the lead must also be this share of the squares that the best fit leaves unexplained.
LEAD_OVER_MISFITS = 0.5
#: How far, in metres and degrees, a fit may be from a hint.
HINT = 3.0, 45.0


@dataclass(frozen=True, eq=False)
class Outline:
    """A map from above. All are (N, 3), with z at 0."""

    #: Landmarks at the height of walls, and a camera that saw each.
    points: np.ndarray
    seen_from: np.ndarray
    path: np.ndarray

    @staticmethod
    def of(map_: Map) -> Outline:
        step = -(-len(map_) // MOST_KEYFRAMES)
        seen = []
        for keyframe in map(map_.keyframe, range(0, len(map_), step)):
            points, spreads = keyframe.landmarks.points, keyframe.landmarks.covariances
            sure = points[spreads[:, 0, 0] + spreads[:, 1, 1] < NEAR**2]
            seen.append(np.c_[sure, np.tile(keyframe.pose.translation, (len(sure), 1))])
        rows = np.concatenate(seen)
        below = rows[rows[:, 2] < rows[:, 5], 2]
        heights = rows[:, 2] - lowest_level(
            below if len(below) else map_.positions[:, 2], FLOOR_SHARE
        )
        rows = rows[(heights > HEIGHTS[0]) & (heights < HEIGHTS[1])]
        # The nearest view of each square speaks for it.
        rows = rows[np.argsort(np.linalg.norm(rows[:, :3] - rows[:, 3:], axis=1))]
        rows = rows[np.sort(np.unique(rows[:, :3], axis=0, return_index=True)[1])]
        _, firsts, counts = np.unique(
            rows[:, :2] // SQUARE, axis=0, return_index=True, return_counts=True
        )
        # A wall has landmarks one above another, while a false one stands alone.
        rows = rows[firsts[counts > 1]]
        if len(rows) < LEAST_SQUARES:
            raise VlocError(f"{map_.path} has too few landmarks on walls to fit to a grid")
        rows = rows[:: -(-len(rows) // MOST_SQUARES)] * (1, 1, 0, 1, 1, 0)
        return Outline(rows[:, :3], rows[:, 3:], map_.positions[::step] * (1, 1, 0))


@dataclass(frozen=True, eq=False)
class GridFit:
    grid_from_map: Pose
    #: For each of the outline's points: metres to a wall, and whether one stands in the way of it.
    misses: np.ndarray
    hidden: np.ndarray
    path_free: float

    @property
    def explained(self) -> np.ndarray:
        return np.asarray((self.misses < NEAR) & ~self.hidden)

    @property
    def merit(self) -> tuple[bool, int]:
        return self.path_free >= LEAST_PATH_FREE, int(self.explained.sum())

    def __str__(self) -> str:
        x, y, _ = self.grid_from_map.translation
        return f"{x:.2f} {y:.2f} {math.degrees(heading_of(self.grid_from_map)):.1f}"


class GridMatcher:
    def __init__(self, outline: Outline, grid: Grid, hint: Pose | None = None) -> None:
        self.outline, self.grid, self._hint = outline, grid, hint
        occupied = grid.cells == OCCUPIED
        # Landmarks are on the faces of walls, however thick those are drawn.
        reach = math.ceil(RIM / grid.resolution - 1e-6) + 1
        self._walls = grid.centres(occupied & binary_dilation(grid.cells == FREE, iterations=reach))
        if not len(self._walls):
            raise VlocError("the grid has no occupied cell beside a free one")
        self._tree = cKDTree(self._walls)
        self._middle = np.median(outline.points, axis=0)
        self._radius = np.percentile(np.linalg.norm(outline.points - self._middle, axis=1), 98)
        self._cell = max(NEAR, grid.resolution, self._radius / RADIUS_CELLS)

    def fits(self) -> list[GridFit]:
        """The best first."""
        starts: list[Pose] = []
        for _, start in sorted(self._peaks(), key=lambda peak: -peak[0]):
            if all(self._apart(start, other) > 4 * self._cell for other in starts):
                starts.append(start)
            if len(starts) == CANDIDATES:
                break
        reaches = np.geomspace(2 * self._cell, NEAR, 15)
        refined = list(filter(self._suits_hint, (self._refined(pose, reaches) for pose in starts)))
        if not refined:
            raise VlocError("nothing near that pose fits the grid")
        best, *others = sorted(map(self._judged, refined), key=lambda fit: fit.merit, reverse=True)
        return [self._judged(self._refined(best.grid_from_map, np.full(60, NEAR))), *others]

    def objection(self, fits: list[GridFit]) -> str:
        """Why the best cannot be trusted; nothing if it can."""
        best = fits[0]
        if best.explained.mean() < LEAST_ON_WALLS or best.path_free < LEAST_PATH_FREE:
            return (
                f"the fit is poor; {LEAST_ON_WALLS:.0%} and {LEAST_PATH_FREE:.0%} are needed. Is "
                "the grid of this place, and the map free of drift and at the right scale?"
            )
        for rival in (*fits[1:], *map(self._judged, self._slid(best.grid_from_map))):
            if self._apart(best.grid_from_map, rival.grid_from_map) < DISTINCT:
                continue
            ours, theirs = (
                np.count_nonzero(a.explained & ~b.explained)
                for a, b in ((best, rival), (rival, best))
            )
            needed = max(LEAST_LEAD * len(best.misses), LEAD_SIGMAS * math.sqrt(ours + theirs))
            if rival in fits and not self._hint:
                needed = max(needed, LEAD_OVER_MISFITS * np.count_nonzero(~best.explained))
            if rival.path_free >= LEAST_PATH_FREE and ours - theirs < needed:
                return (
                    f"the fit is not unique: {rival} puts {rival.explained.mean():.0%} on walls. "
                    "Say roughly which is right with --near X Y YAW, or map more of the place"
                )
        return ""

    def _peaks(self) -> Iterator[tuple[float, Pose]]:
        """For each heading, the best few positions."""
        cell, reach = self._cell, math.ceil(self._radius / self._cell) + 1
        low = self._walls.min(axis=0) - (2 * reach * cell, 2 * reach * cell, 0)
        columns, rows = ((self._walls - low)[:, :2] / cell).round().astype(int).T
        away = np.ones((rows.max() + 2 * reach + 1, columns.max() + 2 * reach + 1), np.uint8)
        away[rows, columns] = 0
        nearness = np.exp(-(cv2.distanceTransform(away, cv2.DIST_L2, 3) ** 2) / 2)
        # Walls in the lines of sight count against, or a cluttered part of a large grid would suit any map.
        points, cameras = self.outline.points, self.outline.seen_from
        marks = np.concatenate([cameras + share * (points - cameras) for share in (1, *CLEAR)])
        weights = np.repeat([1, *[-1 / len(CLEAR)] * len(CLEAR)], len(points))
        for heading in np.linspace(0, 2 * np.pi, max(72, 6 * reach), endpoint=False):
            turn = Pose.from_vectors((0, 0, heading), (0, 0, 0))
            if self._hint and turn.distance_to(self._hint)[1] > HINT[1]:
                continue
            spots = (turn.apply(marks - self._middle)[:, :2] / cell).round().astype(int)
            inside = np.abs(spots).max(axis=1) <= reach
            stencil = np.zeros((2 * reach + 1,) * 2, np.float32)
            np.add.at(stencil, tuple((spots[inside] + reach).T[::-1]), weights[inside])
            scores = cv2.matchTemplate(nearness, stencil, cv2.TM_CCORR)
            peaks = np.argwhere(
                (scores == cv2.dilate(scores, np.ones((5, 5), np.uint8))) & (scores > 1)
            )
            middles = low + np.c_[peaks[:, ::-1] + reach, np.zeros(len(peaks))] * cell
            heights = scores[tuple(peaks.T)]
            if self._hint:
                heights *= (
                    np.linalg.norm(middles - self._hint.apply(self._middle), axis=1) <= HINT[0]
                )
            for index in np.argsort(-heights)[:CANDIDATES]:
                if heights[index]:
                    shift = middles[index] - turn.apply(self._middle)
                    yield float(heights[index]), Pose(turn.rotation, shift)

    def _refined(self, pose: Pose, reaches: np.ndarray) -> Pose:
        """By closest points, paired within each of these metres in turn."""
        points = self.outline.points
        for reach in reaches:
            misses, nearest = self._tree.query(pose.apply(points), distance_upper_bound=reach)
            if np.count_nonzero(close := np.isfinite(misses)) > 2:
                walls = self._walls[nearest[close]]
                pose = fit_similarity(walls, points[close], Freedom(tilt=False)).move
        return pose

    def _judged(self, pose: Pose) -> GridFit:
        points, cameras = pose.apply(self.outline.points), pose.apply(self.outline.seen_from)
        lengths = np.linalg.norm(points - cameras, axis=1, keepdims=True) + 1e-9
        # A wall hides what is on its far side. Furniture that the camera sees over does not, and
        # that stands mostly along walls, so a line's last part is not held against it.
        clear = np.maximum(1 - 4 * NEAR / lengths, 0) * (points - cameras)
        count = min(math.ceil(lengths.max() / self.grid.resolution), 200)
        lines = cameras + np.linspace(0, 1, count)[:, None, None] * clear
        return GridFit(
            pose,
            np.maximum(self._tree.query(points)[0] - self.grid.resolution / 2, 0),
            np.any(self.grid.at(lines) == OCCUPIED, axis=0),
            float(np.mean(self.grid.at(pose.apply(self.outline.path)) == FREE)),
        )

    def _slid(self, pose: Pose) -> Iterator[Pose]:
        """Along a bare corridor, or round a round hall, the rivals are no separate peaks."""
        far = 1.2 * DISTINCT
        for angle in np.linspace(0, 2 * np.pi, 24, endpoint=False):
            yield pose.moved(far * np.array([np.cos(angle), np.sin(angle), 0, 0, 0, 0]))
        for angle in (-far / self._radius, far / self._radius):
            turn = Pose.from_vectors((0, 0, angle), (0, 0, 0))
            yield pose @ Pose(turn.rotation, self._middle - turn.apply(self._middle))

    def _apart(self, one: Pose, other: Pose) -> float:
        """The most that two fits differ on a point within the map's radius."""
        shift = np.linalg.norm(one.apply(self._middle) - other.apply(self._middle))
        return float(shift + self._radius * math.radians(one.distance_to(other)[1]))

    def _suits_hint(self, pose: Pose) -> bool:
        if not self._hint:
            return True
        shift = np.linalg.norm(pose.apply(self._middle) - self._hint.apply(self._middle))
        return bool(shift <= HINT[0] and pose.distance_to(self._hint)[1] <= HINT[1])
