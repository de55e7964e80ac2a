"""Bundle adjustment from a rough guess, which may be tens of degrees off.

The mapper's own needs poses that are nearly right, and every landmark in front of its cameras.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

from ros_vloc.geometry.pose import skew
from ros_vloc.research.attention_sfm.projections import Model, Projections

#: From the points in their views' frames, to (N, 3) errors and their Jacobians by those points.
Errors = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

#: How hard a point is held at its last depth, the angle of the robust loss, and the factor by which
#: that depth may differ from the median.
Round = tuple[float, float, float]

#: These hold all at one depth. The guess's own depths are too often wrong to start from.
FLAT_ROUNDS = ((0.5, 0.5, 1), (0.2, 0.2, 1), (0.2, 0.1, 2))
ROUNDS = ((0.1, 0.05, 3), (0.05, 0.03, 5), (0.03, 0.02, 10), (0.01, 0.01, 10))
MOST_STEPS, LEAST_GAIN = 25, 3e-3


def solved(guess: Model, cells: Projections, angle: float) -> Model:
    """A shallow scene fits nearly as well with near and far reversed, so both are tried."""
    model = adjusted(_untangled(guess, cells, FLAT_ROUNDS + ROUNDS), cells, angle)
    other = adjusted(_untangled(_reversed(model, cells), cells, ROUNDS), cells, angle)
    return min(model, other, key=_Problem(cells, partial(_in_angle, cells.bearings), angle).cost)


def _untangled(model: Model, cells: Projections, rounds: Sequence[Round]) -> Model:
    """By errors in space, not in the image (after pOSE: Hong and Zach, 2018). These are linear in
    the points, so a point can pass from behind a camera to its front."""
    along = cells.bearings[:, :, None] * cells.bearings[:, None]
    for hold, angle, spread in rounds:
        depths = np.linalg.norm(model.in_views(cells), axis=1)
        depths = np.clip(depths / np.median(depths), 1 / spread, spread)
        weights = np.eye(3) - (1 - hold) * along
        errors = partial(_in_space, weights / depths[:, None, None], hold * cells.bearings)
        model = _minimised(model, cells, errors, angle)
    return model


def _reversed(model: Model, cells: Projections) -> Model:
    """Mirrored in depth, about each view's mean."""
    flip = np.array([1, 1, -1])
    depths = np.bincount(cells.views, model.in_views(cells)[:, 2]) / np.bincount(cells.views)
    translations = flip * model.translations + np.outer(depths, [0, 0, 2])
    return Model(flip[:, None] * model.rotations * flip, translations, flip * model.points)


def adjusted(model: Model, cells: Projections, angle: float) -> Model:
    """By the angles between where the points are and where they were seen."""
    return _minimised(model, cells, partial(_in_angle, cells.bearings), angle)


def _in_space(
    weights: np.ndarray, targets: np.ndarray, seen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return np.einsum("nij,nj->ni", weights, seen) - targets, weights


def _in_angle(bearings: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distances = np.linalg.norm(seen, axis=1, keepdims=True)
    towards = seen / distances
    across = np.eye(3) - towards[:, :, None] * towards[:, None]
    return towards - bearings, across / distances[:, None]


def _minimised(model: Model, cells: Projections, errors: Errors, angle: float) -> Model:
    """Levenberg-Marquardt on the poses under a Cauchy loss, with the points projected out."""
    problem = _Problem(cells, errors, angle)
    model, damping = problem.with_points_fitted(model), 1e-3
    cost = problem.cost(model)
    for _ in range(MOST_STEPS):
        tried = problem.with_points_fitted(problem.stepped(model, damping))
        gain = 1 - (new_cost := problem.cost(tried)) / cost
        if not gain >= 0:
            damping *= 10
            continue
        model, cost, damping = tried, new_cost, max(damping / 10, 1e-8)
        if gain < LEAST_GAIN and damping < 1e-5:
            break
    return model


class _Problem:
    def __init__(self, cells: Projections, errors: Errors, angle: float) -> None:
        self._cells, self._errors, self._angle = cells, errors, angle
        ones, rows = np.ones(len(cells.views)), np.arange(len(cells.views))
        self._by_view = sparse.csr_matrix((ones, (cells.views, rows)))
        self._by_point = sparse.csr_matrix((ones, (cells.points, rows)))

    def cost(self, model: Model) -> float:
        return float(self._losses(model).sum()) + 1e-12

    def with_points_fitted(self, model: Model) -> Model:
        """One step for each point, if it gains by it."""
        _, by_point, errors = self._linearised(model)
        inverse, gradient = self._of_points(by_point, errors)
        moved = replace(model, points=model.points - (inverse @ gradient)[..., 0])
        gains = self._by_point @ (self._losses(model) - self._losses(moved)) > 0
        return replace(model, points=np.where(gains[:, None], moved.points, model.points))

    def stepped(self, model: Model, damping: float) -> Model:
        by_pose, by_point, errors = self._linearised(model)
        inverse, of_points = self._of_points(by_point, errors)
        transposed = by_pose.transpose(0, 2, 1)
        own, couplings = _summed(self._by_view, transposed @ by_pose), transposed @ by_point
        own += np.eye(6) * (damping * np.trace(own, axis1=1, axis2=2).mean() / 6)
        whole, carried = map(self._table, (couplings, couplings @ inverse[self._cells.points]))
        system = sparse.block_diag(own) - carried @ whole.T
        gradient = _summed(self._by_view, transposed @ errors).ravel() - carried @ of_points.ravel()
        steps = -spsolve(system.tocsc(), gradient)
        shifts = inverse @ (of_points + (whole.T @ steps).reshape(-1, 3, 1))
        moves, turns = np.split(steps.reshape(-1, 6), 2, axis=1)
        turns = Rotation.from_rotvec(turns).as_matrix()
        translations = np.einsum("nij,nj->ni", turns, model.translations) + moves
        return Model(turns @ model.rotations, translations, model.points - shifts[..., 0])

    def _losses(self, model: Model) -> np.ndarray:
        errors = self._errors(model.in_views(self._cells))[0]
        return np.asarray(np.log1p(np.sum(errors**2, axis=1) / self._angle**2))

    def _linearised(self, model: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The Jacobians by each pose and each point, and the errors, all weighted."""
        errors, jacobians = self._errors(seen := model.in_views(self._cells))
        weights = 1 / np.sqrt(1 + np.sum(errors**2, axis=1) / self._angle**2)[:, None, None]
        jacobians = weights * jacobians
        by_pose = np.concatenate([jacobians, -jacobians @ skew(seen)], axis=2)
        return by_pose, jacobians @ model.rotations[self._cells.views], weights * errors[..., None]

    def _of_points(self, by_point: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's covariance, which is kept finite along its ray, and its gradient."""
        transposed = by_point.transpose(0, 2, 1)
        own = _summed(self._by_point, transposed @ by_point)
        own += np.eye(3) * (1e-6 * np.trace(own, axis1=1, axis2=2) + 1e-18)[:, None, None]
        return np.linalg.inv(own), _summed(self._by_point, transposed @ errors)

    def _table(self, blocks: np.ndarray) -> sparse.bsr_matrix:
        """With each cell's block in its view's row and its point's column."""
        order, starts = self._by_view.indices, self._by_view.indptr
        return sparse.bsr_matrix((blocks[order], self._cells.points[order], starts))


def _summed(groups: sparse.csr_matrix, blocks: np.ndarray) -> np.ndarray:
    return np.asarray(groups @ blocks.reshape(len(blocks), -1)).reshape(-1, *blocks.shape[1:])
