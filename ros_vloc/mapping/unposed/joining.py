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
from ros_vloc.mapping.tracks import Tracks
from ros_vloc.mapping.triangulation import triangulate
from ros_vloc.mapping.unposed.folds import FOLD_PIXELS, missed_by
from ros_vloc.mapping.unposed.links import Link, Linker
from ros_vloc.mapping.unposed.parts import MIN_PART, NOMINAL_DEPTH, Part
from ros_vloc.mapping.unposed.ties import Tie, Tier
from ros_vloc.parallel import in_parallel
from ros_vloc.progress import Progress

MOST_ROUNDS = 30
ITERATIONS = 4
#: The most that a tie may be in doubt: see `Tie`.
POSITION_SIGMA, SCALE_SIGMA = 0.01, 0.025
#: A keyframe leaves its piece for another only if it is placed there this well.
PEELING_SIGMA = 0.005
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
        elif not linker.strengthen_between(pieces.labels, pieces.hunches):
            break
    largest, *others = (
        np.flatnonzero(pieces.labels == label).tolist() for label, _ in pieces.sizes.most_common()
    )
    return pieces.part(largest), others


class _Pieces:
    """Each keyframe's label says which piece it is in. Each piece has a frame of its own."""

    def __init__(self, scene: Scene, parts: Sequence[Part], least: float) -> None:
        self._least = least
        #: Couples that a doubtful tie says should overlap, and how well.
        self.hunches: dict[Couple, float] = {}
        self._more: dict[Couple, Pair | None] = {}
        self._scene, self.labels = copy(scene), len(parts) + np.arange(len(scene))
        self._poses = [scene.given[index] for index in range(len(scene))]
        self._depths = np.zeros(len(scene.rays))
        for label, part in reversed(list(enumerate(parts))):
            for index, pose in part.at_nominal_depth().poses.items():
                self.labels[index], self._poses[index] = label, pose
        scraps = np.flatnonzero(np.bincount(self.labels)[self.labels] < MIN_PART)
        self.labels[scraps] = len(parts) + scraps
        #: For each keyframe that joined alone, the sigma of its position.
        self._doubts = np.zeros(len(scene))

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
        tracks = triangulate(scene, scene.given, pairs + self._guided(pairs), 2 * FINE_PIXELS)
        prior = FirstGuess(Odometry(scene, NOMINAL_DEPTH))
        state = adjust(Adjusted(scene.given, tracks, 1.0), prior, range(ITERATIONS))
        self._poses = [state.poses[index] for index in range(len(scene))]
        errors, depths = state.tracks.reprojected(scene, state.poses)
        self._depths[:] = 0
        self._depths[state.tracks.keypoints] = depths * (errors < FINE_PIXELS)
        return Tier(scene, state.poses, self._true_to_scale(state))

    def _true_to_scale(self, state: Adjusted) -> Tracks:
        """A keyframe that joined alone may stand too near the others to give a landmark's depth."""
        tracks = state.tracks
        owners = self._scene.owners[tracks.keypoints]
        firsts = owners[tracks.bounds[:-1]][tracks.landmarks]
        reach = np.linalg.norm(
            state.poses.positions[owners] - state.poses.positions[firsts], axis=1
        )
        wide = np.hypot(self._doubts[owners], self._doubts[firsts]) < 2 * SCALE_SIGMA * reach
        sure = tracks.sum(wide * 2 + (self._doubts[owners] == 0)) >= 2
        return tracks.keep(sure[tracks.landmarks])

    def _guided(self, pairs: Sequence[Pair]) -> list[Pair]:
        """More matches for each pair, by its poses when it first lay within a piece."""
        match = partial(
            match_guided, self._scene, self._scene.given, FINE_PIXELS, least=self._least
        )
        couples = [(pair.first, pair.second) for pair in pairs]
        new = [couple for couple in couples if couple not in self._more]
        self._more |= zip(new, in_parallel(lambda couple: match(*couple), new), strict=True)
        return [pair for couple in couples if (pair := self._more[couple])]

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
        self.hunches = {}
        for (host, guest), own in sorted(between.items(), key=lambda each: -_strength(each[1])):
            if host in moved or guest in moved | hosts:
                continue
            if not (tie := tier.tie([link.pair for link in own])):
                continue
            members = np.flatnonzero(self.labels == guest)
            if self._is_sure(tie, own, len(members)):
                self._move(members, host, tie)
            elif len(members) == 1 or not self._peel(tier, tie, own, host):
                self.hunches |= tier.overlaps(tie, np.flatnonzero(self.labels == host), members)
                continue
            hosts.add(host)
            moved.add(guest)
        return bool(moved)

    def _peel(self, tier: Tier, whole: Tie, links: Sequence[Link], host: int) -> bool:
        """A piece that lies plainly in the host, but has other depths, gives up its keyframes singly."""
        if whole.position_sigma > PEELING_SIGMA:
            return False
        guests = sorted({link.pair.second for link in links})
        for guest in guests:
            own = [link for link in links if link.pair.second == guest]
            tie = tier.tie([link.pair for link in own], alone=True)
            if tie and self._is_sure(tie, own, 1, PEELING_SIGMA):
                self._move(np.array([guest]), host, tie)
        return host in self.labels[guests]

    def _move(self, members: np.ndarray, host: int, tie: Tie) -> None:
        for index in members:
            self.labels[index], self._poses[index] = host, tie(self._poses[index])
        self._doubts[members] *= tie.scale
        if len(members) == 1:
            self._doubts[members] = tie.position_sigma * NOMINAL_DEPTH

    def _is_sure(
        self, tie: Tie, links: Sequence[Link], size: int, most: float = POSITION_SIGMA
    ) -> bool:
        scaled = size == 1 or tie.scale_sigma <= SCALE_SIGMA
        return scaled and tie.position_sigma <= most and self._is_borne_out(tie, links)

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
