"""Retrieval by position: the keyframes that saw what a camera at about this pose sees."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial import cKDTree

from ros_vloc.features.types import Features, unit
from ros_vloc.geometry.camera import Camera, dehomogenise, homogeneous
from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization.matches import Matches
from ros_vloc.retrieval.index import top
from ros_vloc.store.reader import Map

CONSIDERED = 200
SHORTLIST = 8
#: A double found within this many metres is taken to extend to here.
DOUBLE_REACH, DOUBLES_CONSIDERED, MAX_DOUBLES = 6.0, 12, 2
#: The distance at which a turn and a shift change the view alike.
TYPICAL_DEPTH = 2.0


@dataclass(frozen=True)
class Expectation:
    """Where the camera should be, and how far from there a fix may be and still be that place."""

    map_from_camera: Pose
    metres: float
    degrees: float

    def allows(self, pose: Pose) -> bool:
        metres, degrees = self.map_from_camera.distance_to(pose)
        return metres <= self.metres and degrees <= self.degrees

    def plausible(self, matches: Matches) -> Matches:
        """The matches that some pose which this allows could explain."""
        local = self.map_from_camera.apply_inverse(matches.seen.points)
        ranges = np.linalg.norm(local, axis=1)
        reach = np.radians(self.degrees) + np.arcsin(np.minimum(self.metres / ranges, 1))
        cosines = np.sum(unit(homogeneous(matches.seen.rays)) * local, axis=1) / ranges
        return matches[cosines > np.cos(reach)]


@dataclass(frozen=True)
class Nearby:
    keyframes: np.ndarray
    #: Degrees that the image must be turned by to look as it did from the first of them.
    roll: float

    def rank(self, features: Features, count: int) -> tuple[np.ndarray, np.ndarray]:
        return self.keyframes[:count], np.ones(len(self.keyframes[:count]))


class Neighbourhoods:
    def __init__(self, map_: Map) -> None:
        self._map, self._tree = map_, cKDTree(map_.positions)

    def doubles(
        self, pose: Pose, camera: Camera, resembles: Callable[[list[int]], bool]
    ) -> list[int]:
        """The keyframes at the places that mapping found to look like this one, if the frame does."""
        known = self._map.lookalikes
        distances = np.linalg.norm(known[:, :3] - pose.translation, axis=1)
        poses: list[Pose] = []
        for row in top(-distances, DOUBLES_CONSIDERED) if len(known) else ():
            double = Pose.from_values(known[row, 3:]) @ pose
            fresh = all(double.distance_to(other)[0] > 0.5 for other in poses)
            if distances[row] < DOUBLE_REACH and fresh and len(poses) < MAX_DOUBLES:
                poses.append(double)
        poses = [double for double in poses if resembles(self._closest(double).tolist())]
        return [
            int(index) for double in poses for index in self.around(double, camera).keyframes[:4]
        ]

    def around(self, pose: Pose, camera: Camera) -> Nearby:
        near = self._closest(pose)
        in_view = []
        for index in near:
            points = self._map.keyframe(int(index)).landmarks.points[::8]
            in_view.append(np.count_nonzero(camera.sees(dehomogenise(pose.apply_inverse(points)))))
        # Nearness keeps a say, since a far keyframe sees the same things differently.
        near = near[top(np.array(in_view) * np.linspace(1, 0.6, len(near)), SHORTLIST)]
        turn = self._map.rotations[near[0]].T @ pose.rotation
        return Nearby(
            near, float(np.degrees(np.arctan2(turn[1, 0] - turn[0, 1], turn[0, 0] + turn[1, 1])))
        )

    def _closest(self, pose: Pose) -> np.ndarray:
        distances, near = map(
            np.atleast_1d, self._tree.query(pose.translation, min(CONSIDERED, len(self._map)))
        )
        turns = np.arccos(np.clip(self._map.rotations[near, :, 2] @ pose.rotation[:, 2], -1, 1))
        return np.asarray(near[top(-distances - TYPICAL_DEPTH * turns, SHORTLIST)])
