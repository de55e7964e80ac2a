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
PRECISE_SHARE, IMPRECISE_SHARE, SIGMAS_TO_WRONG = 0.013, 0.05, 2.5
#: A map's disagreement with its poses beyond the first is their own noise, and beyond the second
#: it was not seen to bend the landmarks further.
ROUGH_DEGREES, BENDING_DEGREES = 0.25, 0.1


def sources_of_error(map_: Map, hypothesis: Hypothesis) -> np.ndarray:
    """The covariance that each source gives, at a weight of 1, in the order of `weights`.

    How far the map's images disagreed with its given poses measures the faults of its lens, shutter
    and clock. They move every fix, and bend the landmarks in ways that only a new viewpoint shows.
    """
    independent, shared = hypothesis.covariances()
    parallax = hypothesis.parallax(map_.positions)
    degrees, off_path = min(map_.quality.degrees_sigma, ROUGH_DEGREES), independent * parallax**2
    shift = min(
        map_.quality.position_sigma, math.radians(ROUGH_DEGREES) * hypothesis.scene_distance
    )
    common = np.diag(np.repeat([shift, math.radians(degrees)], 3) ** 2)
    return np.array(
        [independent, shared, common, off_path, off_path * min(degrees, BENDING_DEGREES) ** 2]
    )


def weights(fitted: Fitted = FITTED) -> np.ndarray:
    return np.square(
        [fitted.independent, fitted.shared, fitted.common, fitted.off_path, fitted.bent_off_path]
    )


def local(map_: Map, hypothesis: Hypothesis, fitted: Fitted = FITTED) -> np.ndarray:
    """Of the pose against the landmarks round it."""
    return np.asarray(np.tensordot(weights(fitted), sources_of_error(map_, hypothesis), 1))


def of_landmarks(map_: Map, hypothesis: Hypothesis) -> np.ndarray:
    """The part of that which more matches would not shrink."""
    return np.asarray(np.tensordot(weights()[2:], sources_of_error(map_, hypothesis)[2:], 1))


def of_keyframes(map_: Map, hypothesis: Hypothesis) -> np.ndarray:
    """Of those landmarks against the world. Neighbouring keyframes err together, so it is their mean."""
    position = hypothesis.pose.translation
    each = [
        covariance_at_offset(keyframe_covariance(map_, index), position - map_.positions[index])
        for index in hypothesis.keyframes[:3]
    ]
    return np.asarray(sum(each) / len(each))


def is_precise(
    local: np.ndarray, scene_distance: float, max_sigma: float, noise: float = 1
) -> bool:
    """A user's `max_sigma` in metres, unless it is 0, takes the place of these limits on position."""
    metres, degrees = largest_sigmas(local)
    wrong_metres, wrong_degrees = wrong_beyond(scene_distance)
    # Matches that are noisier than a pixel are blurred, and blur shifts them alike.
    least = PRECISE_SHARE / max(noise, 1)
    share = np.clip(wrong_metres / SIGMAS_TO_WRONG / scene_distance, least, IMPRECISE_SHARE)
    limit = max_sigma or float(share) * scene_distance
    return metres <= limit and degrees <= wrong_degrees / SIGMAS_TO_WRONG
