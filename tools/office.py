"""The demo's place: one floor of an office, with a corridor round a core of rooms. z is up."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np

from ros_vloc.geometry.pose import Pose
from tools.render import Panel
from tools.scenes import on_floor

TEXELS_PER_METRE = 160
HEIGHT = 2.6
#: Half the length and half the width of the floor, of its core, and of the robot's round.
FLOOR, CORE, ROUND = (5.5, 3.8), (2.0, 0.8), (3.6, 2.1)
WORDS = ("PLAN", "Q3", "ROS 2", "map", "odom", "TODO", "v = 0.5", "DEMO", "lidar", "Friday", "tf")


class Surface:
    """A picture to paint on, in metres from its bottom left."""

    def __init__(self, width: float, height: float, grey: int, rng: np.random.Generator) -> None:
        self.width, self.height, self.rng = width, height, rng
        shape = round(height * TEXELS_PER_METRE), round(width * TEXELS_PER_METRE)
        self.image = np.full(shape, grey, np.uint8)

    def texel(self, x: float, y: float) -> tuple[int, int]:
        return round(x * TEXELS_PER_METRE), round((self.height - y) * TEXELS_PER_METRE)

    def rectangle(self, x: float, y: float, width: float, height: float, grey: float) -> None:
        corners = self.texel(x, y), self.texel(x + width, y + height)
        cv2.rectangle(self.image, *corners, (int(grey),), -1)

    def framed(self, x: float, y: float, width: float, height: float, grey: int, rim: int) -> None:
        self.rectangle(x - 0.04, y - 0.04, width + 0.08, height + 0.08, rim)
        self.rectangle(x, y, width, height, grey)

    def polygon(self, corners: Sequence[tuple[float, float]], grey: float) -> None:
        outline = np.array([self.texel(*corner) for corner in corners], np.int32)
        cv2.fillPoly(self.image, [outline], (int(grey),), cv2.LINE_AA)

    def write(self, text: str, x: float, y: float, height: float, grey: int) -> None:
        scale = height * TEXELS_PER_METRE / 22
        font, weight = cv2.FONT_HERSHEY_DUPLEX, max(1, round(1.6 * scale))
        cv2.putText(self.image, text, self.texel(x, y), font, scale, (grey,), weight, cv2.LINE_AA)

    def panel(self, corner: Sequence[float], across: np.ndarray, down: np.ndarray) -> Panel:
        """Under uneven light, and with some grain."""
        size = self.image.shape[::-1]
        light, grain = (
            cv2.resize(self.rng.normal(1, spread, cells), size, interpolation=cv2.INTER_CUBIC)
            for spread, cells in ((0.035, (3, 5)), (0.012, (size[1] // 4 + 1, size[0] // 4 + 1)))
        )
        texture = np.clip(self.image * light * grain, 0, 255).astype(np.uint8)
        return Panel(np.array(corner, float), across, down, texture)


#: Paints something on a surface, from so many metres along it.
Fitting = Callable[[Surface, float], None]


def door(label: str) -> Fitting:
    def paint(wall: Surface, x: float) -> None:
        wall.framed(x, 0, 0.9, 2.0, int(wall.rng.integers(85, 135)), 55)
        wall.framed(x + 0.14, 1.0, 0.2, 0.8, 215, 60)
        wall.rectangle(x + 0.03, 0.03, 0.84, 0.2, 185)
        wall.rectangle(x + 0.7, 0.98, 0.15, 0.035, 235)
        wall.rectangle(x + 0.42, 1.5, 0.42, 0.2, 240)
        wall.write(label, x + 0.44, 1.55, 0.1, 20)

    return paint


def window(wall: Surface, x: float) -> None:
    """With the town beyond it, and a radiator below."""
    wall.framed(x, 0.95, 1.6, 1.3, 248, 70)
    left = x
    while left < x + 1.5:
        width, height = min(wall.rng.uniform(0.18, 0.36), x + 1.6 - left), wall.rng.uniform(0.3, 1)
        wall.rectangle(left, 0.95, width, height, grey := wall.rng.integers(120, 205))
        for across in np.arange(left + 0.03, left + width - 0.05, 0.08):
            for up in np.arange(1.0, 0.86 + height, 0.11):
                wall.rectangle(across, up, 0.04, 0.06, grey + wall.rng.choice([-80, -50, 0, 45]))
        left += width
    wall.rectangle(x + 0.78, 0.95, 0.04, 1.3, 70)
    wall.rectangle(x - 0.1, 0.86, 1.8, 0.05, 240)
    wall.rectangle(x + 0.25, 0.2, 1.1, 0.5, 165)
    for across in np.arange(x + 0.26, x + 1.3, 0.1):
        wall.rectangle(across, 0.2, 0.07, 0.5, 228)


def painting(wall: Surface, x: float) -> None:
    """Of mountains."""
    wall.framed(x, 1.05, 0.9, 0.7, 235, 35)
    for top, grey in ((1.68, 175), (1.52, 115), (1.32, 55)):
        ridge = [(x + step, top - wall.rng.uniform(0, 0.22)) for step in np.linspace(0, 0.9, 9)]
        wall.polygon([(x, 1.05), *ridge, (x + 0.9, 1.05)], grey)


def notices(wall: Surface, x: float) -> None:
    wall.framed(x, 0.85, 1.2, 0.95, 115, 60)
    for column, row in np.ndindex(4, 2):
        left, low = wall.rng.uniform((x + 0.03, 0.88), (x + 0.07, 0.98)) + np.multiply(
            (0.29, 0.45), (column, row)
        )
        wall.rectangle(left, low, 0.22, 0.32, wall.rng.integers(190, 255))
        wall.write(str(wall.rng.choice(WORDS))[:4], left + 0.02, low + 0.24, 0.05, 20)
        for up in np.arange(low + 0.04, low + 0.2, 0.04):
            wall.rectangle(left + 0.02, up, wall.rng.uniform(0.06, 0.18), 0.008, 80)


def whiteboard(wall: Surface, x: float) -> None:
    wall.framed(x, 0.85, 1.5, 1.0, 248, 120)
    for row, word in enumerate(wall.rng.choice(WORDS, 4, replace=False)):
        wall.write(str(word), x + wall.rng.uniform(0.06, 0.16), 1.64 - 0.22 * row, 0.11, 40)
    for across in np.arange(x + 0.9, x + 1.4, 0.11):
        wall.rectangle(across, 1.0, 0.08, wall.rng.uniform(0.1, 0.7), wall.rng.integers(40, 170))


def sign(text: str) -> Fitting:
    def paint(wall: Surface, x: float) -> None:
        wall.rectangle(x, 1.95, 0.14 * len(text) + 0.14, 0.28, 50)
        wall.write(text, x + 0.07, 2.02, 0.15, 245)

    return paint


def books(front: Surface, _: float) -> None:
    for low in np.arange(0.08, front.height - 0.3, 0.36):
        front.rectangle(0.04, low, front.width - 0.08, 0.32, 30)
        left = 0.05
        while left < front.width - 0.13:
            width, height = front.rng.uniform((0.03, 0.17), (0.08, 0.3))
            if front.rng.random() < 0.85:
                front.rectangle(left, low, width, height, grey := front.rng.integers(60, 240))
                front.rectangle(left + 0.01, low + 0.6 * height, width - 0.02, 0.04, 255 - grey)
            left += width + 0.008


def drawers(front: Surface, _: float) -> None:
    for left in np.arange(0.04, front.width - 0.4, 0.48):
        for low in np.arange(0.08, front.height - 0.25, 0.3):
            front.framed(left + 0.03, low + 0.03, 0.38, 0.22, int(front.rng.integers(160, 205)), 90)
            front.rectangle(left + 0.13, low + 0.07, 0.18, 0.02, 40)
            front.write(str(front.rng.integers(10, 99)), left + 0.15, low + 0.14, 0.07, 30)


def parcel(front: Surface, _: float) -> None:
    front.rectangle(front.width / 2 - 0.03, front.height - 0.15, 0.06, 0.15, 195)
    front.rectangle(0.06, 0.08, 0.3, 0.16, 240)
    front.write(str(front.rng.integers(1000, 9999)), 0.08, 0.13, 0.07, 20)


def _upright(surface: Surface, left: Sequence[float], right: Sequence[float]) -> Panel:
    """Standing on the floor, between its ends as they are seen from before it."""
    across = np.append(np.subtract(right, left), 0)
    return surface.panel((*left, surface.height), across, np.array([0, 0, -surface.height]))


def _walls(
    half: tuple[float, float],
    inside: bool,
    fittings: Sequence[Sequence[tuple[float, Fitting]]],
    rng: np.random.Generator,
) -> Iterator[Panel]:
    """From the north-west corner: clockwise if they are seen from inside, else the other way."""
    corners = np.array([(-1, 1), (1, 1), (1, -1), (-1, -1), (-1, 1)])[:: 1 if inside else -1] * half
    for index, (left, right) in enumerate(zip(corners, corners[1:], strict=False)):
        wall = Surface(float(np.linalg.norm(right - left)), HEIGHT, 210 - 22 * (index % 2), rng)
        wall.rectangle(0, 0, wall.width, 0.1, 70)
        wall.rectangle(0, HEIGHT - 0.06, wall.width, 0.06, 150)
        for x, paint in fittings[index]:
            paint(wall, x)
        yield _upright(wall, left, right)


def _furniture(
    place: Pose, size: tuple[float, float, float], paint: Fitting, rng: np.random.Generator
) -> list[Panel]:
    """With its back's left end at `place`, and its front towards -y there."""
    width, depth, height = size
    grey = int(rng.integers(115, 160))
    paint(front := Surface(width, height, grey, rng), 0)
    panels = [
        _upright(front, (0, -depth), (width, -depth)),
        _upright(Surface(depth, height, grey - 30, rng), (0, 0), (0, -depth)),
        _upright(Surface(depth, height, grey - 30, rng), (width, -depth), (width, 0)),
        Surface(width, depth, grey + 45, rng).panel(
            (0, 0, height), np.array([width, 0, 0]), np.array([0, -depth, 0])
        ),
    ]
    return [panel.moved(place) for panel in panels]


def _floor_and_ceiling(rng: np.random.Generator) -> list[Panel]:
    (x, y), (length, width) = FLOOR, np.multiply(FLOOR, 2)
    floor, ceiling = Surface(length, width, 70, rng), Surface(length, width, 170, rng)
    for low in np.arange(0, width, 0.19):
        left = -rng.uniform(0, 1)
        while left < length:
            floor.rectangle(left, low, (board := rng.uniform(0.7, 1.4)), 0.175, rng.normal(135, 14))
            left += board + 0.015
    for column, row in np.ndindex(int(length / 0.6) + 1, int(width / 0.6) + 1):
        lamp = column % 3 == 0 and row % 3 == 0
        ceiling.rectangle(0.6 * column, 0.6 * row, 0.58, 0.58, 255 if lamp else 205)
    across, down = np.array([length, 0, 0]), np.array([0, -width, 0])
    return [floor.panel((-x, y, 0), across, down), ceiling.panel((-x, -y, HEIGHT), across, -down)]


def office() -> list[Panel]:
    rng, (x, y), quarter = np.random.default_rng(0), FLOOR, np.pi / 2
    outer = [
        [(0.5, window), (4.3, window), (6.4, painting), (9.0, window)],
        [(0.5, whiteboard), (2.4, door("EXIT")), (2.4, sign("STAIRS")), (5.3, notices)],
        [
            (0.5, painting),
            (1.9, door("101")),
            (4.9, notices),
            (6.6, door("102")),
            (9.3, whiteboard),
        ],
        [(0.4, window), (3.9, door("LAB")), (3.7, sign("ROBOTICS")), (5.5, window)],
    ]
    core = [
        [(0.35, painting)],
        [(0.3, door("WC")), (1.5, notices), (3.0, painting)],
        [(0.35, door("LIFT"))],
        [(0.3, whiteboard), (0.3, sign("MEETING ROOM")), (2.6, door("103"))],
    ]
    shelves, cabinet, box = ((1.4, 0.35, 1.95), books), ((1.5, 0.5, 1.0), drawers), (0.5, 0.45, 0.5)
    furniture = [
        (on_floor(-3.0, y, 0), *shelves),
        (on_floor(1.95, y, 0), *shelves),
        (on_floor(0.5, y, 0), (1.0, 0.5, 0.7), drawers),
        (on_floor(x, 0.2, -quarter), *shelves),
        (on_floor(x, -2.9, -quarter), box, parcel),
        (on_floor(2.4, -y, 2 * quarter), *cabinet),
        (on_floor(-2.2, -y, 2 * quarter), *shelves),
        (on_floor(4.9, -y, 2 * quarter), box, parcel),
        (on_floor(-x, -1.6, quarter), *shelves),
        (on_floor(-x, 1.15, quarter), box, parcel),
    ]
    return [
        *_walls(FLOOR, True, outer, rng),
        *_walls(CORE, False, core, rng),
        *_floor_and_ceiling(rng),
        *(panel for piece in furniture for panel in _furniture(*piece, rng)),
    ]


def round_the_office(lap: float, wander: float = 0.0) -> Pose:
    """map_from_base at a share of one lap. `wander` is how many metres it weaves off the first lap."""

    def position(angle: float) -> np.ndarray:
        squarer = 1.05 - 0.05 * np.cos(4 * angle)
        radii = np.multiply(ROUND, squarer) + wander * np.sin(3 * angle)
        return np.asarray(radii * (np.cos(angle), np.sin(angle)))

    angle = 2 * np.pi * lap
    (x, y), (dx, dy) = position(angle), position(angle + 0.25) - position(angle - 0.25)
    return on_floor(x, y, np.arctan2(dy, dx))
