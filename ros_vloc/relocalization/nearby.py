"""Retrieval by position: the keyframes that saw what a camera at about this pose sees."""

from __future__ import annotations

from functools import cache

import numpy as np
from scipy.spatial import cKDTree

from ros_vloc.compiled import compiled
from ros_vloc.geometry.pose import Pose, lengths
from ros_vloc.retrieval.index import top
from ros_vloc.store.reader import Map

CONSIDERED, SHORTLIST = 200, 10
#: A double that was found within this many times the distance to the scene is taken to extend to here.
DOUBLE_REACH, DOUBLES_CONSIDERED, MOST_DOUBLES = 2.0, 12, 2


class Neighbourhoods:
    def __init__(self, map_: Map) -> None:
        self._map, self._tree = map_, cKDTree(map_.positions)
        self._axes = np.ascontiguousarray(map_.rotations[:, :, 2])
        self._move = cache(lambda row: Pose.from_values(map_.lookalikes[row, 3:]))

    def scene_distance(self, pose: Pose) -> float:
        """As the nearest keyframe saw it."""
        keyframe = self._map.keyframe(int(self._tree.query(pose.translation)[1]))
        ranges = lengths(keyframe.landmarks.points - keyframe.pose.translation)
        return float(np.median(ranges)) if len(ranges) else 1.0

    def around(
        self, pose: Pose, scene_distance: float, half_view: np.ndarray, also: list[int]
    ) -> list[int]:
        """Best first. `half_view` is the widest ray along x and y, and `also` are keyframes to consider."""
        distances, near = map(
            np.atleast_1d, self._tree.query(pose.translation, min(CONSIDERED, len(self._map)))
        )
        turns = np.arccos((self._axes.take(near, axis=0) @ pose.rotation[:, 2]).clip(-1, 1))
        listed = [*also, *near[top(-distances / scene_distance - turns, SHORTLIST)].tolist()]
        rotation, position = np.ascontiguousarray(pose.rotation), pose.translation.copy()
        overlaps = {
            index: _overlap(
                self._map.keyframe(index).landmarks.points,
                *(self._map.positions[index].copy(), rotation, position, half_view),
            )
            for index in dict.fromkeys(listed)
        }
        return sorted(filter(overlaps.get, overlaps), key=lambda index: -overlaps[index])

    def doubles(self, pose: Pose, scene_distance: float) -> list[Pose]:
        """The same pose at the places that mapping found to look like this one."""
        known, poses = self._map.lookalikes, [pose]
        distances = lengths(known[:, :3] - pose.translation) / scene_distance
        for row in top(-distances, DOUBLES_CONSIDERED) if len(known) else ():
            if distances[row] < DOUBLE_REACH and len(poses) <= MOST_DOUBLES:
                double = self._move(int(row)) @ pose
                if all(double.distance_to(other)[0] > scene_distance / 5 for other in poses):
                    poses.append(double)
        return poses[1:]

    def roll(self, pose: Pose, keyframe: int) -> float:
        """Degrees that the image must be turned by to look as it did from a keyframe."""
        turn = self._map.rotations[keyframe].T @ pose.rotation
        return float(np.degrees(np.arctan2(turn[1, 0] - turn[0, 1], turn[0, 0] + turn[1, 1])))


@compiled
def _overlap(
    points: np.ndarray,
    viewpoint: np.ndarray,
    rotation: np.ndarray,
    position: np.ndarray,
    half_view: np.ndarray,
) -> float:
    """The points in view, each counted by how like it looked from the `viewpoint`."""
    total = 0.0
    for row in range(0, len(points), 3):
        x = y = z = now = then = both = 0.0
        for i in range(3):
            offset, earlier = points[row, i] - position[i], points[row, i] - viewpoint[i]
            x, y, z = (
                x + offset * rotation[i, 0],
                y + offset * rotation[i, 1],
                z + offset * rotation[i, 2],
            )
            now, then, both = now + offset**2, then + earlier**2, both + offset * earlier
        if abs(x) < z * half_view[0] and abs(y) < z * half_view[1] and both > 0:
            total += (both * both / (now * then)) ** 2 * np.sqrt(min(now / then, then / now))
    return total
