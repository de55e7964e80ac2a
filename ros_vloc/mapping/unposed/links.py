"""Which keyframes show the same things, and by which keypoints, with no poses to go by."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from ros_vloc.features.method import Method
from ros_vloc.features.nearest import mutual_nearest
from ros_vloc.geometry.pnp import usac
from ros_vloc.geometry.two_view import ransac_essential
from ros_vloc.mapping.matching import Pair, verified
from ros_vloc.mapping.pairs import Couple, consecutive
from ros_vloc.mapping.scene import Scene
from ros_vloc.parallel import in_parallel
from ros_vloc.progress import Progress
from ros_vloc.retrieval.index import SignatureIndex, index_images
from ros_vloc.retrieval.layout import STRONGEST, agreement, positions_in

#: Each keyframe is tried with so many before it, and so many others that look like it.
PREDECESSORS, ALIKE = 3, 6
#: The learned matcher may try any of so many.
SHORTLIST = 20
RANSAC_PIXELS = 3.0
#: A link with fewer matches than this leaves too few that a third view shares, to carry the scale.
WEAK_MATCHES = 80
#: Between two pieces, so many couples get the learned matcher at a time, and so many in all.
AT_A_TIME, MOST_BETWEEN = 2, 12
#: So many of the largest pieces get such turns, if they are over half the size of the first.
MOST_LARGE = 3
#: Repeated windows and tiles fit an epipolar geometry, but are not laid out alike. Under this many
#: in a hundred of the matches agree on a shift.
CHANCE_LAYOUT = 20.0


@dataclass(frozen=True)
class Link:
    pair: Pair
    #: How alike the two pictures are laid out: see `retrieval.layout.agreement`.
    layout: float
    #: Whether one was taken right after the other, which look-alikes seldom are.
    is_step: bool
    #: Whether they were taken so soon after each other that the view has changed little.
    is_close: bool

    @property
    def couple(self) -> Couple:
        return self.pair.first, self.pair.second

    @property
    def strength(self) -> float:
        return self.layout * (2 if self.is_step else 1)

    def reversed(self) -> Link:
        return replace(self, pair=self.pair.reversed())

    def among(self, rows: dict[int, int], before: Scene, after: Scene) -> Link:
        """In a scene of only some keyframes; `rows` has their numbers in it."""
        first, second = (rows[index] for index in self.couple)
        shift = after.starts[[first, second]] - before.starts[list(self.couple)]
        return replace(self, pair=Pair(first, second, self.pair.matches + shift))


class Linker:
    """Matches likely couples by nearest neighbours, and the weak ones again by the learned matcher."""

    def __init__(self, scene: Scene, method: Method, calibrated: bool, progress: Progress) -> None:
        self._scene, self._method, self._calibrated = scene, method, calibrated
        self._progress = progress
        self._steps = consecutive(scene, 1)
        #: These are kept whatever their layout, as they close the triangles that carry the scale.
        self._close = consecutive(scene)
        self.least_similarity = method.kind.least_similarity
        likeness = _alike(scene, method)
        couples = sorted(_candidates(scene, likeness))
        found = in_parallel(self._by_nearest, progress(couples, "matching"))
        self._layouts: dict[Couple, float] = {}
        self._pairs: dict[Couple, Pair | None] = {}
        for couple, (layout, pair) in zip(couples, found, strict=True):
            if layout > CHANCE_LAYOUT or couple in self._close:
                self._layouts[couple], self._pairs[couple] = layout, pair
        self._learned: set[Couple] = set()
        self.forgotten: set[int] = set()
        self._promise = {
            couple: (max(self._layouts.get(couple, 0), CHANCE_LAYOUT), likeness.get(couple, 0))
            for couple in sorted({*likeness, *self._layouts})
        }

    def links(self) -> list[Link]:
        return [
            Link(
                pair,
                self._layouts.get(couple, CHANCE_LAYOUT),
                couple in self._steps,
                couple in self._close,
            )
            for couple, pair in self._pairs.items()
            if pair
        ]

    def forget(self, keyframes: set[int]) -> None:
        self.forgotten |= keyframes
        self._layouts = {c: each for c, each in self._layouts.items() if keyframes.isdisjoint(c)}
        self._pairs = {c: pair for c, pair in self._pairs.items() if keyframes.isdisjoint(c)}
        self._promise = {c: each for c, each in self._promise.items() if keyframes.isdisjoint(c)}

    def strengthen_backbone(self) -> bool:
        """The couples that hold the keyframes together, where they have few matches."""
        if not self._layouts:
            return False
        costs = [1 / (1 + layout) for layout in self._layouts.values()]
        ends, count = tuple(np.transpose(list(self._layouts))), len(self._scene)
        tree = minimum_spanning_tree(sparse.coo_matrix((costs, ends), (count, count)))
        needed = ((min(both), max(both)) for both in np.transpose(tree.nonzero()).tolist())
        return self._learn(each for each in needed if _count(self._pairs[each]) < WEAK_MATCHES)

    def strengthen_between(self, labels: np.ndarray, hunches: Mapping[Couple, float]) -> bool:
        """The likeliest couples from a large set of keyframes to each other set that it may touch.

        `hunches` go first, the highest foremost. Returns whether any was left to try.
        """
        sizes = np.bincount(labels)
        large = np.argsort(-sizes, kind="stable")[: np.count_nonzero(2 * sizes > sizes.max())]
        for label in large[:MOST_LARGE] if self._method.match else ():
            if couples := self._leading_out(labels == label, labels, hunches):
                self._learn(couples)
                return True
        return False

    def _leading_out(
        self, inside: np.ndarray, labels: np.ndarray, hunches: Mapping[Couple, float]
    ) -> list[Couple]:
        between = defaultdict(list)
        promise = self._promise | {couple: (np.inf, worth) for couple, worth in hunches.items()}
        for couple in sorted(promise, key=promise.__getitem__, reverse=True):
            if inside[couple[0]] != inside[couple[1]]:
                between[labels[couple[int(inside[couple[0]])]]].append(couple)
        couples = []
        for likeliest in between.values():
            untried = [couple for couple in likeliest if couple not in self._learned]
            if any(self._pairs.get(couple) for couple in likeliest):
                couples += untried[: AT_A_TIME * (len(likeliest) - len(untried) < MOST_BETWEEN)]
            elif likeliest[0] not in self._learned:
                couples.append(likeliest[0])
        return couples

    def _learn(self, couples: Iterable[Couple]) -> bool:
        if not self._method.match:
            return False
        gained = False
        for couple in self._progress(sorted({*couples} - self._learned), "matching weak links"):
            self._learned.add(couple)
            matches = self._method.match(*(self._scene.keyframes[k].features for k in couple))
            pair = _verified(self._scene, couple, matches, self._calibrated)
            if _count(pair) > _count(self._pairs.get(couple)):
                self._pairs[couple], gained = pair, True
        return gained

    def _by_nearest(self, couple: Couple) -> tuple[float, Pair | None]:
        one, other = (self._scene.keyframes[index].features for index in couple)
        similarities = one.descriptors @ other.descriptors.T
        rows, columns = mutual_nearest(similarities[:STRONGEST, :STRONGEST], 0.01, 1).T
        layout = agreement(positions_in(one)[rows], positions_in(other)[columns])[0]
        if layout <= CHANCE_LAYOUT and couple not in self._close:
            return layout, None
        matches = mutual_nearest(similarities, self._method.kind.least_similarity, ratio=0.9)
        return layout, _verified(self._scene, couple, matches, self._calibrated)


def _alike(scene: Scene, method: Method) -> dict[Couple, float]:
    """Each keyframe with the SHORTLIST that look most like it, and their signatures' likeness."""
    signatures, arrays = index_images(lambda index: scene.keyframes[index].features, len(scene))
    index = SignatureIndex.of(arrays, signatures, method.kind.descriptor_length)
    return {
        (min(own, other), max(own, other)): score
        for own, signature in enumerate(signatures)
        for other, score in zip(
            *(x.tolist() for x in index.search(signature, 1 + SHORTLIST)), strict=True
        )
        if other != own
    }


def _candidates(scene: Scene, likeness: Mapping[Couple, float]) -> set[Couple]:
    couples, ranked = consecutive(scene, PREDECESSORS), defaultdict(list)
    for couple in sorted(likeness, key=lambda couple: -likeness[couple]):
        for own in couple:
            ranked[own].append(couple)
    for likest in ranked.values():
        apart = [(first, second) for first, second in likest if second - first > PREDECESSORS]
        couples |= {*likest[:PREDECESSORS], *apart[:ALIKE]}
    return couples


def _count(pair: Pair | None) -> int:
    return len(pair.matches) if pair else 0


def _verified(scene: Scene, couple: Couple, matches: np.ndarray, calibrated: bool) -> Pair | None:
    """The matches that fit one motion; with a guessed lens, one motion through any lens."""
    ransac = ransac_essential if calibrated else _ransac_fundamental
    return verified(scene, *couple, matches, RANSAC_PIXELS, ransac)


def _ransac_fundamental(
    first: np.ndarray, second: np.ndarray, threshold: float
) -> np.ndarray | None:
    try:
        matrix, _ = cv2.findFundamentalMat(second / threshold, first / threshold, usac(1.0, 500))
    except cv2.error:  # degenerate points
        return None
    if matrix is None or matrix.shape != (3, 3):
        return None
    scaling = np.diag([1 / threshold, 1 / threshold, 1])
    return np.asarray(scaling @ matrix @ scaling * threshold)
