"""Making a map of the keyframes that a stopped mapper left."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.features.method import load_method
from ros_vloc.jobs.building import warn_of_untraining, write_extended, write_solved
from ros_vloc.mapping.extension import Extension, FetchedKeyframes, settled_keyframes, temporary_map
from ros_vloc.mapping.reconstruction import reconstruct
from ros_vloc.progress import Progress, silent
from ros_vloc.store.reader import Map, MapFile
from ros_vloc.store.writer import MapWriter


def finish_map(
    path: str | Path,
    progress: Progress = silent,
    output: Path | None = None,
    overwrite: bool = False,
) -> str:
    """Finish the keyframes that a stopped mapper left, into `output` if one is given."""
    with ExitStack() as opened:
        writer = holder = opened.enter_context(MapWriter(path))
        holder.resume()
        output = None if output and output.resolve() == holder.path else output
        draft = opened.enter_context(MapFile(holder.draft_path))
        if draft.quality and draft.path == holder.path:
            opened.enter_context(Map(draft.path)).check_whole()
            return f"{holder.path} is already finished"
        base = _map_extended_by(draft, holder.path)
        if base:
            opened.enter_context(base)
        if output:
            writer = opened.enter_context(MapWriter(output))
            writer.claim(overwrite, inputs=(holder.path, draft.path))
        elif draft.path != holder.path and holder.path.exists() and not (base or overwrite):
            raise VlocError(
                f"{holder.path} exists, and the {len(draft)} keyframes in {draft.path} would take "
                "its place. Finish them into another map with -o, replace it with --overwrite, "
                "or delete them"
            )
        inherited = next((index for index, k in enumerate(draft) if not k.anchored), 0)
        if inherited and not base:  # the map that it extended is elsewhere, or has changed
            old = FetchedKeyframes([partial(draft.__getitem__, i) for i in range(inherited)])
            solved = reconstruct(old, draft.kind, progress)
            base = opened.enter_context(temporary_map(draft.header, old.__getitem__, solved))
        if base:
            summary = write_extended(writer, _recovered(draft, base, progress), draft, progress)
        else:
            summary = write_solved(writer, draft, progress)
        if output:
            holder.discard_draft()
        elif base:
            warn_of_untraining(base)
    return summary


def _map_extended_by(draft: MapFile, path: Path) -> Map | None:
    """The map at `path`, if the draft holds all of it, so that replacing it loses nothing."""
    try:
        map_ = Map(path)
    except VlocError:
        return None
    if len(draft) > len(map_) and all(
        kept.anchored
        and kept.stamp == own.stamp
        and np.allclose(kept.given_pose.step_to(own.given_pose), 0, atol=1e-6)
        and len(kept.features) == len(own.features)
        for own, kept in zip(settled_keyframes(map_), draft, strict=False)
    ):
        return map_
    map_.close()
    return None


def _recovered(draft: MapFile, base: Map, progress: Progress) -> Extension:
    """A stopped extension's keyframes have yet to be held against each other."""
    extension = Extension(base, load_method(draft.kind.name))
    for row in progress(range(len(base), len(draft)), "checking the placements"):
        extension.add(draft[row], None, lambda _, row=row: row)  # type: ignore[misc]
    return extension
