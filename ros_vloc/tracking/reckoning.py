"""Dead reckoning: a Kalman filter of the base's pose and of odometry's steady errors."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose, exp_rotation, skew
from ros_vloc.relocalization.result import WRONG_METRES
from ros_vloc.tracking.measurement import Measurement, isotropic
from ros_vloc.tracking.odometry import Odometer, Reading, motion

#: The steady errors, and their sigmas before any is learned: a share of each metre, a share of each
#: turn, the angles by which the base crabs, and the radians that it veers for each metre forward.
BIAS_SIGMAS = np.array([0.04, 0.04, 0.02, 0.02, 0.02, 0.005, 0.005, 0.02])
#: They change by this share of those sigmas for each root of a metre, as floors and loads do.
BIAS_WANDER = 0.03
#: Random errors: for each root of a metre and of a radian (columns), the metres and radians (rows).
RANDOM = np.array([[0.015, 0.005], [0.005, 0.008]])
#: Errors that last but cannot be learned, likewise for each metre and radian since the last fix.
UNSTEADY = np.array([[0.015, 0.0], [0.003, 0.008]])
#: Fixes this close in time share their errors.
FIX_MEMORY = SECOND


@dataclass(frozen=True, eq=False)
class Reckoning:
    odometry: Reading
    map_from_base: Pose
    biases: np.ndarray
    #: Of the pose's step, and then of the biases.
    joint: np.ndarray
    #: The odometry at the last fix.
    fixed: Reading
    #: The largest variances of position and orientation since then. Coming back does not undo them.
    widest: np.ndarray
    #: The metres of the sigmas above stand for this many. What works among far things veers less.
    unit: float = 1.0

    @staticmethod
    def at(reading: Reading, map_from_base: Pose, covariance: np.ndarray) -> Reckoning:
        """With nothing learned."""
        joint = np.diag(np.concatenate([np.zeros(6), BIAS_SIGMAS**2]))
        joint[:6, :6] = covariance
        biases = np.zeros(len(BIAS_SIGMAS))
        return Reckoning(reading, map_from_base, biases, joint, reading, np.zeros(2))

    @staticmethod
    def start(
        measured: Measurement, learned: Reckoning | None = None, doubt: float = 0.0
    ) -> Reckoning:
        """From one fix, with the biases that were `learned` and `doubt` times their first sigmas more."""
        assert measured.odometry
        fresh = Reckoning.at(measured.odometry, measured.map_from_base, measured.covariance)
        if learned is None:
            return replace(fresh, unit=measured.limits[0] / WRONG_METRES)
        fresh.joint[6:, 6:] = learned.joint[6:, 6:] + doubt**2 * fresh.joint[6:, 6:]
        return replace(fresh, biases=learned.biases, unit=learned.unit)

    @property
    def coasted(self) -> np.ndarray:
        """Metres, radians and seconds of motion since the last fix."""
        return np.asarray(np.abs(self.odometry.travel - self.fixed.travel))

    @property
    def covariance(self) -> np.ndarray:
        covariance = self.joint[:6, :6]
        shrinkage = np.maximum(self.widest - _variances(covariance), 0) if self.widest.any() else 0
        unsteady = UNSTEADY @ (self.coasted[:2] / (self.unit, 1)) * (self.unit, 1)
        return covariance + isotropic(np.sqrt(shrinkage + unsteady**2))

    def carried_to(self, reading: Reading, odometer: Odometer) -> Reckoning:
        carried = self
        for waypoint in (*odometer.between(self.odometry.stamp, reading.stamp), reading):
            carried = carried._stepped(waypoint)
        return carried

    def fused_with(self, measured: Measurement) -> Reckoning:
        """With a fix of the same instant."""
        surprise, joint = self.map_from_base.step_to(measured.map_from_base), self.joint.copy()
        elapsed = min(abs(measured.stamp - self.fixed.stamp) / FIX_MEMORY, 1)
        joint[:6, :6] = self.covariance + elapsed * measured.covariance
        # What the covariances cannot explain is a slip: it moves the pose, and teaches nothing.
        distance = surprise @ np.linalg.solve(joint[:6, :6] + measured.covariance, surprise)
        joint[:6, :6] += np.outer(surprise, surprise) * max(0, 1 - 12 / max(distance, 1e-9))
        gain = np.linalg.solve(joint[:6, :6] + measured.covariance, joint[:6]).T
        step, joint = gain @ surprise, joint - gain @ joint[:6]
        return Reckoning(
            self.odometry,
            self.map_from_base.moved(step[:6]),
            self.biases + step[6:],
            (joint + joint.T) / 2,
            self.odometry,
            np.zeros(2),
            self.unit,
        )

    def _stepped(self, reading: Reading) -> Reckoning:
        step = motion(self.odometry.path_from_base, reading.path_from_base)
        by_bias = np.zeros((6, len(self.biases)))
        by_bias[:3, 0], by_bias[3:, 1] = step[:3], step[3:]
        by_bias[:3, 2:5], by_bias[3:, 5:] = -skew(step[:3]), step[0] / self.unit * np.eye(3)
        # An error of heading that builds up along the step bends it by half as much.
        by_bias[:3] -= skew(step[:3]) @ by_bias[3:] / 2
        step, axes = step + by_bias @ self.biases, self.map_from_base.rotation
        shift = axes @ step[:3]
        pose = Pose(axes @ exp_rotation(step[3:]), self.map_from_base.translation + shift)

        jacobian = np.eye(len(self.joint))
        jacobian[:3, 3:6] = -skew(shift)
        jacobian[:3, 6:], jacobian[3:6, 6:] = axes @ by_bias[:3], axes @ by_bias[3:]
        travel = np.abs(reading.travel - self.odometry.travel)[:2] / (self.unit, 1)
        variances = RANDOM**2 @ travel * (self.unit**2, 1)
        variances += (reading.guesswork - self.odometry.guesswork) ** 2
        noise = np.concatenate([variances.repeat(3), (BIAS_WANDER * BIAS_SIGMAS) ** 2 * travel[0]])
        joint = jacobian @ self.joint @ jacobian.T + np.diag(noise)
        widest = np.maximum(self.widest, _variances(joint))
        return replace(self, odometry=reading, map_from_base=pose, joint=joint, widest=widest)


def _variances(covariance: np.ndarray) -> np.ndarray:
    return np.linalg.eigvalsh([covariance[:3, :3], covariance[3:6, 3:6]])[:, -1]
