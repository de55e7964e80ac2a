"""Every keyframe's geometry in flat arrays. Descriptors stay in the store until they are needed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse
from scipy.spatial.transform import Rotation

from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.pnp import Correspondences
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
        return Poses(
            np.array([p.rotation for p in poses]), np.array([p.translation for p in poses])
        )

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: int) -> Pose:
        return Pose(self.rotations[index], self.positions[index])

    def rows(self, chosen: np.ndarray | slice) -> Poses:
        return Poses(self.rotations[chosen], self.positions[chosen])

    def moved(self, steps: np.ndarray) -> Poses:
        """As `Pose.moved`, for each."""
        turns = Rotation.from_rotvec(steps[:, 3:]).as_matrix()
        return Poses(turns @ self.rotations, self.positions + steps[:, :3])

    def steps_to(self, other: Poses) -> np.ndarray:
        """As `Pose.step_to`, for each."""
        if not len(self):
            return np.empty((0, 6))
        turns = Rotation.from_matrix(
            other.rotations @ self.rotations.transpose(0, 2, 1)
        ).as_rotvec()
        return np.asarray(np.c_[other.positions - self.positions, turns])

    def between(self, first: int, second: int) -> Pose:
        """first_from_second."""
        return self[first].inverse() @ self[second]


class Scene:
    """Keypoints are numbered through all keyframes; `starts` says where each one's begin."""

    def __init__(self, keyframes: Keyframes) -> None:
        self.keyframes = keyframes
        #: What each keyframe's keypoints are matched by.
        self.descriptors: Callable[[int], np.ndarray] = lambda index: np.ascontiguousarray(
            keyframes[index].features.descriptors, np.float32
        )
        self.cameras: list[Camera] = []
        rays, sizes, depths = bytearray(), bytearray(), bytearray()  # which grow in place
        counts, poses, labels, stamps, anchored = [], [], [], [], []
        for keyframe in keyframes:
            # A ray at the very edge of the lens model may be lost to rounding; no match will fit it.
            own = np.nan_to_num(keyframe.rays, nan=1e3).astype(np.float32)
            rays += own.tobytes()
            sizes += keyframe.camera.pixel_sizes(own.astype(float)).astype(np.float32).tobytes()
            depths += keyframe.depths.astype(np.float32).tobytes()
            counts.append(len(own))
            poses.append(keyframe.given_pose)
            labels.append((keyframe.recording, keyframe.camera_name))
            stamps.append(keyframe.stamp)
            anchored.append(keyframe.anchored)
            self.cameras.append(keyframe.camera)
        self.rays = np.frombuffer(rays, np.float32).reshape(-1, 2)
        self.pixel_sizes, self.depths = (np.frombuffer(x, np.float32) for x in (sizes, depths))
        self.starts = np.cumsum([0, *counts])
        self.owners = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self.given = Poses.of(poses)
        self.stamps, self.anchored = np.array(stamps), np.array(anchored)
        runs: dict[tuple[str, str], list[int]] = {}
        for index, label in enumerate(labels):
            runs.setdefault(label, []).append(index)
        #: Each camera's keyframes in each recording, in the order they were taken.
        self.runs = [np.array(run) for run in runs.values()]
        #: For each keyframe, the number of its run, whose lens has errors of its own.
        self.lenses, self.lens_count = np.zeros(len(self), int), len(runs)
        self.recordings = np.unique([name for name, _ in labels], return_inverse=True)[1]
        #: (N, 2): each keyframe and the next of its recording, by whichever camera.
        self.steps = np.flatnonzero(np.diff(self.recordings) == 0)[:, None] + np.arange(2)
        #: For each keyframe, the length of its run's way so far.
        self.travelled = np.zeros(len(self))
        for number, run in enumerate(self.runs):
            self.lenses[run] = number
            self.travelled[run[1:]] = np.linalg.norm(
                np.diff(self.given.positions[run], axis=0), axis=1
            ).cumsum()

    def __len__(self) -> int:
        return len(self.given)

    def span(self, keyframe: int) -> slice:
        return slice(self.starts[keyframe], self.starts[keyframe + 1])

    def seeing(
        self, keypoints: np.ndarray, points: np.ndarray, covariances: np.ndarray
    ) -> Correspondences:
        """These keypoints, each with a landmark, and with a pixel of noise."""
        arrays = self.rays[keypoints], self.pixel_sizes[keypoints], points, covariances
        return Correspondences(*(each.astype(float) for each in arrays))

    def through(self, errors: np.ndarray) -> Scene:
        """With these small errors of each lens taken out.

        They are the focal length's, the aspect's, the centre's x and y, the distortion's and the
        depth's scale.
        """
        if not errors.any():
            return self
        scene = copy(self)
        scene.rays, scene.depths = self.rays.copy(), self.depths.copy()
        for index, lens in enumerate(self.lenses):
            focal, aspect, x, y, distortion, scale = errors[lens]
            rays = scene.rays[self.span(index)]
            squares = np.einsum("ni,ni->n", rays, rays)[:, None]
            rays -= (x, y)
            rays /= 1 + focal + np.array([aspect, -aspect]) + distortion * squares / (1 + squares)
            scene.depths[self.span(index)] /= 1 + scale
        return scene

    def travelled_between(self, first: int, second: int) -> float:
        """The length of the way, over which odometry may have drifted."""
        if self.recordings[first] != self.recordings[second]:
            return 0.0
        return float(abs(self.travelled[first] - self.travelled[second]))


def block_rows(blocks: np.ndarray, columns: np.ndarray, width: int) -> sparse.bsr_matrix:
    """A matrix `width` blocks wide, with one of the (N, a, b) blocks in each row of blocks."""
    count, height, length = blocks.shape
    layout = blocks, np.ascontiguousarray(columns), np.arange(count + 1)
    return sparse.bsr_matrix(layout, shape=(count * height, width * length))
