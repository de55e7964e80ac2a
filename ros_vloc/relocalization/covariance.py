"""How precise a right pose is. `make stress` measures whether the truth lies where this says."""

from __future__ import annotations

import math

import numpy as np

from ros_vloc.geometry.pose import covariance_at_offset, largest_sigmas
from ros_vloc.relocalization.fitted import FITTED, Fitted
from ros_vloc.relocalization.hypotheses import Hypothesis
from ros_vloc.relocalization.result import wrong_beyond
from ros_vloc.store.reader import Map
from ros_vloc.store.uncertainty import keyframe_covariance

#: As shares of the distance to the scene: a smaller sigma than the first is always precise, and a
#: larger one than the second never is. Between them, a wrong pose must be so many sigmas away.
PRECISE_SHARE, IMPRECISE_SHARE, SIGMAS_TO_WRONG = 0.013, 0.05, 3.0
#: With so many clear inliers an error has no long tail, and both shares are this much larger. The
#: first then holds an ordinary room's fixes, so that those stay the same at any scale.
CLEAR_INLIERS, CLEAR_GAIN = 60, 1.5
#: A fix that passes by less than this factor on its sigma gets more matches, if there are any to get.
AMPLE_MARGIN = 1.5
#: A map's disagreement with its poses beyond the first is their own noise, and beyond the second
#: it was not seen to bend the landmarks further.
ROUGH_DEGREES, BENDING_DEGREES = 0.25, 0.1
#: Nor was the bend seen to grow beyond this parallax.
BENDING_PARALLAX = 0.15
#: What leaves a map's own residuals large biases its landmarks too. This is their range in the fit.
MAP_PIXELS = 0.3, 1.0
#: A frame with over this many times its map's noise is blurred or misfitted, and that is the greater bias.
USUAL_NOISE = 2.5
#: A search finds about so many inliers for any pose, so they say nothing of its precision.
CHANCE_INLIERS = 12
#: Each of so many groups of a blurred frame's keypoints slips by this share of the blur's length.
GROUPS, BLUR_SHARE = 4, 1 / 8
#: The most that this adds, as a share of the distance to the scene: no blur was seen to do worse.
MOST_BLURRED = 0.01


def sources_of_error(map_: Map, hypothesis: Hypothesis, blur: float = 0) -> np.ndarray:
    """The covariance that each source gives, at a weight of 1, in the order of `weights`.

    How far the map's images disagreed with its given poses measures the faults of its lens, shutter
    and clock. They move every fix, and bend the landmarks in ways that only a new viewpoint shows.
    """
    inliers = len(hypothesis.inliers)
    independent, shared = np.multiply(
        hypothesis.covariances(), inliers / max(inliers - CHANCE_INLIERS, 1)
    )
    parallax = hypothesis.baseline(map_.positions) / hypothesis.scene_distance
    degrees = min(map_.quality.degrees_sigma, ROUGH_DEGREES)
    shift = min(
        map_.quality.position_sigma, math.radians(ROUGH_DEGREES) * hypothesis.scene_distance
    )
    common = np.diag(np.repeat([shift, math.radians(degrees)], 3) ** 2)
    bent = (min(parallax, BENDING_PARALLAX) * min(degrees, BENDING_DEGREES)) ** 2
    own = (_map_pixels(map_) * max(roughness(map_, hypothesis), 1)) ** 2 * independent
    if blur:
        most = MOST_BLURRED * hypothesis.scene_distance / largest_sigmas(independent)[0]
        shared = shared + min(slip(hypothesis, blur) / hypothesis.noise, most) ** 2 * independent
    return np.array([own, shared, common, bent * independent])


def slip(hypothesis: Hypothesis, blur: float) -> float:
    """As a factor on the inliers' sigmas. Blur moves like corners alike, which residuals do not show."""
    sigmas = hypothesis.inliers.seen.sigmas
    return float(BLUR_SHARE * blur / np.median(sigmas) * math.sqrt(len(sigmas) / GROUPS))


def roughness(map_: Map, hypothesis: Hypothesis) -> float:
    """Over 1 if its inliers fit worse than a sharp frame's do in this map."""
    return hypothesis.noise / _map_pixels(map_) / USUAL_NOISE


def _map_pixels(map_: Map) -> float:
    return min(max(map_.quality.pixel_sigma, MAP_PIXELS[0]), MAP_PIXELS[1])


def weights(fitted: Fitted = FITTED) -> np.ndarray:
    return np.square([fitted.independent, fitted.shared, fitted.common, fitted.bent_off_path])


def local(
    map_: Map, hypothesis: Hypothesis, fitted: Fitted = FITTED, blur: float = 0
) -> np.ndarray:
    """Of the pose against the landmarks round it. `blur` is in radians."""
    return np.asarray(sources_of_error(map_, hypothesis, blur).T @ weights(fitted))


def of_landmarks(map_: Map, hypothesis: Hypothesis, fitted: Fitted) -> np.ndarray:
    """The part of that which more matches would not shrink."""
    return np.asarray(sources_of_error(map_, hypothesis)[2:].T @ weights(fitted)[2:])


def of_keyframes(map_: Map, hypothesis: Hypothesis) -> np.ndarray:
    """Of those landmarks against the world. Neighbouring keyframes err together, so it is their mean."""
    position = hypothesis.pose.translation
    each = [
        covariance_at_offset(keyframe_covariance(map_, index), position - map_.positions[index])
        for index in hypothesis.keyframes[:3]
    ]
    return np.asarray(sum(each) / len(each))


def is_precise(
    local: np.ndarray, hypothesis: Hypothesis, max_sigma: float, amply: bool = False
) -> bool:
    """A user's `max_sigma` in metres, unless it is 0, takes the place of these limits on position.

    `amply` is by a margin, and with no allowance for clear inliers.
    """
    metres, degrees = largest_sigmas(local * AMPLE_MARGIN**2 if amply else local)
    wrong_metres, wrong_degrees = wrong_beyond(hypothesis.scene_distance)
    is_clear = not amply and np.count_nonzero(~hypothesis.inliers.contextual) >= CLEAR_INLIERS
    reach = hypothesis.scene_distance * (CLEAR_GAIN if is_clear else 1)
    limit = min(max(wrong_metres / SIGMAS_TO_WRONG, PRECISE_SHARE * reach), IMPRECISE_SHARE * reach)
    return metres <= (max_sigma or limit) and degrees <= wrong_degrees / SIGMAS_TO_WRONG
