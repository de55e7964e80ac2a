"""Rendered places for the trials, plain and misleading, each with the frames to map and to localise."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ros_vloc.features.pattern import dead_leaves
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose
from tools import scenes
from tools.render import Panel, Renderer
from tools.trials import applied, between, blurred, both, exposed


@dataclass(frozen=True)
class Stage:
    """A rendered place: the frames to map, and those to localise."""

    mapping: Callable[[], Iterator[Frame]]
    queries: Callable[[], Iterator[Frame]]
    #: If the mapping frames' poses drift, their true ones by their stamps.
    truth: dict[int, Pose] | None = None


def laps(count: int, wander: float = 0.0, shift: float = 0.0) -> list[Pose]:
    return [
        scenes.on_floor(shift, 0, 0) @ scenes.round_the_room(lap, wander)
        for lap in (np.arange(count) + wander) / count
    ]


def _stage(before: list[Panel], mapped: list[Pose], after: list[Panel], asked: list[Pose]) -> Stage:
    return Stage(
        lambda: scenes.film(Renderer(before), mapped), lambda: scenes.film(Renderer(after), asked)
    )


def plain_room(queries: int, seed: int = 0, room: int = 0) -> Stage:
    wander = np.random.default_rng(seed).uniform(0.2, 0.35)
    return _stage(scenes.room(room), laps(70), scenes.room(room), laps(queries, wander))


def drifting_room(queries: int, seed: int = 0) -> Stage:
    """Mapped by odometry that errs by 2%."""
    stage, bases = plain_room(queries, seed, room=1), laps(70)
    true, given = (
        [base @ scenes.BASE_FROM_CAMERA for base in path]
        for path in (bases, scenes.drifting(bases, 0.02, seed))
    )
    return Stage(
        lambda: (
            replace(frame, map_from_camera=pose)
            for frame, pose in zip(stage.mapping(), given, strict=True)
        ),
        stage.queries,
        {scenes.START + index * SECOND // 10: pose for index, pose in enumerate(true)},
    )


def moved_cabinet(queries: int, seed: int = 0) -> Stage:
    """A cabinet 2 m wide and tall, which fills up to two thirds of the view, stands 0.6 to 1.2 m further on."""
    room, cabinet = scenes.room()[:6], scenes.box((2.6, -1.4, 0), (3.2, 0.6, 2), seed=99)
    rng = np.random.default_rng(seed)
    mapped = [
        scenes.on_floor(x, y, 0.15 * y) for x in (-1.0, 0.5) for y in np.linspace(-1.5, 1.5, 16)
    ]
    asked = [scenes.on_floor(*rng.uniform((-1.2, -1, -0.3), (0.6, 1, 0.3))) for _ in range(queries)]
    return _stage(
        room + cabinet, mapped, room + scenes.shifted(cabinet, 0, rng.uniform(0.6, 1.2)), asked
    )


def twin_rooms(queries: int, seed: int = 0) -> Stage:
    """Alike but for one poster each; the second is mapped along another path."""
    panels = scenes.room()
    panels += scenes.shifted(panels, 10, 0)
    for index, x in enumerate((3.99, 13.99)):
        panels.append(
            Panel(
                np.array([x, 0.5, 1.6]),
                np.array([0, -1.0, 0]),
                np.array([0, 0, -0.8]),
                dead_leaves(200, 160, 500 + index),
            )
        )
    first, second = np.random.default_rng(seed).uniform(0.1, 0.35, 2)
    asked = laps(queries // 2, first) + laps(queries // 2, -second, shift=10)
    return _stage(panels, laps(60) + laps(70, 0.15, shift=10), panels, asked)


def dim_twin_rooms(queries: int, seed: int = 0) -> Stage:
    """The same, in the dark and blurred, so that only the learned matcher finds either room."""
    stage, dark, blur = (
        twin_rooms(queries, seed),
        between(exposed, 0.03, 0.1),
        between(blurred, 13, 27),
    )
    return replace(
        stage,
        queries=lambda: applied(both(blur, dark), stage.queries(), seed),
    )


def off_the_path(queries: int, seed: int = 0) -> Stage:
    """Mapped along one wall, and seen from 1 to 3 m away from there."""
    rng, room = np.random.default_rng(seed), scenes.room(2)
    mapped = [scenes.on_floor(x, -1.9, 1.2 + 0.5 * np.sin(2 * x)) for x in np.linspace(-3, 3, 36)]
    asked = [
        scenes.on_floor(
            rng.choice((-1, 1)) * rng.uniform(1, 2.6), rng.uniform(-0.9, 1.1), rng.uniform(0.6, 2)
        )
        for _ in range(queries)
    ]
    return _stage(room, mapped, room, asked)


def down_the_aisles(count: int, step: float) -> list[Pose]:
    """Up one aisle and down the next, weaving a little."""
    poses = []
    for aisle in range(count):
        for x in np.arange(0.8, 6.5, step):
            along, heading = (scenes.AISLE[0] - x, np.pi) if aisle % 2 else (x, 0)
            poses.append(
                scenes.on_floor(
                    along,
                    aisle * scenes.AISLE_SPACING + 0.15 * np.sin(2 * x + aisle),
                    heading + 0.1 * np.sin(x + aisle),
                )
            )
    return poses


def ten_aisles(queries: int, seed: int = 0, step: float = 0.5) -> Stage:
    rng, panels = np.random.default_rng(seed), scenes.aisles(10)
    asked = [
        scenes.on_floor(
            rng.uniform(2, 6),
            aisle * scenes.AISLE_SPACING + rng.uniform(-0.4, 0.4),
            np.pi * (aisle % 2) + rng.uniform(-0.3, 0.3),
        )
        for aisle in rng.integers(10, size=queries)
    ]
    return _stage(panels, down_the_aisles(10, step), panels, asked)


def far_away(queries: int, seed: int = 0) -> Stage:
    """Nothing but a wall 150 m off, mapped from a 40 m baseline."""
    wall = [
        Panel(
            np.array([150.0, 150, 100]),
            np.array([0, -300.0, 0]),
            np.array([0, 0, -200.0]),
            dead_leaves(1500, 1000, 3),
        )
    ]
    rng = np.random.default_rng(seed)
    asked = [scenes.on_floor(*rng.uniform((-5, -15, -0.2), (5, 15, 0.2))) for _ in range(queries)]
    return _stage(wall, [scenes.on_floor(0, y, 0) for y in np.linspace(-20, 20, 15)], wall, asked)


#: Each with its map's name. They take a number of frames and a seed.
MISLEADING_PLACES: dict[str, tuple[str, Callable[[int, int], Stage]]] = {
    "a 2 m cabinet moved by 0.6 to 1.2 m": ("cabinet", moved_cabinet),
    "two rooms alike but for a poster": ("twins", twin_rooms),
    "those rooms, dim and blurred": ("twins", dim_twin_rooms),
    "ten identical aisles": ("aisles", ten_aisles),
}
PLAIN_PLACES: dict[str, tuple[str, Callable[[int, int], Stage]]] = {
    "a room": ("room", plain_room),
    "a room mapped by drifting odometry": ("drifting", drifting_room),
    "1 to 3 m off the mapped path": ("wall", off_the_path),
    "every landmark 150 m away": ("far", far_away),
}
