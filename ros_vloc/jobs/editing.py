"""Merging, moving and trimming maps. Each job writes a whole new file, or nothing."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.pose import Pose
from ros_vloc.jobs.building import describe_result, unused_name, warn_of_untraining
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.mapping.editing import Edited, grafted, without
from ros_vloc.mapping.extension import settled_keyframes
from ros_vloc.mapping.merging import align
from ros_vloc.mapping.unseen import no_longer_seen
from ros_vloc.progress import Progress, silent
from ros_vloc.sources.source import Source
from ros_vloc.store.reader import Map, MapFile
from ros_vloc.store.writer import MapWriter
from ros_vloc.world.moving import Placement, moved_header, require_scale, transformed
from ros_vloc.world.similarity import Similarity

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Edit:
    """The map to read, and where the result goes: to the same path for an edit in place."""

    source: Path
    target: Path
    overwrite: bool = False

    @contextmanager
    def opened(self, *inputs: Path) -> Iterator[tuple[Map, MapWriter]]:
        """`inputs` are what the edit reads besides the map."""
        # The lock comes first, so that no other edit slips in between reading and writing.
        with MapWriter(self.target) as writer, Map(self.source) as map_:
            writer.claim(self.overwrite, map_.path, inputs)
            yield map_, writer


def merge_maps(
    edit: Edit, other_path: Path, runtime: str = "auto", progress: Progress = silent
) -> str:
    """Add another map that overlaps this one, in this one's frame."""
    with edit.opened(other_path) as (map_, writer), Map(other_path) as other:
        if map_.kind != other.kind:
            raise VlocError(
                f"one map has {map_.kind.name} features and the other {other.kind.name}"
            )
        for each in (map_, other):
            require_scale(each)
        place_from_other = align(Localizer(map_, runtime), other, progress)
        taken, names = map_.recordings(), {}
        for name in other.recordings():
            names[name] = unused_name(name, taken)
            taken[names[name]] = 0
        added = (
            replace(
                k,
                given_pose=place_from_other @ k.given_pose,
                anchored=False,
                recording=names[k.recording],
            )
            for k in settled_keyframes(other)
        )
        writer.start(map_, added)
        with MapFile(writer.draft_path) as draft:
            addition = grafted(map_, draft, progress)
            writer.extend(map_, draft.__getitem__, addition)
        warn_of_untraining(map_)
    return describe_result(writer.path, addition)


def transform_map(edit: Edit, new_from_old: Pose, frame: str = "") -> str:
    return place_map(edit, lambda _: Placement(Similarity(new_from_old)), frame)


def place_map(edit: Edit, fit: Callable[[Map], Placement], frame: str = "") -> str:
    with edit.opened() as (map_, writer):
        placement = fit(map_)
        header = moved_header(map_.header, placement, frame)
        writer.finish(header, *transformed(map_, placement.new_from_old))
        if placement.new_from_old.scale != 1:
            warn_of_untraining(map_)
        if map_.header.georeference and not header.georeference:
            log.warning("the georeference was of the old scale, and is left out; use --gps again")
    return f"{writer.path}: {placement.new_from_old}\n{placement.report}".rstrip()


@dataclass(frozen=True)
class Removal:
    recordings: Sequence[str] = ()
    #: Two opposite corners of a box.
    region: Sequence[float] = ()
    #: A recent recording of the place.
    unseen_in: Source | None = None


def remove_from_map(
    edit: Edit, removal: Removal, runtime: str = "auto", progress: Progress = silent
) -> str:
    with edit.opened(*[removal.unseen_in.path] if removal.unseen_in else ()) as (map_, writer):
        rest = _rest(map_, removal, runtime, progress)
        if rest:
            writer.finish(map_.header, *rest)
            warn_of_untraining(map_)
        else:
            writer.copy(map_, {})
        return f"{writer.path}: removed {_losses(map_, rest)}"


def preview_removal(
    path: Path, removal: Removal, runtime: str = "auto", progress: Progress = silent
) -> str:
    """Say what `remove_from_map` would take, and write nothing."""
    with Map(path) as map_:
        return f"{path}: would remove {_losses(map_, _rest(map_, removal, runtime, progress))}"


def _rest(map_: Map, removal: Removal, runtime: str, progress: Progress) -> Edited | None:
    """None if a recent recording shows all to be as it was."""
    if unknown := set(removal.recordings) - set(map_.recordings()):
        raise VlocError(
            f"{map_.path} has no recording {min(unknown)!r}; it has {', '.join(map_.recordings())}"
        )
    keyframes = np.array([recording in removal.recordings for recording, _, _ in map_.origins()])
    landmarks = np.zeros(map_.landmark_count, bool)
    if removal.region:
        low, high = np.sort(np.reshape(removal.region, (2, 3)), axis=0)
        for marks, points in (
            (keyframes, map_.positions),
            (landmarks, map_.points(map_.landmark_count)),
        ):
            marks |= np.all((low <= points) & (points <= high), axis=1)
    if removal.unseen_in:
        frames = progress(removal.unseen_in, "looking")
        gone, viewpoints = no_longer_seen(Localizer(map_, runtime), frames)
        if not viewpoints:
            raise VlocError(f"no frame of {removal.unseen_in.path} could be placed in the map")
        landmarks |= gone
    if keyframes.any() or landmarks.any():
        return without(map_, keyframes, landmarks, private=bool(removal.region))
    if not removal.unseen_in:
        raise VlocError("that would remove nothing")
    return None


def _losses(map_: Map, rest: Edited | None) -> str:
    keyframes = len(map_) - len(rest[1].poses) if rest else 0
    landmarks = map_.landmark_count - len(rest[1].points) if rest else 0
    return (
        f"{keyframes} keyframes and {landmarks} landmarks, of {len(map_)} and {map_.landmark_count}"
    )
