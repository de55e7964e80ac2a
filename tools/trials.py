"""Ways to make a frame hard or misleading. `make stress` runs them all, and the tests a seeded share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from ros_vloc.features.pattern import dead_leaves
from ros_vloc.geometry.camera import Camera, dehomogenise, homogeneous
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose

Change = Callable[[Frame, np.random.Generator], Frame]
#: A larger poster with nothing round it is the very picture that a partly covered lens gives.
BARE_SHARE = 0.12


def between(
    make: Callable[[float], Change], low: float, high: float, either_way: bool = False
) -> Change:
    """Of a severity drawn afresh for each frame, so that no constant can be tuned to it."""

    def change(frame: Frame, rng: np.random.Generator) -> Frame:
        return make(rng.uniform(low, high) * (rng.choice((-1, 1)) if either_way else 1))(frame, rng)

    return change


def both(first: Change, second: Change) -> Change:
    return lambda frame, rng: second(first(frame, rng), rng)


def with_image(frame: Frame, image: np.ndarray) -> Frame:
    return replace(frame, image=np.clip(np.rint(image), 0, 255).astype(np.uint8))


def blurred(pixels: float) -> Change:
    """Motion blur, in a random direction."""
    length = round(pixels / 2) * 2 + 1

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


def part_moved(share: float) -> Change:
    """The middle third of the picture, shifted by a share of its width as a large object would be."""

    def change(frame: Frame, _: np.random.Generator) -> Frame:
        height, width = frame.image.shape
        rows, shift = slice(height // 6, 5 * height // 6), int(share * (width - 4))
        left, right, image = width // 4, 3 * width // 4, frame.image.copy()
        image[rows, left:right] = 90
        image[rows, left + shift : right + shift] = frame.image[rows, left:right]
        return with_image(frame, image)

    return change


def screen(views: Sequence[Frame], share: float) -> Change:
    """A screen over a share of the picture shows another mapped view: whole, or a part at life size."""

    def change(frame: Frame, rng: np.random.Generator) -> Frame:
        shown = cv2.resize(views[rng.integers(len(views))].image, frame.camera.size)
        width, height = (round(side * share**0.5) for side in frame.camera.size)
        x, y = (np.subtract(frame.camera.size, (width, height)) * rng.uniform(0.3, 0.7, 2)).astype(
            int
        )
        window, image = np.s_[y : y + height, x : x + width], frame.image.copy()
        whole = cv2.resize(shown, (width, height), interpolation=cv2.INTER_AREA)
        image[window] = whole if rng.random() < 0.4 else shown[window]
        return with_image(frame, image)

    return change


def poster(views: Sequence[Frame], share: float) -> Change:
    """Part of a mapped view hangs anywhere in a picture that is not of the map, or on a bare wall."""

    def change(frame: Frame, rng: np.random.Generator) -> Frame:
        shown = cv2.resize(views[rng.integers(len(views))].image, frame.camera.size)
        width, height = (round(side * share**0.5) for side in frame.camera.size)
        room = np.subtract(frame.camera.size, (width, height))
        (left, top), (x, y) = (room * rng.uniform(0, 1, (2, 2))).astype(int)
        image = (
            np.full_like(shown, 150)
            if share < BARE_SHARE and rng.random() < 0.5
            else frame.image.copy()
        )
        image[y : y + height, x : x + width] = shown[top : top + height, left : left + width]
        return with_image(frame, image)

    return change


def crowded(share: float) -> Change:
    """People or cars, of no mapped look, stand here and there and hide this share of the view."""

    def change(frame: Frame, rng: np.random.Generator) -> Frame:
        size, hidden = frame.camera.size, np.zeros(frame.image.shape, np.uint8)
        while hidden.mean() < share:
            centre, radii = rng.uniform([(0, 0.4), (0.05, 0.15)], [(1, 0.9), (0.12, 0.45)]) * size
            cv2.ellipse(hidden, centre.astype(int), radii.astype(int), 0, 0, 360, 1, -1)
        crowd = dead_leaves(*size, int(rng.integers(1000, 2000)))
        return with_image(frame, np.where(hidden, cv2.GaussianBlur(crowd, (0, 0), 1), frame.image))

    return change


def lamplit(share: float) -> Change:
    """Pools of light cover this share of the view, and the rest is next to black."""

    def change(frame: Frame, rng: np.random.Generator) -> Frame:
        field = cv2.resize(rng.normal(0, 1, (4, 5)), frame.camera.size, None, 0, 0, cv2.INTER_CUBIC)
        light = 1 / (1 + np.exp(-6 * (field - np.quantile(field, 1 - share))))
        return with_image(frame, frame.image * (0.02 + light) + rng.normal(0, 3, light.shape))

    return change


def miscalibrated(share: float) -> Change:
    def change(frame: Frame, _: np.random.Generator) -> Frame:
        c = frame.camera
        return replace(frame, camera=replace(c, fx=c.fx * (1 + share), fy=c.fy * (1 + share)))

    return change


def off_centre(share: float) -> Change:
    """The calibration's principal point is off by a share of the picture, in a random direction."""

    def change(frame: Frame, rng: np.random.Generator) -> Frame:
        c, angle = frame.camera, rng.uniform(0, 2 * np.pi)
        cx, cy = c.cx + share * c.width * np.cos(angle), c.cy + share * c.height * np.sin(angle)
        return replace(frame, camera=replace(c, cx=cx, cy=cy))

    return change


def rolling_shutter(degrees: float) -> Change:
    """The camera turns about a random axis while its rows are read. The truth is the middle row's."""

    def change(frame: Frame, rng: np.random.Generator) -> Frame:
        c, axis = frame.camera, rng.normal(0, 1, 3)
        pixels = np.stack(
            np.meshgrid(*(np.linspace(0, side - 1, 33) for side in c.size)), 2
        ).reshape(-1, 2)
        turns = np.outer(
            pixels[:, 1] / c.height - 0.5, np.radians(degrees) * axis / np.linalg.norm(axis)
        )
        bearings = homogeneous(np.nan_to_num(c.rays(pixels)))
        coarse = c.pixels(dehomogenise(bearings + np.cross(turns, bearings))).reshape(33, 33, 2)
        grid = np.meshgrid(*(np.linspace(0, 32, side) for side in c.size))
        lookup = [
            map_coordinates(coarse[..., i], grid[::-1], order=1).astype(np.float32) for i in (0, 1)
        ]
        return with_image(frame, cv2.remap(frame.image, *lookup, cv2.INTER_LINEAR))

    return change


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


def through(camera: Camera) -> Change:
    """Another place's picture as if this camera had taken it, so that no new engine is needed."""

    def change(frame: Frame, _: np.random.Generator) -> Frame:
        return Frame(
            cv2.resize(frame.image, camera.size, interpolation=cv2.INTER_AREA), camera, frame.stamp
        )

    return change


def blank(frame: Frame, rng: np.random.Generator) -> Frame:
    return replace(
        with_image(frame, rng.normal(rng.uniform(0, 8), rng.uniform(0, 3), frame.image.shape)),
        map_from_camera=None,
    )


def noise(frame: Frame, rng: np.random.Generator) -> Frame:
    grain = cv2.GaussianBlur(rng.normal(0, 1, frame.image.shape), (0, 0), rng.uniform(0.3, 4))
    return replace(with_image(frame, 128 + 60 * grain / grain.std()), map_from_camera=None)


def applied(change: Change, frames: Iterable[Frame], seed: int = 0) -> Iterator[Frame]:
    rng = np.random.default_rng(seed)
    return (change(frame, rng) for frame in frames)


def degradations(mapped: Sequence[Frame]) -> dict[str, tuple[Change, float]]:
    """Each with the share of the clean recall that it must keep: 0 only where refusing is right."""
    return {
        "motion blur, 5 to 13 px": (between(blurred, 5, 13), 0.7),
        "motion blur, 17 to 31 px": (between(blurred, 17, 31), 0.2),
        "darkness, gain 0.1 to 0.3": (between(exposed, 0.1, 0.3), 0.7),
        "darkness, gain 0.03 to 0.06": (between(exposed, 0.03, 0.06), 0.4),
        "overexposure, gain 1.5 to 3": (between(exposed, 1.5, 3), 0.7),
        "overexposure, gain 4 to 9": (between(exposed, 4, 9), 0.1),
        "30 to 55% of the lens covered": (between(covered, 0.3, 0.55), 0.7),
        "65 to 85% of the lens covered": (between(covered, 0.65, 0.85), 0.1),
        "a crowd hides 20 to 50%": (between(crowded, 0.2, 0.5), 0.7),
        "lamps light 25 to 60%": (between(lamplit, 0.25, 0.6), 0.7),
        "blurred and half covered": (
            both(between(blurred, 13, 25), between(covered, 0.4, 0.6)),
            0.1,
        ),
        "only a corner, 1/16 of the image": (corner_only, 0),
        "focal length 8 to 35% off": (between(miscalibrated, 0.08, 0.35, either_way=True), 0),
        "principal point 3 to 15% off": (between(off_centre, 0.03, 0.15), 0),
        "rolling shutter, turning 1 to 5°": (between(rolling_shutter, 1, 5), 0.7),
        "camera on its side": (rolled(1), 0.7),
        "camera upside down": (rolled(2), 0.7),
        "a lens a fifth narrower": (narrowed(0.8), 0.7),
        "half the resolution": (rescaled(0.5), 0.7),
        "twice the resolution": (rescaled(2), 0.7),
        "a third of the image moved": (between(part_moved, 0.1, 0.25, either_way=True), 0),
        "a screen over 10 to 55% shows another view": (
            between(partial(screen, mapped), 0.1, 0.55),
            0.1,
        ),
    }
