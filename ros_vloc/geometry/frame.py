"""One picture, with all that is known of where it was taken."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.expect import expect
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.pose import Pose

SECOND = 10**9


@dataclass(frozen=True, eq=False)
class Frame:
    #: 8-bit grey, of the camera's size.
    image: np.ndarray
    camera: Camera
    #: Nanoseconds, at capture.
    stamp: int = 0
    #: The optical frame's pose according to the recording. Localising never reads it.
    map_from_camera: Pose | None = None
    #: Decodes the aligned depth image, in metres with 0 for unknown. Only keyframes need it.
    read_depth: Callable[[], np.ndarray] | None = None
    #: Which of the robot's cameras took it.
    camera_name: str = "camera"
    #: 8-bit, of the image's size: zero where the robot sees itself.
    mask: np.ndarray | None = None
    base_from_camera: Pose = field(default_factory=Pose)
    odom_from_base: Pose | None = None

    def __post_init__(self) -> None:
        expect("image", self.image, np.ndarray)
        expect("camera", self.camera, Camera)
        expect("stamp, in nanoseconds,", self.stamp, int, np.integer)
        if self.mask is not None:
            expect("mask", self.mask, np.ndarray)
            if self.mask.ndim != 2:
                raise VlocError("a frame's mask must be a 2-D array")
        if self.image.dtype != np.uint8 or self.image.ndim != 2:
            raise VlocError("a frame's image must be 8-bit grey: a 2-D uint8 array")
        for name, picture in (("image", self.image), ("mask", self.mask)):
            if picture is not None and picture.shape[::-1] != self.camera.size:
                raise VlocError(
                    f"the {name} is {picture.shape[1]}x{picture.shape[0]}, but the calibration "
                    f"is for {self.camera.width}x{self.camera.height}"
                )
        for name in ("map_from_camera", "base_from_camera", "odom_from_base"):
            pose = getattr(self, name)
            if pose is not None or name == "base_from_camera":
                expect(name, pose, Pose)
                if not (np.isfinite(pose.rotation).all() and np.isfinite(pose.translation).all()):
                    raise VlocError(f"a frame's {name} must be finite, with no NaN")

    def without_metres(self) -> Frame:
        """For a map with no scale, which depths, mounts and odometry would contradict."""
        return replace(self, read_depth=None, base_from_camera=Pose(), odom_from_base=None)

    @property
    def odom_from_camera(self) -> Pose | None:
        return self.odom_from_base and self.odom_from_base @ self.base_from_camera
