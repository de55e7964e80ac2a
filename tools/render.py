"""A small renderer of textured rectangles, for scenes whose truth is exact."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.pose import Pose

MIP_LEVELS = 6
ATLAS_WIDTH = 8192
NEAR = 0.05
NOISE = 2.0


@dataclass(frozen=True, eq=False)
class Panel:
    """A picture with its top left at `corner`, its top edge along `across` and its left along `down`."""

    corner: np.ndarray
    across: np.ndarray
    down: np.ndarray
    texture: np.ndarray

    def moved(self, pose: Pose) -> Panel:
        turn = pose.rotation
        return Panel(pose.apply(self.corner), turn @ self.across, turn @ self.down, self.texture)


class Renderer:
    """For pinhole cameras. Panels show one side only, so a room's walls do not hide it from outside."""

    def __init__(self, panels: Sequence[Panel]) -> None:
        self._panels = panels
        self._origins, atlas = _pack({id(panel.texture): panel.texture for panel in panels})
        levels = [atlas]
        while len(levels) < MIP_LEVELS:
            levels.append(cv2.pyrDown(levels[-1]))
        self._level_tops = np.cumsum([0, *map(len, levels)]).astype(np.float32)
        self._atlas = np.vstack(
            [np.pad(x, ((0, 0), (0, atlas.shape[1] - x.shape[1]))) for x in levels]
        )
        self.restart_noise(0)

    def restart_noise(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def render(self, camera: Camera, map_from_camera: Pose) -> tuple[np.ndarray, np.ndarray]:
        """An 8-bit grey image with sensor noise, and its depths in metres."""
        nearness, u, v, texels = np.zeros((4, camera.height, camera.width), np.float32)
        matrix = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
        for panel in self._panels:
            local = panel.moved(map_from_camera.inverse())
            normal = np.cross(local.across, local.down)
            pixel_from_panel = matrix @ np.c_[local.across, local.down, local.corner]
            if (
                normal @ local.corner < 1e-6
                or (window := _window(pixel_from_panel, camera)) is None
            ):
                continue
            y, x = (np.arange(side.start, side.stop, dtype=np.float32) for side in window)
            a, b, w = (
                (row[0] * x + row[2]) + (row[1] * y)[:, None]
                for row in np.linalg.inv(pixel_from_panel).astype(np.float32)
            )
            hit = (w > nearness[window]) & (np.minimum(a, b) >= 0) & (np.maximum(a, b) <= w)
            height, width = panel.texture.shape
            left, top = self._origins[id(panel.texture)]
            np.copyto(nearness[window], w, where=hit)
            np.copyto(u[window], a * (width - 1) + left * w, where=hit)
            np.copyto(v[window], b * (height - 1) + top * w, where=hit)
            # A pixel's area on the panel, in texels, is this times its depth cubed.
            np.copyto(
                texels[window],
                width * height / (normal @ local.corner * camera.focal**2),
                where=hit,
            )
        depth = np.divide(1, nearness, out=np.zeros_like(nearness), where=nearness > 0)
        level = np.clip(np.log2(texels * depth * depth * depth + 1e-9) / 2, 0, MIP_LEVELS - 1.001)
        coarser = level - np.floor(level)
        sharp, soft = (
            self._sample(u * depth, v * depth, level.astype(np.int32) + step) for step in (0, 1)
        )
        image = cv2.GaussianBlur((sharp + coarser * (soft - sharp)) * (depth > 0), (3, 3), 0.6)
        image += NOISE * self._rng.standard_normal(image.shape, np.float32)
        return np.clip(image, 0, 255).round().astype(np.uint8), depth

    def _sample(self, u: np.ndarray, v: np.ndarray, level: np.ndarray) -> np.ndarray:
        shrink = np.exp2(-level, dtype=np.float32)
        values = cv2.remap(
            self._atlas, u * shrink, v * shrink + self._level_tops[level], cv2.INTER_LINEAR
        )
        return values.astype(np.float32)


def _pack(textures: dict[int, np.ndarray]) -> tuple[dict[int, tuple[int, int]], np.ndarray]:
    """All the textures in rows of one picture, and where each one's top left is."""
    origins, left, top, bottom = {}, 0, 0, 0
    for key, texture in sorted(textures.items(), key=lambda entry: -len(entry[1])):
        if left + texture.shape[1] > ATLAS_WIDTH:
            left, top = 0, bottom
        origins[key] = left, top
        left, bottom = left + texture.shape[1], max(bottom, top + len(texture))
    atlas = np.full((bottom, ATLAS_WIDTH), 128, np.uint8)
    for key, (x, y) in origins.items():
        height, width = textures[key].shape
        atlas[y : y + height, x : x + width] = textures[key]
    return origins, atlas


def _window(pixel_from_panel: np.ndarray, camera: Camera) -> tuple[slice, slice] | None:
    """The rows and columns that the part of a panel before the camera may cover."""
    corners = np.array([[0, 0, 1], [1, 0, 1], [1, 1, 1], [0, 1, 1]]) @ pixel_from_panel.T
    visible = [corner for corner in corners if corner[2] >= NEAR]
    for start, end in zip(corners, np.roll(corners, 1, axis=0), strict=True):
        if (start[2] < NEAR) != (end[2] < NEAR):
            visible.append(start + (end - start) * (NEAR - start[2]) / (end[2] - start[2]))
    if not visible:
        return None
    pixels = np.array([point[:2] / point[2] for point in visible])
    left, top = np.clip(np.floor(pixels.min(axis=0)), 0, camera.size).astype(int)
    right, bottom = np.clip(np.ceil(pixels.max(axis=0)) + 1, 0, camera.size).astype(int)
    return (slice(top, bottom), slice(left, right)) if right > left and bottom > top else None
