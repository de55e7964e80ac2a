"""Keyframes that hang together, with the poses and lenses found for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.pose import Pose
from ros_vloc.mapping.extension import FetchedKeyframes
from ros_vloc.mapping.scene import Keyframes, Poses, Scene
from ros_vloc.mapping.unposed.links import Link
from ros_vloc.store.records import Keyframe

MIN_PART = 3
#: With no scale, the scene's typical depth is called this: a room's, in metres.
NOMINAL_DEPTH = 3.0


@dataclass(frozen=True)
class Part:
    """Keyframes that hang together, by their numbers in the scene, in a frame and unit of their own."""

    poses: dict[int, Pose]
    cameras: dict[int, Camera]
    #: For each keyframe that the solver placed, its keypoints' depths; 0 for those with no landmark.
    depths: dict[int, np.ndarray]

    def __len__(self) -> int:
        return len(self.poses)

    @property
    def typical_depth(self) -> float:
        depths = np.concatenate(list(self.depths.values()))
        return float(np.median(depths[depths > 0]))

    def at_nominal_depth(self) -> Part:
        return self.moved(Pose(), NOMINAL_DEPTH / self.typical_depth)

    def only(self, numbers: Sequence[int]) -> Part:
        return Part(
            {index: self.poses[index] for index in numbers},
            {index: self.cameras[index] for index in numbers},
            {index: self.depths[index] for index in numbers},
        )

    def at(self, poses: Poses) -> Part:
        """With these poses, in the order of the keyframes' numbers."""
        return replace(self, poses={k: poses[row] for row, k in enumerate(sorted(self.poses))})

    def overlaid(self, other: Part) -> Part:
        """With the other's keyframes too, in place of any of its own."""
        return Part(
            self.poses | other.poses, self.cameras | other.cameras, self.depths | other.depths
        )

    def moved(self, new_from_old: Pose, scale: float) -> Part:
        """Scaled, and then moved."""
        poses = {
            index: new_from_old @ Pose(pose.rotation, scale * pose.translation)
            for index, pose in self.poses.items()
        }
        return Part(poses, self.cameras, {k: scale * each for k, each in self.depths.items()})


def posed(keyframes: Keyframes, part: Part, with_depth: bool = False) -> FetchedKeyframes:
    """The part's keyframes. Depth images would contradict a part that is not in metres."""

    def fetch(index: int) -> Keyframe:
        keyframe = keyframes[index]
        pose, camera = part.poses[index], part.cameras[index]
        return replace(
            keyframe, given_pose=pose, camera=camera, depths=keyframe.depths * with_depth
        )

    return FetchedKeyframes([partial(fetch, index) for index in sorted(part.poses)])


def as_posed(scene: Scene, part: Part, links: Sequence[Link]) -> tuple[Scene, list[Link]]:
    """The part as a scene of its own, and the links within it."""
    rows = {index: row for row, index in enumerate(sorted(part.poses))}
    own = Scene(posed(scene.keyframes, part))
    return own, [link.among(rows, scene, own) for link in links if rows.keys() >= {*link.couple}]
