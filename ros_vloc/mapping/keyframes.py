"""Frames to keyframes."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.features.method import Method
from ros_vloc.features.views import QueryFeatures, full_scale, observe
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.mapping.depth import sample_depths
from ros_vloc.mapping.picker import KeyframePicker, Verdict, preview
from ros_vloc.settings import MappingSettings
from ros_vloc.store.records import Keyframe

log = logging.getLogger(__name__)

MIN_KEYPOINTS = 30
_JPEG = [cv2.IMWRITE_JPEG_QUALITY, 50, cv2.IMWRITE_JPEG_OPTIMIZE, 1]


class KeyframeMaker:
    def __init__(
        self, method: Method, settings: MappingSettings, recording: str, needs_poses: bool
    ) -> None:
        self._method, self._settings = method, settings
        self._recording, self._needs_poses = recording, needs_poses
        self._pickers: defaultdict[str, KeyframePicker] = defaultdict(KeyframePicker)
        self._warned_of_depth = False

    def make(self, frame: Frame) -> Keyframe | Verdict:
        """The frame as a keyframe, or why it is not one."""
        picked = self.pick(frame)
        return picked if isinstance(picked, Verdict) else picked()

    def pick(self, frame: Frame) -> Callable[[], Keyframe] | Verdict:
        """As `make`, but what the next frame need not wait for is left to be called."""
        picker, pose = (
            self._pickers[frame.camera_name],
            frame.map_from_camera if self._needs_poses else None,
        )
        if self._needs_poses and pose is None:
            return Verdict.NO_POSE
        if verdict := picker.objection(frame, pose):
            return verdict
        query = observe(frame, full_scale(frame.camera), self._method)
        if len(query) < MIN_KEYPOINTS:
            return Verdict.FEATURELESS
        picker.took(frame.image, pose)
        return partial(self._keyframe, frame, pose, query)

    def _keyframe(self, frame: Frame, pose: Pose | None, query: QueryFeatures) -> Keyframe:
        thumbnail = b""
        if self._settings.thumbnails:
            thumbnail = cv2.imencode(".jpg", preview(frame.image), _JPEG)[1].tobytes()
        return Keyframe(
            self._recording,
            frame.camera_name,
            frame.stamp,
            frame.camera.resized(*query.features.size),
            pose or Pose(),
            query.features,
            self._depths(frame, query.pixels),
            thumbnail,
        )

    def _depths(self, frame: Frame, pixels: np.ndarray) -> np.ndarray:
        try:
            if frame.read_depth and self._settings.depth:
                return sample_depths(frame.read_depth(), pixels, frame.camera.size)
        except VlocError as error:
            if not self._warned_of_depth:
                log.warning("mapping without a frame's depth: %s", error)
            self._warned_of_depth = True
        return np.zeros(len(pixels))
