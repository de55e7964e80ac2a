"""A fix from one frame alone. Each step costs more than the last, and runs only while in doubt."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ros_vloc.features.method import Method
from ros_vloc.features.pattern import dead_leaves
from ros_vloc.features.views import MAX_PIXELS, QueryFeatures, full_scale, observe, scaled_size
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import Frame
from ros_vloc.relocalization.judge import Attempt, Judge
from ros_vloc.relocalization.result import Reason
from ros_vloc.relocalization.search import MIN_MATCHES, Search
from ros_vloc.relocalization.searcher import Searcher
from ros_vloc.relocalization.verification import CHANCE_SUPPORT
from ros_vloc.stopwatch import Stopwatch
from ros_vloc.store.reader import Map

#: The first look is at about this many pixels, but at no less than half the map's scale.
GLANCE_PIXELS = 320 * 240
MIN_KEYPOINTS = 20
#: A pose with this much support needs no more looking for,
SURE_SUPPORT = 30
#: and one with a smaller sigma than this needs no more pixels.
PRECISE_METRES = 0.025
#: Objections that more matches may lift, as opposed to evidence against the pose.
STARVED = (Reason.UNKNOWN_PLACE, Reason.WEAK, Reason.BUNCHED, Reason.IMPRECISE)
#: Another look at the same frame, at a roll in degrees.
Look = Callable[[int], Search]


def scales_for(camera: Camera, map_focal: float) -> tuple[float, float]:
    """Of the glance and of the full look, which shows things the size that the map saw them."""
    own, pixels = full_scale(camera), camera.width * camera.height
    # Coarse steps keep the number of engines small, and the mapping camera gets the mapper's.
    steps = round(3 * math.log2(map_focal / (camera.focal * own)))
    alike = own * (1 if abs(steps) <= 1 else 2 ** (steps / 3))
    full = min(alike, math.sqrt(2), math.sqrt(MAX_PIXELS / pixels))
    return min(max(math.sqrt(GLANCE_PIXELS / pixels), alike / 2), full), full


def load_engines(
    method: Method, camera: Camera, scales: Sequence[float], field: bool = False
) -> None:
    for scale in scales:
        picture = dead_leaves(
            *scaled_size(camera, scale, method.kind.stride), 0, shapes_per_megapixel=300
        )
        features = method.extract(picture)
        if field and method.field:
            method.field(picture)
    if method.match:
        method.match(features, features)


class Cascade:
    def __init__(
        self,
        map_: Map,
        method: Method,
        searcher: Searcher,
        judge: Judge,
        refiner: Callable[..., Any] | None,
        stopwatch: Stopwatch,
    ) -> None:
        self._map_focal, self._method = map_.keyframe(0).camera.focal, method
        self._searcher, self._judge, self._refiner = searcher, judge, refiner
        self._stopwatch = stopwatch

    def scales(self, camera: Camera) -> tuple[float, float]:
        return scales_for(camera, self._map_focal)

    def locate(self, frame: Frame, glanced: QueryFeatures | None = None) -> Attempt | None:
        """None if the frame has too few features to try with. `glanced` saves taking a glance."""
        glance, full = self.scales(frame.camera)
        closer = partial(self._search, frame, full) if full > glance else None
        again = partial(self._search, frame, glance) if self._method.kind.steers_poorly else None
        query = glanced or self.observe(frame, glance)
        attempt = self.of_sighting(query, frame.camera, closer, again)
        if self._refiner is None or attempt is None or attempt.objection:
            return attempt
        if closer and attempt.stage == "glance":
            attempt = self._judge.polished(frame.camera, attempt, closer(attempt.search.turn))
        if attempt.objection or attempt.best is None:
            return attempt
        with self._stopwatch("refinement"):
            best = self._refiner(frame, attempt.search, attempt.best)
            better = self._judge.improved(frame.camera, attempt, best)
        return better if better and not better.objection else attempt

    def of_sighting(
        self,
        query: QueryFeatures,
        camera: Camera,
        closer: Look | None = None,
        again: Look | None = None,
    ) -> Attempt | None:
        if len(query) < MIN_KEYPOINTS:
            return None
        attempt = self._judge.attempt(camera, self._searcher.search(query), "glance")
        if again and attempt.support < CHANCE_SUPPORT:
            quarters = (again(query.turn + turn) for turn in (90, 180, 270))
            search = max(quarters, key=Search.promise)
            if search.promise() > max(attempt.search.promise(), MIN_MATCHES):
                attempt = _better(attempt, self._judge.attempt(camera, search, "glance"))
        if attempt.support < SURE_SUPPORT and (turned := self._searcher.turned(attempt.search)):
            attempt = _better(attempt, self._judge.attempt(camera, turned, "glance"))
        if closer and not _settled(attempt):
            search = closer(attempt.search.turn)
            attempt = _better(attempt, self._judge.attempt(camera, search, "full"))
        elif closer and not attempt.objection and attempt.sigma > PRECISE_METRES:
            attempt = self._judge.polished(camera, attempt, closer(attempt.search.turn))
        hopeful = (
            attempt.support >= CHANCE_SUPPORT
            or attempt.search.most_matches() >= self._method.kind.hopeful_matches
        )
        if not _settled(attempt) and hopeful:
            attempt = self._learned(camera, attempt)
        if not _settled(attempt) and attempt.support >= CHANCE_SUPPORT:
            attempt = self._learned(camera, attempt)
        return attempt

    def observe(self, frame: Frame, scale: float, turn: int = 0) -> QueryFeatures:
        """The picture is turned only if steering its descriptors afterwards would not do."""
        with self._stopwatch("extraction"):
            return observe(frame, scale, self._method, turn * self._method.kind.steers_poorly)

    def _search(self, frame: Frame, scale: float, turn: int) -> Search:
        return self._searcher.search(self.observe(frame, scale, turn), turn)

    def _learned(self, camera: Camera, attempt: Attempt) -> Attempt:
        if self._method.match is None:
            return attempt
        likeliest = (
            attempt.best.keyframes[:2] if attempt.best and attempt.support >= CHANCE_SUPPORT else []
        )
        with self._stopwatch("learned matching"):
            attempt.search.match_learned(self._method.match, likeliest)
        return self._judge.attempt(camera, attempt.search, "learned")


def _settled(attempt: Attempt) -> bool:
    if attempt.objection in (Reason.MIRRORED, Reason.AMBIGUOUS):
        return attempt.support >= 3 * SURE_SUPPORT
    return attempt.objection is None and attempt.support >= SURE_SUPPORT


def _better(earlier: Attempt, later: Attempt) -> Attempt:
    """The better supported: a blurred frame can match better when small. Two that disagree cancel."""
    strong, weak = (earlier, later) if earlier.support > later.support else (later, earlier)
    if strong.best and weak.best and 2 * weak.support >= strong.support and not strong.objection:
        if weak.objection in (Reason.MIRRORED, Reason.SCENE_CHANGED):
            return replace(strong, objection=weak.objection)
        if weak.objection not in STARVED and strong.best.differs_from(weak.best):
            return replace(strong, objection=Reason.AMBIGUOUS)
    return strong
