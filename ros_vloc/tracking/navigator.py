"""Frames in order to fixes that can be acted on. The node, `localize` and `evaluate` all run this."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose, largest_sigmas
from ros_vloc.relocalization.result import Fix, Reason, Refusal, Result
from ros_vloc.relocalization.scoring import Prior
from ros_vloc.settings import LocalizationSettings
from ros_vloc.tracking.estimator import Belief, Estimator
from ros_vloc.tracking.follower import Follower

#: A hint is believed for this long, and this far round it.
HINT_LIFE = 10 * SECOND
HINT_METRES, HINT_DEGREES = 1.0, 35.0
#: The widest that an expectation may be: beyond it, a look-alike could pass for the place.
MAX_EXPECTED_METRES, MAX_EXPECTED_DEGREES = 0.8, 25.0
#: In planar mode, how far a fix may be off the floor.
MAX_HEIGHT, MAX_TILT = 0.3, 8.0
#: Without odometry, the last motion is carried on over a step no longer than this.
MAX_EXTRAPOLATION = SECOND // 5
_IN_THE_PLANE = np.array([True, True, False, False, False, True])


@dataclass(frozen=True)
class _Seen:
    stamp: int
    map_from_base: Pose


class Navigator:
    """One thread may `locate`; any may use `estimator` while it holds `lock`."""

    def __init__(
        self,
        localizer: Follower,
        settings: LocalizationSettings,
        lock: AbstractContextManager[object] | None = None,
    ) -> None:
        self.localizer, self._settings = localizer, settings
        self.estimator, self.lock = Estimator(settings), lock or nullcontext()
        self._recent: list[_Seen] = []
        self._stamps: dict[str, int] = {}
        self._hint: Pose | None = None
        self._hint_stamp: int | None = None
        self._knew_the_way = False
        self._epoch = self._located_in = 0

    @property
    def is_current(self) -> bool:
        """Whether there has been no reset since work on the last frame began."""
        return self._located_in == self._epoch

    def reset(self, hint: Pose | None = None) -> None:
        """Drop all that is known. A hint, map_from_base, helps to choose between look-alikes."""
        with self.lock:
            self.estimator.reset()
            self._recent, self._hint, self._hint_stamp = [], hint, None
            self._epoch += 1

    def suggest(self, hint: Pose) -> None:
        """A hint that the estimate bears out changes nothing; one that it contradicts starts afresh."""
        with self.lock:
            known = self._recent and self._knew_the_way
            if not (
                known
                and np.all(
                    np.less(
                        hint.distance_to(self._recent[-1].map_from_base),
                        (HINT_METRES, HINT_DEGREES),
                    )
                )
            ):
                self.reset(hint)

    def locate(self, frame: Frame) -> Result:
        with self.lock:
            if frame.stamp < self._stamps.get(frame.camera_name, frame.stamp):
                self.reset()  # the bag has looped, or the clock was set back
                self._stamps.clear()
            self._stamps[frame.camera_name] = frame.stamp
            expected, self._located_in = self._expectation(frame), self._epoch
            self._knew_the_way = expected is not None
        result = (
            self.localizer.cold(frame)
            if self._settings.cold
            else self.localizer.locate(frame, expected)
        )
        if isinstance(result, Fix) and self._settings.planar:
            result = _on_the_floor(result, frame)
        if isinstance(result, Refusal):
            return result
        map_from_base, covariance = result.of_base(frame.base_from_camera)
        if self._settings.planar:  # or the filter would leak x, y and heading into the rest
            covariance = covariance * (_IN_THE_PLANE[:, None] == _IN_THE_PLANE)
        measured = Belief(frame.stamp, map_from_base, covariance, frame.odom_from_base)
        with self.lock:
            if self._settings.cold and self.is_current:
                self.estimator.replace(measured)
                return result
            if self.is_current and self.estimator.offer(measured, unaided=result.unaided):
                self._recent, self._hint = (
                    [*self._recent[-1:], _Seen(frame.stamp, map_from_base)],
                    None,
                )
                return result
        self.localizer.forget(frame.camera_name)
        return Refusal(Reason.UNCONFIRMED, result.evidence)

    def _expectation(self, frame: Frame) -> Prior | None:
        if self._hint:
            self._hint_stamp = self._hint_stamp or frame.stamp
            if frame.stamp - self._hint_stamp <= HINT_LIFE:
                return self._hinted(self._hint @ frame.base_from_camera)
        belief = self.estimator.belief(frame.stamp, frame.odom_from_base)
        if belief is None:
            return None
        pose = belief.map_from_base
        if frame.odom_from_base is None and len(self._recent) == 2:
            before, last = self._recent
            pose, step, ahead = (
                last.map_from_base,
                last.stamp - before.stamp,
                frame.stamp - last.stamp,
            )
            if 0 < step <= MAX_EXTRAPOLATION and ahead <= min(MAX_EXTRAPOLATION, 3 * step):
                pose = pose.moved(before.map_from_base.step_to(pose) * (ahead / step))
        metres, degrees = largest_sigmas(belief.covariance)
        return Prior.within(
            pose @ frame.base_from_camera,
            min(0.2 + 3 * metres, MAX_EXPECTED_METRES),
            min(5 + 3 * degrees, MAX_EXPECTED_DEGREES),
        )

    @staticmethod
    def _hinted(pose: Pose) -> Prior:
        return Prior.within(pose, HINT_METRES, HINT_DEGREES)


def _on_the_floor(fix: Fix, frame: Frame) -> Result:
    """Keep x, y and heading; take height, roll and pitch from odometry, or as zero."""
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
        return Refusal(Reason.OFF_THE_FLOOR, fix.evidence)
    return replace(fix, map_from_camera=level @ frame.base_from_camera)
