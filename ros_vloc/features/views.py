"""The picture that an extractor is shown, and the rays through what it finds."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from ros_vloc.features.method import Method
from ros_vloc.features.types import Features
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import Frame

MAX_PIXELS = 1024 * 768
MIN_SIDE = 64
MASK_MARGIN = 4
#: A picture is raised until this share of it is under the usual level, but by no more than from the darkest.
BRIGHT_SHARE, DARKEST, USUAL_BRIGHT = 0.99, 16, 160
MIRROR = np.diag([-1.0, 1.0])


@dataclass(frozen=True)
class QueryFeatures:
    """A frame's features at one scale."""

    #: In the scaled picture's pixels.
    features: Features
    #: The same keypoints in the frame's pixels, and the frame's longer side.
    pixels: np.ndarray
    side: int
    rays: np.ndarray
    #: How far each ray moves for one of the scaled picture's pixels.
    pixel_sizes: np.ndarray
    #: Degrees that the picture was turned by before the extractor saw it.
    turn: int = 0

    @staticmethod
    def of(features: Features, camera: Camera) -> QueryFeatures:
        """From features that are in this camera's own pixels."""
        rays = camera.rays(features.pixels)
        usable = np.isfinite(rays[:, 0])
        return QueryFeatures(
            features[usable],
            features.pixels[usable],
            max(camera.size),
            rays[usable],
            camera.pixel_sizes(rays[usable]),
        )

    def __len__(self) -> int:
        return len(self.rays)

    def __getitem__(self, rows: np.ndarray) -> QueryFeatures:
        arrays = self.rays[rows], self.pixel_sizes[rows]
        return QueryFeatures(self.features[rows], self.pixels[rows], self.side, *arrays, self.turn)

    @cached_property
    def positions(self) -> np.ndarray:
        """In the frame, as shares of its longer side."""
        return np.asarray(np.clip(self.pixels / self.side, 0, 1), float)


def full_scale(camera: Camera) -> float:
    """The largest scale worth the time: beyond it, more pixels add little accuracy."""
    return min(1.0, math.sqrt(MAX_PIXELS / (camera.width * camera.height)))


def scaled_size(camera: Camera, scale: float, stride: int) -> tuple[int, int]:
    width, height = (max(MIN_SIDE, round(side * scale / stride) * stride) for side in camera.size)
    return width, height


def picture_of(frame: Frame, size: tuple[int, int]) -> np.ndarray:
    return brighten(resize(frame.image, size))


def observe(
    frame: Frame,
    scale: float,
    method: Method,
    turn: int = 0,
    mirrored: bool = False,
    resident: bool = False,
) -> QueryFeatures:
    """If `resident` and there is a GPU, the picture is made there and its descriptors stay there."""
    size, flip = scaled_size(frame.camera, scale, method.kind.stride), change_of(0, mirrored)
    change = change_of(turn, mirrored) if turn or mirrored else None
    if resident and method.place is not None:
        from ros_vloc.features.device_picture import picture_at  # it imports torch

        picture = picture_at(method.place, frame.image, size, change)
    else:
        picture = picture_of(frame, size)
        picture = picture if change is None else warped(picture, change)
    features = method.extract(picture)
    pixels = features.pixels if change is None else moved(features, change.T)
    pixels = (pixels + 0.5) * np.divide(frame.camera.size, features.size) - 0.5
    rays = frame.camera.rays(pixels)
    usable = unmasked(frame, pixels, margin=MASK_MARGIN / scale) & np.isfinite(rays[:, 0])
    if not usable.all():
        features, pixels, rays = features[usable], pixels[usable], rays[usable]
    sizes = frame.camera.pixel_sizes(rays) / scale
    return QueryFeatures(features, pixels, max(frame.camera.size), rays @ flip, sizes, turn)


def change_of(degrees: float, mirrored: bool) -> np.ndarray:
    """What turns a picture, and then mirrors it."""
    return MIRROR @ rotation(degrees) if mirrored else rotation(degrees)


def rotation(degrees: float) -> np.ndarray:
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cosine, -sine], [sine, cosine]])


def warped(picture: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """About its centre. It keeps its size, and so its engine, at the cost of what falls outside."""
    size = picture.shape[1], picture.shape[0]
    return cv2.warpAffine(picture, _about_centre(linear, size), size, borderMode=cv2.BORDER_REFLECT)


def moved(features: Features, linear: np.ndarray) -> np.ndarray:
    """Where the keypoints are once their picture is warped."""
    affine = _about_centre(linear, features.size)
    return np.asarray(features.pixels @ affine[:, :2].T + affine[:, 2])


def _about_centre(linear: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    centre = np.subtract(size, 1)[:, None] / 2
    return np.concatenate([linear, centre - linear @ centre], axis=1, dtype=np.float32)


def unmasked(frame: Frame, pixels: np.ndarray, margin: float) -> np.ndarray:
    """Which pixels are in the image, and at least `margin` from what the mask hides."""
    last = np.subtract(frame.camera.size, 1)
    usable = np.all((pixels >= 1) & (pixels <= last - 1), axis=1)
    if frame.mask is not None:
        for shift in ((0, 0), (-1, -1), (-1, 1), (1, -1), (1, 1)):
            x, y = np.clip(pixels + np.multiply(shift, margin), 0, last).round().astype(int).T
            usable &= frame.mask[y, x] > 0
    return np.asarray(usable)


def brighten(picture: np.ndarray) -> np.ndarray:
    """Detectors have fixed thresholds, so a dark picture is raised to use most of the range."""
    sample = picture[::8, ::8].ravel()
    rank = int(len(sample) * BRIGHT_SHARE)
    bright = max(int(np.partition(sample, rank)[rank]), DARKEST)
    gain = USUAL_BRIGHT / bright
    return cv2.convertScaleAbs(picture, alpha=gain) if gain > 1 else picture


def resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Without aliasing, and several times faster than OpenCV's area method at odd ratios."""
    while size[0] < 0.6 * image.shape[1] and min(image.shape) > 1:
        half = max(size[0], image.shape[1] // 2), max(size[1], image.shape[0] // 2)
        image = cv2.resize(image, half, interpolation=cv2.INTER_LINEAR)
    return image if image.shape[::-1] == size else cv2.resize(image, size)
