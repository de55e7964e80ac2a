"""What a camera's pictures say before any is matched: that it has frozen, or that nothing is new."""

from __future__ import annotations

import cv2
import numpy as np

from ros_vloc.features.views import picture_of
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.relocalization.result import Fix, Reason, Refusal, Result
from ros_vloc.tracking.odometry import Reading

#: A live picture changes in most pixels from frame to frame, by noise if by nothing else.
LIVE_SHARE = 0.5
#: A view is the same while no part of a thumbnail changes by this many grey levels.
THUMBNAIL, SAME_LEVELS = (32, 24), 12
#: A view that has been refused for this long is looked at again only at this interval,
PERSISTENCE, RETRY = SECOND, 5 * SECOND
#: or as seldom as keeps that to this share of the time, however slow the computer, up to this one.
RETRY_SHARE, LONGEST_RETRY = 0.03, 120 * SECOND


class Pictures:
    """One camera's."""

    def __init__(self) -> None:
        self._image: np.ndarray | None = None
        #: The odometry when that image first came, and whether it came in a live, tracked stream.
        self._reading: Reading | None = None
        self._live = self._tracked = False
        self.forget_refusal()

    def forget_refusal(self) -> None:
        self._refused: tuple[Refusal, np.ndarray, Reading | None] | None = None
        self._first_refused = self._last_refused = self._retry = 0

    def is_frozen(self, frame: Frame, reading: Reading | None) -> bool:
        """Whether a live stream has stopped dead, with no odometry to say that the robot did too.

        A simulator's pictures repeat as well, but only once they have come to rest.
        """
        last = self._image
        if last is None or last.shape != frame.image.shape:
            changed = 0.0
        elif not (changed := np.count_nonzero(last != frame.image) / last.size):
            unmoved = reading and self._reading and not _has_moved(self._reading, reading)
            return self._live and not unmoved
        self._image, self._reading = frame.image.copy(), reading
        self._live = self._tracked and changed > LIVE_SHARE
        return False

    def standing_refusal(self, frame: Frame, reading: Reading | None) -> Refusal | None:
        """The last refusal, if this frame would only get it again."""
        settled = self._last_refused - self._first_refused >= PERSISTENCE
        due = frame.stamp - self._last_refused >= self._retry
        if self._refused and settled and not due and self._is_unchanged(frame, reading):
            return self._refused[0]
        return None

    def note(self, frame: Frame, reading: Reading | None, result: Result, took: int) -> None:
        """What came of looking at a frame, and how long that took."""
        self._tracked = isinstance(result, Fix)
        if isinstance(result, Fix):
            self.forget_refusal()
            return
        self._live = False
        if self._refused and self._is_unchanged(frame, reading):
            self._refused = (result, *self._refused[1:])
        else:
            self._refused, self._first_refused = (result, _thumbnail(frame), reading), frame.stamp
        self._last_refused = frame.stamp
        self._retry = min(max(round(took / RETRY_SHARE), RETRY), LONGEST_RETRY)

    def _is_unchanged(self, frame: Frame, reading: Reading | None) -> bool:
        assert self._refused
        refusal, thumbnail, then = self._refused
        if refusal.reason is Reason.UNCONFIRMED and then and reading and _has_moved(then, reading):
            return False
        return bool(cv2.absdiff(thumbnail, _thumbnail(frame)).max() < SAME_LEVELS)


def _has_moved(before: Reading, now: Reading) -> bool:
    return bool(np.any(now.travel != before.travel))


def _thumbnail(frame: Frame) -> np.ndarray:
    return picture_of(frame, THUMBNAIL)
