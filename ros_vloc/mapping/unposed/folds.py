"""Which keyframes of a solver's model can be believed together.

A model goes wrong in three ways that its own residuals do not show. It folds, when look-alike places
are taken for one; then it contradicts links that are stronger than those that hold it so. Or its
scale breaks, where the camera turned on the spot and no landmark's depth carries across. Or
it takes the wrong one of the two motions that a wall or a poster fits.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.pose import Pose
from ros_vloc.geometry.two_view import depths, parallax, ransac_essential, relative_pose
from ros_vloc.mapping.groups import first_of_each_set
from ros_vloc.mapping.matching import Pair
from ros_vloc.mapping.pose_check import disagreement, misses
from ros_vloc.mapping.scene import Scene
from ros_vloc.mapping.unposed.links import CHANCE_LAYOUT, RANSAC_PIXELS, Link

#: A model fits a link if it misses the typical match by less.
FIT_PIXELS = 1.5
#: The link holds nothing if a motion that turns so much otherwise fits this share more of its matches.
MISSED_SHARE, OTHER_DEGREES = 0.1, 3.0
#: A step that it misses by this much is a fold. More than so many, and this share, cannot be cut out.
FOLD_PIXELS, FEW_FOLDS, FOLD_SHARE = 6.0, 2, 0.1
#: Perspective must bend the typical match by this much, or it may be of a poster seen from either side.
FLIP_PIXELS = 6.0
#: A depth is measured from a parallax of this many pixels.
LEAST_PARALLAX = 8.0
#: Two links share a scale if they both measure so many keypoints' depths, to this share.
SHARED_DEPTHS, DEPTH_SHARE = 8, 0.1


def sound_sets(scene: Scene, links: Sequence[Link]) -> list[list[int]]:
    """Sets of keyframes that the scene's poses place truly among themselves, largest first."""
    fits = [missed_by(scene, link) < FIT_PIXELS for link in links]
    sides = _unfolded(links, fits, len(scene))
    fitting = (link for link, fit in zip(links, fits, strict=True) if fit)
    pairs = [
        link.pair
        for link in fitting
        if sides[link.pair.first] == sides[link.pair.second] and holds(scene, link)
    ]
    ties = np.array(list(_scale_ties(scene, pairs)), np.int32).reshape(-1, 2)
    labels = first_of_each_set(ties, len(pairs))
    sets: defaultdict[int, set[int]] = defaultdict(set)
    for row in np.unique(ties):
        sets[labels[row]] |= {pairs[row].first, pairs[row].second}
    return sorted(map(sorted, sets.values()), key=len, reverse=True)


def check_unfolded(scene: Scene, links: Sequence[Link]) -> None:
    """Raise if the model folds again and again. Cutting it would leave pieces that are each of
    several places, and agree with every link within them."""
    steps = [link for link in links if link.is_step and link.layout > CHANCE_LAYOUT]
    folds = sum(missed_by(scene, link) > FOLD_PIXELS for link in steps)
    if folds > max(FEW_FOLDS, FOLD_SHARE * len(steps)):
        raise VlocError(
            f"the solved poses fold back on themselves at {folds} of {len(steps)} steps. Likely "
            "cause: the place repeats, like shelves or bays that are all alike; map it with poses "
            "from odometry, or put something distinctive in view"
        )


def missed_by(scene: Scene, link: Link, first_from_second: Pose | None = None) -> float:
    """In pixels, under this relative pose or else the scene's."""
    degrees = disagreement(scene, link.pair, first_from_second or scene.given.between(*link.couple))
    return float(np.radians(degrees) / np.median(scene.pixel_sizes[link.pair.matches]))


def holds(scene: Scene, link: Link) -> bool:
    """Whether a link that the scene's poses fit vouches for them."""
    return not (_may_flip(scene, link) or _fits_another(scene, link))


def _fits_another(scene: Scene, link: Link) -> bool:
    """A wall fits two motions, and only the few matches off it tell which is right."""
    motion, rays = scene.given.between(*link.couple), link.pair.rays(scene)
    limit = RANSAC_PIXELS * float(np.median(scene.pixel_sizes[link.pair.matches]))
    missed = np.mean(misses(motion, *rays) > limit)
    if missed < MISSED_SHARE or (essential := ransac_essential(*rays, limit)) is None:
        return False
    other = relative_pose(essential, *rays)
    gain = missed - np.mean(misses(other, *rays) > limit)
    return bool(gain > MISSED_SHARE and other.distance_to(motion)[1] > OTHER_DEGREES)


def _may_flip(scene: Scene, link: Link) -> bool:
    """A patch that is too small to show perspective looks the same tilted either way."""
    squares = (
        np.sum((rays - np.median(rays, axis=0)) ** 2, axis=1) for rays in link.pair.rays(scene)
    )
    perspective = min(map(np.median, squares)) / np.median(scene.pixel_sizes[link.pair.matches])
    return bool(perspective < FLIP_PIXELS and not link.is_close)


def _unfolded(links: Sequence[Link], fits: Sequence[bool], count: int) -> np.ndarray:
    """A label for each keyframe. Links join them from the strongest down; one that the model
    contradicts keeps its two sides apart, unless stronger ones have already joined them."""
    labels, apart = np.arange(count), np.empty((0, 2), int)
    for row in sorted(range(len(links)), key=lambda row: -links[row].strength):
        first, second = sorted(labels[list(links[row].couple)])
        if first == second:
            continue
        if not fits[row]:
            apart = np.r_[apart, [links[row].couple]]
        elif not np.all(np.sort(labels[apart], axis=1) == (first, second), axis=1).any():
            labels[labels == second] = first
    return labels


def _scale_ties(scene: Scene, pairs: Sequence[Pair]) -> Iterator[tuple[int, int]]:
    """The rows of each two pairs that put their common keyframe's keypoints at the same depths.

    A third must close the triangle: by one keyframe alone, a short baseline's errors pass unseen.
    """
    measured, linked = defaultdict(list), {frozenset((pair.first, pair.second)) for pair in pairs}
    for row, pair in enumerate(pairs):
        relative, rays = scene.given.between(pair.first, pair.second), pair.rays(scene)
        least = LEAST_PARALLAX * scene.pixel_sizes[pair.matches[:, 0]]
        found = depths(relative, *rays)
        good = (parallax(relative.rotation, *rays) > least) & (found.min(axis=1) > 0)
        for side, keyframe in enumerate((pair.first, pair.second)):
            measured[keyframe].append((row, pair.matches[good, side], np.log(found[good, side])))
    for entries in measured.values():
        for (row, keypoints, logs), (other, theirs, their_logs) in combinations(entries, 2):
            ends = {pairs[row].first, pairs[row].second} ^ {pairs[other].first, pairs[other].second}
            if ends not in linked:
                continue
            _, own, their = np.intersect1d(keypoints, theirs, True, return_indices=True)
            agreeing = np.count_nonzero(np.abs(logs[own] - their_logs[their]) < DEPTH_SHARE)
            if agreeing >= max(SHARED_DEPTHS, len(own) / 2):
                yield row, other
