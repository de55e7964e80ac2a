"""Generated pictures with natural-image statistics, so that no photograph has to be shipped."""

from __future__ import annotations

import cv2
import numpy as np


def dead_leaves(width: int, height: int, seed: int, shapes_per_megapixel: int = 4000) -> np.ndarray:
    """Overlapping polygons of all sizes, under uneven light: 8-bit grey, rich in corners."""
    rng = np.random.default_rng(seed)
    image = np.full((height, width), 128, np.uint8)
    count = max(40, width * height * shapes_per_megapixel // 10**6)
    radii = np.sort(np.minimum(7 / np.sqrt(rng.uniform(0.002, 1, count)), 150))[::-1]
    for radius in radii:
        angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 7)))
        outline = radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        corners = (rng.uniform((0, 0), (width, height)) + outline).astype(np.int32)
        cv2.fillPoly(image, [corners], (int(rng.integers(256)),), cv2.LINE_AA)
    light = cv2.resize(
        rng.uniform(0.6, 1.1, (4, 4)), (width, height), interpolation=cv2.INTER_CUBIC
    )
    lit = cv2.GaussianBlur(image * light, (0, 0), 0.6) + rng.normal(0, 2, image.shape)
    return np.asarray(np.clip(lit, 0, 255), np.uint8)
