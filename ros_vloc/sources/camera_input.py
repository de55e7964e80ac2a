"""One camera's streams: its calibration, its depth images and the order of its stamps."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ros_vloc.errors import VlocError
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.transforms import CLOCK_RESET, LATE_RUN, NotYetError
from ros_vloc.settings import CameraSettings
from ros_vloc.sources.calibration import NoSizeError, looks_rectified, read_calibration
from ros_vloc.sources.footage import guessed_camera
from ros_vloc.sources.images import decode_image
from ros_vloc.sources.intrinsics import Calibration, calibration_from_info
from ros_vloc.sources.messages import frame_name, header_of, stamp_of
from ros_vloc.sources.source import DEPTH_TOLERANCE

MAX_DEPTHS = 64
DEPTH_SILENCE = SECOND


class CameraInput:
    def __init__(self, topic: str, info_topic: str, settings: CameraSettings) -> None:
        self.topic, self.info_topic, self.settings = topic, info_topic, settings
        automatic = settings.images == "auto"
        self.rectified = looks_rectified(topic) if automatic else settings.images == "rectified"
        self.optical_frame = frame_name(settings.optical_frame)
        self._calibration: Calibration | None = None
        self._read = partial(read_calibration, Path(settings.calibration).expanduser(), topic)
        if settings.calibration:
            with suppress(NoSizeError):  # the first image will show it
                self._calibration = self._read()
        self._info: Any = None
        self._guesses = False
        self._depths: deque[Any] = deque(maxlen=MAX_DEPTHS)
        self._newest = self._previous = self._late = 0

    def guess_lens(self) -> None:
        """Go on with no calibration, for a caller that will estimate it."""
        self._guesses = True

    def add_info(self, message: Any) -> None:
        # Parsing waits for a frame that needs it, as most frames' CameraInfo is never used.
        self._info = message

    def add_depth(self, message: Any) -> None:
        self._depths.append(message)

    def note_frame(self, image: Any) -> None:
        self.optical_frame = frame_name(self.settings.optical_frame or header_of(image).frame_id)

    def admit(self, image: Any) -> int:
        """The image's corrected stamp. Raises if it is zero, repeated or out of order."""
        stamp = stamp_of(image)
        if stamp <= 0:
            raise VlocError(f"an image on {self.topic} has no stamp")
        previous, self._previous = self._previous, stamp
        if stamp == previous:
            raise VlocError(f"an image on {self.topic} repeats the last stamp")
        self._late = self._late + 1 if stamp <= self._newest else 0
        if 0 < self._late < LATE_RUN and stamp > self._newest - CLOCK_RESET:
            raise VlocError(
                f"an image on {self.topic} is stamped {(self._newest - stamp) / SECOND:.3f} s "
                "before an earlier one"
            )
        self._newest, self._late = stamp, 0
        self.note_frame(image)
        if (self.settings.calibration or self._guesses) and not self._calibration:
            height, width = decode_image(image).shape
            self._calibration = (
                Calibration(guessed_camera(width, height))
                if self._guesses
                else self._read((width, height))
            )
        return self.corrected_stamp(image)

    def corrected_stamp(self, image: Any) -> int:
        return stamp_of(image) + round(self.settings.time_offset * SECOND)

    def calibration(self) -> Calibration:
        if self._calibration:
            return self._calibration
        if self.settings.calibration:
            raise NotYetError(f"no image has come on {self.topic} to show the calibration's size")
        if self._info is None:
            raise NotYetError(f"no CameraInfo has come on {self.info_topic}")
        return calibration_from_info(self._info)

    def camera(self) -> Camera:
        return self.calibration().camera(self.rectified, self.settings.cropped)

    def depth_for(self, image: Any, patient: bool) -> Any:
        """The depth message taken with this image, or None."""
        if not self._depths:
            return None
        stamp = stamp_of(image)
        if patient and stamp - DEPTH_SILENCE < stamp_of(self._depths[-1]) < stamp:
            raise NotYetError("the image's depth has not come yet")
        nearest = min(self._depths, key=lambda depth: abs(stamp_of(depth) - stamp))
        if abs(stamp_of(nearest) - stamp) > DEPTH_TOLERANCE:
            return None
        if frame_name(nearest.header.frame_id) not in ("", frame_name(image.header.frame_id)):
            raise VlocError(
                f"depth is in {nearest.header.frame_id}, not aligned to the image's "
                f"{image.header.frame_id}, and is left out"
            )
        return nearest
