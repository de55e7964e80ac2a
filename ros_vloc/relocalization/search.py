"""One sighting held against the map: its candidates, its best pose and that pose's rivals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from ros_vloc.features.types import Matcher
from ros_vloc.features.views import QueryFeatures
from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization.hypothesis import (
    INLIER_SIGMAS,
    Hypothesis,
    errors_under,
    fitting,
    propose,
    refined,
    seen_from_the_other_side,
)
from ros_vloc.relocalization.matches import (
    Matches,
    match_guided,
    match_learned,
    match_nearest,
)
from ros_vloc.relocalization.nearby import Expectation
from ros_vloc.retrieval.index import Retriever
from ros_vloc.store.reader import Map
from ros_vloc.store.records import MapKeyframe

RETRIEVED = 60
#: So many candidates are matched at first, and so many if that leaves doubt.
FIRST_CANDIDATES, ALL_CANDIDATES = 4, 10
#: With this many inliers, more candidates would add nothing.
PLENTY = 50
PLACES_TRIED = 3
GUIDED_KEYFRAMES = 6
POOLED_KEYFRAMES = 5
#: One other place is always examined, and more if retrieval scores them at least this share of the best.
RIVAL_SCORE = 0.5
RIVAL_PLACES = 4
#: A known double is matched if retrieval scores it this share of the best.
FAINT_SCORE = 0.35
MIN_MATCHES = 8
#: A place that scores this well gets as many keyframes matched as the first.
CONTENDER_SCORE = 0.8


class Search:
    def __init__(
        self,
        map_: Map,
        plain: Retriever,
        chosen: Retriever,
        query: QueryFeatures,
        unsteered: QueryFeatures,
        turn: int,
    ) -> None:
        self._map, self._chosen = map_, None if chosen is plain else chosen
        #: As steered to a roll of `turn` degrees, and as it was found.
        self.query, self.unsteered, self.turn = query, unsteered, turn
        # The checks on a pose go by plain likeness, whichever method ranks the candidates.
        alike, self.scores = plain.rank(query.features, RETRIEVED)
        self._alike: list[int] = alike.tolist()
        #: By keyframe. No pose had any part in making these, so they can vouch for one.
        self.matches: dict[int, Matches] = {}
        self.learned: dict[int, Matches] = {}

    @cached_property
    def ranked(self) -> list[int]:
        if self._chosen is None:
            return self._alike
        return [int(k) for k in self._chosen.rank(self.query.features, ALL_CANDIDATES)[0]]

    def match(self, keyframes: Sequence[int]) -> None:
        """Match by nearest neighbours, where that has not been done."""
        if fresh := [index for index in keyframes if index not in self.matches]:
            placed = [self._map.keyframe(index) for index in fresh]
            found = match_nearest(self.query, placed, self._map.kind.least_similarity)
            self.matches.update(zip(fresh, found, strict=True))

    def promise(self) -> int:
        """The most matches that either of the first two candidates has."""
        self.match(self._alike[:2])
        return max(len(self.matches[index]) for index in self._alike[:2])

    def most_matches(self) -> int:
        return max(map(len, self.matches.values()), default=0)

    def resembles(self, keyframes: Sequence[int]) -> bool:
        """Whether retrieval gives any of these keyframes a chance of being the place."""
        floor = FAINT_SCORE * self.scores[0]
        listed = {k for k, score in zip(self._alike, self.scores, strict=True) if score >= floor}
        # If even the last of the list is above the floor, so may be those that did not fit in it.
        return len(listed) == RETRIEVED or not listed.isdisjoint(keyframes)

    def match_learned(self, matcher: Matcher, preferred: Sequence[int]) -> None:
        """Run the learned matcher on the likeliest keyframe that has not had it."""
        for index in (*preferred, *self._by_count()):
            if index not in self.learned:
                self.match([index])
                self.learned[index] = match_learned(self.query, self._map.keyframe(index), matcher)
                return

    def likeliest(self) -> Hypothesis | None:
        """The pose that the first few candidates give."""
        self.match(self.ranked[:FIRST_CANDIDATES])
        return self._best_place(places=1)

    def best(self, near: Expectation | None = None) -> Hypothesis | None:
        if near:
            self.match(self.ranked[:FIRST_CANDIDATES])
            found = propose(near.plausible(self.unguided()), 300)
            return found and self.sharpened(found)
        best = self.likeliest()
        if best is None or len(best) < PLENTY:
            self.match(self.ranked[:ALL_CANDIDATES])
            best = self._best_place(PLACES_TRIED)
        return best and self.sharpened(best)

    def around(self, keyframes: Sequence[int]) -> list[MapKeyframe]:
        """The first few of these keyframes, and the first one's neighbours."""
        near = dict.fromkeys(
            [*keyframes[:3], *self._map.keyframe(keyframes[0]).neighbours.tolist()]
        )
        return [self._map.keyframe(index) for index in list(near)[:GUIDED_KEYFRAMES]]

    def guided(
        self, pose: Pose, keyframes: Sequence[int], known: Sequence[Matches] = ()
    ) -> Hypothesis | None:
        """The pose refitted to all the landmarks round these keyframes that are where it says."""
        found = match_guided(
            self.query, pose, self.around(keyframes), self._map.kind.least_similarity
        )
        return refined(Matches.joined([*known, found]), pose)

    def sharpened(self, start: Hypothesis) -> Hypothesis:
        return self.guided(start.pose, start.keyframes, [start.inliers]) or start

    def unguided(self, keyframes: Sequence[int] = (), learned: bool = True) -> Matches:
        """The matches with these keyframes, or with all."""
        sources = (self.matches, self.learned) if learned else (self.matches,)
        chosen = keyframes or list(self.matches)
        return Matches.joined(
            [source[index] for source in sources for index in chosen if index in source]
        )

    def support(self, hypothesis: Hypothesis, learned: bool = True) -> Matches:
        """The evidence for a pose that its own guided search did not create."""
        return fitting(self.unguided(learned=learned), hypothesis.pose)

    def rivals(self, best: Hypothesis, support: int) -> Iterator[Hypothesis]:
        """Other poses that the matches allow, here or in other places that look like this."""
        own = {*best.keyframes, *self._map.keyframe(best.keyframes[0]).neighbours.tolist()}
        self.match(self._other_places(own))
        everything = Matches.concatenated([*self.matches.values(), *self.learned.values()])
        unexplained = everything[errors_under(everything, best.pose) > 2 * INLIER_SIGMAS]
        for group in self._places(unexplained.sources(), RIVAL_PLACES + 1):
            matches = Matches.joined(
                [unexplained[np.isin(unexplained.keyframes, group[:POOLED_KEYFRAMES])]]
            )
            if len(matches) < support / 4:
                # Too few to match the best pose; but what that leaves out could be the background.
                matches = matches[~np.isin(matches.keypoints, best.inliers.keypoints)]
            if (
                len(np.unique(matches.keypoints)) >= min(support / 3, 2 * MIN_MATCHES)
                and (rival := propose(matches, 300))
                and rival.differs_from(best)
            ):
                if len(rival) >= max(MIN_MATCHES, support / 10):
                    # It gets as many keyframes as the best pose had, or it would lose for want of them.
                    self.match(self._map.neighbours(rival.keyframes[0])[:FIRST_CANDIDATES].tolist())
                yield refined(self.unguided(), rival.pose) or rival

    def flipped(self, best: Hypothesis) -> Hypothesis | None:
        """The other pose that a flat scene allows, if the matches leave room for one."""
        twin = refined(
            best.inliers, seen_from_the_other_side(best), 10 * INLIER_SIGMAS, len(best) // 3
        )
        if twin is None:
            return None
        twin = refined(Matches.joined([best.inliers, self.unguided()]), twin.pose)
        return self.sharpened(twin) if twin and twin.differs_from(best) else None

    def _by_count(self) -> list[int]:
        return sorted(
            self.matches, key=lambda k: -len(self.matches[k]) - len(self.learned.get(k, ()))
        )

    def _places(self, keyframes: Sequence[int], count: int) -> Iterator[list[int]]:
        """The keyframes, in groups that see the same landmarks as their first."""
        left = list(keyframes)
        for _ in range(count):
            if not left:
                return
            near = {left[0], *self._map.keyframe(left[0]).neighbours.tolist()}
            yield [index for index in left if index in near]
            left = [index for index in left if index not in near]

    def _best_place(self, places: int) -> Hypothesis | None:
        best = None
        for group in self._places(self._by_count(), places):
            matches = self.unguided(group[:POOLED_KEYFRAMES])
            if len(matches) >= max(MIN_MATCHES, len(best or ())):
                found = propose(matches, 1000)
                best = found if len(found or ()) > len(best or ()) else best
        return best

    def _other_places(self, own: set[int]) -> list[int]:
        """The best-ranked keyframes of each place that retrieval could not tell from this one."""
        others: list[int] = []
        covered, places = set(own), 0
        for index, score in zip(self._alike, self.scores, strict=True):
            if (others and score < RIVAL_SCORE * self.scores[0]) or places == RIVAL_PLACES:
                break
            if index not in covered:
                near = set(self._map.neighbours(index).tolist()) - covered
                covered |= near
                places += 1
                others.append(index)
                if score >= CONTENDER_SCORE * self.scores[0]:
                    others += [other for other in self._alike if other in near][:POOLED_KEYFRAMES]
        return others
