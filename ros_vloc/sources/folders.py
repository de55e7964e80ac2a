"""Recordings kept as folders of pictures: the TUM RGB-D and EuRoC layouts."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PureWindowsPath

import cv2
import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.geometry.transforms import Trajectory
from ros_vloc.sources.calibration import NoSizeError, matrix_values, read_calibration
from ros_vloc.sources.documents import read_document
from ros_vloc.sources.footage import guessed_camera
from ros_vloc.sources.images import read_grey, read_mask, read_picture
from ros_vloc.sources.pose_lists import read_poses
from ros_vloc.sources.source import DEPTH_TOLERANCE, NoPosesError, Request, Source
from ros_vloc.sources.tables import PICTURE_NAME, read_table

TUM_DEPTH_UNITS = 5000  # to the metre
TUM_CAMERA = "camera"


class FolderSource(Source):
    """Frames from a list of picture files."""

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        self._pictures: list[tuple[int, Path, str]] = []
        self._cameras: dict[str, tuple[Camera, Pose]] = {}
        self._depths: list[tuple[int, Path]] = []

    def __len__(self) -> int:
        return len(self._pictures)

    def _add_camera(
        self, name: str, calibration: Path, base_from_camera: Pose, pictures: list[tuple[int, Path]]
    ) -> None:
        settings = self.request.camera
        # A TUM folder's one camera has no name of its own to be found by in a chain.
        in_chain = name if name != TUM_CAMERA else next(iter(self.request.image_topics), "")
        read = partial(
            read_calibration, Path(settings.calibration or calibration).expanduser(), in_chain
        )
        if self.is_calibrated:
            try:
                lens = read()
            except NoSizeError:
                lens = read(_size_of(pictures[0][1]))
            camera = lens.camera(settings.images == "rectified", settings.cropped)
        else:
            camera = guessed_camera(*_size_of(pictures[0][1]))
        self._cameras[name] = camera, base_from_camera
        self._pictures = sorted(self._pictures + [(stamp, file, name) for stamp, file in pictures])

    def _frames(self) -> Iterator[Frame]:
        settings = self.request.camera
        for recorded, file, name in self._pictures:
            camera, base_from_camera = self._cameras[name]
            stamp = recorded + round(settings.time_offset * SECOND)
            map_from_base = self._pose_at(stamp)
            try:
                yield Frame(
                    read_grey(file),
                    camera,
                    stamp,
                    map_from_base and map_from_base @ base_from_camera,
                    self._depth_reader(recorded),
                    name,
                    read_mask(settings.mask, camera.size),
                    base_from_camera,
                )
            except VlocError as error:
                self.skipped.add(error)

    def _depth_reader(self, stamp: int) -> Callable[[], np.ndarray] | None:
        after = bisect_left(self._depths, stamp, key=lambda entry: entry[0])
        near = [
            (abs(time - stamp), file) for time, file in self._depths[max(0, after - 1) : after + 1]
        ]
        return (
            partial(_read_depth, min(near)[1]) if near and min(near)[0] <= DEPTH_TOLERANCE else None
        )


class TumSource(FolderSource):
    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        self.is_calibrated = bool(request.camera.calibration) or (path / "camera.yaml").exists()
        if not self.is_calibrated and not (request.guesses_lens and request.ignores_poses):
            raise VlocError(
                f"{path} has no camera.yaml; give a calibration file with --calibration"
            )
        self._add_camera(
            TUM_CAMERA, path / "camera.yaml", Pose(), _read_list(path / "rgb.txt", path)
        )
        if request.wants_depth and (path / "depth.txt").exists():
            self._depths = _read_list(path / "depth.txt", path)
        if request.wants_poses:
            self._trajectory = _read_poses(request, path / "groundtruth.txt")


class EurocSource(FolderSource):
    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        for name in request.image_topics or ("cam0",):
            folder = path / name
            pictures = _read_list(folder / "data.csv", folder / "data", nanoseconds=True)
            self._add_camera(name, folder / "sensor.yaml", _body_from_sensor(folder), pictures)
        if request.wants_poses:
            truth = path / "state_groundtruth_estimate0" / "data.csv"
            self._trajectory = _read_poses(request, truth, nanoseconds=True)


def _size_of(picture: Path) -> tuple[int, int]:
    height, width = read_grey(picture).shape
    return width, height


def _read_poses(request: Request, usual: Path, nanoseconds: bool = False) -> Trajectory:
    if request.poses:
        return read_poses(Path(request.poses))
    if not usual.exists():
        raise NoPosesError(f"{usual} does not exist; give a trajectory file, or none, with --poses")
    return read_poses(usual, nanoseconds)


def _read_list(file: Path, folder: Path, nanoseconds: bool = False) -> list[tuple[int, Path]]:
    table = read_table(file)
    entries: dict[int, Path] = {}
    for row in table.rows:
        if len(row.cells) < 2:
            raise table.error(row, "expected a time and a file name")
        # The name may come first, have spaces in it, or be followed by other columns.
        ends = (i for i, cell in enumerate(row.cells) if PICTURE_NAME.fullmatch(cell))
        end = next(ends, len(row.cells) - 1)
        time, name = (0, " ".join(row.cells[1 : end + 1])) if end else (1, row.cells[0])
        picture = folder / PureWindowsPath(name).as_posix()
        if entries.setdefault(table.stamp(row, time, int(nanoseconds)), picture) != picture:
            raise table.error(row, "a second picture for one time; were the times rounded?")
    return sorted(entries.items())


def _read_depth(file: Path) -> np.ndarray:
    values = read_picture(file, cv2.IMREAD_ANYDEPTH)
    if values.dtype != np.uint16:
        raise VlocError(f"{file} is not a 16-bit depth image")
    return values * np.float32(1 / TUM_DEPTH_UNITS)


def _body_from_sensor(folder: Path) -> Pose:
    file = folder / "sensor.yaml"
    try:
        matrix = np.reshape(matrix_values(read_document(file)["t_bs"]), (4, 4))
        return Pose.from_matrix(matrix)
    except (KeyError, TypeError, ValueError) as error:
        raise VlocError(f"{file} needs T_BS, a 4x4 rigid transform") from error
