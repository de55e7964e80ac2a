"""Made-up places, and a robot that drives through them. z is up."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from zlib import crc32

import numpy as np

from ros_vloc.features.pattern import dead_leaves
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import BODY_FROM_OPTICAL, Pose
from tools.render import Panel, Renderer

CAMERA = Camera(640, 480, 480.0, 480.0, 319.5, 239.5)
#: Ahead of the base's centre, to its left and above it, and tilted down by ten degrees.
BASE_FROM_CAMERA = Pose.from_vectors((0, np.radians(10), 0), (0.2, 0.1, 0.8)) @ BODY_FROM_OPTICAL
START = 1_700_000_000 * SECOND
TEXELS_PER_METRE = 110
ROOM = np.array([8.0, 6.0, 2.6])
AISLE = np.array([8.0, 2.4, 2.6])
AISLE_SPACING = 3.0


def box(
    low: Sequence[float], high: Sequence[float], seed: int, inside: bool = False
) -> list[Panel]:
    """Six faces, each with a picture of its own; a room if they face `inside`."""
    start, size = np.array(low, float), np.diag(np.subtract(high, low))
    panels: list[Panel] = []
    for axis in range(3):
        for far in (False, True):
            across, down = size[(axis + 1) % 3], size[(axis + 2) % 3]
            if far != inside:
                across, down = down, across
            width, height = (
                round(np.abs(edge).sum() * TEXELS_PER_METRE) for edge in (across, down)
            )
            texture = dead_leaves(
                width, height, seed * 100 + len(panels), shapes_per_megapixel=2500
            )
            panels.append(Panel(start + far * size[axis], across, down, texture))
    return panels


def room(seed: int = 0) -> list[Panel]:
    """Centred on the origin, with crates along the walls and one in the middle."""
    half = ROOM / 2
    panels = box((-half[0], -half[1], 0), (half[0], half[1], ROOM[2]), seed * 10, inside=True)
    crates = [(0, 0, 1.2), (3.4, 2.2, 1.6), (-3.3, 2.4, 0.9), (-3.4, -2.3, 1.4), (1.5, -2.55, 0.8)]
    for index, (x, y, height) in enumerate(crates, start=1):
        panels += box((x - 0.4, y - 0.4, 0), (x + 0.4, y + 0.4, height), seed * 10 + index)
    return panels


def shifted(panels: Iterable[Panel], x: float, y: float) -> list[Panel]:
    return [panel.moved(on_floor(x, y, 0)) for panel in panels]


def aisles(count: int, seed: int = 7) -> list[Panel]:
    """Identical corridors along x, side by side."""
    one = box((0, -AISLE[1] / 2, 0), (AISLE[0], AISLE[1] / 2, AISLE[2]), seed, inside=True)
    return [panel for index in range(count) for panel in shifted(one, 0, index * AISLE_SPACING)]


def on_floor(x: float, y: float, heading: float) -> Pose:
    return Pose.from_vectors((0, 0, heading), (x, y, 0))


def round_the_room(lap: float, wander: float = 0.0) -> Pose:
    """map_from_base at a share of one lap. `wander` is how many metres it weaves off the first lap."""
    angle = 2 * np.pi * lap
    across, along = 2.4 + wander * np.sin(3 * angle), 1.5 + wander * np.sin(3 * angle)
    heading = np.arctan2(1.5 * np.cos(angle), -2.4 * np.sin(angle)) + wander * np.sin(5 * angle)
    return on_floor(across * np.cos(angle), along * np.sin(angle), heading)


def film(
    renderer: Renderer, bases: Iterable[Pose], rate: float = 10, camera: Camera = CAMERA
) -> Iterator[Frame]:
    """What the robot's camera sees from each pose of its base."""
    for index, map_from_base in enumerate(bases):
        pose = map_from_base @ BASE_FROM_CAMERA
        # So that no picture depends on what a shared renderer has filmed before.
        renderer.restart_noise(crc32(np.rint(1e4 * pose.translation).astype(int).tobytes()) + index)
        image, depth = renderer.render(camera, pose)
        stamp = START + round(index * SECOND / rate)
        yield Frame(image, camera, stamp, pose, depth.copy, base_from_camera=BASE_FROM_CAMERA)


def drifting(bases: Sequence[Pose], share: float, seed: int = 0) -> list[Pose]:
    """Odometry of these poses that errs by `share` of each step, part steadily and part at random."""
    rng = np.random.default_rng(seed)
    odometry = [bases[0]]
    for before, after in zip(bases, bases[1:], strict=False):
        motion = before.inverse() @ after
        metres = float(np.linalg.norm(motion.translation))
        # In metres and radians for each metre: a wheel too large, a slip sideways and a steady veer.
        error = np.array([0.7, 0, 0, 0, 0, 0.25]) + rng.normal(0, 0.5, 6) * (1, 1, 0, 0, 0, 0.5)
        odometry.append(odometry[-1] @ motion @ Pose().moved(error * share * metres))
    return odometry
