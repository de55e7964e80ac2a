"""What to tell whoever drove: which stretches of a drifting map no loop ties."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ros_vloc.geometry.frame import SECOND
from ros_vloc.mapping.loops import MIN_INLIERS
from ros_vloc.mapping.pairs import Couple
from ros_vloc.mapping.scene import Scene
from ros_vloc.store.covisibility import covisibility

#: A way shorter than this many times the distance to the scene is neither a loop nor a stretch.
SHORTEST_WAY = 3.0
MAX_NAMED = 3


def untied_stretches(
    scene: Scene,
    landmark_ids: list[np.ndarray],
    couples: Sequence[Couple],
    covariances: np.ndarray,
    distance: float,
) -> tuple[str, ...]:
    """`couples` are keyframes that are tied, though they share no landmark."""
    shortest, positions = SHORTEST_WAY * distance, scene.given.positions
    tied = np.ones(len(scene), bool)  # each keyframe, to the next
    tied[scene.steps[:, 0]] = False
    shared = covisibility(landmark_ids, 1 + max(ids.max(initial=0) for ids in landmark_ids))
    sharing = zip(*sparse.triu(shared >= MIN_INLIERS).nonzero(), strict=True)
    for first, last in (*sharing, *couples):
        apart = np.linalg.norm(positions[last] - positions[first])
        if scene.travelled_between(first, last) > apart + shortest:
            tied[first:last] = True
    ends: list[list[int]] = np.flatnonzero(np.diff(tied, prepend=True)).reshape(-1, 2).tolist()
    ways = sorted(((scene.travelled_between(a, b), a, b) for a, b in ends), reverse=True)
    named = []
    for way, first, last in (entry for entry in ways[:MAX_NAMED] if entry[0] > shortest):
        start, end = (scene.stamps[[first, last]] - scene.stamps[0]) / SECOND
        sigma = np.sqrt(np.trace(covariances[first : last + 1, :3, :3], axis1=1, axis2=2).max())
        named.append(f"from {start:.0f} s to {end:.0f} s ({way:.0f} m, good to {2 * sigma:.2f} m)")
    if not named:
        return ()
    more = sum(way > shortest for way, _, _ in ways[MAX_NAMED:])
    return (
        f"The poses seem to drift, and no loop ties the drive {', or '.join(named)}"
        + (f", or {more} shorter stretches." if more else "."),
        "To tie a stretch, drive on from its end to a place passed before it, "
        "and pass that again facing the same way.",
    )
