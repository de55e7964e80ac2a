"""A frame with its matches drawn on it."""

from __future__ import annotations

import cv2
import numpy as np

from ros_vloc.relocalization.result import Evidence, Fix, Reason, Result

#: A match fits its pose closely when its error is within this many sigmas.
CLOSE_SIGMAS = 2.0


def shown_evidence(result: Result) -> Evidence:
    """What "nothing matches" rests on is chance matches, and drawing them would belie it."""
    chance = not isinstance(result, Fix) and result.reason is Reason.UNKNOWN_PLACE
    return Evidence(result.evidence.candidates) if chance else result.evidence


def draw_matches(image: np.ndarray, result: Result) -> np.ndarray:
    """BGR. A fix's matches are green where they fit it closely, else yellow; a refusal's are crosses."""
    picture, evidence = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR), shown_evidence(result)
    radius = max(2, max(image.shape) // 200)
    # One to each small square, or they would hide the very things that they are on.
    _, drawn = np.unique(evidence.pixels // (7 * radius), axis=0, return_index=True)
    for (x, y), error in zip(evidence.pixels[drawn], evidence.errors[drawn], strict=True):
        centre = round(x), round(y)
        if isinstance(result, Fix):
            colour = (90, 230, 40) if error <= CLOSE_SIGMAS else (0, 215, 255)
            cv2.circle(picture, centre, radius + 1, (0, 0, 0), -1, cv2.LINE_AA)
            cv2.circle(picture, centre, radius, colour, -1, cv2.LINE_AA)
        else:
            cv2.drawMarker(picture, centre, (40, 140, 255), cv2.MARKER_TILTED_CROSS, 3 * radius)
    caption = (
        f"fix from {result.inliers} matches"
        if isinstance(result, Fix)
        else f"no fix: {result.reason.label}"
    )
    width = cv2.getTextSize(caption, cv2.FONT_HERSHEY_SIMPLEX, 0.6, 1)[0][0]
    cv2.rectangle(picture, (0, 0), (width + 12, 26), (0, 0, 0), -1)
    cv2.putText(
        picture, caption, (6, 19), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 1, cv2.LINE_AA
    )
    return picture
