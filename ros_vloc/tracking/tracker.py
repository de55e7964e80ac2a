"""Keeps one camera's track alive: flow on every frame, and its landmarks found afresh now and then."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.relocalization.cascade import MIN_KEYPOINTS, Cascade
from ros_vloc.relocalization.judge import Attempt, Judge
from ros_vloc.relocalization.nearby import Expectation, Neighbourhoods
from ros_vloc.relocalization.result import Reason, Result
from ros_vloc.relocalization.searcher import Searcher
from ros_vloc.stopwatch import Stopwatch
from ros_vloc.store.reader import Map
from ros_vloc.tracking.flow import Track, follow

#: After a failed refresh, flow goes on alone for this many frames before the next try.
REFRESH_PAUSE = 2
#: With frames this close, a refresh is spread over the gaps between three, so that none waits for it.
FAST_STEP = SECOND // 20


@dataclass(frozen=True)
class NearLook:
    """A fix of a frame whose place is roughly known, in three steps."""

    map_: Map
    cascade: Cascade
    searcher: Searcher
    neighbourhoods: Neighbourhoods
    judge: Judge
    stopwatch: Stopwatch

    def __call__(self, frame: Frame, expected: Expectation) -> Attempt | None:
        *_, attempt = self.steps(frame, expected)
        return attempt

    def steps(self, frame: Frame, expected: Expectation) -> Iterator[Attempt | None]:
        """None after each step but the last."""
        nearby = self.neighbourhoods.around(expected.map_from_camera, frame.camera)
        turn = 0 if self.map_.kind.survives_turning else int(np.round(nearby.roll / 45)) * 45 % 360
        query = self.cascade.observe(frame, self.cascade.scales(frame.camera)[0], turn)
        yield None
        if len(query) < MIN_KEYPOINTS:
            return
        search = self.searcher.search(query, turn, nearby)
        with self.stopwatch("matching and solving"):
            best = search.best(near=expected)
        yield None
        yield self.judge.attempt_near(frame.camera, search, best, expected)


class Tracker:
    def __init__(self, look: NearLook, frame: Frame, attempt: Attempt) -> None:
        self._look, self._pause = look, 0
        self._track: Track | None = Track.start(frame, attempt)
        self._refresh: Iterator[None] | None = None
        self._owed = False

    def advance(self, frame: Frame, expected: Expectation) -> Result | None:
        """The next frame's result; None if the track is lost."""
        self.catch_up()
        last, self._track = self._track, None
        if last is None or not last.continues_into(frame):
            return None
        with self._look.stopwatch("tracking"):
            followed = follow(self._look.map_, last, frame, expected.map_from_camera)
        if followed is None:
            return None
        (self._track, fix), self._pause = followed, max(0, self._pause - 1)
        track, self._owed = followed[0], True
        if self._pause or not (track.is_thin or track.is_old):
            return fix
        near = Expectation(track.pose, metres=0.25, degrees=5)
        if not track.is_thin and frame.stamp - last.frame.stamp <= FAST_STEP:
            self._refresh = self._refresh or self._refreshing(frame, near)
            return fix
        self._refresh, attempt = None, self._look(frame, near)
        self._take(frame, attempt)
        return (
            attempt.result()
            if attempt and attempt.objection in (None, Reason.SCENE_CHANGED)
            else fix
        )

    def catch_up(self) -> None:
        """Do the step of a refresh that is due before the next frame."""
        if self._owed and self._refresh and self._track and next(self._refresh, True):
            self._refresh = None
        self._owed = False

    def _refreshing(self, frame: Frame, near: Expectation) -> Iterator[None]:
        attempt = None
        for attempt in self._look.steps(frame, near):
            if attempt is None:
                yield None
        self._take(frame, attempt)

    def _take(self, frame: Frame, attempt: Attempt | None) -> None:
        """Go on from what a refresh found in a frame, which may be a little behind the track's."""
        now, fresh = self._track, None
        assert now
        if attempt and not attempt.objection:
            fresh = Track.start(frame, attempt)
        if fresh and now.frame is not frame:
            with self._look.stopwatch("tracking"):
                followed = follow(self._look.map_, fresh, now.frame, now.pose)
            fresh = followed[0] if followed else None
        changed = attempt and attempt.objection is Reason.SCENE_CHANGED
        self._track, self._pause = (
            None if changed else fresh or now,
            0 if fresh else REFRESH_PAUSE + 1,
        )
