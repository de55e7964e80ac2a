"""Placing keyframes that came with no pose, by localising them in the map as it grows."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ros_vloc.errors import VlocError
from ros_vloc.features.method import Method
from ros_vloc.mapping.reconstruction import reconstruct
from ros_vloc.progress import Progress
from ros_vloc.relocalization.result import Fix
from ros_vloc.store.reader import Map
from ros_vloc.store.records import Keyframe
from ros_vloc.store.writer import MapWriter
from ros_vloc.tracking.follower import Follower

#: Keyframes that wait in memory for the map to reach them.
MAX_WAITING = 2000
#: A waiting keyframe is tried against this many placed ones before and after it.
REACH = 10
#: The map will be built on these poses, so they must be far surer than a fix need be.
MIN_INLIERS = 50


def settled_keyframes(map_: Map) -> Iterator[Keyframe]:
    """A map's keyframes at their adjusted poses, which nothing added later may move."""
    for index, keyframe in enumerate(map_):
        yield replace(keyframe, given_pose=map_.pose(index), anchored=True)


class Extension:
    def __init__(self, base: Map, method: Method) -> None:
        self.base, self._localizer = base, Follower(base, method)
        #: By their order in the recording.
        self._waiting: dict[int, Keyframe] = {}
        self._placed: dict[int, Keyframe] = {}
        #: For each placed keyframe, the map's keyframes that placed it.
        self._witnesses: dict[int, tuple[int, ...]] = {}
        self._count = 0

    @property
    def unplaced(self) -> int:
        return self._count - len(self._witnesses)

    def map_(self, keyframe: Keyframe) -> Keyframe | None:
        """The keyframe with its pose; or None, if it has to wait for `grow`."""
        order, self._count = self._count, self._count + 1
        if fix := _sure_fix(self._localizer, keyframe):
            self._placed[order] = replace(keyframe, given_pose=fix.map_from_camera)
            self._witnesses[order] = fix.evidence.keyframes[:2]
        elif len(self._waiting) < MAX_WAITING:
            self._waiting[order] = keyframe
        if not self._near(order - REACH, self._waiting):
            self._placed.pop(order - REACH, None)
        return self._placed.get(order)

    def grow(self, progress: Progress) -> Iterator[Keyframe]:
        """Map what the placed keyframes saw, place more in that, and so on while it gets any further."""
        fresh = dict(self._placed)
        for _ in progress(range(len(self._waiting)), "growing"):
            due = [order for order in self._waiting if self._near(order, fresh)]
            fresh = self._round(due) if due else {}
            if not fresh:
                return
            self._placed |= fresh
            for order, keyframe in fresh.items():
                del self._waiting[order]
                self._witnesses[order] = ()
                yield keyframe

    def _round(self, due: list[int]) -> dict[int, Keyframe]:
        orders = sorted(order for order in self._placed if self._near(order, dict.fromkeys(due)))
        witnesses = sorted({index for order in orders for index in self._witnesses[order]})
        anchors = [
            replace(self.base[i], given_pose=self.base.pose(i), anchored=True) for i in witnesses
        ]
        keyframes = anchors + [self._placed[order] for order in orders]
        with (
            suppress(VlocError),
            tempfile.TemporaryDirectory() as folder,
        ):  # as with no parallax yet
            with MapWriter(Path(folder) / "frontier.db") as writer:
                writer.finish(
                    self.base.header, keyframes.__getitem__, reconstruct(keyframes, self.base.kind)
                )
            with Map(writer.path) as frontier:
                localizer = Follower(frontier, self._localizer.method)
                fixes = {order: _sure_fix(localizer, self._waiting[order]) for order in due}
            return {
                order: replace(self._waiting[order], given_pose=fix.map_from_camera)
                for order, fix in fixes.items()
                if fix
            }
        return {}

    @staticmethod
    def _near(order: int, others: dict[int, Keyframe] | dict[int, None]) -> bool:
        return any(other in others for other in range(order - REACH, order + REACH + 1))


def _sure_fix(localizer: Follower, keyframe: Keyframe) -> Fix | None:
    result = localizer.of_features(keyframe.features, keyframe.camera)
    return result if isinstance(result, Fix) and result.inliers >= MIN_INLIERS else None
