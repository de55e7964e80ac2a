"""A frame's lens, where only a guess of it is had: fitted, with the pose, to the map's landmarks."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ros_vloc.features.types import Features
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pnp import ROBUST_SCALE, Reprojection
from ros_vloc.relocalization.hypotheses import INLIER_SIGMAS, Hypothesis
from ros_vloc.relocalization.relocalizer import Relocalizer
from ros_vloc.relocalization.result import Fix

#: Focal lengths to start from, as multiples of the guess.
STARTS = (1.0, 0.6, 1.7)
#: How far the focal length and the principal point may be off, in focal lengths.
FREEDOM = (0.5, 0.02, 0.02)
#: The fit is repeated, from new matches, until it changes the focal length by less than this share.
SETTLED, ROUNDS = 0.02, 4
#: Before a flat wall a longer lens looks like a nearer camera, and the focal length's sigma is more.
MAX_SIGMA = 0.02


def fitted_camera(relocalizer: Relocalizer, frame: Frame) -> Camera | None:
    """None unless the frame gets a fix by it, and shows its focal length."""
    guess, mapped = frame.camera, relocalizer.searcher.map_.keyframe(0).camera
    starts = [_with_focal(guess, factor) for factor in STARTS]
    if math.isclose(guess.width / guess.height, mapped.width / mapped.height, rel_tol=0.02):
        starts.insert(0, mapped.resized(*guess.size))  # often the same camera, distortion and all
    # Extracted once, since each focal length would ask for a scale, and so an engine, of its own.
    passes = relocalizer.passes
    features = passes.extract(frame, passes.fine_scale(starts[0]), 0, False).features
    for start in starts:
        if settled := _settled(relocalizer, features, start.resized(*features.size)):
            camera, sigma = settled
            return camera.resized(*guess.size) if sigma < MAX_SIGMA else None
    return None


def _settled(
    relocalizer: Relocalizer, features: Features, camera: Camera
) -> tuple[Camera, float] | None:
    """With its focal length's sigma, as a share."""
    for _ in range(ROUNDS):
        result = relocalizer.of_features(features, camera)
        if not result.evidence.hypotheses:
            return None
        leader = result.evidence.hypotheses[0]
        rough = leader.refined(10 * INLIER_SIGMAS, FREEDOM, (12, 12, 6, 3))
        fit = rough and rough.refined(lens_sigmas=FREEDOM)
        if fit is None or abs(fit.lens[0]) > 0.7:
            return None
        longer, right, down = map(float, fit.lens[:3])
        shifted = replace(camera, cx=camera.cx + right * camera.fx, cy=camera.cy + down * camera.fy)
        camera = _with_focal(shifted, 1 + longer)
        if abs(longer) < SETTLED and isinstance(result, Fix):
            return camera, _focal_sigma(fit)
    return None


def _focal_sigma(fit: Hypothesis) -> float:
    reprojection = Reprojection(fit.inliers.seen, fit.pose)
    covariance = reprojection.covariance(fit.pose, fit.lens, FREEDOM, ROBUST_SCALE)
    return float(np.sqrt(covariance[6, 6]) * max(fit.noise, 1))


def _with_focal(camera: Camera, factor: float) -> Camera:
    return replace(camera, fx=camera.fx * factor, fy=camera.fy * factor)
