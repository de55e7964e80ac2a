"""Keeps one camera's track alive: flow on every frame, and its landmarks found afresh now and then."""

from __future__ import annotations

from collections.abc import Iterator

from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization.relocalizer import Effort, Relocalizer
from ros_vloc.relocalization.result import Fix, Reason, Refusal, Result
from ros_vloc.relocalization.scoring import Prior
from ros_vloc.tracking.flow import Track, follow

#: After a failed refresh, flow goes on alone for this many frames before the next try.
REFRESH_PAUSE = 2
#: With frames this close, a refresh is spread over the gaps between three, so that none waits for it.
FAST_STEP = SECOND // 20


class Tracker:
    def __init__(self, relocalizer: Relocalizer, frame: Frame, fix: Fix) -> None:
        self._relocalizer, self._pause = relocalizer, 0
        self._track: Track | None = Track.start(frame, fix)
        self._refresh: Iterator[None] | None = None
        self._owed = False

    def advance(self, frame: Frame, expected: Pose) -> Result | None:
        """The next frame's result; None if the track is lost."""
        self.catch_up()
        last, self._track = self._track, None
        if last is None or not last.continues_into(frame):
            return None
        with self._relocalizer.stopwatch("tracking"):
            followed = follow(self._relocalizer, last, frame, expected)
        if followed is None:
            return None
        (self._track, fix), self._pause = followed, max(0, self._pause - 1)
        track, self._owed = followed[0], True
        if self._pause or not (track.is_thin or track.is_old):
            return fix
        near = Prior.within(track.pose, metres=fix.scene_distance / 10, degrees=5)
        if not track.is_thin and frame.stamp - last.frame.stamp <= FAST_STEP:
            self._refresh = self._refresh or self._refreshing(frame, near)
            return fix
        self._refresh, found = None, self._relocalizer.locate(frame, [near], Effort.COARSE)
        self._take(frame, found)
        return found if isinstance(found, Fix) or found.reason is Reason.SCENE_CHANGED else fix

    def catch_up(self) -> None:
        """Do the step of a refresh that is due before the next frame."""
        if self._owed and self._refresh and self._track and next(self._refresh, True):
            self._refresh = None
        self._owed = False

    def _refreshing(self, frame: Frame, near: Prior) -> Iterator[None]:
        found = yield from self._relocalizer.steps(frame, [near], Effort.COARSE)
        self._take(frame, found)

    def _take(self, frame: Frame, found: Result) -> None:
        """Go on from what a refresh found in a frame, which may be a little behind the track's."""
        now, fresh = self._track, None
        assert now
        if isinstance(found, Fix):
            fresh = Track.start(frame, found)
        if fresh and now.frame is not frame:
            with self._relocalizer.stopwatch("tracking"):
                followed = follow(self._relocalizer, fresh, now.frame, now.pose)
            fresh = followed[0] if followed else None
        changed = isinstance(found, Refusal) and found.reason is Reason.SCENE_CHANGED
        self._track, self._pause = (
            None if changed else fresh or now,
            0 if fresh else REFRESH_PAUSE + 1,
        )
