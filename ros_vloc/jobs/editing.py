"""Merging, moving and trimming maps. Each job writes a whole new file, or nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.pose import Pose, fit_points, fit_rigid
from ros_vloc.geometry.transforms import TransformError
from ros_vloc.jobs.building import describe_result, unused_name, warn_of_untraining
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.mapping.editing import Edited, grafted, transformed, without
from ros_vloc.mapping.extension import settled_keyframes
from ros_vloc.mapping.merging import align
from ros_vloc.mapping.unseen import no_longer_seen
from ros_vloc.progress import Progress, silent
from ros_vloc.sources.point_lists import read_point_pairs
from ros_vloc.sources.pose_lists import read_poses
from ros_vloc.sources.source import Source
from ros_vloc.store.reader import Map, MapFile
from ros_vloc.store.writer import MapWriter

#: A fit to a trajectory or to survey points that is worse than this is a mistake, not noise.
MAX_FIT_METRES = 0.5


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
        writer.start(map_.header, (k for part in (settled_keyframes(map_), added) for k in part))
        with MapFile(writer.draft_path) as draft:
            (keyframes, structure), quality = grafted(map_, draft, progress)
            writer.finish(map_.header, keyframes, replace(structure, quality=quality))
        warn_of_untraining(map_)
    return describe_result(writer.path, structure)


def transform_map(edit: Edit, new_from_old: Pose, frame: str = "") -> str:
    with edit.opened() as (map_, writer):
        writer.finish(
            replace(map_.header, frame=frame or map_.header.frame),
            *transformed(map_, new_from_old),
        )
    return f"{writer.path}: moved by x y z qx qy qz qw = {' '.join(f'{x:.6f}' for x in new_from_old.values())}"


def fit_to_trajectory(path: Path, trajectory_file: Path) -> Pose:
    """The transform that takes the keyframes onto the same camera's poses in another frame."""
    trajectory, there, here = read_poses(trajectory_file), [], []
    with Map(path) as map_:
        for index, keyframe in enumerate(map_):
            try:
                there.append(trajectory.at(keyframe.stamp))
            except TransformError:
                continue
            here.append(map_.pose(index))
    if len(there) < 3:
        raise VlocError(
            f"{trajectory_file} covers the times of {len(there)} keyframes; at least 3 are needed"
        )
    fitted = fit_rigid(there, here)
    gaps = np.median(
        [(fitted @ b).distance_to(a) for a, b in zip(there, here, strict=True)], axis=0
    )
    if gaps[0] > MAX_FIT_METRES or gaps[1] > 10:
        raise VlocError(
            f"{trajectory_file} misses the keyframes by {gaps[0]:.2f} m and {gaps[1]:.0f}°; is it of the optical frame?"
        )
    return fitted


def fit_to_points(points_file: Path) -> Pose:
    """From rows of x y z in the map, then x y z of the same point in the new frame."""
    here, there = read_point_pairs(points_file)
    if len(here) < 3 or np.linalg.svd(here - here.mean(axis=0), compute_uv=False)[1] < 0.1:
        raise VlocError(f"{points_file} needs three points that are not in a line")
    fitted = fit_points(there, here)
    if (worst := np.linalg.norm(fitted.apply(here) - there, axis=1).max()) > MAX_FIT_METRES:
        raise VlocError(f"no rigid move fits {points_file}: a point is {worst:.2f} m off")
    return fitted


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
    keyframes = np.array([keyframe.recording in removal.recordings for keyframe in map_])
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
