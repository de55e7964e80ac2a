"""What the given poses say, and how far to trust them.

Poses that agree with the map's revisits are each taken for a place, with an error of its own.
Poses that drift are believed from step to step only. Either way the size of the errors is
estimated from the data, so good poses stay where they are and rough ones are put right.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse

from ros_vloc.geometry.pose import skew
from ros_vloc.mapping.scene import Poses, Scene, block_rows

ROBUST_SIGMAS = 3.0
PROBES = 16
#: The first and the least sigmas of a place, in metres and radians,
PLACE_SIGMAS = np.array([[0.02, 0.01], [1e-4, 2e-5]])
#: and of a step, as shares of its length and of its turn.
STEP_SIGMAS = np.array([[0.03, 0.02], [0.01, 0.002]])
#: All that holds drifting poses in their frame.
FRAME_SIGMAS = np.array([2.0, 0.5])
ROUGH_METRES = 0.03
SHORTEST_STEP = 0.05
#: Keypoints share errors of calibration and shutter, so they know less than their number suggests.
#: At full weight they would bend good poses.
IMAGE_WEIGHT = 1 / 9


def relative_errors(
    reference: Poses, poses: Poses, couples: np.ndarray
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """How each couple's second keyframe lies, seen from its first, against how it did in `reference`.

    `reference` has two rows for each couple. Returns the Jacobian by all keyframes' steps, and the
    errors as steps of the second keyframes.
    """
    first, second = (poses.rows(couples[:, side]) for side in (0, 1))
    was_first, was_second = (reference.rows(slice(side, None, 2)) for side in (0, 1))
    turns = first.rotations @ was_first.rotations.transpose(0, 2, 1)
    levers = np.einsum("nij,nj->ni", turns, was_second.positions - was_first.positions)
    errors = Poses(turns @ was_second.rotations, first.positions + levers).steps_to(second)
    of_second = np.tile(np.eye(6), (len(couples), 1, 1))
    of_first = -of_second
    of_first[:, :3, 3:] = skew(levers)
    jacobian = block_rows(of_first, couples[:, 0], len(poses)) + block_rows(
        of_second, couples[:, 1], len(poses)
    )
    return sparse.csr_matrix(jacobian), errors


class Prior:
    def __init__(
        self, scene: Scene, drifting: bool, frame_sigmas: np.ndarray = FRAME_SIGMAS
    ) -> None:
        self._scene, self.drifting, self._frame_sigmas = scene, drifting, frame_sigmas
        self.sigmas, self._least = STEP_SIGMAS if drifting else PLACE_SIGMAS
        self._steps = scene.steps[~scene.anchored[scene.steps].all(axis=1)]
        motions = scene.given.rows(self._steps[:, 0]).steps_to(scene.given.rows(self._steps[:, 1]))
        lengths, turns = np.linalg.norm(motions.reshape(-1, 2, 3), axis=2).T
        self._step_sizes = np.c_[lengths, lengths + turns] + SHORTEST_STEP
        #: The terms that the sigmas are learned from.
        self._learned = (
            np.flatnonzero(~scene.anchored)
            if not drifting
            else len(scene) + np.arange(len(self._steps))
        )

    def reconsidered(self) -> Prior:
        """Poses that have proved rough may be drifting with no loop to show it: their steps count too."""
        rough = not self.drifting and self.sigmas[0] > ROUGH_METRES
        return Prior(self._scene, True, 4 * self.sigmas) if rough else self

    def linearise(self, poses: Poses) -> tuple[sparse.csr_matrix, np.ndarray]:
        """The Jacobian and the errors, in sigmas and under a Cauchy loss: a jump must bend nothing."""
        jacobian, errors = sparse.identity(6 * len(poses)), self._scene.given.steps_to(poses)
        sigmas = np.tile(self._frame_sigmas if self.drifting else self.sigmas, (len(poses), 1))
        if self.drifting:
            of_steps, step_errors = relative_errors(
                self._scene.given.rows(self._steps.ravel()), poses, self._steps
            )
            jacobian, errors = sparse.vstack([jacobian, of_steps]), np.r_[errors, step_errors]
            sigmas = np.r_[sigmas, self._step_sizes * self.sigmas]
        sizes = np.mean(errors.reshape(-1, 2, 3) ** 2, axis=2) / sigmas**2
        weights = np.repeat(1 / sigmas / np.sqrt(1 + sizes / ROBUST_SIGMAS**2), 3)
        return sparse.csr_matrix(sparse.diags(weights) @ jacobian), errors.ravel() * weights

    def learn(
        self,
        jacobian: sparse.csr_matrix,
        errors: np.ndarray,
        solve: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        """Rescale the sigmas so that the errors are as large as their degrees of freedom expect."""
        # Random probes estimate how much of each error the solution absorbed (Hutchinson's trace).
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(errors), PROBES))
        absorbed = np.mean(probes * (jacobian @ solve(jacobian.T @ probes)), axis=1)
        spare, squares = (
            x.reshape(-1, 2, 3)[self._learned].sum(axis=(0, 2)) for x in (1 - absorbed, errors**2)
        )
        self.sigmas = np.maximum(
            self.sigmas * np.sqrt((squares + 1) / (np.maximum(spare, 0) + 1)), self._least
        )
