"""The pose as consumers get it: eased toward the estimate, so that a controller sees no jerk."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from ros_vloc.geometry.pose import Pose
from ros_vloc.tracking.odometry import Reading, sizes

#: As shares of the limits of a wrong pose: the most that one step eases (1.5 cm and 0.5° indoors),
STEP_SHARES = np.array([0.03, 0.05])
#: and the gap beyond which easing would leave the robot wrong for too long, so that it jumps.
JUMP_SHARE = 0.4


@dataclass(frozen=True, eq=False)
class Belief:
    stamp: int
    map_from_base: Pose
    covariance: np.ndarray
    #: The odometry of the same instant, if the pose may be paired with it.
    odometry: Reading | None

    @property
    def map_from_odom(self) -> Pose | None:
        odometry = self.odometry
        return self.map_from_base @ odometry.odom_from_base.inverse() if odometry else None


class Correction:
    def __init__(self) -> None:
        self._map_from_path: Pose | None = None

    def gap(self, belief: Belief) -> np.ndarray:
        """The step from what is published to the estimate."""
        if self._map_from_path is None or belief.odometry is None:
            return np.zeros(6)
        return (self._map_from_path @ belief.odometry.path_from_base).step_to(belief.map_from_base)

    def ease(self, belief: Belief, limits: np.ndarray) -> None:
        assert belief.odometry
        gap = self.gap(belief)
        left = 1 - 1 / max(1, *(sizes(gap) / (STEP_SHARES * limits)))
        pose = belief.map_from_base.moved(-left * gap)
        self._map_from_path = pose @ belief.odometry.path_from_base.inverse()

    def applied(self, belief: Belief) -> Belief:
        """Where TF says that the base is, with a covariance that counts the gap."""
        gap = self.gap(belief)
        return replace(
            belief,
            map_from_base=belief.map_from_base.moved(-gap),
            covariance=belief.covariance + np.outer(gap, gap),
        )


def is_jump(step: np.ndarray, limits: np.ndarray) -> bool:
    return bool(np.any(sizes(step) > JUMP_SHARE * limits))


def described(step: np.ndarray) -> str:
    metres, radians = sizes(step)
    return f"{metres:.2f} m and {math.degrees(radians):.0f}°"
