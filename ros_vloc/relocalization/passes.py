"""The scales at which a camera's frames are shown to the extractor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ros_vloc.features.method import Method
from ros_vloc.features.pattern import dead_leaves
from ros_vloc.features.types import Extractor
from ros_vloc.features.views import MAX_PIXELS, QueryFeatures, full_scale, observe, scaled_size
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import Frame
from ros_vloc.stopwatch import Stopwatch
from ros_vloc.store.reader import Map

#: The coarse pass has at least the first of these counts of pixels, and half the map's scale. It goes
#: up to the second, as far as it takes to reach this share of that scale.
COARSE_PIXELS, COARSE_SHARE = (320 * 240, 400 * 300), 2 / 3
#: A pose is turned by about this many of its pass's pixels.
COARSE_ERROR = 0.25
#: A coarse pass at this share of the fine one's scale is hardly worth repeating.
NEARLY_FINE = 0.6


class Passes:
    def __init__(self, map_: Map, method: Method, stopwatch: Stopwatch) -> None:
        self._method, self._stopwatch = method, stopwatch
        self._mapped = map_.keyframe(0).camera
        self._map_error = math.radians(map_.quality.degrees_sigma)
        self._prepared: list[Camera] = []

    def plan(self, camera: Camera) -> dict[str, float]:
        """The scale of each pass that is worth making, in order."""
        coarse, fine = scales_for(camera, self._mapped.focal)
        # A GPU takes hardly longer over all the pixels.
        saves_time = not self._method.on_gpu and (coarse < fine or self._quick(camera, coarse))
        return {"coarse": coarse, "fine": fine} if saves_time else {"fine": fine}

    def fine_scale(self, camera: Camera) -> float:
        return scales_for(camera, self._mapped.focal)[1]

    def prepare(self, camera: Camera) -> None:
        if camera in self._prepared:
            return
        coarse, fine = self._ends(camera)
        # With the quick extractor at its size, the coarse pass needs no engine of the full one.
        spared = coarse == fine or self._quick(camera, coarse)
        load_extractors(self._method, camera, (fine,) if spared else (coarse, fine))
        if self.is_fine_worthwhile(camera):
            self._quick(camera, fine)
        self._prepared = [*self._prepared[-15:], camera]

    def extract(
        self, frame: Frame, scale: float, turn: int, mirrored: bool, quick: bool = False
    ) -> QueryFeatures:
        """If `quick`, by the narrow network where that is ready."""
        method = self._method
        with self._stopwatch("extraction"):
            if quick and (narrow := self._quick(frame.camera, scale)):
                method = replace(method, extract=narrow)
            return observe(frame, scale, method, turn, mirrored, resident=True)

    def is_fine_worthwhile(self, camera: Camera) -> bool:
        """For a pose that the coarse pass has found: sharper keypoints cannot beat the map's own errors."""
        coarse, fine = self._ends(camera)
        return coarse < NEARLY_FINE * fine and self._map_error < COARSE_ERROR / (
            camera.focal * coarse
        )

    def is_map_lens(self, camera: Camera) -> bool:
        """Whether the calibration is that which the map was made with, at whatever size."""
        ours, theirs = (
            np.array([each.focal / max(each.size), each.cx / each.width, each.cy / each.height])
            for each in (camera, self._mapped)
        )
        return bool(np.all(np.abs(ours - theirs) <= 0.02 * np.abs(theirs)))

    def _ends(self, camera: Camera) -> tuple[float, float]:
        scales = self.plan(camera).values()
        return min(scales), max(scales)

    def _quick(self, camera: Camera, scale: float) -> Extractor | None:
        return self._method.quick(scaled_size(camera, scale, self._method.kind.stride))


def scales_for(camera: Camera, map_focal: float) -> tuple[float, float]:
    """Of the coarse pass and of the fine one, which shows things the size that the map saw them."""
    own, pixels = full_scale(camera), camera.width * camera.height
    # Coarse steps keep the number of engines small, and the mapping camera gets the mapper's.
    steps = round(3 * math.log2(map_focal / (camera.focal * own)))
    alike = own * (1 if abs(steps) <= 1 else 2 ** (steps / 3))
    fine = min(alike, math.sqrt(2), math.sqrt(MAX_PIXELS / pixels))
    least, most = (math.sqrt(count / pixels) for count in COARSE_PIXELS)
    coarse = max(least, alike / 2, min(most, COARSE_SHARE * alike))
    return min(coarse, fine), fine


def load_extractors(method: Method, camera: Camera, scales: Sequence[float]) -> None:
    for scale in scales:
        size = scaled_size(camera, scale, method.kind.stride)
        method.extract(dead_leaves(*size, 0, shapes_per_megapixel=300))
