"""What videos and photos share: pictures that come with no poses, and often with no calibration."""

from __future__ import annotations

from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.sources.calibration import read_calibration
from ros_vloc.sources.images import read_mask
from ros_vloc.sources.pose_lists import read_poses
from ros_vloc.sources.source import NoPosesError, Request, Source

#: A phone's main camera, in lengths of the picture's longer side.
USUAL_FOCAL = 0.85


@lru_cache(maxsize=32)
def guessed_camera(width: int, height: int, focal: float = 0.0) -> Camera:
    """Where estimating a lens starts from."""
    focal = focal or USUAL_FOCAL * max(width, height)
    return Camera(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)


class Footage(Source):
    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        if request.wants_poses and not request.poses:
            raise NoPosesError(f"{path} has no poses; give a trajectory file with --poses")
        self._trajectory = read_poses(Path(request.poses)) if request.wants_poses else None
        file = Path(request.camera.calibration or path / "camera.yaml").expanduser()
        self.is_calibrated = bool(request.camera.calibration) or file.exists()
        if not self.is_calibrated and not request.guesses_lens:
            raise VlocError(f"{path} has no calibration; give a file with --calibration")
        self._calibration_at = cache(partial(read_calibration, file, ""))

    def _corrected(self, stamp: int) -> int:
        return stamp + round(self.request.camera.time_offset * SECOND)

    def _frame(self, picture: np.ndarray, stamp: int, name: str, focal: float = 0.0) -> Frame:
        """`name` tells lenses apart, and `focal` is what the file says of this one."""
        settings, size = self.request.camera, (picture.shape[1], picture.shape[0])
        if self.is_calibrated:
            rectified = settings.images == "rectified"
            name, camera = "camera", self._calibration_at(size).camera(rectified, settings.cropped)
        else:
            camera = guessed_camera(*size, focal)
        return Frame(
            np.ascontiguousarray(picture),
            camera,
            stamp,
            self._pose_at(stamp),
            camera_name=name,
            mask=read_mask(settings.mask, camera.size),
        )
