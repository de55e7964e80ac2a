"""Whether a camera is mounted as TF says. Only motion, or another camera, can tell."""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from ros_vloc.geometry.pose import Pose, exp_rotation, skew
from ros_vloc.tracking.measurement import Measurement
from ros_vloc.tracking.odometry import motion, sizes

#: A mount is wrong when it is surely further off than the first, and right when likely within the second.
WRONG, RIGHT = math.radians(6), math.radians(8)
#: A turned mount changes a motion's direction but not its size; a slip changes this share of it.
SAME_SIZE = 0.2
#: Fixes are kept this far apart, as a share of the limits of a wrong pose, and this many of them.
SPACING, KEPT = 0.25, 10


class MountCheck:
    def __init__(self) -> None:
        #: While the mount is held to be wrong, the turn that it is off by, along the camera's axes.
        self.error: np.ndarray | None = None
        #: Whether motion has borne it out, and the camera has not since turned by itself.
        self.is_proven = False
        self._mount: Pose | None = None
        self._past: deque[Measurement] = deque(maxlen=KEPT)

    @property
    def is_wrong(self) -> bool:
        return self.error is not None

    @property
    def degrees(self) -> float:
        return 0.0 if self.error is None else math.degrees(math.hypot(*self.error))

    def condemn(self, error: np.ndarray) -> None:
        self.error, self.is_proven = error, False

    def add(self, measured: Measurement) -> None:
        """Take each of one camera's fixes, whether it was believed or not."""
        if self._mount and self._mount.distance_to(measured.base_from_camera)[1] > 3:
            self.error, self.is_proven = None, False  # TF has been put right, or the camera pans
            self._mount = None
        self._mount = self._mount or measured.base_from_camera
        if measured.odometry is None:
            return
        if self._past:
            last = self._past[-1]
            if measured.share_off(last.map_from_base) < SPACING:
                return
            seen, felt = _motions(last, measured)
            if np.any(sizes(seen - felt) > 2 * sizes(felt) + measured.limits / 2):
                self._past.clear()  # a jump, which is no motion to compare
                self.is_proven = False
        for before in reversed(self._past):
            if self._decides(before, measured):
                break
        self._past.append(measured)

    def _decides(self, before: Measurement, now: Measurement) -> bool:
        seen, felt = _motions(before, now)
        lengths = sizes(felt)
        variances = (before.covariance + now.covariance).diagonal().reshape(2, 3).mean(axis=1)
        noise = np.sqrt(variances) + now.limits / 100
        self.is_proven &= bool(sizes(seen - felt)[1] < WRONG / 2)
        if np.any(np.abs(sizes(seen) - lengths) > SAME_SIZE * lengths + 3 * noise):
            return False
        # Odometry that is flat knows nothing of bumps, so a turn's axis counts only in a large turn.
        for kind in np.flatnonzero(lengths > now.limits * (0.3, 3)):
            ours, theirs = (step.reshape(2, 3)[kind] for step in (felt, seen))
            error, sigma = _turn_between(theirs, ours), noise[kind] / lengths[kind]
            if np.linalg.norm(error) - 2.5 * sigma > WRONG and not self.is_proven:
                self.condemn(error)
                return True
            if np.linalg.norm(error) + sigma < RIGHT and self._would_show(ours):
                self.error, self.is_proven = None, True
                return bool(kind or lengths[1] <= 3 * now.limits[1])
        return False

    def _would_show(self, direction: np.ndarray) -> bool:
        """Motion along the axis of a mount's error says nothing of it."""
        turned = exp_rotation(self.error) @ direction if self.error is not None else -direction
        return bool(np.linalg.norm(_turn_between(direction, turned)) > WRONG)


def _turn_between(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The least rotation vector that takes one direction to another."""
    axis = skew(start) @ end + 1e-12
    sine = float(np.linalg.norm(axis))
    return np.asarray(axis / sine * math.atan2(sine, start @ end))


def _motions(before: Measurement, now: Measurement) -> tuple[np.ndarray, np.ndarray]:
    """The camera's, as it saw it and as odometry and the mount have it."""
    assert before.odometry and now.odometry
    start, end = before.base_from_camera, now.base_from_camera
    return (
        motion(before.map_from_base @ start, now.map_from_base @ end),
        motion(before.odometry.path_from_base @ start, now.odometry.path_from_base @ end),
    )
