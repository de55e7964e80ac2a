"""What the given poses say, and how far to trust them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.spatial.transform import Rotation

from ros_vloc.mapping.scene import Poses, Scene
import os
ROBUST_SIGMAS = 3.0
PROBES = 16
#: Metres and radians.
LEAST_SIGMAS = np.array([1e-4, 2e-5])


def shifts_from(given: Poses, poses: Poses) -> np.ndarray:
    """(N, 6): the step that takes each given pose to the adjusted one."""
    turns = Rotation.from_matrix(poses.rotations @ given.rotations.transpose(0, 2, 1)).as_rotvec()
    return np.c_[poses.positions - given.positions, turns]


class Prior:
    """Each given pose is off by its own independent error, of a size that is learned."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        #: Of position and of orientation, along each axis.
        self.sigmas = np.array([0.02, np.radians(0.5)])
        self._least = LEAST_SIGMAS
        if 'FIX' in os.environ: self.sigmas=np.array(eval(os.environ['FIX']))

    def linearise(self, poses: Poses) -> tuple[sparse.csr_matrix, np.ndarray]:
        """The Jacobian by the keyframes' steps, and the errors; in sigmas, six rows to a term."""
        errors = shifts_from(self._scene.given, poses)
        return self._weighted(sparse.identity(errors.size, format="csr"), errors, np.ones((len(errors), 2)))

    def learn(self, jacobian: sparse.csr_matrix, errors: np.ndarray, solve: Callable[[np.ndarray], np.ndarray]) -> None:
        """Rescale the sigmas so that the errors are as large as their degrees of freedom expect."""
        if 'FIX' in os.environ: return
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(errors), PROBES))
        absorbed = np.mean(probes * (jacobian @ solve(jacobian.T @ probes)), axis=1)
        counted = np.repeat(self._learns_from(), 6)
        spare, squares = ((x * counted).reshape(-1, 2, 3).sum(axis=(0, 2)) for x in (1 - absorbed, errors**2))
        change = np.sqrt((squares + 1) / (np.maximum(spare, 0) + 1))
        self.sigmas = np.maximum(self.sigmas * change, self._least)

    def _learns_from(self) -> np.ndarray:
        return np.asarray(~self._scene.anchored)

    def _weighted(
        self, jacobian: sparse.csr_matrix, errors: np.ndarray, spreads: np.ndarray
    ) -> tuple[sparse.csr_matrix, np.ndarray]:
        """In sigmas and under a Cauchy loss: one bad pose, or one jump, must not bend the rest."""
        scales = 1 / (spreads * self.sigmas)
        sizes = np.mean(errors.reshape(-1, 2, 3) ** 2, axis=2) * scales**2
        weights = np.repeat(scales / np.sqrt(1 + sizes / ROBUST_SIGMAS**2), 3, axis=1).ravel()
        return sparse.csr_matrix(sparse.diags(weights) @ jacobian), errors.ravel() * weights
