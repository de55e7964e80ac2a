"""Pairs that matched one bay, shelf or window to the next.

Along a corridor such matches fit the epipolar lines too. The views that are nearest in time give
them away, since those are less than half a repeat apart.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ros_vloc.geometry.two_view import depths
from ros_vloc.mapping.groups import median
from ros_vloc.mapping.matching import Pair, match_guided
from ros_vloc.mapping.pose_check import NOISE_DEGREES, at_odds, is_backwards
from ros_vloc.mapping.scene import Poses, Scene
from ros_vloc.mapping.tracks import Tracks

#: So many keypoints are needed to judge a pair by.
MIN_WITNESSES = 8
#: A pair whose depths differ from those known by more than this ratio matched something else.
MAX_DEPTH_RATIO = 1.3
#: The share of a pair's keypoints that must have a double within so many pixels of the poses' lines.
MIN_DOUBLES, POSED_PIXELS = 0.1, 3.0


def without_repeats(scene: Scene, pairs: Sequence[Pair], least: float) -> list[Pair]:
    """Freely matched consecutive pairs, each mended or left out if it matched a repeat."""
    odd = at_odds(scene, pairs, NOISE_DEGREES * 2)
    # A step that runs backwards is over half a repeat long, so two are over a whole one, and then
    # the false matches look right.
    aliased = {(pair.first, pair.second) for pair in odd if is_backwards(scene, pair)}
    following = {int(a): int(b) for run in scene.runs for a, b in zip(run, run[1:], strict=False)}

    def spans_aliased(pair: Pair) -> bool:
        middle = following[pair.first]
        return middle != pair.second and bool(
            {(pair.first, middle), (middle, pair.second)} & aliased
        )

    mended = {(pair.first, pair.second): _as_posed(scene, pair, least) for pair in odd}
    kept = [mended.get((p.first, p.second), p) for p in pairs if not spans_aliased(p)]
    return _true_to_chains(kept, following)


def _as_posed(scene: Scene, pair: Pair, least: float) -> Pair:
    """The pair; or its matches by the given poses, if many of its keypoints have other partners there."""
    guided = match_guided(scene, scene.given, POSED_PIXELS, pair.first, pair.second, least)
    if not guided:
        return pair
    _, free, posed = np.intersect1d(pair.matches[:, 0], guided.matches[:, 0], return_indices=True)
    doubles = np.count_nonzero(pair.matches[free, 1] != guided.matches[posed, 1])
    return guided if doubles >= max(MIN_WITNESSES, MIN_DOUBLES * len(pair.matches)) else pair


def _true_to_chains(pairs: Sequence[Pair], following: Mapping[int, int]) -> list[Pair]:
    """Of consecutive pairs, those that the two pairs by way of a keyframe between do not gainsay."""
    by_ends = {(pair.first, pair.second): pair for pair in pairs}

    def gainsaid(pair: Pair) -> bool:
        middle = following[pair.first]
        out, on = by_ends.get((pair.first, middle)), by_ends.get((middle, pair.second))
        if not (out and on):
            return False
        _, into, out_of = np.intersect1d(out.matches[:, 1], on.matches[:, 0], return_indices=True)
        chain = np.c_[out.matches[into, 0], on.matches[out_of, 1]]
        _, long, direct = np.intersect1d(chain[:, 0], pair.matches[:, 0], return_indices=True)
        same = chain[long, 1] == pair.matches[direct, 1]
        return bool(len(same) >= MIN_WITNESSES and same.mean() < 0.5)

    return [pair for pair in pairs if not gainsaid(pair)]


def keypoint_depths(scene: Scene, poses: Poses, tracks: Tracks) -> np.ndarray:
    """Each keypoint's by its landmark, or else as measured; 0 for unknown."""
    known = scene.depths.copy()
    known[tracks.keypoints] = tracks.reprojected(scene, poses)[1]
    return known


def true_to_depths(scene: Scene, poses: Poses, known: np.ndarray, pair: Pair) -> bool:
    """Whether the pair puts its keypoints about as far away as they are `known` to be."""
    relative, rays = poses.between(pair.first, pair.second), pair.rays(scene)
    expected = known[pair.matches]
    # Only where the known depth would show as a clear parallax, which a false match may lack.
    usable = (expected > 0) & (expected < 50 * np.linalg.norm(relative.translation))
    if np.count_nonzero(usable) < MIN_WITNESSES:
        return True
    ratio = median(np.abs(depths(relative, *rays)[usable]) / expected[usable])
    return 1 / MAX_DEPTH_RATIO < ratio < MAX_DEPTH_RATIO
