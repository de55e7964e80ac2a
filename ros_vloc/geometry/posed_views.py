"""A camera's pose from its matches with posed pictures, with no landmarks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from ros_vloc.geometry.pose import Pose
from ros_vloc.geometry.two_view import epipolar_errors, essential_matrix, relative_pose

#: A view whose answer is turned by more degrees than this from the others' is left out.
MAX_DISAGREEMENT = 10.0
#: A slight pull to the views' middle settles the distance when all their lines are parallel.
PULL = 0.005


@dataclass(frozen=True)
class PosedView:
    pose: Pose
    essential: np.ndarray
    #: The matched rays, in this view and in the camera's.
    own: np.ndarray
    other: np.ndarray

    def errors(self, camera: Pose) -> np.ndarray:
        essential = essential_matrix(self.pose.inverse() @ camera)
        return epipolar_errors(essential, self.own, self.other)


def pose_from_views(views: Sequence[PosedView], sigma: float) -> Pose:
    """Each view gives an orientation, and a line that the camera lies on. `sigma` is a ray's."""
    answers = [v.pose @ relative_pose(v.essential, v.own, v.other) for v in views]
    weights = np.array([len(view.own) for view in views])
    agree = np.array([[a.distance_to(b)[1] < MAX_DISAGREEMENT for b in answers] for a in answers])
    weights = weights * agree[np.argmax(agree @ weights)]
    origins = np.array([view.pose.translation for view in views])
    start = Pose(
        Rotation.from_matrix([a.rotation for a in answers]).mean(weights).as_matrix(),
        _meeting_point(origins, np.array([a.translation for a in answers]) - origins, weights),
    )
    kept = [view for view, weight in zip(views, weights, strict=True) if weight]
    if len(kept) < 2:
        return start

    def errors(step: np.ndarray) -> np.ndarray:
        pose = start.moved(step)
        return np.concatenate([*(view.errors(pose) / sigma for view in kept), 3 * step[:3]])

    # Together, the views settle the trade between turning and shifting that each leaves open.
    return start.moved(least_squares(errors, np.zeros(6), loss="soft_l1", max_nfev=15).x)


def _meeting_point(origins: np.ndarray, directions: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The point nearest to the lines, with less trust in those that miss it widely."""
    across = np.eye(3) - directions[:, :, None] * directions[:, None]
    middle, trust = np.average(origins, axis=0, weights=weights), weights / weights.sum()
    for _ in range(10):
        system = np.tensordot(trust, across, axes=1) + PULL * np.eye(3)
        point = middle + np.linalg.solve(
            system, np.einsum("n,nij,nj->i", trust, across, origins - middle)
        )
        misses = np.linalg.norm(np.einsum("nij,nj->ni", across, point - origins), axis=1)
        trust = weights / (misses + np.median(misses[weights > 0]) + 1e-6)
        trust /= trust.sum()
    return np.asarray(point)
