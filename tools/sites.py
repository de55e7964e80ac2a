"""Rendered sites for drives with faults. Pictures, features and maps are made once, and shared by all."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ros_vloc.features.method import Method
from ros_vloc.features.pattern import dead_leaves
from ros_vloc.features.types import Features
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.store.reader import Map
from tools import scenes
from tools.cases import map_frames, method_of
from tools.render import Panel, Renderer

CAMERA = scenes.CAMERA.resized(320, 240)
MOUNTS = {
    "front": scenes.BASE_FROM_CAMERA,
    "rear": scenes.on_floor(0, 0, np.pi) @ scenes.BASE_FROM_CAMERA,
}
#: Routes have a pose for each tick.
TICK = SECOND // 10
REMEMBERED = 1200
BAY, BAYS = 1.2, 14


class _Stage(Renderer):
    def picture(self, panels: Sequence[Panel], pose: Pose, seed: int) -> np.ndarray:
        """With its panels moved, and noise that does not depend on what was rendered before."""
        self._panels = panels
        self.restart_noise(seed)
        return self.render(CAMERA, pose)[0]


@dataclass(frozen=True, eq=False)
class Site:
    name: str
    fixed: list[Panel]
    #: map_from_camera of the frames to map.
    mapped: list[Pose]
    #: map_from_base at a tick.
    route: Callable[[int], Pose]
    movable: Sequence[Panel] = ()

    def picture(self, map_from_camera: Pose, tick: int, slid: float = 0.0) -> np.ndarray:
        """The tick seeds the sensor's noise. `slid` is how far along y the movable part stands."""
        return _picture(self, tuple(map_from_camera.values().round(6)), tick, round(slid, 2))

    def map_in(self, folder: Path, features: str) -> Path:
        path = folder / f"{self.name}-{features}.db"
        frames = (
            Frame(self.picture(pose, index), CAMERA, scenes.START + index * TICK, pose)
            for index, pose in enumerate(self.mapped)
        )
        return path if path.exists() else map_frames(frames, path, features, depth=False)


@cache
def _stage(site: Site) -> _Stage:
    return _Stage([*site.fixed, *site.movable])


@lru_cache(maxsize=3000)
def _picture(site: Site, pose: tuple[float, ...], tick: int, slid: float) -> np.ndarray:
    panels = site.fixed + scenes.shifted(site.movable, 0, slid)
    return _stage(site).picture(panels, Pose.from_values(pose), tick)


@cache
def remembering(features: str) -> Method:
    """The real method, whose networks are spared what they have lately been shown."""
    method, known = method_of(features), {}

    def recalled(work: Callable[[], Any], *arrays: np.ndarray) -> Any:
        key = tuple((array.shape, hashlib.md5(array.tobytes()).digest()) for array in arrays)
        known[key] = known.pop(key) if key in known else work()
        if len(known) > REMEMBERED:
            del known[next(iter(known))]
        return known[key]

    def extract(picture: np.ndarray) -> Features:
        return recalled(lambda: method.extract(picture), picture)

    def match(first: Features, second: Features) -> np.ndarray:
        arrays = first.pixels, first.descriptors[:4], second.pixels, second.descriptors[:4]
        return recalled(lambda: method.match(first, second), *arrays)

    # No quick extractor, or a result would hang on whether one had been made.
    return replace(method, extract=extract, match=method.match and match, quick=lambda _size: None)


@cache
def localizer_at(site: Site, folder: Path, features: str) -> Localizer:
    return Localizer(Map(site.map_in(folder, features)), remembering(features))


def _views(bases: Sequence[Pose], *cameras: str) -> list[Pose]:
    return [base @ MOUNTS[camera] for camera in cameras or ["front"] for base in bases]


def _wall(corner: Sequence[float], across: Sequence[float], texture: np.ndarray) -> Panel:
    return Panel(np.array(corner, float), np.array(across, float), np.array([0, 0, -2.4]), texture)


def _leaves(width: float, height: float, seed: int) -> np.ndarray:
    size = (round(side * scenes.TEXELS_PER_METRE) for side in (width, height))
    return dead_leaves(*size, seed, shapes_per_megapixel=2500)


@cache
def room() -> Site:
    """A lap in 20 seconds, at about 0.6 m/s, mapped looking ahead and behind."""
    bases = [scenes.round_the_room(index / 50) for index in range(50)]
    return Site(
        "room",
        scenes.room(),
        _views(bases, "front", "rear"),
        lambda tick: scenes.round_the_room(tick % 200 / 200, 0.15),
    )


@cache
def racks() -> Site:
    """An aisle whose bays are all alike, over a floor that is not. The robot drives at 1 m/s."""
    length, left, right = BAY * BAYS, _leaves(BAY, 2.4, 31), _leaves(BAY, 2.4, 32)
    panels = [
        Panel(
            np.array([0, 1.1, 0]),
            np.array([length, 0, 0]),
            np.array([0, -2.2, 0]),
            _leaves(length, 2.2, 33),
        )
    ]
    for x in np.arange(BAYS) * BAY:
        panels += [
            _wall((x, 1.1, 2.4), (BAY, 0, 0), left),
            _wall((x + BAY, -1.1, 2.4), (-BAY, 0, 0), right),
        ]
    bases = [
        scenes.on_floor(x, 0.1 * np.sin(2 * x), 0.1 * np.sin(x)) for x in np.arange(0.5, 12, 0.3)
    ]
    return Site(
        "racks",
        panels,
        _views(bases),
        lambda tick: scenes.on_floor(
            1 + tick / 10, 0.1 * np.sin(tick / 9), 0.05 * np.cos(tick / 9)
        ),
    )


@cache
def aisles() -> Site:
    """Three that are alike but for their end walls. The robot drives up the middle one at 0.6 m/s."""
    panels, bases = scenes.aisles(3), []
    for aisle in range(3):
        y, width = aisle * scenes.AISLE_SPACING, scenes.AISLE[1]
        end = _leaves(width, 2.4, 40 + aisle)
        panels.append(_wall((scenes.AISLE[0] - 0.01, y + width / 2, 2.4), (0, -width, 0), end))
        bases += [
            scenes.on_floor(x, y + 0.15 * np.sin(2 * x + aisle), 0.1 * np.sin(x + aisle))
            for x in np.arange(1.5, 6.4, 0.3)
        ]
    return Site(
        "aisles",
        panels,
        _views(bases),
        lambda tick: scenes.on_floor(
            2 + 0.06 * tick, scenes.AISLE_SPACING + 0.1 * np.sin(tick / 12), 0
        ),
    )


@cache
def cabinet() -> Site:
    """A cabinet 2.4 m wide and 2 m tall, at x = 2.6. The route is a row of places to park before it."""
    bases = [
        scenes.on_floor(x, y, 0.15 * y) for x in (-0.6, 0.4, 1.2) for y in np.linspace(-1.2, 1.2, 9)
    ]
    return Site(
        "cabinet",
        scenes.room()[:6],
        _views(bases),
        lambda tick: scenes.on_floor(-0.6 + 0.45 * tick, 0, 0),
        scenes.box((2.6, -1.5, 0), (3.2, 0.9, 2), seed=99),
    )
