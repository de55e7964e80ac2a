"""Parts and lone keyframes joined into one, wherever their matches leave no doubt of how."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from copy import copy
from functools import partial

import numpy as np

from ros_vloc.mapping.adjustment import Adjusted, adjust
from ros_vloc.mapping.matching import Pair, match_guided
from ros_vloc.mapping.pairs import Couple
from ros_vloc.mapping.priors import FirstGuess, Odometry
from ros_vloc.mapping.reconstruction import FINE_PIXELS
from ros_vloc.mapping.scene import Poses, Scene
from ros_vloc.mapping.triangulation import triangulate
from ros_vloc.mapping.unposed.folds import FOLD_PIXELS, missed_by
from ros_vloc.mapping.unposed.links import Link, Linker
from ros_vloc.mapping.unposed.solver import NOMINAL_DEPTH, Part
from ros_vloc.mapping.unposed.ties import Tie, Tier
from ros_vloc.parallel import in_parallel
from ros_vloc.progress import Progress

MOST_ROUNDS = 16
ITERATIONS = 4
#: The most that a tie may be in doubt: see `Tie`.
POSITION_SIGMA, SCALE_SIGMA = 0.02, 0.025
#: The links that a tie contradicts may have this share of the strength of those that it fits.
DISSENT = 0.25


def join(
    scene: Scene, parts: Sequence[Part], linker: Linker, progress: Progress
) -> tuple[Part, list[list[int]]]:
    """The largest whole that these parts, largest first, make; and the keyframes of the others."""
    pieces = _Pieces(scene, parts, linker.least_similarity)
    tier = pieces.adjust(linker.links())
    for _ in progress(range(MOST_ROUNDS), "joining"):
        if pieces.join(tier, linker.links()):
            tier = pieces.adjust(linker.links())
        elif not linker.strengthen_between(pieces.labels):
            break
    largest, *others = (
        np.flatnonzero(pieces.labels == label).tolist() for label, _ in pieces.sizes.most_common()
    )
    return pieces.part(largest), others


class _Pieces:
    """Each keyframe's label says which piece it is in. Each piece has a frame of its own."""

    def __init__(self, scene: Scene, parts: Sequence[Part], least: float) -> None:
        self._least = least
        self._more: dict[Couple, Pair | None] = {}
        self._scene, self.labels = copy(scene), len(parts) + np.arange(len(scene))
        self._poses = [scene.given[index] for index in range(len(scene))]
        self._depths = np.zeros(len(scene.rays))
        for label, part in reversed(list(enumerate(parts))):
            for index, pose in part.at_nominal_depth().poses.items():
                self.labels[index], self._poses[index] = label, pose
        self._lone = np.bincount(self.labels)[self.labels] == 1

    @property
    def sizes(self) -> Counter[int]:
        return Counter(self.labels.tolist())

    def part(self, numbers: Sequence[int]) -> Part:
        scene = self._scene
        return Part(
            {index: self._poses[index] for index in numbers},
            {index: scene.cameras[index] for index in numbers},
            {index: self._depths[scene.span(index)] for index in numbers},
        )

    def adjust(self, links: Sequence[Link]) -> Tier:
        """All pieces at once, each by the links within it."""
        scene = self._scene
        scene.given = Poses.of(self._poses)
        pairs = [link.pair for link in links if len({*self.labels[list(link.couple)]}) == 1]
        pairs += self._guided(pairs)
        tracks = triangulate(scene, scene.given, pairs, 2 * FINE_PIXELS)
        prior = FirstGuess(Odometry(scene, NOMINAL_DEPTH))
        state = adjust(Adjusted(scene.given, tracks, 1.0), prior, range(ITERATIONS))
        self._poses = [state.poses[index] for index in range(len(scene))]
        errors, depths = state.tracks.reprojected(scene, state.poses)
        self._depths[:] = 0
        self._depths[state.tracks.keypoints] = depths * (errors < FINE_PIXELS)
        # A lone keyframe may stand too near the others for its landmarks to have the right scale.
        tracks = state.tracks
        witnesses = tracks.sum(~self._lone[scene.owners[tracks.keypoints]] * 1)
        return Tier(scene, state.poses, tracks.keep((witnesses >= 2)[tracks.landmarks]))

    def _guided(self, pairs: Sequence[Pair]) -> list[Pair]:
        """More matches for each pair, by its poses when it first lay within a piece."""
        match = partial(
            match_guided, self._scene, self._scene.given, FINE_PIXELS, least=self._least
        )
        new = [(pair.first, pair.second) for pair in pairs]
        new = [couple for couple in new if couple not in self._more]
        self._more |= zip(new, in_parallel(lambda couple: match(*couple), new), strict=True)
        return [pair for pair in self._more.values() if pair]

    def join(self, tier: Tier, links: Sequence[Link]) -> bool:
        """Move smaller pieces into larger ones, the best linked first. Whether any moved."""
        sizes, between = self.sizes, defaultdict(list)
        for link in links:
            ends = self.labels[list(link.couple)].tolist()
            host, guest = sorted(ends, key=lambda label: (-sizes[label], label))
            if host != guest and sizes[host] > 1:
                between[host, guest].append(link if host == ends[0] else link.reversed())
        hosts: set[int] = set()
        moved: set[int] = set()
        for (host, guest), own in sorted(between.items(), key=lambda each: -_strength(each[1])):
            if host in moved or guest in moved | hosts:
                continue
            tie = tier.tie([link.pair for link in own])
            most = np.inf if sizes[guest] == 1 else SCALE_SIGMA
            if not tie or tie.position_sigma > POSITION_SIGMA or tie.scale_sigma > most:
                continue
            if self._is_borne_out(tie, own):
                for index in np.flatnonzero(self.labels == guest):
                    self.labels[index], self._poses[index] = host, tie(self._poses[index])
                hosts.add(host)
                moved.add(guest)
        return bool(moved)

    def _is_borne_out(self, tie: Tie, links: Sequence[Link]) -> bool:
        """Links that ask for another tie show that one of the two places has a double."""
        against = []
        for link in links:
            host, guest = (self._poses[index] for index in link.couple)
            if missed_by(self._scene, link, host.inverse() @ tie(guest)) > FOLD_PIXELS:
                against.append(link)
        return _strength(against) <= DISSENT * (_strength(links) - _strength(against))


def _strength(links: Sequence[Link]) -> float:
    return sum(link.strength for link in links)
