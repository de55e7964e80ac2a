"""A fix from one frame alone. Each step costs more than the last, and runs only while in doubt."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ros_vloc.features.method import Method
from ros_vloc.features.views import MAX_PIXELS, Sighting, observe, scaled_size
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import Frame
from ros_vloc.localization.judge import Attempt, Judge
from ros_vloc.localization.result import Reason
from ros_vloc.localization.search import Searcher
from ros_vloc.localization.verification import CHANCE_SUPPORT
from ros_vloc.stopwatch import Stopwatch
from ros_vloc.store.reader import Map
import os
#: The first look is at about this many pixels, but at no less than half the map's scale.
GLANCE_PIXELS = int(os.environ.get('GP',85_000))
MIN_KEYPOINTS = 20
#: A pose with this much support needs no more looking for,
SURE_SUPPORT = int(os.environ.get('SS',30))
#: and one with a smaller sigma than this needs no more pixels.
PRECISE_METRES = float(os.environ.get('SM',0.025))
#: Objections that more matches may lift, as opposed to evidence against the pose.
STARVED = (Reason.UNKNOWN_PLACE, Reason.WEAK, Reason.BUNCHED, Reason.IMPRECISE)


class Cascade:
    def __init__(self, place: Map, method: Method, searcher: Searcher, judge: Judge, stopwatch: Stopwatch) -> None:
        self._map, self._method, self._stopwatch = place, method, stopwatch
        self._searcher, self._judge = searcher, judge

    def scales(self, camera: Camera) -> tuple[float, float]:
        """Of the glance and of the full look, which shows things the size that the map saw them."""
        alike, pixels = self._map.placed(0).camera.focal / camera.focal, camera.width * camera.height
        # Coarse steps keep the number of engines small.
        alike = 1.0 if 0.75 < alike < 1.3 else 2 ** (round(3 * math.log2(alike)) / 3)
        full = min(alike, math.sqrt(2), math.sqrt(MAX_PIXELS / pixels))
        return min(max(math.sqrt(GLANCE_PIXELS / pixels), alike / 2), full), full

    def prepare(self, camera: Camera) -> None:
        """Load all that frames of this camera may need, so that none has to wait for it."""
        for scale in self.scales(camera):
            width, height = scaled_size(camera, scale, self._method.kind.stride)
            self._method.extract(np.zeros((height, width), np.uint8))
        if self._method.match:
            self._method.match(self._map.placed(0).features, self._map.placed(0).features)

    def locate(self, frame: Frame, glanced: Sighting | None = None) -> Attempt | None:
        """None if the frame has too few features to try with. `glanced` saves taking a glance."""
        glance, full = self.scales(frame.camera)
        sighting = glanced or self.observe(frame, glance)
        if len(sighting) < MIN_KEYPOINTS:
            return None
        attempt = self._judge.attempt(frame, self._searcher.search(sighting), "glance")
        if attempt.support < SURE_SUPPORT and (turned := self._searcher.turned(attempt.search)):
            attempt = _better(attempt, self._judge.attempt(frame, turned, "glance"))
        if full > glance and not _settled(attempt):
            search = self._searcher.search(self.observe(frame, full), attempt.search.turn)
            attempt = _better(attempt, self._judge.attempt(frame, search, "full"))
        elif full > glance and not attempt.objection and attempt.sigma > PRECISE_METRES:
            search = self._searcher.search(self.observe(frame, full), attempt.search.turn)
            attempt = self._judge.polished(attempt, search)
        if not _settled(attempt):
            attempt = self._learned(frame, attempt)
        if not _settled(attempt) and attempt.support >= CHANCE_SUPPORT:
            attempt = self._learned(frame, attempt)
        return attempt

    def observe(self, frame: Frame, scale: float) -> Sighting:
        with self._stopwatch("extraction"):
            return observe(frame, scale, self._method)

    def _learned(self, frame: Frame, attempt: Attempt) -> Attempt:
        if self._method.match is None:
            return attempt
        likeliest = attempt.best.keyframes[:2] if attempt.best and attempt.support >= CHANCE_SUPPORT else []
        with self._stopwatch("learned matching"):
            attempt.search.match_learned(self._method.match, likeliest)
        return self._judge.attempt(frame, attempt.search, "learned")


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
