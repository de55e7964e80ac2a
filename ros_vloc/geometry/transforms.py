"""Poses over time, and the tree of frames that TF describes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose

SAME_INSTANT = SECOND // 1000
MAX_GAP = SECOND // 2
#: A stamp this far behind the newest means that the clock was reset, as when a bag loops.
CLOCK_RESET = 2 * SECOND
#: So does a run of this many stamps that are less far behind.
LATE_RUN = 3
HISTORY = 30 * SECOND
MAX_SAMPLES = 60_000
MAX_FRAMES = 10_000
JUMP = np.array([0.05, 3.0])  # metres and degrees beyond what the neighbouring steps explain
TOP_SPEED = np.array([40.0, 1000.0])  # a second


class TransformError(VlocError):
    """No trustworthy transform is known for that instant."""


class NotYetError(TransformError):
    """The transform may still arrive."""


class Trajectory:
    """One frame's poses in another, interpolated only where the motion between them is known."""

    def __init__(self, name: str, samples: Iterable[tuple[int, Pose]] = ()) -> None:
        self.name = name
        ordered = sorted(samples, key=lambda sample: sample[0])
        self.stamps = [stamp for stamp, _ in ordered]
        self.poses = [pose for _, pose in ordered]
        self._late = 0

    def add(self, stamp: int, pose: Pose) -> None:
        """Take a live sample, and forget old ones."""
        behind = self.stamps[-1] - stamp if self.stamps else 0
        self._late = self._late + 1 if behind > 0 else 0
        if behind > CLOCK_RESET or (self._late >= LATE_RUN and behind > MAX_GAP):
            self.stamps, self.poses = [], []
        index = bisect_left(self.stamps, stamp)
        repeated = int(self.stamps[index : index + 1] == [stamp])
        self.stamps[index : index + repeated] = [stamp]
        self.poses[index : index + repeated] = [pose]
        stale = max(bisect_left(self.stamps, stamp - HISTORY), len(self.stamps) - MAX_SAMPLES)
        del self.stamps[:stale], self.poses[:stale]

    def at(self, stamp: int) -> Pose:
        if not self.stamps:
            raise NotYetError(f"{self.name} has given no pose")
        after = bisect_left(self.stamps, stamp)
        neighbours = [index for index in (after - 1, after) if 0 <= index < len(self.stamps)]
        nearest = min(neighbours, key=lambda index: abs(self.stamps[index] - stamp))
        apart = abs(self.stamps[nearest] - stamp)
        if apart <= SAME_INSTANT:
            return self.poses[nearest]
        if after == len(self.stamps):
            raise NotYetError(f"{self.name} ends {apart / SECOND:.3f} s before the image's stamp")
        if after == 0:
            raise TransformError(
                f"{self.name} starts {apart / SECOND:.3f} s after the image's stamp"
            )
        self._check_step(after)
        start, end = self.stamps[after - 1], self.stamps[after]
        step = self.poses[after - 1].step_to(self.poses[after])
        return self.poses[after - 1].moved(step * ((stamp - start) / (end - start)))

    def _step(self, end: int) -> tuple[int, np.ndarray]:
        duration = self.stamps[end] - self.stamps[end - 1]
        return duration, np.array(self.poses[end - 1].distance_to(self.poses[end]))

    def _check_step(self, end: int) -> None:
        duration, distance = self._step(end)
        if duration > MAX_GAP:
            raise TransformError(f"{self.name} has a gap of {duration / SECOND:.2f} s")
        beside = [self._step(index) for index in (end - 1, end + 1) if 0 < index < len(self.stamps)]
        # Stamps jitter, so a neighbour vouches for its own length as well as for its speed.
        explained = [3 * other * max(1, duration / max(time, 1)) for time, other in beside]
        possible = TOP_SPEED * duration / SECOND
        if np.any(distance > JUMP + np.minimum(np.max(explained or [possible], axis=0), possible)):
            raise TransformError(f"{self.name} jumps by {distance[0]:.2f} m and {distance[1]:.0f}°")


class TransformTree:
    """Each frame has one parent, and a fixed pose or a trajectory in it."""

    def __init__(self) -> None:
        self._edges: dict[str, tuple[str, Pose | Trajectory]] = {}

    def add(self, parent: str, child: str, parent_from_child: Pose, stamp: int | None) -> None:
        """Take a transform; one with no stamp holds for all time."""
        if child not in self._edges and len(self._edges) >= MAX_FRAMES:
            raise VlocError(f"TF has more than {MAX_FRAMES} frames")
        known_parent, edge = self._edges.get(child, (None, None))
        if known_parent != parent and child in self.ancestry(parent):
            raise VlocError(f"the transform {parent} -> {child} would close a loop in TF")
        if stamp is None:
            edge = parent_from_child
        else:
            if known_parent != parent or not isinstance(edge, Trajectory):
                edge = Trajectory(f"the transform {parent} -> {child}")
            edge.add(stamp, parent_from_child)
        self._edges[child] = parent, edge

    def ancestry(self, frame: str) -> list[str]:
        """The frame, its parent, and so on to the root."""
        chain = [frame]
        while chain[-1] in self._edges:
            chain.append(self._edges[chain[-1]][0])
        return chain

    def connects(self, first: str, second: str) -> bool:
        return self.ancestry(first)[-1] == self.ancestry(second)[-1]

    def moves(self, target: str, source: str) -> bool:
        """Whether any transform between two connected frames changes with time."""
        return any(
            isinstance(edge, Trajectory) for side in self._path(target, source) for edge in side
        )

    def lookup(self, target: str, source: str, stamp: int) -> Pose:
        """target_from_source at `stamp`."""
        return self._compose(self._path(target, source), stamp)

    def latest(self, target: str, source: str) -> tuple[int, Pose]:
        """The newest instant for which the whole chain is known, and target_from_source then."""
        path = self._path(target, source)
        ends = [edge.stamps[-1] for side in path for edge in side if isinstance(edge, Trajectory)]
        stamp = min(ends, default=0)
        return stamp, self._compose(path, stamp)

    def _path(self, target: str, source: str) -> list[list[Pose | Trajectory]]:
        """The edges from each frame up to their common ancestor."""
        up, down = self.ancestry(target), self.ancestry(source)
        if up[-1] != down[-1]:
            raise NotYetError(f"TF has no transform from {target} to {source}")
        shared = set(up) & set(down)
        return [
            [self._edges[frame][1] for frame in side if frame not in shared] for side in (up, down)
        ]

    @staticmethod
    def _compose(path: list[list[Pose | Trajectory]], stamp: int) -> Pose:
        ends = []
        for side in path:
            pose = Pose()
            for edge in side:
                pose = (edge.at(stamp) if isinstance(edge, Trajectory) else edge) @ pose
            ends.append(pose)
        return ends[0].inverse() @ ends[1]
