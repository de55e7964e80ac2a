"""Poses over time, and the tree of frames that TF describes."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Collection, Iterable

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
#: A mount that has never moved holds for this long, and three of its periods, beyond its samples.
MOUNT_HOLD = 2 * SECOND
_WORLD = re.compile("map|odom|world|earth", re.IGNORECASE)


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
        if _same(self.poses[after - 1], self.poses[after]):
            return self.poses[after]  # however long the gap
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


class Joint(Trajectory):
    """A transform between two parts of the robot. Many that come on /tf never move."""

    _has_moved = False

    def add(self, stamp: int, pose: Pose) -> None:
        self._has_moved |= bool(self.poses) and not _same(pose, self.poses[-1])
        super().add(stamp, pose)

    @property
    def is_fixed(self) -> bool:
        return len(self.stamps) > 1 and not self._has_moved

    def holds_at(self, stamp: int) -> bool:
        if not self.is_fixed:
            return False
        first, last = self.stamps[0], self.stamps[-1]
        reach = MOUNT_HOLD + 3 * (last - first) // (len(self.stamps) - 1)
        return first - reach <= stamp <= last + reach


def _same(first: Pose, second: Pose) -> bool:
    return bool(
        np.abs(first.translation - second.translation).max() < 1e-9
        and np.abs(first.rotation - second.rotation).max() < 1e-9
    )


class TransformTree:
    """Each frame has one parent, and a fixed pose or a trajectory in it."""

    def __init__(self, worlds: Collection[str] = ()) -> None:
        """`worlds` are frames that the robot moves in, besides those with the usual names."""
        self._edges: dict[str, tuple[str, Pose | Trajectory]] = {}
        self._worlds = worlds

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
                # A robot that stands still is not thereby bolted down.
                in_world = parent in self._worlds or _WORLD.search(parent)
                edge = (Trajectory if in_world else Joint)(f"the transform {parent} -> {child}")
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

    def below(self, frame: str) -> list[str]:
        """The frames that hang from this one, at any depth."""
        children: dict[str, list[str]] = {}
        for child, (parent, _) in self._edges.items():
            children.setdefault(parent, []).append(child)
        found = [frame]
        for parent in found:
            found += children.get(parent, [])
        return found[1:]

    def moves(self, target: str, source: str) -> bool:
        """Whether any transform between two connected frames changes with time."""
        return bool(self.newest(target, source))

    def lookup(self, target: str, source: str, stamp: int, patient: bool = False) -> Pose:
        """target_from_source at `stamp`. If patient, even a joint that never moved is waited for."""
        return self._compose(self._path(target, source), stamp, patient)

    def newest(self, target: str, source: str) -> int:
        """The newest instant for which the whole chain is known; zero if nothing in it moves."""
        edges = (edge for side in self._path(target, source) for edge in side)
        return min(
            (
                edge.stamps[-1]
                for edge in edges
                if isinstance(edge, Trajectory) and not (isinstance(edge, Joint) and edge.is_fixed)
            ),
            default=0,
        )

    def latest(self, target: str, source: str) -> tuple[int, Pose]:
        """That instant, and target_from_source then."""
        stamp = self.newest(target, source)
        return stamp, self.lookup(target, source, stamp)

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
    def _compose(path: list[list[Pose | Trajectory]], stamp: int, patient: bool) -> Pose:
        ends = []
        for side in path:
            pose = Pose()
            for edge in side:
                pose = _pose_of(edge, stamp, patient) @ pose
            ends.append(pose)
        return ends[0].inverse() @ ends[1]


def _pose_of(edge: Pose | Trajectory, stamp: int, patient: bool) -> Pose:
    if isinstance(edge, Pose):
        return edge
    waits = patient and stamp > edge.stamps[-1]
    if isinstance(edge, Joint) and not waits and edge.holds_at(stamp or edge.stamps[-1]):
        return edge.poses[-1]
    return edge.at(stamp)
