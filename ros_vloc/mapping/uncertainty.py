"""How far each keyframe may be from the truth, by the adjustment's own normal equations."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ros_vloc.geometry.pose import Pose, fit_rigid, skew
from ros_vloc.mapping.adjustment import Adjusted, adjust, posterior
from ros_vloc.mapping.priors import GUESSED_LENS, LENS, Odometry, Prior, Unheld
from ros_vloc.mapping.scene import Poses, Scene

#: Covariances are those of whole maps drawn at random from the posterior, so many at a time. That
#: costs one pass over the factors for each, and gives every sigma to about 5%.
DRAWS, ROUNDS = 32, 6
#: A rigid alignment goes by positions. A radian counts as this share of the distance to the scene,
#: so that a straight path's roll is decided too.
ARM = 0.2
#: In radians and shares of that distance: keypoints slip by this much, whatever their number.
LEAST_DRIFT = 5e-4
#: With nothing to hold them, real recordings strayed by up to this many of the adjustment's sigmas.
UNHELD_FACTOR = 2.0


def covariances(state: Adjusted, prior: Prior) -> np.ndarray:
    """(N, 6, 6). A map that only odometry holds in its frame is judged after a rigid alignment."""
    return _covariances(state, prior, lambda draws: draws[: len(state.poses)])


def of_solved(state: Adjusted, scene: Scene, distance: float, guessed_lens: bool) -> np.ndarray:
    """(N, 6, 6) for poses that only the images gave, after a similarity alignment.

    The map keeps its lenses, so how far it would move if they were freed counts as error too.
    """
    prior = Unheld(scene, distance, GUESSED_LENS if guessed_lens else LENS)
    spread = covariances(state, prior)
    # One step: further on, a drive straight ahead lets the lens and the poses run off together.
    freed = adjust(state, prior, range(1)).poses
    moves = _less_motion(state.poses.steps_to(freed)[:, :, None], state.poses, prior)
    return np.asarray(UNHELD_FACTOR**2 * spread + moves @ moves.transpose(0, 2, 1))


@dataclass(frozen=True)
class Drift:
    """How far the given poses seem to have drifted, jitter aside."""

    #: (N, 6, 6): each keyframe's mean square error if the drift is real, and is left in.
    squares: np.ndarray
    #: Its size over that of its own errors. Poses that do not drift give about 1 at most.
    sigmas: float

    @staticmethod
    def of(state: Adjusted, odometry: Odometry) -> Drift:
        scene, free, count = odometry.scene, ~odometry.scene.anchored, len(state.poses)
        if not free.any():
            return Drift(np.zeros((count, 6, 6)), 0.0)
        offsets = odometry.offsets(state.poses)

        def of_reported(draws: np.ndarray) -> np.ndarray:
            others = draws[count:].reshape(-1, DRAWS)
            return np.asarray(draws[:count] + (offsets @ others).reshape(count, 6, DRAWS))

        spread = _covariances(state, odometry, of_reported)
        given, reported = scene.given, odometry.reported(state.poses)
        if floats(odometry):
            given = fitted_to(reported, given, odometry.distance)
        steps = given.steps_to(reported)[free]
        least = np.diag(np.repeat([odometry.distance, 1], 3) * LEAST_DRIFT) ** 2
        surprises = steps[:, None] @ np.linalg.solve(spread[free] + least, steps[:, :, None])
        return Drift(spread + steps.T @ steps / len(steps), float(np.sqrt(surprises.mean() / 6)))

    def left_in(self) -> np.ndarray:
        """The covariances of drift that was too faint to take out, less what chance would give."""
        return self.squares * (1 - 1 / max(self.sigmas, 1) ** 2)


def _covariances(
    state: Adjusted, prior: Prior, steps_of: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    sums = np.zeros((len(state.poses), 6, 6))
    if prior.scene.anchored.all():
        return sums
    factors, rng = posterior(state, prior), np.random.default_rng(0)
    for _ in range(ROUNDS):
        draws = steps_of(factors.sample(DRAWS, rng))
        if floats(prior) or isinstance(prior, Unheld):
            draws = _less_motion(draws, state.poses, prior)
        sums += draws @ draws.transpose(0, 2, 1)
    return sums / (DRAWS * ROUNDS)


def floats(prior: Prior) -> bool:
    return isinstance(prior, Odometry) and not prior.scene.anchored.any()


def fitted_to(targets: Poses, poses: Poses, distance: float) -> Poses:
    """The poses moved as one to fit the targets."""
    there, here = (
        [
            Pose(turn, at / (ARM * distance))
            for turn, at in zip(x.rotations, x.positions, strict=True)
        ]
        for x in (targets, poses)
    )
    fit = fit_rigid(there, here)
    fit = Pose(fit.rotation, fit.translation * ARM * distance)
    return Poses(fit.rotation @ poses.rotations, fit.apply(poses.positions))


def _less_motion(steps: np.ndarray, poses: Poses, prior: Prior) -> np.ndarray:
    """`fitted_to` for small (N, 6, K) steps. The scale is fitted too if nothing holds it."""
    offsets = poses.positions - poses.positions.mean(axis=0)
    motions = np.tile(np.eye(6, 7), (len(poses), 1, 1))
    motions[:, :3, 3:6], motions[:, :3, 6] = -skew(offsets), offsets
    motions = motions[:, :, : 6 + isinstance(prior, Unheld)]
    weights = np.tile(np.repeat([(ARM * prior.distance) ** -2, 2], 3), len(poses))
    flat = motions.reshape(len(weights), -1)
    fit = np.linalg.solve(flat.T * weights @ flat, flat.T * weights @ steps.reshape(len(flat), -1))
    return np.asarray(steps - motions @ fit)
