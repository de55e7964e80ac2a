"""Every keyframe's geometry in flat arrays. Descriptors stay in the store until they are needed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ros_vloc.geometry.pose import Pose
from ros_vloc.store.records import Keyframe


class Keyframes(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Keyframe: ...
    def __iter__(self) -> Iterator[Keyframe]: ...


@dataclass(frozen=True)
class Poses:
    """map_from_camera for each keyframe."""

    rotations: np.ndarray
    positions: np.ndarray

    @staticmethod
    def of(poses: list[Pose]) -> Poses:
        return Poses(np.array([p.rotation for p in poses]), np.array([p.translation for p in poses]))

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: int) -> Pose:
        return Pose(self.rotations[index], self.positions[index])

    def between(self, first: int, second: int) -> Pose:
        """first_from_second."""
        return self[first].inverse() @ self[second]


class Scene:
    """Keypoints are numbered through all keyframes; `starts` says where each one's begin."""

    def __init__(self, keyframes: Keyframes) -> None:
        self.keyframes = keyframes
        rays, sizes, depths, poses, labels, stamps, anchored, self.cameras = [], [], [], [], [], [], [], []
        for keyframe in keyframes:
            # A ray at the very edge of the lens model may be lost to rounding; no match will fit it.
            rays.append(np.nan_to_num(keyframe.rays, nan=1e3))
            sizes.append(keyframe.camera.pixel_sizes(rays[-1]))
            depths.append(keyframe.depths)
            poses.append(keyframe.given_pose)
            labels.append((keyframe.recording, keyframe.camera_name))
            stamps.append(keyframe.stamp)
            anchored.append(keyframe.anchored)
            self.cameras.append(keyframe.camera)
        self.rays, self.pixel_sizes, self.depths = map(np.concatenate, (rays, sizes, depths))
        self.starts = np.cumsum([0, *map(len, rays)])
        self.owners = np.repeat(np.arange(len(rays)), np.diff(self.starts))
        self.given = Poses.of(poses)
        self.stamps, self.anchored = np.array(stamps), np.array(anchored)
        runs: dict[tuple[str, str], list[int]] = {}
        for index, label in enumerate(labels):
            runs.setdefault(label, []).append(index)
        #: Each camera's keyframes in each recording, in the order they were taken.
        self.runs = [np.array(run) for run in runs.values()]
        #: A number for each keyframe's recording.
        self.recordings = np.unique([name for name, _ in labels], return_inverse=True)[1]

    def __len__(self) -> int:
        return len(self.given)

    def span(self, keyframe: int) -> slice:
        return slice(self.starts[keyframe], self.starts[keyframe + 1])
