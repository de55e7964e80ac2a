"""The scale across a sharp turn, where the solver had too few landmarks to carry it.

The keyframes on both sides are matched along epipolar lines and adjusted together. Such matches
could merely confirm the scale that they began with, so this is done from one that is too small and
from one that is too large, and believed only if both come to the same.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.spatial.distance import pdist

from ros_vloc.geometry.pose import Pose, fit_rigid
from ros_vloc.mapping.adjustment import Adjusted, adjust
from ros_vloc.mapping.matching import Pair, match_guided
from ros_vloc.mapping.priors import Unheld
from ros_vloc.mapping.reconstruction import FINE_PIXELS
from ros_vloc.mapping.scene import Poses, Scene
from ros_vloc.mapping.triangulation import triangulate
from ros_vloc.mapping.unposed.links import Link
from ros_vloc.mapping.unposed.parts import Part, as_posed

#: So many keyframes of each side are adjusted, besides those that are in both.
EACH_SIDE = 6
#: The two guesses are this factor off, and must end within this share of each other.
DOUBT, AGREEMENT = 1.25, 0.05
PIXELS, ITERATIONS = (2 * FINE_PIXELS, FINE_PIXELS, FINE_PIXELS), 8


def sewn(scene: Scene, parts: Sequence[Part], links: Sequence[Link], least: float) -> list[Part]:
    """Parts of one model, of which those that meet in a keyframe are one again if that is sure."""
    if not parts:
        return []
    (whole, *waiting), refused = parts, []
    while meeting := [row for row, part in enumerate(waiting) if part.poses.keys() & whole.poses]:
        part = waiting.pop(meeting[0])
        if joined := _sewn(scene, whole, part, links, least):
            whole = joined
        else:
            refused.append(part)
    return [whole, *refused, *waiting]


def _sewn(
    scene: Scene, host: Part, guest: Part, links: Sequence[Link], least: float
) -> Part | None:
    shared = sorted(host.poses.keys() & guest.poses.keys())
    if min(len(host), len(guest)) < len(shared) + EACH_SIDE:
        return None
    hinge = host.poses[shared[0]].translation
    near_host, near_guest = (_nearest(part, shared, hinge) for part in (host, guest))
    numbers, found = sorted([*near_host, *shared, *near_guest]), []
    for factor in (1 / DOUBT, DOUBT):
        guess = guest.moved(Pose(translation=(1 - factor) * hinge), factor).overlaid(host)
        poses = _adjusted(*as_posed(scene, guess.only(numbers), links), host.typical_depth, least)
        seam = guess.only(numbers).at(poses)
        seam = seam.moved(*_similarity(host, seam, near_host))
        motion, scale = _similarity(seam, guest, near_guest)
        found.append((scale, guest.moved(motion, scale).overlaid(host).overlaid(seam.only(shared))))
    (small, _), (large, whole) = found
    return whole if abs(np.log(large / small)) < AGREEMENT else None


def _nearest(part: Part, shared: Sequence[int], hinge: np.ndarray) -> list[int]:
    def away(index: int) -> float:
        return float(np.linalg.norm(part.poses[index].translation - hinge))

    return sorted(part.poses.keys() - {*shared}, key=away)[:EACH_SIDE]


def _adjusted(seam: Scene, links: Sequence[Link], distance: float, least: float) -> Poses:
    poses, prior = seam.given, Unheld(seam, distance)
    for pixels in PIXELS:
        couples = combinations(range(len(seam)), 2)
        guided = (match_guided(seam, poses, pixels, *couple, least) for couple in couples)
        pairs: list[Pair] = [*filter(None, guided), *(link.pair for link in links)]
        tracks = triangulate(seam, poses, pairs, pixels)
        poses = adjust(Adjusted(poses, tracks, 1.0), prior, range(ITERATIONS)).poses
    return poses


def _similarity(target: Part, part: Part, numbers: Sequence[int]) -> tuple[Pose, float]:
    """What `Part.moved` needs, to take these keyframes of the part to the target's."""
    there, here = ([each.poses[index] for index in numbers] for each in (target, part))
    scale = float(np.median(pdist(Poses.of(there).positions) / pdist(Poses.of(here).positions)))
    return fit_rigid(there, [Pose(pose.rotation, scale * pose.translation) for pose in here]), scale
