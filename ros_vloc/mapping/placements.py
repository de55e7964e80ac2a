"""Which of a recording's fixes to believe, when they contradict each other.

A frame that mostly shows something that has moved gets a confident fix, off by that move. Alone it
cannot tell. But its landmarks then miss their matches in the frames round it that were placed by
the rest of the room.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from ros_vloc.geometry.camera import dehomogenise
from ros_vloc.geometry.pose import Pose
from ros_vloc.mapping.matching import match_freely
from ros_vloc.mapping.scene import Scene
from ros_vloc.relocalization.result import Fix
from ros_vloc.store.reader import Map
from ros_vloc.store.records import Keyframe

#: How far a landmark may miss its keypoint, and then that keypoint's match in another keyframe.
OWN_PIXELS, CARRIED_PIXELS = 3.0, 6.0
MIN_CARRIED = 8
#: Odometry and two fixes may differ by this much, and by a tenth of the motion.
ODOMETRY_METRES, ODOMETRY_DEGREES, ODOMETRY_SHARE = 0.2, 5.0, 0.1
#: The side of the cells that ground is counted in, as a share of the distance to the scene.
CELL = 0.2


@dataclass(frozen=True, eq=False)
class Placement:
    pose: Pose
    odom_from_camera: Pose | None
    #: The keypoints whose landmarks bore the pose out, and where those are.
    keypoints: np.ndarray
    points: np.ndarray
    #: The keyframes of the map being extended that placed it; none if new keyframes did.
    witnesses: tuple[int, ...]

    @staticmethod
    def of(
        keyframe: Keyframe, fix: Fix, map_: Map, odometry: Pose | None, witnesses: tuple[int, ...]
    ) -> Placement:
        pose, points = fix.map_from_camera, map_.landmarks(fix.evidence.landmark_ids).points
        _, keypoints = cKDTree(keyframe.features.pixels).query(fix.evidence.pixels)
        fitting = misses(keyframe, pose, points, keypoints) < OWN_PIXELS
        return Placement(pose, odometry, keypoints[fitting], points[fitting], witnesses)


def misses(keyframe: Keyframe, pose: Pose, points: np.ndarray, keypoints: np.ndarray) -> np.ndarray:
    """In pixels, from each point as seen from `pose` to its keypoint."""
    rays = np.nan_to_num(keyframe.rays[keypoints], nan=1e3)
    apart = np.linalg.norm(dehomogenise(pose.apply_inverse(points)) - rays, axis=1)
    return np.asarray(apart / keyframe.camera.pixel_sizes(rays))


def agree(
    keyframes: tuple[Keyframe, Keyframe], placements: tuple[Placement, Placement], least: float
) -> bool | None:
    """Whether two placements fit their images' matches or, failing those, the odometry.
    None if nothing tells. `least` is the similarity that a match needs."""
    scene, verdicts = Scene(keyframes), []
    if pair := match_freely(scene, 0, 1, least):
        matches = pair.matches - scene.starts[:2]
        for own, other in ((0, 1), (1, 0)):
            _, known, matched = np.intersect1d(
                placements[own].keypoints, matches[:, own], return_indices=True
            )
            if len(known) >= MIN_CARRIED:
                points, keypoints = placements[own].points[known], matches[matched, other]
                missed = misses(keyframes[other], placements[other].pose, points, keypoints)
                verdicts.append(np.median(missed) < CARRIED_PIXELS)
    if verdicts:
        return all(verdicts)
    first, second = placements
    if not (first.odom_from_camera and second.odom_from_camera):
        return None
    motion = first.odom_from_camera.inverse() @ second.odom_from_camera
    slack = ODOMETRY_SHARE * np.array(motion.distance_to(Pose()))
    gap = (first.pose @ motion).distance_to(second.pose)
    return bool(np.all(gap - slack < (ODOMETRY_METRES, ODOMETRY_DEGREES)))


def believed(placements: dict[int, Placement], links: dict[tuple[int, int], bool]) -> set[int]:
    """Placements that agree form groups. Of two groups that disagree, the one whose landmarks cover
    more of the old map wins, since what moves is smaller than the place that it moves in."""
    if not placements:
        return set()
    count = max(placements) + 1
    agreeing = np.array([pair for pair, fits in links.items() if fits], int).reshape(-1, 2)
    graph = sparse.coo_matrix((np.ones(len(agreeing)), tuple(agreeing.T)), (count, count))
    groups = connected_components(graph, directed=False)[1]

    side = _cell_side(placements.values())
    ground: dict[int, set[tuple[float, ...]]] = {}
    for order, placement in placements.items():
        cells = _cells(placement, side) if placement.witnesses else set()
        ground.setdefault(groups[order], set()).update(cells)
    rivals: dict[int, set[int]] = {group: set() for group in ground}
    for (first, second), fits in links.items():
        if not fits:
            rivals[groups[first]].add(groups[second])
            rivals[groups[second]].add(groups[first])

    winners: set[int] = set()
    for group in sorted(ground, key=lambda group: -len(ground[group])):
        if not rivals[group] & winners:
            winners.add(group)
    return {order for order in placements if groups[order] in winners}


def widest(placements: Collection[Placement]) -> Placement:
    """By the same rule, of one keyframe's placements by different parts of its image."""
    side = _cell_side(placements)
    return max(placements, key=lambda placement: len(_cells(placement, side)))


def _cell_side(placements: Collection[Placement]) -> float:
    ranges = [np.linalg.norm(p.points - p.pose.translation, axis=1) for p in placements]
    return CELL * float(np.median(np.concatenate(ranges)))


def _cells(placement: Placement, side: float) -> set[tuple[float, ...]]:
    return set(map(tuple, (placement.points // side).tolist()))
