"""Ways to make a frame hard or misleading. `make stress` runs them all, and the tests a seeded share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ros_vloc.features.pattern import dead_leaves
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from tools import scenes
from tools.render import Panel, Renderer

Change = Callable[[Frame, np.random.Generator], Frame]


def with_image(frame: Frame, image: np.ndarray) -> Frame:
    return replace(frame, image=np.clip(np.rint(image), 0, 255).astype(np.uint8))


def blurred(length: int) -> Change:
    """Motion blur over so many pixels, in a random direction."""

    def change(frame: Frame, rng: np.random.Generator) -> Frame:
        line = np.zeros((length, length), np.float32)
        line[length // 2] = 1
        kernel = cv2.warpAffine(
            line, cv2.getRotationMatrix2D((length // 2,) * 2, rng.uniform(0, 180), 1), (length,) * 2
        )
        return with_image(frame, cv2.filter2D(frame.image, -1, kernel / kernel.sum()))

    return change


def exposed(gain: float) -> Change:
    return lambda frame, rng: with_image(
        frame, frame.image * gain + rng.normal(0, 1.5, frame.image.shape)
    )


def covered(share: float) -> Change:
    """One side of the lens, chosen at random."""

    def change(frame: Frame, rng: np.random.Generator) -> Frame:
        image = frame.image.copy()
        turned = np.rot90(image, rng.integers(4))
        turned[: round(share * len(turned))] = 12
        return with_image(frame, image)

    return change


def corner_only(frame: Frame, rng: np.random.Generator) -> Frame:
    image, turns = np.full_like(frame.image, 12), rng.integers(4)
    height, width = np.rot90(image, turns).shape
    np.rot90(image, turns)[: height // 4, : width // 4] = np.rot90(frame.image, turns)[
        : height // 4, : width // 4
    ]
    return with_image(frame, image)


def part_moved(side: int) -> Change:
    """The middle third of the picture, shifted left (-1) or right (1) as a large object would be."""

    def change(frame: Frame, _: np.random.Generator) -> Frame:
        height, width = frame.image.shape
        rows, shift = slice(height // 6, 5 * height // 6), side * (width // 4)
        left, right, image = width // 4, 3 * width // 4, frame.image.copy()
        image[rows, left:right] = 90
        image[rows, left + shift : right + shift] = frame.image[rows, left:right]
        return with_image(frame, image)

    return change


def miscalibrated(factor: float) -> Change:
    return lambda frame, _: replace(
        frame,
        camera=replace(frame.camera, fx=frame.camera.fx * factor, fy=frame.camera.fy * factor),
    )


def rolled(quarters: int) -> Change:
    """The camera mounted on its side or upside down."""

    def change(frame: Frame, _: np.random.Generator) -> Frame:
        for _ in range(quarters):
            c = frame.camera
            k1, k2, p1, p2, k3 = c.distortion or (0,) * 5
            camera = type(c)(
                c.height,
                c.width,
                c.fy,
                c.fx,
                c.cy,
                c.width - 1 - c.cx,
                c.model,
                (k1, k2, -p2, p1, k3),
            )
            pose = frame.map_from_camera and frame.map_from_camera @ Pose.from_vectors(
                (0, 0, np.pi / 2), (0, 0, 0)
            )
            frame = Frame(np.ascontiguousarray(np.rot90(frame.image)), camera, frame.stamp, pose)
        return frame

    return change


def rescaled(scale: float) -> Change:
    def change(frame: Frame, _: np.random.Generator) -> Frame:
        size = round(frame.camera.width * scale), round(frame.camera.height * scale)
        return replace(
            frame,
            image=cv2.resize(frame.image, size, interpolation=cv2.INTER_AREA),
            camera=frame.camera.resized(*size),
        )

    return change


def narrowed(share: float) -> Change:
    """Another lens, rightly calibrated: the middle of the picture."""

    def change(frame: Frame, _: np.random.Generator) -> Frame:
        c = frame.camera
        x, y = (round(side * (1 - share) / 2) for side in c.size)
        camera = replace(
            c, width=c.width - 2 * x, height=c.height - 2 * y, cx=c.cx - x, cy=c.cy - y
        )
        return replace(frame, image=frame.image[y:-y, x:-x].copy(), camera=camera)

    return change


def mirrored(axis: int) -> Change:
    return lambda frame, _: replace(
        with_image(frame, np.flip(frame.image, axis)), map_from_camera=None
    )


def blank(frame: Frame, rng: np.random.Generator) -> Frame:
    return replace(
        with_image(frame, rng.normal(rng.uniform(0, 8), rng.uniform(0, 3), frame.image.shape)),
        map_from_camera=None,
    )


def noise(frame: Frame, rng: np.random.Generator) -> Frame:
    grain = cv2.GaussianBlur(rng.normal(0, 1, frame.image.shape), (0, 0), rng.uniform(0.3, 4))
    return replace(with_image(frame, 128 + 60 * grain / grain.std()), map_from_camera=None)


def applied(change: Change, frames: list[Frame], seed: int = 0) -> Iterator[Frame]:
    rng = np.random.default_rng(seed)
    return (change(frame, rng) for frame in frames)


#: Each with the share of the clean recall that it must keep.
DEGRADATIONS: dict[str, tuple[Change, float]] = {
    "motion blur, 9 px": (blurred(9), 0.7),
    "motion blur, 25 px": (blurred(25), 0),
    "darkness, gain 0.2": (exposed(0.2), 0.7),
    "darkness, gain 0.04": (exposed(0.04), 0),
    "overexposure, gain 2.5": (exposed(2.5), 0.7),
    "overexposure, gain 8": (exposed(8), 0),
    "half the lens covered": (covered(0.5), 0.7),
    "80% of the lens covered": (covered(0.8), 0),
    "only a corner, 1/16 of the image": (corner_only, 0),
    "focal length 20% long": (miscalibrated(1.2), 0),
    "focal length 20% short": (miscalibrated(0.8), 0),
    "camera on its side": (rolled(1), 0.7),
    "camera upside down": (rolled(2), 0.7),
    "a lens a fifth narrower": (narrowed(0.8), 0.7),
    "half the resolution": (rescaled(0.5), 0.7),
    "twice the resolution": (rescaled(2), 0.7),
    "a third of the image moved left": (part_moved(-1), 0),
    "a third of the image moved right": (part_moved(1), 0),
}


@dataclass(frozen=True)
class Stage:
    """A rendered place: the frames to map, and those to localise."""

    mapping: Callable[[], Iterator[Frame]]
    queries: Callable[[], Iterator[Frame]]


def laps(count: int, wander: float = 0.0, shift: float = 0.0) -> list[Pose]:
    return [
        scenes.on_floor(shift, 0, 0) @ scenes.round_the_room(lap, wander)
        for lap in (np.arange(count) + wander) / count
    ]


def _stage(before: list[Panel], mapped: list[Pose], after: list[Panel], asked: list[Pose]) -> Stage:
    return Stage(
        lambda: scenes.film(Renderer(before), mapped), lambda: scenes.film(Renderer(after), asked)
    )


def plain_room(queries: int, seed: int = 0) -> Stage:
    return _stage(scenes.room(seed), laps(90), scenes.room(seed), laps(queries, 0.3))


def moved_cabinet(queries: int) -> Stage:
    """A cabinet 2 m wide and tall, which fills up to two thirds of the view, stands 0.9 m further on."""
    room, cabinet = scenes.room()[:6], scenes.box((2.6, -1.4, 0), (3.2, 0.6, 2), seed=99)
    rng = np.random.default_rng(0)
    mapped = [
        scenes.on_floor(x, y, 0.15 * y) for x in (-1.0, 0.5) for y in np.linspace(-1.5, 1.5, 16)
    ]
    asked = [scenes.on_floor(*rng.uniform((-1.2, -1, -0.3), (0.6, 1, 0.3))) for _ in range(queries)]
    return _stage(room + cabinet, mapped, room + scenes.shifted(cabinet, 0, 0.9), asked)


def twin_rooms(queries: int) -> Stage:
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
    asked = laps(queries // 2, 0.3) + laps(queries // 2, -0.2, shift=10)
    return _stage(panels, laps(60) + laps(70, 0.15, shift=10), panels, asked)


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


def ten_aisles(queries: int, step: float = 0.35) -> Stage:
    rng, panels = np.random.default_rng(0), scenes.aisles(10)
    asked = [
        scenes.on_floor(
            rng.uniform(2, 6),
            aisle * scenes.AISLE_SPACING + rng.uniform(-0.4, 0.4),
            np.pi * (aisle % 2) + rng.uniform(-0.3, 0.3),
        )
        for aisle in rng.integers(10, size=queries)
    ]
    return _stage(panels, down_the_aisles(10, step), panels, asked)


def far_away(queries: int) -> Stage:
    """Nothing but a wall 150 m off, mapped from a 40 m baseline."""
    wall = [
        Panel(
            np.array([150.0, 150, 100]),
            np.array([0, -300.0, 0]),
            np.array([0, 0, -200.0]),
            dead_leaves(1500, 1000, 3),
        )
    ]
    rng = np.random.default_rng(0)
    asked = [scenes.on_floor(*rng.uniform((-5, -15, -0.2), (5, 15, 0.2))) for _ in range(queries)]
    return _stage(wall, [scenes.on_floor(0, y, 0) for y in np.linspace(-20, 20, 15)], wall, asked)


MISLEADING_PLACES: dict[str, Callable[[int], Stage]] = {
    "a 2 m cabinet moved by 0.9 m": moved_cabinet,
    "two rooms alike but for a poster": twin_rooms,
    "ten identical aisles": ten_aisles,
    "every landmark 150 m away": far_away,
}
