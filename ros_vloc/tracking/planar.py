"""Planar mode: a ground robot's pose is its x, y and heading."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization.result import Fix

#: How far a fix may be off the floor, in metres and degrees.
MAX_HEIGHT, MAX_TILT = 0.3, 8.0
_IN_THE_PLANE = np.array([True, True, False, False, False, True])
#: The entries of a covariance to keep, or a filter would leak x, y and heading into the rest.
UNCOUPLED = _IN_THE_PLANE[:, None] == _IN_THE_PLANE


def on_the_floor(fix: Fix, frame: Frame) -> Fix | None:
    """With height, roll and pitch from odometry, or zero. None if that is too far from the truth."""
    odom_from_base = frame.odom_from_base or Pose()
    map_from_base = fix.map_from_camera @ frame.base_from_camera.inverse()
    turn = map_from_base.rotation @ odom_from_base.rotation.T
    heading = Pose.from_vectors(
        (0, 0, math.atan2(turn[1, 0] - turn[0, 1], turn[0, 0] + turn[1, 1])), (0, 0, 0)
    )
    position = np.append(map_from_base.translation[:2], odom_from_base.translation[2])
    level = Pose(heading.rotation @ odom_from_base.rotation, position)
    metres, degrees = level.distance_to(map_from_base)
    if metres > MAX_HEIGHT or degrees > MAX_TILT:
        return None
    return replace(fix, map_from_camera=level @ frame.base_from_camera)
