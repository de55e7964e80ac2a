"""A frame's visual fix, by the cheapest means that will do: flow, a look nearby, or the cascade."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
from threadpoolctl import ThreadpoolController

from ros_vloc.features.method import Method, load_method
from ros_vloc.features.steering import Steering
from ros_vloc.features.types import Features
from ros_vloc.features.views import Sighting
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.localization.cascade import MIN_KEYPOINTS, Cascade, load_engines
from ros_vloc.localization.judge import Attempt, Judge
from ros_vloc.localization.matches import match_guided
from ros_vloc.localization.nearby import Expectation, Neighbourhoods
from ros_vloc.localization.refinement import load_refiner
from ros_vloc.localization.result import Reason, Refusal, Result
from ros_vloc.localization.searcher import Searcher
from ros_vloc.localization.tracker import Track, follow
from ros_vloc.settings import MethodSettings
from ros_vloc.stopwatch import Stopwatch
from ros_vloc.store.reader import Map

#: After a failed refresh, flow goes on alone for this many frames before the next try.
REFRESH_PAUSE = 2


class Localizer:
    def __init__(
        self, place: Map, runtime: str | Method = "auto", settings: MethodSettings | None = None
    ) -> None:
        """`runtime` is a runtime's name, or the map's method if that is already loaded."""
        self.map, self.stopwatch = place, Stopwatch()
        self.method = load_method(place.kind.name, runtime) if isinstance(runtime, str) else runtime
        settings = settings or MethodSettings()
        refiner = load_refiner(settings.refinement, place, self.method)
        self._searcher = Searcher(place, settings.retrieval, Steering(self.method), self.stopwatch)
        self._neighbourhoods = Neighbourhoods(place)
        self._judge = Judge(place, self._searcher, self._neighbourhoods, self.stopwatch)
        self.cascade = Cascade(
            place, self.method, self._searcher, self._judge, refiner, self.stopwatch
        )
        self._aligns = settings.refinement == "query-alignment"
        self._threads = ThreadpoolController()
        self._prepared: list[Camera] = []
        self._tracks: dict[str, Track] = {}
        self._pauses: dict[str, int] = {}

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
            return _result(self.cascade.of_sighting(Sighting.of(features, camera), camera))

    def landmarks_found(self, frame: Frame, pose: Pose, keyframes: Sequence[int]) -> np.ndarray:
        """Which of these keyframes' landmarks the frame shows, given its pose."""
        sighting = self.cascade.observe(frame, self.cascade.scales(frame.camera)[1])
        # One keyframe at a time, or duplicates of a landmark would compete for its keypoint.
        found = (
            match_guided(sighting, pose, [self.map.placed(k)], self.map.kind.least_similarity)
            for k in keyframes
        )
        return np.concatenate([matches.landmark_ids for matches in found])

    def locate(self, frame: Frame, expected: Expectation | None) -> Result:
        """Carry on from this camera's last fix if `expected` says where it has got to."""
        with self._one_blas_thread():
            track, followed = self._tracks.pop(frame.camera_name, None), None
            if expected and track and track.continues_into(frame):
                with self.stopwatch("tracking"):
                    followed = follow(self.map, track, frame, expected.map_from_camera)
            if followed:
                return self._refreshed(frame, *followed)
            attempt = self._look_near(frame, expected) if expected else None
            if attempt is None or attempt.objection:
                attempt = self.cascade.locate(frame, attempt.search.upright if attempt else None)
            if attempt and not attempt.objection:
                self._tracks[frame.camera_name] = Track.start(frame, attempt)
            return _result(attempt)

    def forget(self, camera_name: str | None = None) -> None:
        """Drop one camera's track, or all."""
        self._tracks = {
            name: track for name, track in self._tracks.items() if camera_name not in (None, name)
        }

    def _refreshed(self, frame: Frame, track: Track, fix: Result) -> Result:
        name = frame.camera_name
        self._pauses[name] = max(0, self._pauses.get(name, 0) - 1)
        if track.is_stale and not self._pauses[name]:
            attempt = self._look_near(frame, Expectation(track.pose, metres=0.25, degrees=5))
            if attempt and attempt.objection is Reason.SCENE_CHANGED:
                return attempt.result()
            if attempt and not attempt.objection:
                track, fix = Track.start(frame, attempt), attempt.result()
            else:
                self._pauses[name] = REFRESH_PAUSE + 1
        self._tracks[name] = track
        return fix

    def _look_near(self, frame: Frame, expected: Expectation) -> Attempt | None:
        sighting = self.cascade.observe(frame, self.cascade.scales(frame.camera)[0])
        if len(sighting) < MIN_KEYPOINTS:
            return None
        nearby = self._neighbourhoods.around(expected.map_from_camera, frame.camera)
        turn = 0 if self.map.kind.survives_turning else int(np.round(nearby.roll / 45)) * 45 % 360
        return self._judge.attempt_near(
            frame.camera, self._searcher.search(sighting, turn, nearby), expected
        )

    def _one_blas_thread(self) -> AbstractContextManager[object]:
        """The matrices here are small, and BLAS's idle threads would spin on the networks' cores."""
        return self._threads.limit(limits=1, user_api="blas")


def _result(attempt: Attempt | None) -> Result:
    return attempt.result() if attempt else Refusal(Reason.FEATURELESS)
