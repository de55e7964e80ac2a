"""Placing keyframes that came with no pose, by localising them in the map as it grows."""

from __future__ import annotations

import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from ros_vloc.errors import VlocError
from ros_vloc.features.method import Method
from ros_vloc.geometry.pose import Pose
from ros_vloc.mapping.placements import Placement, agree, believed, widest
from ros_vloc.mapping.reconstruction import reconstruct
from ros_vloc.progress import Progress
from ros_vloc.relocalization.result import Evidence, Fix, Reason, Refusal
from ros_vloc.store.reader import Map
from ros_vloc.store.records import Header, Keyframe, Structure
from ros_vloc.store.writer import MapWriter
from ros_vloc.tracking.follower import Follower

#: Keyframes that wait in memory for the map to reach them.
MAX_WAITING = 2000
#: A waiting keyframe is tried against this many placed ones before and after it.
REACH = 10
#: A placement is held against this many on each side.
NEIGHBOURS = 3
#: The map will be built on these poses, so they must be far surer than a fix need be.
MIN_INLIERS = 50


def settled(map_: Map, index: int) -> Keyframe:
    """A keyframe at its adjusted pose, which nothing added later may move."""
    return replace(map_[index], given_pose=map_.pose(index), anchored=True)


def settled_keyframes(map_: Map) -> Iterator[Keyframe]:
    return (settled(map_, index) for index in range(len(map_)))


@dataclass(frozen=True)
class FetchedKeyframes:
    """Keyframes from here and there, each read when it is needed."""

    fetchers: Sequence[Callable[[], Keyframe]]

    def __len__(self) -> int:
        return len(self.fetchers)

    def __getitem__(self, index: int) -> Keyframe:
        return self.fetchers[index]()

    def __iter__(self) -> Iterator[Keyframe]:
        return (fetch() for fetch in self.fetchers)


@contextmanager
def temporary_map(
    header: Header, keyframe_at: Callable[[int], Keyframe], structure: Structure
) -> Iterator[Map]:
    with tempfile.TemporaryDirectory() as folder:
        with MapWriter(Path(folder) / "partial.db") as writer:
            writer.finish(header, keyframe_at, structure)
        with Map(writer.path) as map_:
            yield map_


class Extension:
    """Keyframes are numbered by their order in the recording."""

    def __init__(self, base: Map, method: Method) -> None:
        self.base, self._localizer = base, Follower(base, method)
        self._odometry: list[Pose | None] = []
        self._waiting: dict[int, Keyframe] = {}
        #: For the others, their rows in the draft.
        self._rows: dict[int, int] = {}
        self._placements: dict[int, Placement] = {}
        #: Whether two placements agree.
        self._links: dict[tuple[int, int], bool] = {}
        self._recent: deque[tuple[int, Keyframe]] = deque(maxlen=NEIGHBOURS)

    def __len__(self) -> int:
        return len(self._odometry)

    def add(
        self, keyframe: Keyframe, odom_from_camera: Pose | None, commit: Callable[[Keyframe], int]
    ) -> None:
        """If the old map places it, `commit` puts it in the draft and says in which row."""
        order = len(self)
        self._odometry.append(odom_from_camera)
        if placement := self._place(self._localizer, order, keyframe):
            self._rows[order] = commit(replace(keyframe, given_pose=placement.pose))
            self._placements[order] = placement
            for earlier, other in self._recent:
                self._link((earlier, order), (other, keyframe))
            self._recent.append((order, keyframe))
        elif len(self._waiting) < MAX_WAITING:
            self._waiting[order] = keyframe

    def grown(self, draft: Callable[[int], Keyframe], progress: Progress) -> FetchedKeyframes:
        """The old map's keyframes, then the new ones whose placements are believed.

        Maps what those saw, places more in that, and so on while it gets any further.
        """
        trial = copy(self)  # a mapper whose save fails carries on from where it was
        trial._placements, trial._links = dict(self._placements), dict(self._links)
        trusted = believed(trial._placements, trial._links)
        fresh, ever = trusted, set(trusted)
        for _ in progress(range(len(self)), "growing"):
            due = [k for k in sorted({*self._waiting, *self._rows} - trusted) if _near(k, fresh)]
            if not due:
                break
            trial._place_beside(trusted, due, draft)
            trusted = believed(trial._placements, trial._links)
            fresh, ever = trusted - ever, ever | trusted
        return trial._gathered(range(len(self.base)), trusted, draft)

    def _place_beside(
        self, trusted: set[int], due: list[int], draft: Callable[[int], Keyframe]
    ) -> None:
        wanted = set(due)
        orders = [order for order in trusted if _near(order, wanted)]
        witnesses = {index for order in orders for index in self._placements[order].witnesses}
        keyframes = list(self._gathered(witnesses, orders, draft))
        try:
            structure = reconstruct(keyframes, self.base.kind)
        except VlocError:  # it reads and writes nothing, so this is of geometry: no parallax yet
            return
        with temporary_map(self.base.header, keyframes.__getitem__, structure) as frontier:
            localizer = Follower(frontier, self._localizer.method)
            found = {k: self._place(localizer, k, self._keyframe(k, draft)) for k in due}
        placed = {order: placement for order, placement in found.items() if placement}
        self._placements |= placed
        self._links = {pair: fits for pair, fits in self._links.items() if not placed.keys() & pair}
        # Those that are in doubt must not stand between a new placement and the trusted ones.
        pairs = set()
        for among in (sorted(self._placements), sorted({*trusted, *placed})):
            for step in range(1, NEIGHBOURS + 1):
                pairs |= {p for p in zip(among, among[step:], strict=False) if placed.keys() & p}
        for first, second in sorted(pairs):
            both = self._keyframe(first, draft), self._keyframe(second, draft)
            self._link((first, second), both)

    def _place(self, localizer: Follower, order: int, keyframe: Keyframe) -> Placement | None:
        map_, result = localizer.map, localizer.of_features(keyframe.features, keyframe.camera)
        fixes = (
            [result] if isinstance(result, Fix) else _fixes_of_parts(localizer, keyframe, result)
        )
        options = [
            Placement.of(
                keyframe,
                fix,
                map_,
                self._odometry[order],
                fix.evidence.keyframes[:2] if map_ is self.base else (),
            )
            for fix in fixes
        ]
        return widest(options) if sum(fix.inliers for fix in fixes) >= MIN_INLIERS else None

    def _link(self, pair: tuple[int, int], keyframes: tuple[Keyframe, Keyframe]) -> None:
        placements = self._placements[pair[0]], self._placements[pair[1]]
        if (fits := agree(keyframes, placements, self.base.kind.least_similarity)) is not None:
            self._links[pair] = fits

    def _keyframe(self, order: int, draft: Callable[[int], Keyframe]) -> Keyframe:
        return self._waiting.get(order) or draft(self._rows[order])

    def _gathered(
        self, old: Collection[int], new: Collection[int], draft: Callable[[int], Keyframe]
    ) -> FetchedKeyframes:
        def placed(order: int) -> Keyframe:
            return replace(self._keyframe(order, draft), given_pose=self._placements[order].pose)

        return FetchedKeyframes(
            [partial(settled, self.base, index) for index in sorted(old)]
            + [partial(placed, order) for order in sorted(new)]
        )


def _fixes_of_parts(localizer: Follower, keyframe: Keyframe, refusal: Refusal) -> list[Fix]:
    """Where something has moved, a fix by it and one by the rest; or none, unless both are had.

    Such frames must have their say, or those that show only the moved thing would go unopposed.
    """

    def without(evidence: Evidence) -> Fix | None:
        pixels = keyframe.features.pixels
        taken = cKDTree(evidence.pixels).query(pixels)[0] < 1
        result = localizer.of_features(keyframe.features[np.flatnonzero(~taken)], keyframe.camera)
        return result if isinstance(result, Fix) else None

    if refusal.reason is not Reason.SCENE_CHANGED:
        return []
    second = without(refusal.evidence)
    first = second and without(second.evidence)
    return [first, second] if first and second else []


def _near(order: int, others: set[int]) -> bool:
    return not others.isdisjoint(range(order - REACH, order + REACH + 1))
