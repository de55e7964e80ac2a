"""How precise a rig's pose is. Each frame is worth what it would be alone, and each landmark counts once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ros_vloc.geometry.pnp import AS_CALIBRATED, MIN_POINTS, ROBUST_SCALE, Reprojection
from ros_vloc.geometry.pose import largest_sigmas
from ros_vloc.relocalization import covariance
from ros_vloc.relocalization.fitted import Fitted
from ros_vloc.relocalization.hypotheses import Hypothesis
from ros_vloc.store.reader import Map
from ros_vloc.tracking.measurement import isotropic
from ros_vloc.tracking.odometry import Odometer
from ros_vloc.tracking.rig import MATCH_SIGMAS, Part, Place, carried

#: The least factor on a match's sigma. A weak frame has too few inliers to show its own bias.
LEAST_DOUBT = 2 * MATCH_SIGMAS


def weighed(
    map_: Map, parts: Sequence[Part], place: Place, odometer: Odometer, fitted: Fitted
) -> tuple[Hypothesis, np.ndarray]:
    """The newest part's pose and its covariance. New weights move a solved rig by one small step."""
    owns = [
        _with_most_inliers(*each)
        for each in zip(parts, (fit.hypothesis for fit in place.fits), strict=True)
    ]
    pose, spread = owns[0].pose, isotropic(np.array([owns[-1].scene_distance, 1]))
    for index, (part, own, share) in enumerate(zip(parts, owns, _own_shares(owns), strict=True)):
        if index:
            pose, spread = carried(parts[index - 1], part, odometer, pose, spread)
        if len(own.inliers) < MIN_POINTS:
            continue
        seen = Reprojection(own.inliers.seen, own.pose)
        rows = seen.linearise(own.pose, AS_CALIBRATED, 6, ROBUST_SCALE)
        system = rows.T @ rows * share / _doubt(map_, own, part.blur, fitted) ** 2
        tie = np.linalg.inv(spread)
        spread = np.linalg.inv(system[:6, :6] + tie)
        pose = own.pose.moved(spread @ (tie @ own.pose.step_to(pose) - system[:6, 6]))
    return replace(owns[-1], pose=pose), spread


def _with_most_inliers(part: Part, own: Hypothesis) -> Hypothesis:
    """Matches that a pose helped to find may refine the rig, though they never vouch for it."""
    refined = part.evidence.refined
    others = [Hypothesis(own.pose, refined.matches)] if refined else []
    return max([own, *others], key=lambda each: len(each.inliers))


def _own_shares(owns: Sequence[Hypothesis]) -> list[float]:
    """A landmark that is seen again errs as it did before, so the parts that show it share it."""
    each = [own.inliers.landmark_ids for own in owns]
    ids, counts = np.unique(np.concatenate(each), return_counts=True)
    return [float(np.sum(1 / counts[np.searchsorted(ids, own)])) / max(len(own), 1) for own in each]


def _doubt(map_: Map, own: Hypothesis, blur: float, fitted: Fitted) -> float:
    """The factor on a part's sigmas."""
    stated = largest_sigmas(own.covariances()[0])[0] / own.noise
    alone = largest_sigmas(covariance.local(map_, own, fitted))[0] / stated
    return max(math.hypot(alone, covariance.slip(own, blur)), LEAST_DOUBT)
