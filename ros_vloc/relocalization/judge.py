"""A search's best pose, held against every other explanation of the same image."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.pose import largest_sigmas
from ros_vloc.relocalization import uncertainty
from ros_vloc.relocalization.hypothesis import (
    INLIER_SIGMAS,
    Hypothesis,
    errors_under,
    fitting,
    propose,
)
from ros_vloc.relocalization.matches import Matches
from ros_vloc.relocalization.nearby import Expectation, Neighbourhoods
from ros_vloc.relocalization.result import Evidence, Fix, Reason, Refusal, Result
from ros_vloc.relocalization.search import Search
from ros_vloc.relocalization.searcher import Searcher
from ros_vloc.relocalization.verification import (
    CHANCE_SUPPORT,
    is_the_map_s_lens,
    may_be_one_object,
    objection_to,
    spread,
)
from ros_vloc.stopwatch import Stopwatch
from ros_vloc.store.reader import Map

#: A rival with this share of the best pose's support makes the frame ambiguous.
RIVAL_SHARE = 0.4
#: One with this many times its support takes its place, and is examined in turn.
UPSET = 1.4
#: A rival that explains other keypoints, spread this widely beside the best pose's, is the background.
BACKGROUND_SUPPORT, BACKGROUND_SPREAD = 14, 0.8
#: A pose must beat its twin across a flat scene by this many inliers' worth, and by this share.
TWIN_MARGIN, TWIN_SHARE = 3.0, 0.1
#: A well supported frame is matched mirrored only if retrieval scores that this share of the plain one.
MIRROR_SCORE = 0.6
WELL_SUPPORTED = 60
MIRROR_SHARE = 0.85
#: With a new lens, a pose is refused if another does this nearly as well at one of these focal lengths.
FOCAL_SHARE, OTHER_FOCALS = 0.95, (0.8, 1.2)


@dataclass(frozen=True)
class Attempt:
    search: Search
    stage: str
    best: Hypothesis | None = None
    support: int = 0
    #: None if the pose passed every check.
    objection: Reason | None = Reason.UNKNOWN_PLACE
    covariance: np.ndarray | None = None
    #: In metres, the part of the position's sigma that sharper keypoints would shrink.
    sigma: float = np.inf

    def result(self) -> Result:
        evidence = Evidence(np.array(self.search.ranked))
        if self.best:
            inliers = self.best.inliers
            pixels = self.search.query.pixels[inliers.keypoints]
            keyframes = tuple(self.best.keyframes)
            evidence = Evidence(
                evidence.candidates, pixels, inliers.landmark_ids, self.best.errors, keyframes
            )
        if self.objection:
            return Refusal(self.objection, evidence)
        assert self.best and self.covariance is not None
        return Fix(self.best.pose, self.covariance, len(self.best), self.stage, evidence)


class Judge:
    def __init__(
        self, map_: Map, searcher: Searcher, neighbourhoods: Neighbourhoods, stopwatch: Stopwatch
    ) -> None:
        self._neighbourhoods = neighbourhoods
        self._map, self._searcher, self._stopwatch = map_, searcher, stopwatch

    def attempt(self, camera: Camera, search: Search, stage: str) -> Attempt:
        with self._stopwatch("matching and solving"):
            best = search.best()
        with self._stopwatch("verification"):
            return self._examined(camera, search, best, stage) if best else Attempt(search, stage)

    def polished(self, camera: Camera, attempt: Attempt, finer: Search) -> Attempt:
        """An accepted pose, refitted to the keypoints of a larger picture."""
        assert attempt.best
        with self._stopwatch("matching and solving"):
            best = finer.guided(attempt.best.pose, attempt.best.keyframes)
        return self.improved(camera, replace(attempt, search=finer, stage="full"), best) or attempt

    def improved(self, camera: Camera, attempt: Attempt, best: Hypothesis | None) -> Attempt | None:
        """An accepted attempt with a better fit of the same pose; None if this is not one."""
        assert attempt.best
        if best is None or len(best) < len(attempt.best) or best.differs_from(attempt.best):
            return None
        return self._alone(camera, attempt.search, attempt.stage, best, attempt.support)

    def attempt_near(
        self, camera: Camera, search: Search, best: Hypothesis | None, expected: Expectation
    ) -> Attempt:
        """Knowing the place settles which look-alike this is. Every other check still applies."""
        if best is None or not expected.allows(best.pose):
            return Attempt(search, "near")
        with self._stopwatch("verification"):
            return self._examined(camera, search, best, "near", expected)

    def _examined(
        self,
        camera: Camera,
        search: Search,
        best: Hypothesis,
        stage: str,
        expected: Expectation | None = None,
        first_try: bool = True,
    ) -> Attempt:
        support, pixels = search.support(best), search.query.pixels
        if len(support) < CHANCE_SUPPORT:
            return Attempt(search, stage, best, len(support))
        twin = search.flipped(best)
        if twin and expected and not expected.allows(twin.pose):
            twin = None
        if twin and twin.worth > best.worth:
            best, twin, support = twin, best, search.support(twin)
        if not expected:
            search.match(self._neighbourhoods.doubles(best.pose, camera, search.resembles))
        rivals = [rival for rival in search.rivals(best, len(support)) if rival.differs_from(best)]
        if rivals:  # more keyframes have been matched, and both sides count them
            support = search.support(best)
        backings = [search.support(rival) for rival in rivals]
        for rival, backing in zip(rivals, backings, strict=True):
            if first_try and not expected and len(backing) > UPSET * len(support):
                return self._examined(
                    camera, search, search.sharpened(rival), stage, first_try=False
                )
        attempt = self._alone(camera, search, stage, best, len(support))
        objection = attempt.objection
        if twin and best.worth - twin.worth < max(TWIN_MARGIN, TWIN_SHARE * best.worth):
            objection = Reason.AMBIGUOUS
        for rival, backing in zip(rivals, backings, strict=True):
            rivalry = _rivalry(best, support, backing, pixels)
            if not (rivalry is Reason.AMBIGUOUS and expected and not expected.allows(rival.pose)):
                objection = rivalry or objection
        if not (objection or expected) and may_be_one_object(pixels, best.inliers.keypoints):
            objection = Reason.BUNCHED
        if not (objection or is_the_map_s_lens(self._map, best, camera)):
            objection = Reason.CALIBRATION if _fits_another_focal(search, best) else None
        if not objection and self._background_disagrees(search, best):
            objection = Reason.SCENE_CHANGED
        if not objection and not expected and self._fits_mirrored(search, best, len(support)):
            objection = Reason.MIRRORED
        return replace(attempt, objection=objection)

    def _alone(
        self, camera: Camera, search: Search, stage: str, best: Hypothesis, support: int
    ) -> Attempt:
        """The pose judged in itself, with no rival."""
        measured = uncertainty.of_matches(best)
        covariance = measured + uncertainty.of_map(self._map, best)
        pixels = search.query.pixels[best.inliers.keypoints]
        objection = objection_to(self._map, best, measured, covariance, support, pixels, camera)
        return Attempt(
            search, stage, best, support, objection, covariance, largest_sigmas(measured)[0]
        )

    def _background_disagrees(self, search: Search, best: Hypothesis) -> bool:
        """A large object that has moved draws retrieval to itself, so the rest is searched alone."""
        rest = self._searcher.outside(search, best)
        if rest is None:
            return False
        rival = rest.best() if 2 * len(rest.query) > len(search.query) else rest.likeliest()
        return bool(
            rival and rival.differs_from(best) and len(rest.support(rival)) >= CHANCE_SUPPORT
        )

    def _fits_mirrored(self, search: Search, best: Hypothesis, support: int) -> bool:
        """Buildings are symmetric enough that a mirrored image can find a very convincing pose."""
        mirror = self._searcher.mirrored(search)
        if search.learned:  # the mirror gets no learned matches, so they cannot count against it
            support = len(search.support(best, learned=False))
        if support < WELL_SUPPORTED or search.turn:
            mirror = self._searcher.turned(mirror) or mirror
        elif mirror.scores[0] < MIRROR_SCORE * search.scores[0]:
            return False
        if mirror.promise() < MIRROR_SCORE * search.promise():
            return False
        rival = mirror.best()
        backing = len(mirror.support(rival)) if rival else 0
        return backing >= max(MIRROR_SHARE * support, CHANCE_SUPPORT)


def _fits_another_focal(search: Search, best: Hypothesis) -> bool:
    """Solved afresh from the unguided matches: the inliers were chosen to suit the stated one."""
    matches = search.unguided()
    worth = Hypothesis(best.pose, fitting(matches, best.pose)).worth
    for factor in OTHER_FOCALS:
        seen = replace(
            matches.seen, rays=matches.seen.rays * factor, sigmas=matches.seen.sigmas * factor
        )
        other = propose(replace(matches, seen=seen), 300)
        if other and other.worth > (FOCAL_SHARE if other.differs_from(best) else 1.1) * worth:
            return True
    return False


def _rivalry(
    best: Hypothesis, support: Matches, backing: Matches, pixels: np.ndarray
) -> Reason | None:
    # A match that fits both poses speaks for neither.
    backing = backing[errors_under(backing, best.pose) > INLIER_SIGMAS]
    apart = pixels[np.setdiff1d(backing.keypoints, best.inliers.keypoints)]
    if len(apart) >= max(BACKGROUND_SUPPORT, len(backing) / 2) and spread(
        apart
    ) > BACKGROUND_SPREAD * spread(pixels[support.keypoints]):
        return Reason.SCENE_CHANGED
    return (
        Reason.AMBIGUOUS
        if len(backing) >= max(RIVAL_SHARE * len(support), CHANCE_SUPPORT)
        else None
    )
