"""Latitude, longitude and height on the WGS 84 ellipsoid, and a map's place among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.pose import Pose

EQUATORIAL_RADIUS, FLATTENING = 6_378_137.0, 1 / 298.257223563
_ECCENTRICITY_SQUARED = FLATTENING * (2 - FLATTENING)


def earth_from_enu(latitude: float, longitude: float, height: float) -> Pose:
    """East, north and up at a place given in degrees and metres, in Earth-centred coordinates."""
    angles = np.radians([latitude, longitude])
    (sin_lat, sin_lon), (cos_lat, cos_lon) = np.sin(angles), np.cos(angles)
    east = np.array([-sin_lon, cos_lon, 0])
    up = np.array([cos_lat * cos_lon, cos_lat * sin_lon, sin_lat])
    radius = _normal_radius(sin_lat)
    position = (radius + height) * up - (0, 0, _ECCENTRICITY_SQUARED * radius * sin_lat)
    return Pose(np.c_[east, np.cross(up, east), up], position)


def geodetic(position: np.ndarray) -> tuple[float, float, float]:
    """The latitude, longitude and height of an Earth-centred position."""
    x, y, z = position
    from_axis, lifted = np.hypot(x, y), z
    for _ in range(6):  # each round gains two digits
        sine = lifted / np.hypot(from_axis, lifted)
        lifted = z + _ECCENTRICITY_SQUARED * _normal_radius(sine) * sine
    latitude, longitude = np.degrees(np.arctan2([lifted, y], [from_axis, x])).tolist()
    return latitude, longitude, float(np.hypot(from_axis, lifted) - _normal_radius(sine))


def _normal_radius(sin_latitude: float) -> float:
    return float(EQUATORIAL_RADIUS / np.sqrt(1 - _ECCENTRICITY_SQUARED * sin_latitude**2))


@dataclass(frozen=True)
class Georeference:
    earth_from_map: Pose
    #: How far the whole map may be from there, in metres: along each level axis, and in height.
    sigmas: tuple[float, float]

    @staticmethod
    def from_values(values: Sequence[float]) -> Georeference:
        try:
            latitude, longitude, height, *quaternion, level, vertical = map(float, values)
            if not np.isfinite(values).all():
                raise ValueError("it is not finite")
            enu_from_map = Pose.from_values([0, 0, 0, *quaternion])
        except (TypeError, ValueError) as error:
            raise VlocError(f"the map's georeference is damaged ({error})") from error
        origin = earth_from_enu(latitude, longitude, height)
        return Georeference(origin @ enu_from_map, (level, vertical))

    def values(self) -> list[float]:
        """The origin's latitude, longitude and height, the quaternion of enu_from_map, the sigmas."""
        origin = geodetic(self.earth_from_map.translation)
        quaternion = (earth_from_enu(*origin).inverse() @ self.earth_from_map).values()[3:]
        numbers = [*np.round(origin[:2], 10), round(origin[2], 4), *quaternion.round(10)]
        return [float(x) + 0.0 for x in (*numbers, *np.round(self.sigmas, 3))]

    def locate(
        self, position: np.ndarray, covariance: np.ndarray
    ) -> tuple[tuple[float, float, float], np.ndarray]:
        """A point of the map on Earth, with its 3x3 covariance along east, north and up there."""
        place = geodetic(self.earth_from_map.apply(position))
        turn = earth_from_enu(*place).rotation.T @ self.earth_from_map.rotation
        level, vertical = self.sigmas
        return place, turn @ covariance @ turn.T + np.diag([level, level, vertical]) ** 2
