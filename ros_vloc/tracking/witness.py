"""Odometry's testimony: where the base is, by dead reckoning from now and from seconds ago."""

from __future__ import annotations

import math

import numpy as np

from ros_vloc.geometry.frame import SECOND
from ros_vloc.tracking.measurement import OBJECT_SIZE, Measurement
from ros_vloc.tracking.odometry import HISTORY, Odometer, Reading
from ros_vloc.tracking.reckoning import Reckoning

#: This many reckonings go on with no fix. The oldest gives way once the newest is a second old and has
#: come as far as makes a pose wrong, so a parked robot's testimony never lapses.
UNAIDED, RENEWAL = 4, SECOND


class Witness:
    """A filter that takes every fix follows vision into any slow error. Those that take none do not."""

    def __init__(self, odometer: Odometer, fused: Reckoning) -> None:
        self._odometer, self.fused = odometer, fused
        self._unaided = [fused]
        self._ahead = fused
        #: The metres travelled when an object was last thought to have moved.
        self._object_at = -math.inf
        #: Whether the background has shown that it did.
        self.saw_it_move = False

    @property
    def unaided(self) -> Reckoning:
        """The estimate that has gone longest without a fix."""
        return self._unaided[0]

    def at(self, reading: Reading) -> Reckoning:
        """The estimate at any instant, such as the present while the images lag."""
        start = self._ahead if self._ahead.odometry.stamp <= reading.stamp else self.fused
        self._ahead = start.carried_to(reading, self._odometer)
        return self._ahead

    def advance(self, reading: Reading) -> None:
        if reading.stamp != self.fused.odometry.stamp:
            self.fused = self._ahead = self.fused.carried_to(reading, self._odometer)
            self._unaided = [past.carried_to(reading, self._odometer) for past in self._unaided]

    def keep_up(self) -> None:
        """With no frames to advance it, it must not fall behind what the odometer remembers."""
        start, newest = self.fused.odometry.stamp, self._odometer.newest
        if newest - start > HISTORY // 2:
            for reading in self._odometer.between(start, newest - HISTORY // 3)[-1:]:
                self.advance(reading)

    def bears_out(self, measured: Measurement) -> bool:
        return all(
            measured.agrees_with(past.map_from_base, past.covariance)
            for past in (*self._unaided, self.fused)
        )

    def take(self, measured: Measurement) -> None:
        self.fused = self._ahead = self.fused.fused_with(measured)
        newest = self._unaided[-1]
        if measured.stamp - newest.fixed.stamp >= RENEWAL and np.any(
            newest.coasted[:2] > measured.limits
        ):
            self._unaided = [*self._unaided[1 - UNAIDED :], self.fused]

    def is_near_an_object(self, measured: Measurement) -> bool:
        """Whether one that was thought to have moved could account for this fix."""
        metres = self.fused.map_from_base.distance_to(measured.map_from_base)[0]
        metres += self.fused.odometry.travel[0] - self._object_at
        return bool(metres < OBJECT_SIZE * measured.limits[0])

    def retract(self) -> None:
        """Take back the last seconds' fixes, in which a moving object may have dragged the estimate."""
        self._object_at = self.fused.odometry.travel[0]
        del self._unaided[1:]
        self.fused = self._ahead = self.unaided
