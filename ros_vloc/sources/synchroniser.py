"""Joins each image with its calibration, depth and poses. Live topics and bags both feed it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.geometry.transforms import (
    SAME_INSTANT,
    NotYetError,
    Trajectory,
    TransformError,
    TransformTree,
)
from ros_vloc.settings import FrameSettings
from ros_vloc.sources.camera_input import CameraInput
from ros_vloc.sources.images import decode_depth, decode_image, read_mask
from ros_vloc.sources.messages import frame_name, pose_of, stamp_of
from ros_vloc.sources.optical import NotOpticalError, check_optical
from ros_vloc.sources.source import Faults

#: How long, how many and how large the images that wait for their poses may be. A TF message that
#: DDS lost among large images is sent again only seconds later.
MAX_WAIT = 10 * SECOND
MAX_WAITING = 256
MAX_WAITING_BYTES = 1 << 29
MAX_EXTRAPOLATION = SECOND // 5


@dataclass(frozen=True)
class Arrival:
    camera: CameraInput
    message: Any
    stamp: int


class Synchroniser:
    """Not thread-safe, but the frames it hands out are decoded by whoever calls for them."""

    def __init__(
        self,
        cameras: Sequence[CameraInput],
        frames: FrameSettings,
        wants_poses: bool,
        needs_mount: bool = True,
    ) -> None:
        """Unless `needs_mount`, an image whose mount is wrong is given without it or odometry."""
        self._needs_mount = needs_mount
        self.cameras, self.frames, self._wants_poses = cameras, frames, wants_poses
        self.tree = TransformTree((frames.map_frame, frames.odom_frame))
        self.faults = Faults()
        #: Poses of `posed_frame` in `fixed_frame` that take TF's place.
        self.poses: Trajectory | None = None
        self.fixed_frame, self.posed_frame = frames.map_frame, frames.base_frame
        self._waiting: deque[Arrival] = deque()

    def add_tf(self, message: Any, static: bool) -> None:
        for transform in message.transforms:
            self.add_transform(transform, static)

    def add_transform(self, message: Any, static: bool = False) -> None:
        """Take a TransformStamped, or an Odometry message as the transform that it describes."""
        parent, child = frame_name(message.header.frame_id), frame_name(message.child_frame_id)
        try:
            if not static and stamp_of(message) <= 0:
                raise VlocError(f"the transform {parent} -> {child} has no stamp")
            self.tree.add(parent, child, pose_of(message), None if static else stamp_of(message))
        except VlocError as error:
            self.faults.add(error)

    def add_pose(self, message: Any, child: str = "") -> None:
        """Take a pose of `child`, or else of the frame that the message or the settings name."""
        assert self.poses is not None
        try:
            if stamp_of(message) <= 0:
                raise VlocError(f"a pose on {self.poses.name} has no stamp")
            self.poses.add(stamp_of(message), pose_of(message))
        except VlocError as error:
            self.faults.add(error)
        self.fixed_frame = frame_name(message.header.frame_id) or self.fixed_frame
        named = child or frame_name(getattr(message, "child_frame_id", ""))
        self.posed_frame = named or self.posed_frame

    def admit(self, camera: CameraInput, message: Any) -> Arrival | None:
        try:
            return Arrival(camera, message, camera.admit(message))
        except VlocError as error:
            self.faults.add(error)
            return None

    def add_image(self, camera: CameraInput, message: Any) -> None:
        if arrival := self.admit(camera, message):
            self._waiting.append(arrival)

    def ready(self, flush: bool = False) -> Iterator[Callable[[], Frame]]:
        """In order, the images that have all they need or have waited long enough."""
        while self._waiting:
            patient = not (
                flush
                or abs(self._waiting[-1].stamp - self._waiting[0].stamp) > MAX_WAIT
                or len(self._waiting) > MAX_WAITING
                or len(self._waiting) * len(self._waiting[0].message.data) > MAX_WAITING_BYTES
            )
            try:
                decode = self.assemble(self._waiting[0], patient)
            except VlocError as error:
                if patient and isinstance(error, NotYetError):
                    return
                self.faults.add(error)
                decode = None
            self._waiting.popleft()
            if decode:
                yield decode

    def assemble(self, arrival: Arrival, patient: bool) -> Callable[[], Frame]:
        """Look up what belongs to an image. If patient, raise NotYetError for what may yet come."""
        source, stamp = arrival.camera, arrival.stamp
        camera = source.camera()
        map_from_camera = odom_from_base = None
        base_from_camera = Pose()
        if self.tree.connects(self.frames.base_frame, source.optical_frame):
            try:
                base_from_camera = self._mount(self.frames.base_frame, source, stamp, patient)
                odom_from_base = self.odometry(stamp, patient)
            except NotOpticalError as error:
                if self._needs_mount:
                    raise
                if not self._wants_poses:  # or else it is counted below
                    self.faults.add(error)
        if self._wants_poses:
            map_from_camera = self._optional(
                partial(self._given_pose, source, stamp, patient), patient
            )
        depth = self._optional(partial(source.depth_for, arrival.message, patient), patient)
        return lambda: Frame(
            decode_image(arrival.message),
            camera,
            stamp,
            map_from_camera,
            partial(decode_depth, depth) if depth else None,
            source.topic,
            read_mask(source.settings.mask, camera.size),
            base_from_camera,
            odom_from_base,
        )

    def awaits_mount(self, camera: CameraInput, stamp: int) -> bool:
        """Whether a joint between the base and the camera has yet to report for that instant."""
        base, optical = self.frames.base_frame, camera.optical_frame
        return (
            self.tree.connects(base, optical)
            and 0 < self.tree.newest(base, optical) < stamp - SAME_INSTANT
        )

    def check_mount(self, camera: CameraInput) -> None:
        """Raise if the images' frame is not an optical one, unless the user vouches for it."""
        if not camera.settings.optical_frame:
            with suppress(TransformError):  # which the lookup of the mount reports
                check_optical(self.tree, self.frames.base_frame, camera.optical_frame)

    def odometry(self, stamp: int, patient: bool = False) -> Pose | None:
        """odom_from_base, if the robot has odometry and it covers that instant."""
        odom, base = self.frames.odom_frame, self.frames.base_frame
        if not self.tree.connects(odom, base):
            return None
        try:
            return self.tree.lookup(odom, base, stamp)
        except NotYetError:
            if patient:
                raise
        except TransformError:
            return None
        # An image can overtake the odometry of its own instant by a sample or two.
        with suppress(TransformError):
            newest, pose = self.tree.latest(odom, base)
            if stamp - newest <= MAX_EXTRAPOLATION:
                step = self.tree.lookup(odom, base, newest - MAX_EXTRAPOLATION).step_to(pose)
                return pose.moved(step * ((stamp - newest) / MAX_EXTRAPOLATION))
        return None

    def _optional(self, find: Callable[[], Any], patient: bool) -> Any:
        try:
            return find()
        except VlocError as error:
            if patient and isinstance(error, NotYetError):
                raise
            self.faults.add(error)
            return None

    def _given_pose(self, source: CameraInput, stamp: int, patient: bool) -> Pose:
        if self.poses is None:
            return self._mount(self.fixed_frame, source, stamp, patient)
        return self.poses.at(stamp) @ self._mount(self.posed_frame, source, stamp, patient)

    def _mount(self, parent: str, source: CameraInput, stamp: int, patient: bool) -> Pose:
        pose = self.tree.lookup(parent, source.optical_frame, stamp, patient)
        if parent != source.optical_frame or parent == self.frames.base_frame:
            self.check_mount(source)
        # A stereo pair may share the left camera's frame, and tell of its baseline in CameraInfo.
        frames = [other.optical_frame for other in self.cameras if other is not source]
        if frames and (baseline := source.calibration().baseline):
            if not any(frames):
                raise NotYetError(
                    f"{source.topic} is one of a stereo pair, and the other is silent"
                )
            if source.optical_frame in frames:
                pose = pose @ Pose(translation=np.array([baseline, 0, 0]))
        return pose
