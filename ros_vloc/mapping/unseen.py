"""Which of a map's landmarks a recent recording shows to be gone.

One landmark that is not found proves little: a detector finds a good share of them only now and
then. What has gone is a thing, so all the landmarks round it are missing too.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from scipy.spatial import cKDTree

from ros_vloc.geometry.camera import dehomogenise
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization.result import Fix
from ros_vloc.store.reader import Map
from ros_vloc.tracking.follower import Follower

#: A landmark is judged once it has been in view from this many distinct viewpoints.
MIN_CHANCES = 4
VIEWPOINT_METRES, VIEWPOINT_DEGREES = 0.05, 3.0
#: A viewpoint counts if it is this like one that the landmark was mapped from.
MAX_VIEW_CHANGE, MAX_RANGE_RATIO = np.radians(20), 1.5
#: Landmarks are judged in patches of this many.
PATCH = 24
#: The chance that a landmark which has gone seems to be found.
FALSE_FINDS = 0.05
#: The log-likelihood ratio at which a patch is gone. It is high because neighbours fail together.
MIN_EVIDENCE = 24.0
#: A landmark is hidden if one that was found is this close in the image, and this much nearer.
HIDING_RADIANS, HIDING_RANGE = 0.04, 0.8


def no_longer_seen(localizer: Follower, frames: Iterable[Frame]) -> tuple[np.ndarray, int]:
    """A mark for each landmark, and the count of viewpoints that were placed in the map."""
    map_, last, viewpoints = localizer.map, None, 0
    chances, found = np.zeros(map_.landmark_count, int), np.zeros(map_.landmark_count, bool)
    for frame in frames:
        fix = localizer.cold(frame)
        if not isinstance(fix, Fix):
            continue
        pose = fix.map_from_camera
        if last and np.all(np.less(last.distance_to(pose), (VIEWPOINT_METRES, VIEWPOINT_DEGREES))):
            continue
        last, viewpoints, best = pose, viewpoints + 1, fix.evidence.keyframes[0]
        keyframes = [best, *map_.neighbours(best).tolist()]
        # A fix needs only the strong landmarks, so all are sought at the scale they were mapped at.
        seen = np.unique(localizer.landmarks_found(frame, pose, keyframes))
        found[seen] = True
        chances[_expected(map_, keyframes, frame, pose, map_.landmarks(seen).points)] += 1

    gone, judged = np.zeros(len(found), bool), np.flatnonzero(chances >= MIN_CHANCES)
    if len(judged) > PATCH:
        ids = np.concatenate([map_.landmark_ids(index) for index in range(len(map_))])
        observations = np.bincount(ids[ids >= 0])[judged]
        points = map_.landmarks(judged).points
        gone[judged] = _gone(points, ~found[judged], observations, chances[judged])
    return gone, viewpoints


def _gone(
    points: np.ndarray, missing: np.ndarray, observations: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """Missing patches that this recording's own rate of misses does not explain. That rate is
    taken apart for landmarks of like strength in the map, with like chances to be found."""
    _, patches = cKDTree(points).query(points, PATCH)
    kinds = np.minimum(observations, 5) * 32 + np.log2(chances).astype(int)
    there = missing[patches].mean(axis=1) < 1 - 2 * FALSE_FINDS
    rates = ((np.bincount(kinds, missing & there) + 1) / (np.bincount(kinds, there) + 2))[kinds]
    evidence = np.log(np.where(missing, (1 - FALSE_FINDS) / rates, FALSE_FINDS / (1 - rates)))
    # Each patch goes whole, so that a thing's edges go with its middle.
    gone = np.zeros(len(points), bool)
    gone[patches[missing & (evidence[patches].sum(axis=1) > MIN_EVIDENCE)]] = True
    return np.asarray(gone & missing)


def _expected(
    map_: Map, keyframes: list[int], frame: Frame, pose: Pose, seen: np.ndarray
) -> np.ndarray:
    """The landmarks that a frame should show, given the points that it does."""
    alike = []
    for keyframe in map(map_.keyframe, keyframes):
        now, then = (keyframe.landmarks.points - p.translation for p in (pose, keyframe.pose))
        range_now, range_then = np.linalg.norm([now, then], axis=2)
        facing = np.sum(now * then, axis=1) > np.cos(MAX_VIEW_CHANGE) * range_now * range_then
        as_far = np.abs(np.log(range_now / range_then)) < np.log(MAX_RANGE_RATIO)
        alike.append(keyframe.landmarks.ids[facing & as_far])
    ids = np.unique(np.concatenate(alike))
    local = pose.apply_inverse(map_.landmarks(ids).points)
    inside = frame.camera.sees(dehomogenise(local))
    ids, local, seen = ids[inside], local[inside], pose.apply_inverse(seen)

    rays = dehomogenise(local)
    _, beside = cKDTree(dehomogenise(seen)).query(rays, 4, distance_upper_bound=HIDING_RADIANS)
    visible = np.append(seen[:, 2], np.inf)[beside].min(axis=1) > HIDING_RANGE * local[:, 2]
    if frame.mask is not None:
        x, y = np.rint(frame.camera.pixels(rays)).astype(int).T
        visible &= frame.mask[y, x] > 0
    return np.asarray(ids[visible])
