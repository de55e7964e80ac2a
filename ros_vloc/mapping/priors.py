"""What the given poses say, as places or as odometry, and how far to trust them.

The size of their errors is estimated from the data, so good poses stay where they are and rough
ones are put right. Lengths here are shares of the distance to the scene.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ros_vloc.geometry.pose import skew
from ros_vloc.mapping.scene import Poses, Scene, block_rows

ROBUST_SIGMAS = 3.0
PROBES = 16
#: A step's six errors have four sizes: along the ground, in height, in tilt and in heading.
KINDS = np.array([0, 0, 1, 2, 2, 3])
#: What is expected of each before the data speak: of a pose's own error,
JITTER = np.array([0.01, 0.01, 0.01, 0.01])
#: and of the error that a step passes on to all later ones, as a share of the step.
WALK = np.array([0.02, 0.02, 0.02, 0.02])
#: A step counts as at least this long, and turns by this many radians for each unit of its length.
SHORTEST_STEP, TURN_BY_LENGTH = 0.015, 1.0
#: Odometry's steady errors: shares of each step's length and of its turn, and a veer for its length.
STEADY = np.array([0.01, 0.02, 0.02, 1, 1, 1])
#: A calibration's errors, in the order of `Scene.through`.
LENS = np.array([0.01, 0.002, 0.005, 0.005, 0.02, 0.015])
#: Those of a lens that was estimated, with its centre taken to be the picture's.
GUESSED_LENS = np.array([0.05, 0.002, 0.02, 0.02, 0.05, 0.015])
#: A pose's own error, where only the images are to speak.
LOOSE = np.array([0.5, 0.5, 0.5, 0.5])
#: How a camera may be turned, in its own frame, from what its poses say.
MOUNT = np.array([1, 1, 1, 0.01, 0.01, 0.01])
#: Each drifting recording is held where it began, unless the images disagree.
FRAME = np.array([0.05, 0.05, 0.05, 0.02, 0.02, 0.02])


def relative_errors(
    was_first: Poses, was_second: Poses, poses: Poses, couples: np.ndarray
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """How each couple's second keyframe lies, seen from its first, against how it did.

    Returns the Jacobian by all keyframes' steps, and the errors as steps of the second keyframes.
    """
    first, second = (poses.rows(couples[:, side]) for side in (0, 1))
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


@dataclass(frozen=True)
class Ties:
    """How the second keyframe of each of these couples was measured to lie from its first."""

    couples: np.ndarray
    first: Poses
    second: Poses
    #: (N, 6, 6): from a step of the second to sigmas.
    whitening: np.ndarray

    def errors(self, poses: Poses) -> tuple[sparse.csr_matrix, np.ndarray]:
        """As `relative_errors`, in sigmas."""
        jacobian, errors = relative_errors(self.first, self.second, poses, self.couples)
        whitening = block_rows(self.whitening, np.arange(len(errors)), len(errors))
        return whitening @ jacobian, (whitening @ errors.ravel()).reshape(-1, 6)


class Prior(ABC):
    """The unknowns come in rows of six: each keyframe's step, each lens's, then the prior's own."""

    #: Which of those rows may change.
    free: np.ndarray
    #: The values of all but the keyframes' rows.
    others: np.ndarray

    def __init__(self, scene: Scene, distance: float, expected: np.ndarray) -> None:
        self.scene, self.distance = scene, distance
        self._units = np.repeat([distance, 1.0], 3)
        self._expected = self.sigmas = expected
        #: For each row of sigmas, the rows of errors that it is learned from.
        self._learned: list[np.ndarray] = []

    @abstractmethod
    def _terms(self, poses: Poses) -> tuple[sparse.spmatrix, np.ndarray, np.ndarray]:
        """The Jacobian, and the errors and their sigmas in rows of six."""

    def linearise(self, poses: Poses) -> tuple[sparse.csr_matrix, np.ndarray]:
        """The Jacobian and the errors, in sigmas and under a Cauchy loss: a jump must bend nothing."""
        jacobian, errors, sigmas = self._terms(poses)
        sizes = np.mean((errors / sigmas).reshape(-1, 3) ** 2, axis=1)
        weights = 1 / sigmas.ravel() / np.repeat(np.sqrt(self._leeway(sizes)), 3)
        return sparse.csr_matrix(sparse.diags(weights) @ jacobian), errors.ravel() * weights

    def _leeway(self, squares: np.ndarray) -> np.ndarray:
        """How many times their variance errors of these mean squares, in sigmas, are given."""
        return 1 + squares / ROBUST_SIGMAS**2

    def learn(
        self,
        jacobian: sparse.csr_matrix,
        errors: np.ndarray,
        solve: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        """Rescale the sigmas so that the errors are as large as their degrees of freedom expect.

        Each has an exponential prior. So one that the images cannot measure goes to what was
        expected, and none falls below the least that they could have shown.
        """
        # Random probes estimate how much of each error the solution absorbed (Hutchinson's trace).
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(errors), PROBES))
        absorbed = np.mean(probes * (jacobian @ solve(jacobian.T @ probes)), axis=1)
        spare, squares = (
            np.array([np.bincount(KINDS, x.reshape(-1, 6)[r].sum(axis=0)) for r in self._learned])
            for x in (1 - absorbed, errors**2)
        )
        change = (squares + 1) / (np.maximum(spare, 0) + self.sigmas / self._expected)
        self.sigmas = self.sigmas * np.sqrt(np.minimum(change, 10))


class Places(Prior):
    """Each given pose is a place, with an error of its own. The calibration is taken as given."""

    def __init__(self, odometry: Odometry) -> None:
        scene = odometry.scene
        super().__init__(scene, odometry.distance, JITTER[None])
        # Good poses must not stray before they prove good. Those added to a map are only fixes.
        if not scene.anchored.any():
            self.sigmas = np.maximum(odometry.sigmas[:1], JITTER / 10)
        self.others = np.zeros((scene.lens_count, 6))
        self.free = np.r_[~scene.anchored, np.zeros(scene.lens_count, bool)]
        self._learned = [np.flatnonzero(~scene.anchored)]

    def _terms(self, poses: Poses) -> tuple[sparse.spmatrix, np.ndarray, np.ndarray]:
        return (
            sparse.eye(6 * len(poses), 6 * len(self.free)),
            self.scene.given.steps_to(poses),
            np.tile(self.sigmas[0, KINDS] * self._units, (len(poses), 1)),
        )

    def _leeway(self, squares: np.ndarray) -> np.ndarray:
        """A blunder is let go altogether: the other poses still hold the map."""
        return super()._leeway(squares) + (squares / ROBUST_SIGMAS**2) ** 2


class FirstGuess(Places):
    """Poses that were solved from the same images. They hold the frame and the scale, loosely."""

    def __init__(self, odometry: Odometry) -> None:
        super().__init__(odometry)
        self.sigmas = 2 * JITTER[None]

    def learn(self, *_: object) -> None:
        """That the images agree with them says nothing of how good they are."""


class Unheld(Prior):
    """Poses that the images alone decide. Any `lens` sigmas free the calibrations too."""

    def __init__(self, scene: Scene, distance: float, lens: np.ndarray | None = None) -> None:
        super().__init__(scene, distance, LOOSE[None])
        self.others = np.zeros((scene.lens_count, 6))
        self.free = np.r_[np.ones(len(scene), bool), np.full(scene.lens_count, lens is not None)]
        self._sigmas = np.r_[
            np.tile(LOOSE[KINDS] * self._units, (len(scene), 1)),
            np.tile(LENS if lens is None else lens, (scene.lens_count, 1)),
        ]

    def _terms(self, poses: Poses) -> tuple[sparse.spmatrix, np.ndarray, np.ndarray]:
        errors = np.r_[self.scene.given.steps_to(poses), self.others]
        return sparse.eye(errors.size), errors, self._sigmas

    def learn(self, *_: object) -> None:
        """It only keeps the system solvable."""


class Odometry(Prior):
    """The given poses hold from step to step only: they jitter, wander, and err steadily.

    The lenses and their mounts are free too, or their errors would pass for the odometry's.
    """

    def __init__(self, scene: Scene, distance: float) -> None:
        super().__init__(scene, distance, np.array([JITTER, WALK]))
        count, lenses = len(scene), scene.lens_count
        self._firsts = np.unique(scene.recordings, return_index=True)[1]
        #: Each lens's errors, each keyframe's jitter, each mount's errors and each recording's.
        self.others = np.zeros((lenses + count + lenses + len(self._firsts), 6))
        self.free = np.r_[~scene.anchored, np.ones(len(self.others), bool)]
        self._frames = np.tile(FRAME * self._units, (len(self._firsts), 1))
        if not scene.anchored.any():  # nothing else stops the whole map from wandering
            self._frames[0] /= 100
        self._steps = scene.steps[~scene.anchored[scene.steps].all(axis=1)]
        self._before, self._after = (scene.given.rows(side) for side in self._steps.T)
        motions = self._before.steps_to(self._after)
        lengths, turns = np.linalg.norm((motions / self._units).reshape(-1, 2, 3), axis=2).T
        sizes = np.c_[lengths, TURN_BY_LENGTH * lengths + turns] + SHORTEST_STEP
        self._step_sizes = np.repeat(sizes, 3, axis=1) * self._units
        #: What each step's heading errs by, steadily: its turn and its length.
        self._veers = np.c_[motions[:, 5], lengths]
        self._learned = [
            lenses + np.flatnonzero(~scene.anchored),
            len(self.others) + np.arange(len(self._steps)),
        ]
        self._ties: Ties | None = None

    def tie(self, ties: Ties) -> None:
        """Hold these too. They were measured in the map as it is now, so they grow with it."""
        self._ties, self._tied_at = ties, self.others[-len(self._firsts) :, 0].copy()

    def tied(self, poses: Poses) -> list[tuple[int, int]]:
        """The couples of the ties that these poses keep."""
        if not self._ties:
            return []
        squares = np.mean(self._tie_terms(self._ties, poses)[1] ** 2, axis=1)
        return [(a, b) for a, b in self._ties.couples[squares < ROBUST_SIGMAS**2].tolist()]

    @property
    def jitter(self) -> np.ndarray:
        """(N, 6): each given pose's own error, as a step."""
        return self.others[self.scene.lens_count :][: len(self.scene)]

    def offsets(self, poses: Poses) -> sparse.csr_matrix:
        """From `others` to the steps from the keyframes to the poses reported for them."""
        lenses, turns = self.scene.lens_count, np.zeros((len(poses), 6, 6))
        turns[:, 3:, 3:] = poses.rotations
        mounts = block_rows(turns, lenses + len(poses) + self.scene.lenses, len(self.others))
        return sparse.csr_matrix(sparse.eye(*mounts.shape, 6 * lenses) + mounts)

    def turns_to_given_centres(self, poses: Poses) -> np.ndarray:
        """The steps that make up for going back to each calibration's own principal point."""
        x, y = self.others[self.scene.lenses, 2:4].T * ~self.scene.anchored
        turns = poses.rotations[:, :, 0] * y[:, None] - poses.rotations[:, :, 1] * x[:, None]
        return np.asarray(np.c_[np.zeros_like(turns), turns])

    def reported(self, poses: Poses) -> Poses:
        """What odometry with no drift would have said of these poses."""
        return poses.moved((self.offsets(poses) @ self.others.ravel()).reshape(-1, 6))

    def _terms(self, poses: Poses) -> tuple[sparse.spmatrix, np.ndarray, np.ndarray]:
        scene, firsts, steady = self.scene, self._firsts, self.others[-len(self._firsts) :]
        # The map is stretched to the odometry, since the other way round, shrinking would pay.
        stretches = 1 + steady[scene.recordings, :1]
        reported = self.reported(Poses(poses.rotations, poses.positions * stretches))
        stretching = sparse.diags(np.where(np.arange(6) < 3, stretches, 1).ravel())
        recordings = scene.recordings[self._steps[:, 0]]
        veered = np.zeros((len(recordings), 6))
        veered[:, 5] = np.sum(self._veers * steady[recordings, 1:3], axis=1)
        of_steps, step_errors = relative_errors(
            self._before, self._after.moved(veered), reported, self._steps
        )
        by_steady = np.zeros((len(recordings), 6, 6))
        by_steady[:, :3, 0] = np.diff(poses.positions[self._steps], axis=1)[:, 0]
        by_steady[:, 5, 1:3] = -self._veers
        of_steady = block_rows(
            by_steady, len(self.others) - len(steady) + recordings, len(self.others)
        )
        jacobian = sparse.vstack(
            [
                sparse.eye(self.others.size, 6 * len(self.free), 6 * len(poses)),
                sparse.hstack([of_steps @ stretching, of_steps @ self.offsets(poses) + of_steady]),
                block_rows(np.tile(np.eye(6), (len(firsts), 1, 1)), firsts, len(self.free)),
            ]
        )
        errors = np.r_[
            self.others, step_errors, scene.given.rows(firsts).steps_to(poses.rows(firsts))
        ]
        sigmas = np.r_[
            np.tile(LENS, (scene.lens_count, 1)),
            np.tile(self.sigmas[0, KINDS] * self._units, (len(poses), 1)),
            np.tile(MOUNT, (scene.lens_count, 1)),
            np.tile(STEADY, (len(firsts), 1)),
            self.sigmas[1, KINDS] * self._step_sizes,
            self._frames,
        ]
        if not self._ties:
            return jacobian, errors, sigmas
        of_ties, tie_errors = self._tie_terms(self._ties, poses)
        sigmas = np.r_[sigmas, np.ones_like(tie_errors)]
        return sparse.vstack([jacobian, of_ties]), np.r_[errors, tie_errors], sigmas

    def _tie_terms(self, ties: Ties, poses: Poses) -> tuple[sparse.spmatrix, np.ndarray]:
        jacobian, errors = ties.errors(poses)
        recordings = self.scene.recordings[ties.couples[:, 0]]
        rows = len(self.others) - len(self._firsts) + recordings
        turns = poses.rotations[ties.couples[:, 0]] @ ties.first.rotations.transpose(0, 2, 1)
        levers = turns @ (ties.second.positions - ties.first.positions)[:, :, None]
        by_steady = np.zeros((len(errors), 6, 6))
        by_steady[:, :, :1] = ties.whitening[:, :, :3] @ levers
        errors += by_steady[:, :, 0] * (self.others[rows, 0] - self._tied_at[recordings])[:, None]
        return sparse.hstack([jacobian, block_rows(by_steady, rows, len(self.others))]), errors
