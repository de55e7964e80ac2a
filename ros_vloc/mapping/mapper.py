"""Frames in, a map out. The node and the command line both drive this."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from dataclasses import replace

import cv2
import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.features.method import Method
from ros_vloc.features.views import full_scale, observe
from ros_vloc.geometry.frame import Frame
from ros_vloc.mapping.keyframes import KeyframePicker, Verdict, preview
from ros_vloc.mapping.reconstruction import reconstruct
from ros_vloc.progress import Progress, silent
from ros_vloc.settings import MappingSettings
from ros_vloc.store.reader import MapFile
from ros_vloc.store.records import Keyframe
from ros_vloc.store.writer import MapWriter

log = logging.getLogger(__name__)

MIN_KEYPOINTS = 30
MAX_DEPTH = 30.0
#: Depths round a keypoint that differ by more than this share are on both sides of an edge.
MAX_DEPTH_SPREAD = 0.05


class Mapper:
    """Adds keyframes to a draft that has been started."""

    def __init__(self, writer: MapWriter, method: Method, settings: MappingSettings, recording: str) -> None:
        self._writer, self._method, self._settings = writer, method, settings
        self._recording = recording
        self._pickers: defaultdict[str, KeyframePicker] = defaultdict(KeyframePicker)
        self.verdicts: Counter[Verdict] = Counter()
        self._depth_fault = ""

    def add(self, frame: Frame) -> Verdict:
        """Commit the frame as a keyframe, or say why not."""
        verdict = self._add(frame)
        self.verdicts[verdict] += 1
        return verdict

    def _add(self, frame: Frame) -> Verdict:
        picker, pose = self._pickers[frame.camera_name], frame.map_from_camera
        if pose is None:
            return Verdict.NO_POSE
        if (verdict := picker.judge(frame, pose)) is not Verdict.KEYFRAME:
            return verdict
        sighting = observe(frame, full_scale(frame.camera), self._method)
        if len(sighting) < MIN_KEYPOINTS:
            return Verdict.FEATURELESS
        thumbnail = b""
        if self._settings.thumbnails:
            thumbnail = cv2.imencode(".jpg", preview(frame.image), [cv2.IMWRITE_JPEG_QUALITY, 50])[1].tobytes()
        self._writer.add(
            Keyframe(
                self._recording,
                frame.camera_name,
                frame.stamp,
                frame.camera.resized(*sighting.features.size),
                pose,
                sighting.features,
                self._depths(frame, sighting.pixels),
                thumbnail,
            )
        )
        picker.took(frame, pose)
        return verdict

    def _depths(self, frame: Frame, pixels: np.ndarray) -> np.ndarray:
        try:
            if frame.read_depth and self._settings.depth:
                return sample_depths(frame.read_depth(), pixels, frame.camera.size)
        except VlocError as error:
            if not self._depth_fault:
                log.warning("mapping a frame without its depth: %s", error)
            self._depth_fault = str(error)
        return np.zeros(len(pixels))


def sample_depths(depth: np.ndarray, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The depth at each pixel of an image of `size`; 0 where it is missing or straddles an edge."""
    scale = np.divide(depth.shape[::-1], size)
    if abs(scale[0] / scale[1] - 1) > 0.02:
        raise VlocError(f"the {depth.shape[1]}x{depth.shape[0]} depth is not aligned to the image")
    around = np.mgrid[-1:2, -1:2].reshape(2, -1).T
    centres = np.rint((pixels + 0.5) * scale - 0.5).astype(int)
    x, y = np.clip(centres[:, None] + around, 0, np.subtract(depth.shape[::-1], 1)).T
    values = depth[y, x]
    middle = np.median(values, axis=0)
    steady = (np.ptp(values, axis=0) < MAX_DEPTH_SPREAD * middle) & (middle < MAX_DEPTH)
    return np.where(steady, middle, 0.0)


def finish(writer: MapWriter, progress: Progress = silent, frame: str = "") -> None:
    """Turn the writer's draft into a finished map. If that fails, the draft is as it was."""
    with MapFile(writer.draft_path) as draft:
        structure = reconstruct(draft, draft.kind, progress)
        writer.finish(replace(draft.header, frame=frame or draft.header.frame), draft, structure)
