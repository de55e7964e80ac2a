"""Training a map's learned parts, from the map alone."""

from __future__ import annotations

from collections.abc import Callable, Collection

from ros_vloc.errors import VlocError
from ros_vloc.jobs.editing import Edit
from ros_vloc.progress import Progress, silent
from ros_vloc.research import asmk, composed, graph, query_network
from ros_vloc.store.reader import Map
from ros_vloc.store.trained import Arrays, Part

MAX_KEYFRAMES = 20_000


def _query_network(map_: Map, progress: Progress) -> Arrays:
    from ros_vloc.research import query_training  # it alone needs torch

    return query_training.train(map_, progress)


#: In an order in which each comes after those that it is trained on.
TRAINERS: dict[str, tuple[Part, Callable[[Map, Progress], Arrays]]] = {
    part.name: (part, trainer)
    for part, trainer in (
        (graph.PART, graph.train),
        (asmk.PART, asmk.train),
        (composed.PART, composed.train),
        (query_network.PART, _query_network),
    )
}


def train_map(edit: Edit, parts: Collection[str] = (), progress: Progress = silent) -> str:
    """Add the named parts, or all. Nothing else in the map changes."""
    if unknown := set(parts) - set(TRAINERS):
        raise VlocError(f"there is no part {min(unknown)!r}; there are {', '.join(TRAINERS)}")
    wanted = {*parts, *["asmk"] * ("composed" in parts)} or set(TRAINERS)
    with edit.opened() as (map_, writer):
        if len(map_) > MAX_KEYFRAMES:
            raise VlocError(
                f"{map_.path} has {len(map_)} keyframes; training takes {MAX_KEYFRAMES} at most"
            )
        for name, (part, trainer) in TRAINERS.items():
            if name in wanted:
                map_.arrays |= part.stored(trainer(map_, progress))
        writer.copy(map_, map_.arrays)
    return f"{writer.path}: trained {', '.join(name for name in TRAINERS if name in wanted)}"
