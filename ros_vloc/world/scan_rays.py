"""Laser scans as rays, placed by the camera's fixes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose
from ros_vloc.geometry.transforms import MAX_GAP, SAME_INSTANT, Trajectory, TransformError
from ros_vloc.sources.messages import frame_name, stamp_of
from ros_vloc.sources.synchroniser import Synchroniser
from ros_vloc.world.occupancy import Rays

#: A scan that is tilted more than this would draw the floor as a wall.
MAX_TILT = 5.0


class ScanPlacer:
    def __init__(self, fixes: Mapping[int, Pose]) -> None:
        """`fixes` are map_from_camera, by stamp."""
        self._fixes = Trajectory("the camera's localised path", fixes.items())
        self._stamps = np.array(self._fixes.stamps)

    def map_from_laser(self, scan: Any, stamp: int, robot: Synchroniser) -> Pose:
        """By odometry from the nearest fix, or with none, between the fixes on both sides."""
        laser, optical = frame_name(scan.header.frame_id), robot.cameras[0].optical_frame
        after = np.searchsorted(self._stamps, stamp)
        beside = self._stamps[max(after - 1, 0) : after + 1]
        nearest = int(beside[np.abs(beside - stamp).argmin()])
        odom, lookup = robot.frames.odom_frame, robot.tree.lookup
        if abs(nearest - stamp) > MAX_GAP:
            raise TransformError("the camera has no fix near the time of a scan")
        if abs(nearest - stamp) <= SAME_INSTANT or not robot.tree.connects(odom, laser):
            return self._fixes.at(stamp) @ lookup(optical, laser, stamp)
        map_from_odom = self._fixes.at(nearest) @ lookup(odom, optical, nearest).inverse()
        return map_from_odom @ lookup(odom, laser, stamp)

    def rays(self, scan: Any, robot: Synchroniser, max_range: float) -> tuple[Pose, Rays]:
        """With where the laser was at first. A beam with no echo clears nothing: it may have met
        something black."""
        ranges, stamp = np.asarray(scan.ranges, float), stamp_of(scan)
        sweep = scan.time_increment * max(len(ranges) - 1, 0)
        if not (abs(sweep) < 1 and np.isfinite([scan.angle_min, scan.angle_increment]).all()):
            raise VlocError("a scan's angles or times are invalid")
        first, last = (
            self.map_from_laser(scan, when, robot) for when in (stamp, stamp + int(sweep * SECOND))
        )
        if (tilt := np.degrees(np.arccos(min(abs(first.rotation[2, 2]), 1)))) > MAX_TILT:
            raise VlocError(f"a scan is tilted by {tilt:.0f}° in the map")
        beams = np.flatnonzero((ranges > max(scan.range_min, 0)) & (ranges < scan.range_max))
        angles = scan.angle_min + scan.angle_increment * beams
        reach = np.minimum(ranges[beams], max_range)[:, None]
        points = reach * np.c_[np.cos(angles), np.sin(angles), 0 * angles]
        # The robot moves on while the laser sweeps.
        shares = beams[:, None] / max(len(ranges) - 1, 1)
        ends = ((1 - shares) * first.apply(points) + shares * last.apply(points)) * (1, 1, 0)
        return first, Rays(first.translation * (1, 1, 0), ends[ranges[beams] <= max_range], ends)
