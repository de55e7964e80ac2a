"""Generated pictures to learn from: overlapping surfaces of many kinds, through an imperfect camera."""

from __future__ import annotations

import cv2
import numpy as np

from ros_vloc.features.pattern import dead_leaves

Rng = np.random.Generator


def collage(side: int, rng: Rng) -> np.ndarray:
    """A square 8-bit grey picture."""
    image = _surface(side, rng)
    for reach in np.sort(_spread(rng, 0.08, 0.8, rng.integers(3, 15)))[::-1]:
        mask = _outline(side, reach * side, rng)
        x, y, width, height = cv2.boundingRect(mask)
        if width and height:
            window = np.s_[y : y + height, x : x + width]
            surface = _surface(max(width, height, 16), rng)[:height, :width]
            image[window] += (surface - image[window]) * (mask[window] / np.float32(255))
    return _photographed(image, rng)


def _spread(rng: Rng, low: float, high: float, count: int | np.integer = 1) -> np.ndarray:
    """Evenly over the orders of magnitude."""
    return np.asarray(np.exp(rng.uniform(np.log(low), np.log(high), count)), np.float32)


def _outline(side: int, reach: float, rng: Rng) -> np.ndarray:
    corners = rng.choice([3, 4, 4, 4, 4, 6, 24])
    angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners
    shape = np.stack([np.cos(angles), np.sin(angles)], axis=1) * _spread(rng, 0.3, 1.5, 2)
    points = reach * shape @ _slant(rng).T + rng.uniform(0, side, 2)
    mask = np.zeros((side, side), np.uint8)
    return cv2.fillPoly(mask, [(16 * points).astype(np.int32)], (255,), cv2.LINE_AA, shift=4)


def _slant(rng: Rng) -> np.ndarray:
    """Built things are mostly seen near upright."""
    angle = rng.normal(0, 0.12) if rng.random() < 0.5 else rng.uniform(-np.pi, np.pi)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.asarray(turn @ (np.eye(2) + rng.normal(0, 0.15, (2, 2))))


def _surface(side: int, rng: Rng) -> np.ndarray:
    """From 0 to 1, roughly."""
    kinds = _clouds, _foliage, _leaves, _panels, _panels, _writing, _wires
    pattern: np.ndarray = kinds[rng.integers(len(kinds))](side, rng).astype(np.float32)
    linear = _slant(rng) * _spread(rng, 0.7, 1.6)
    affine = np.c_[linear, (np.eye(2) - linear) @ (side / 2, side / 2)]
    pattern = cv2.warpAffine(pattern, affine, (side, side), borderMode=cv2.BORDER_REFLECT)
    contrast = _spread(rng, 0.12, 1.1) * rng.choice([-1, 1]) * (rng.random() < 0.85) / 255
    shading = _clouds(side, rng) * _spread(rng, 0.01, 0.15)
    return np.asarray(
        rng.uniform(0.1, 0.9) + contrast * (pattern - pattern.mean()) + shading / 255, np.float32
    )


def _clouds(side: int, rng: Rng) -> np.ndarray:
    """Noise at every scale."""
    fading, size, weight = rng.uniform(0.45, 1.0), 2, 1.0
    noise: np.ndarray = rng.standard_normal((size, size), np.float32)
    while size < side:
        size, weight = min(2 * size, side), weight * fading
        noise = cv2.resize(noise, (size, size), interpolation=cv2.INTER_CUBIC)
        noise = noise + weight * rng.standard_normal((size, size), np.float32)
    return np.asarray(50 * noise / noise.std())


def _foliage(side: int, rng: Rng) -> np.ndarray:
    fine = cv2.GaussianBlur(rng.standard_normal((side, side)), (0, 0), rng.uniform(0.7, 2.5))
    return np.asarray(100 * np.tanh(fine / fine.std() + _clouds(side, rng) / 40))


def _leaves(side: int, rng: Rng) -> np.ndarray:
    large = int(side * rng.uniform(1, 2))
    picture = dead_leaves(large, large, int(rng.integers(100, 2**31)), shapes_per_megapixel=1000)
    return cv2.resize(picture, (side, side), interpolation=cv2.INTER_AREA)


def _panels(side: int, rng: Rng) -> np.ndarray:
    """Windows, bricks, keys, shelves and stripes."""

    def bands() -> tuple[np.ndarray, np.ndarray]:
        widths = np.tile(_spread(rng, 1.5, 30, 2), side) * _spread(rng, 1, 1.6, 2 * side)
        index = np.searchsorted(np.cumsum(widths), np.arange(2 * side) / 2)
        return index // 2, index % 2

    (rows, in_row), (columns, in_column) = bands(), bands()
    tones = 255 - rng.uniform(0, 255) * rng.random((rows[-1] + 1, columns[-1] + 1), np.float32)
    panels = tones[rows][:, columns] * in_row[:, None].astype(np.float32)
    panels = panels * in_column.astype(np.float32) if rng.random() < 0.75 else panels
    return cv2.resize(panels, (side, side), interpolation=cv2.INTER_AREA)


def _writing(side: int, rng: Rng) -> np.ndarray:
    """Lines of scrawled letters."""
    page, size = np.zeros((side, side), np.uint8), float(_spread(rng, 5, 30)[0])
    places = np.mgrid[0 : side : 0.9 * size, 0 : side : 1.5 * size].reshape(2, -1).T
    places = places[rng.random(len(places)) < rng.uniform(0.2, 0.9)]
    strokes = places[:, None] + rng.integers(0, 3, (len(places), 5, 2)) * (0.3 * size, 0.5 * size)
    letters = list((16 * strokes).astype(np.int32))
    return cv2.polylines(page, letters, False, (255,), 1 + int(size / 14), cv2.LINE_AA, shift=4)


def _wires(side: int, rng: Rng) -> np.ndarray:
    """Cables, branches and specks."""
    page = np.zeros((side, side), np.uint8)
    for _ in range(rng.integers(2, 4 + side // 6)):
        headings = rng.uniform(0, 7) + np.cumsum(rng.normal(0, _spread(rng, 0.01, 0.6), 12))
        steps = _spread(rng, 0.1, 15) * np.stack([np.cos(headings), np.sin(headings)], axis=1)
        line = (16 * (rng.uniform(0, side, 2) + np.cumsum(steps, axis=0))).astype(np.int32)
        tone, width = int(rng.integers(60, 256)), int(_spread(rng, 1, 6)[0])
        cv2.polylines(page, [line], False, (tone,), width, cv2.LINE_AA, shift=4)
    return page


def _photographed(image: np.ndarray, rng: Rng) -> np.ndarray:
    image = cv2.GaussianBlur(image, (0, 0), float(_spread(rng, 0.25, 1.2)[0]))
    if rng.random() < 0.2:
        path, reach = np.zeros((9, 9), np.float32), rng.integers(-4, 5, 2)
        cv2.line(path, (4 - reach).tolist(), (4 + reach).tolist(), (1,))
        image = cv2.filter2D(image, -1, path / path.sum())
    if rng.random() < 0.3:  # cameras sharpen
        image = image + rng.uniform(0.3, 1.2) * (image - cv2.GaussianBlur(image, (0, 0), 1.2))
    exposed = 255 * np.clip(image, 0, 1) ** _spread(rng, 0.6, 1.8) * rng.uniform(0.75, 1.3)
    noise = _spread(rng, 0.3, 4) * rng.standard_normal(image.shape, np.float32)
    picture = np.asarray(np.clip(exposed + noise, 0, 255), np.uint8)
    if rng.random() < 0.4:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 95))]
        return np.asarray(cv2.imdecode(cv2.imencode(".jpg", picture, quality)[1], 0))
    return picture
