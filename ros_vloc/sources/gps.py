"""Satellite fixes, from NavSatFix messages and from photos' EXIF."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image

from ros_vloc.geometry.transforms import TransformError
from ros_vloc.sources.messages import frame_name, stamp_of
from ros_vloc.sources.sensors import SensorBag

_GPS_TAGS = 0x8825
_NORTH, _LATITUDE, _EAST, _LONGITUDE, _BELOW_SEA, _ALTITUDE, _VALIDITY = 1, 2, 3, 4, 5, 6, 9


@dataclass(frozen=True)
class GpsFix:
    stamp: int
    #: Degrees of latitude and longitude, and metres of height.
    place: tuple[float, float, float]
    #: Metres along each level axis, and in height; 0 where the receiver does not say.
    sigmas: tuple[float, float] = (0.0, 0.0)
    #: Where the antenna is in the camera's optical frame.
    antenna: np.ndarray = field(default_factory=lambda: np.zeros(3))

    @property
    def is_usable(self) -> bool:
        """Receivers with no fix give NaN, or zeros."""
        latitude, longitude, height = self.place
        on_earth = abs(latitude) <= 90 and abs(longitude) <= 360 and abs(height) < 1e5
        return on_earth and (latitude, longitude) != (0, 0)


def fixes_in_bag(bag: SensorBag, topic: str) -> Iterator[GpsFix]:
    for message, synchroniser in bag.readings(topic):
        stamp, antenna = stamp_of(message), np.zeros(3)
        with suppress(TransformError):
            optical, frame = synchroniser.cameras[0].optical_frame, message.header.frame_id
            antenna = synchroniser.tree.lookup(optical, frame_name(frame), stamp).translation
        variances = np.nan_to_num(message.position_covariance, posinf=0)[[0, 4, 8]]
        east, north, up = np.maximum(variances, 0) * (message.position_covariance_type > 0)
        place = message.latitude, message.longitude, message.altitude
        fix = GpsFix(stamp, place, (math.sqrt((east + north) / 2), math.sqrt(up)), antenna)
        if message.status.status >= 0 and fix.is_usable:
            yield fix


def fix_in_photo(path: Path, stamp: int) -> GpsFix | None:
    """None unless it is readable, and has a latitude, a longitude and a height."""
    try:
        with Image.open(path) as photo:
            tags = photo.getexif().get_ifd(_GPS_TAGS)
        latitude, longitude = (
            {positive: 1, negative: -1}[tags[side].strip("\0 ").upper()]
            * float(np.array(tags[angle], float) @ (1, 1 / 60, 1 / 3600))
            for angle, side, positive, negative in (
                (_LATITUDE, _NORTH, "N", "S"),
                (_LONGITUDE, _EAST, "E", "W"),
            )
        )
        height = float(tags[_ALTITUDE]) * (-1 if tags.get(_BELOW_SEA) in (1, b"\1") else 1)
    except (OSError, SyntaxError, KeyError, TypeError, ValueError, AttributeError):
        return None
    fix = GpsFix(stamp, (latitude, longitude, height))
    return fix if fix.is_usable and tags.get(_VALIDITY) != "V" else None
