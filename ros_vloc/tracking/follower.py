"""A frame's visual fix, by the cheapest means that will do: flow, a look nearby, or the cascade."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
from threadpoolctl import ThreadpoolController

from ros_vloc.features.method import Method
from ros_vloc.features.steering import Steering
from ros_vloc.features.types import Features
from ros_vloc.features.views import QueryFeatures
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization.cascade import Cascade, load_engines
from ros_vloc.relocalization.hooks import Hooks
from ros_vloc.relocalization.judge import Attempt, Judge
from ros_vloc.relocalization.matches import match_guided
from ros_vloc.relocalization.nearby import Expectation, Neighbourhoods
from ros_vloc.relocalization.result import Reason, Refusal, Result
from ros_vloc.relocalization.searcher import Searcher
from ros_vloc.stopwatch import Stopwatch
from ros_vloc.store.reader import Map
from ros_vloc.tracking.tracker import NearLook, Tracker


class Follower:
    def __init__(self, map_: Map, method: Method, hooks: Hooks | None = None) -> None:
        self.map, self.method, self.stopwatch = map_, method, Stopwatch()
        hooks = hooks or Hooks()
        refiner = hooks.refining
        searcher = Searcher(map_, hooks.ranking, Steering(self.method), self.stopwatch)
        neighbourhoods = Neighbourhoods(map_)
        judge = Judge(map_, searcher, neighbourhoods, self.stopwatch)
        self.cascade = Cascade(map_, self.method, searcher, judge, refiner, self.stopwatch)
        self._look_near = NearLook(
            map_, self.cascade, searcher, neighbourhoods, judge, self.stopwatch
        )
        self._aligns = hasattr(refiner, "method")
        self._threads = ThreadpoolController()
        self._prepared: list[Camera] = []
        self._trackers: dict[str, Tracker] = {}

    def prepare(self, camera: Camera) -> None:
        """Load the engines for a camera now, and not in the middle of a run."""
        if camera not in self._prepared:
            load_engines(self.method, camera, self.cascade.scales(camera), self._aligns)
            self._prepared = [*self._prepared[-15:], camera]

    def cold(self, frame: Frame) -> Result:
        """From this frame alone. It neither uses nor leaves any memory."""
        with self._one_blas_thread():
            return _result(self.cascade.locate(frame))

    def of_features(self, features: Features, camera: Camera) -> Result:
        """As `cold`, for a stored keyframe."""
        with self._one_blas_thread():
            return _result(self.cascade.of_sighting(QueryFeatures.of(features, camera), camera))

    def landmarks_found(self, frame: Frame, pose: Pose, keyframes: Sequence[int]) -> np.ndarray:
        """Which of these keyframes' landmarks the frame shows, given its pose."""
        query = self.cascade.observe(frame, self.cascade.scales(frame.camera)[1])
        # One keyframe at a time, or duplicates of a landmark would compete for its keypoint.
        found = (
            match_guided(query, pose, [self.map.keyframe(k)], self.map.kind.least_similarity)
            for k in keyframes
        )
        return np.concatenate([matches.landmark_ids for matches in found])

    def locate(self, frame: Frame, expected: Expectation | None) -> Result:
        """Carry on from this camera's last fix if `expected` says where it has got to."""
        with self._one_blas_thread():
            tracker = self._trackers.get(frame.camera_name)
            if expected and tracker and (result := tracker.advance(frame, expected)):
                return result
            self.forget(frame.camera_name)
            attempt = self._look_near(frame, expected) if expected else None
            if attempt is None or attempt.objection:
                attempt = self.cascade.locate(frame, attempt.search.unsteered if attempt else None)
            if attempt and not attempt.objection:
                self._trackers[frame.camera_name] = Tracker(self._look_near, frame, attempt)
            return _result(attempt)

    def catch_up(self) -> None:
        """Work that the next `locate` would begin with. Call it once a result has been sent on."""
        with self._one_blas_thread():
            for tracker in self._trackers.values():
                tracker.catch_up()

    def forget(self, camera_name: str) -> None:
        self._trackers.pop(camera_name, None)

    def _one_blas_thread(self) -> AbstractContextManager[object]:
        """The matrices here are small, and BLAS's idle threads would spin on the networks' cores."""
        return self._threads.limit(limits=1, user_api="blas")


def _result(attempt: Attempt | None) -> Result:
    return attempt.result() if attempt else Refusal(Reason.FEATURELESS)
