"""The picture that an extractor is shown: a frame scaled, turned, mirrored and brightened."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ros_vloc.features.method import Method
from ros_vloc.features.types import Features
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import Frame

MAX_PIXELS = 1024 * 768
MIN_SIDE = 64
MASK_MARGIN = 4


@dataclass(frozen=True)
class View:
    scale: float = 1.0
    #: Degrees anticlockwise.
    turn: float = 0.0
    mirrored: bool = False

    def size(self, camera: Camera, stride: int) -> tuple[int, int]:
        width, height = (
            max(MIN_SIDE, round(side * self.scale / stride) * stride) for side in camera.size
        )
        return (height, width) if round(self.turn / 90) % 2 else (width, height)


@dataclass(frozen=True)
class Sighting:
    """A view's features, and the ray through each."""

    #: In the view's own pixels.
    features: Features
    #: The same keypoints in the frame's pixels.
    pixels: np.ndarray
    rays: np.ndarray
    #: How far each ray moves for one of the view's pixels.
    pixel_sizes: np.ndarray

    def __len__(self) -> int:
        return len(self.rays)


def full_scale(camera: Camera) -> float:
    """The largest scale worth the time: beyond it, more pixels add little accuracy."""
    return min(1.0, math.sqrt(MAX_PIXELS / (camera.width * camera.height)))


def observe(frame: Frame, view: View, method: Method) -> Sighting:
    picture, frame_from_view = _render(frame, view, method.kind.stride)
    features = method.extract(brighten(picture))
    pixels = features.pixels @ frame_from_view[:, :2].T + frame_from_view[:, 2]
    usable = unmasked(frame, pixels, margin=MASK_MARGIN / view.scale)
    if view.mirrored:  # the rays of the camera that this would be if its image were mirrored
        pixels[:, 0] = frame.camera.width - 1 - pixels[:, 0]
    rays = frame.camera.rays(pixels)
    usable &= np.isfinite(rays[:, 0])
    rays = rays[usable]
    return Sighting(features[usable], pixels[usable], rays, frame.camera.pixel_sizes(rays) / view.scale)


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
    """Detectors have fixed thresholds, so a dark picture is raised to use half the range."""
    sample = picture[::8, ::8].ravel()
    rank = len(sample) * 99 // 100
    bright = max(int(np.partition(sample, rank)[rank]), 16)
    return picture if bright >= 160 else cv2.convertScaleAbs(picture, alpha=160 / bright)


def resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Without aliasing, and several times faster than OpenCV's area method at odd ratios."""
    while size[0] < 0.6 * image.shape[1] and min(image.shape) > 1:
        half = max(size[0], image.shape[1] // 2), max(size[1], image.shape[0] // 2)
        image = cv2.resize(image, half, interpolation=cv2.INTER_LINEAR)
    return image if image.shape[::-1] == size else cv2.resize(image, size)


def _render(frame: Frame, view: View, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """The view's picture, and the 2x3 map from its pixels to the frame's."""
    upright, size = View(view.scale).size(frame.camera, stride), view.size(frame.camera, stride)
    picture = resize(frame.image, upright)
    stretch = np.divide(frame.camera.size, upright)
    frame_from_view = np.c_[np.diag(stretch), (stretch - 1) / 2]
    if view.turn or view.mirrored:
        cosine, sine = math.cos(math.radians(view.turn)), math.sin(math.radians(view.turn))
        linear = np.array([[cosine, -sine], [sine, cosine]]) * (-1 if view.mirrored else 1, 1)
        shift = np.subtract(upright, 1) / 2 - linear @ np.subtract(size, 1) / 2
        upright_from_view = np.c_[linear, shift]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        picture = cv2.warpAffine(picture, upright_from_view, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        frame_from_view = frame_from_view @ np.r_[upright_from_view, [[0, 0, 1]]]
    return picture, frame_from_view
