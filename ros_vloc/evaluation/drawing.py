"""A frame with its matches drawn on it."""

from __future__ import annotations

import cv2
import numpy as np

from ros_vloc.relocalization.result import Fix, Result

#: A match whose error is this many sigmas is drawn as the poorest fit.
POOR_SIGMAS = 4.0


def draw_matches(image: np.ndarray, result: Result) -> np.ndarray:
    """BGR. A match is green if it fits the pose exactly, and red if it barely does."""
    picture = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
    radius = max(2, max(image.shape) // 200)
    for (x, y), error in zip(result.evidence.pixels, result.evidence.errors, strict=True):
        doubt = min(1.0, float(error) / POOR_SIGMAS)
        colour = 0, 255 * min(1, 2 - 2 * doubt), 255 * min(1, 2 * doubt)
        cv2.circle(picture, (round(x), round(y)), radius, colour, -1, cv2.LINE_AA)
    caption = (
        f"{result.stage}: {result.inliers} inliers"
        if isinstance(result, Fix)
        else f"no fix: {result.reason.label}"
    )
    cv2.rectangle(picture, (0, 0), (12 * len(caption) + 10, 26), (0, 0, 0), -1)
    cv2.putText(
        picture, caption, (6, 19), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 1, cv2.LINE_AA
    )
    return picture
