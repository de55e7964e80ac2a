"""A frame's visual fix, by the cheapest means that will do: flow, or else the relocaliser."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
from threadpoolctl import ThreadpoolController

from ros_vloc.expect import expect
from ros_vloc.features.method import Method
from ros_vloc.features.types import Features
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization.guided import match_guided
from ros_vloc.relocalization.hooks import Hooks
from ros_vloc.relocalization.relocalizer import Effort, Relocalizer
from ros_vloc.relocalization.result import Fix, Result
from ros_vloc.relocalization.scoring import Prior
from ros_vloc.store.reader import Map
from ros_vloc.tracking.flow import MAX_STEP
from ros_vloc.tracking.tracker import FAST_STEP, Tracker


class Follower:
    def __init__(self, map_: Map, method: Method, hooks: Hooks | None = None) -> None:
        self.map, self.method = map_, method
        self.relocalizer = Relocalizer(map_, method, hooks)
        self.stopwatch = self.relocalizer.stopwatch
        self._threads = ThreadpoolController()
        self._trackers: dict[str, Tracker] = {}
        #: By camera, the stamps of its last frame and of its last fix.
        self._seen: dict[str, int] = {}
        self._fixed: dict[str, int] = {}

    def prepare(self, camera: Camera) -> None:
        """Load the engines for a camera now, and not in the middle of a run."""
        self.relocalizer.prepare(camera)
        self.method.prepare_matcher()

    def cold(self, frame: Frame) -> Result:
        """From this frame alone. It neither uses nor leaves any memory."""
        expect("frame", frame, Frame)
        with self._one_blas_thread():
            return self.relocalizer.locate(frame)

    def of_features(self, features: Features, camera: Camera) -> Result:
        """As `cold`, for a stored keyframe."""
        with self._one_blas_thread():
            return self.relocalizer.of_features(features, camera)

    def landmarks_found(self, frame: Frame, pose: Pose, keyframes: Sequence[int]) -> np.ndarray:
        """Which of these keyframes' landmarks the frame shows, given its pose."""
        passes, least = self.relocalizer.passes, self.map.kind.least_similarity
        query = passes.extract(frame, passes.fine_scale(frame.camera), 0, False)
        # One keyframe at a time, or duplicates of a landmark would compete for its keypoint.
        found = (match_guided(query, pose, [self.map.keyframe(k)], least) for k in keyframes)
        return np.concatenate([guided.matches.landmark_ids for guided in found])

    def locate(self, frame: Frame, expected: Prior | None, leads: Sequence[Prior] = ()) -> Result:
        """Carry on from this camera's last fix if `expected` says where it has got to.

        `leads` are other places to look.
        """
        expect("frame", frame, Frame)
        name = frame.camera_name
        with self._one_blas_thread():
            tracker = self._trackers.get(name)
            result = (
                tracker.advance(frame, expected.map_from_camera) if expected and tracker else None
            )
            if result is None:
                self.forget(name)
                priors = [expected, *leads] if expected else leads
                effort = Effort.HURRIED if expected and self._is_rushed(frame) else Effort.FULL
                result = self.relocalizer.locate(frame, priors, effort)
                if isinstance(result, Fix):
                    self._trackers[name] = Tracker(self.relocalizer, frame, result)
        self._seen[name] = frame.stamp
        if isinstance(result, Fix):
            self._fixed[name] = frame.stamp
        return result

    def catch_up(self) -> None:
        """Work that the next `locate` would begin with. Call it once a result has been sent on."""
        with self._one_blas_thread():
            for tracker in self._trackers.values():
                tracker.catch_up()

    def forget(self, camera_name: str) -> None:
        self._trackers.pop(camera_name, None)

    def _is_rushed(self, frame: Frame) -> bool:
        """Whether frames come at camera rate, and one has only just had a fix."""
        gap, blind = (
            frame.stamp - stamps.get(frame.camera_name, -math.inf)
            for stamps in (self._seen, self._fixed)
        )
        return 0 < gap <= FAST_STEP and blind <= MAX_STEP

    def _one_blas_thread(self) -> AbstractContextManager[object]:
        """The matrices here are small, and BLAS's idle threads would spin on the networks' cores."""
        return self._threads.limit(limits=1, user_api="blas")
