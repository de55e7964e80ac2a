"""The cameras and odometry as two witnesses, with a simulated camera whose fixes err as real ones do."""

from dataclasses import dataclass, field

import numpy as np
import pytest

from ros_vloc import LocalizationSettings, Pose
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import largest_sigmas
from ros_vloc.tracking.estimator import Estimator
from ros_vloc.tracking.measurement import Measurement, isotropic
from ros_vloc.tracking.odometry import Odometer
from ros_vloc.tracking.reckoning import Reckoning
from support import assert_close
from tools.scenes import BASE_FROM_CAMERA, on_floor

HZ = 20


def straight(speed):
    return lambda t: on_floor(speed * t, 0, 0)


def circling(t, speed=0.6):
    return on_floor(3 * np.sin(speed * t / 3), 3 - 3 * np.cos(speed * t / 3), speed * t / 3)


def between(start, end):
    """Seconds spent in a span so far."""
    return lambda t: float(np.clip(t, start, end) - start)


@dataclass
class Run:
    estimator: Estimator
    #: By tick: the state, what was published, and its error as a share of the limits.
    states: list = field(default_factory=list)
    beliefs: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    resets: list = field(default_factory=list)
    worst_fix: float = 0.0
    suspects: set = field(default_factory=set)

    @property
    def worst(self):
        return max(self.worst_fix, *self.errors)

    def during(self, start, end=None):
        return set(self.states[round(start * HZ) : end and round(end * HZ)])

    def blames(self, words):
        return any(words in suspect for suspect in self.suspects)


def run(
    seconds,
    truth,
    odometry="true",
    seen=None,
    rate=10,
    late=0.0,
    distance=3.0,
    movable=False,
    resting=False,
    **settings,
):
    """`seen` has, for each camera, the base's pose as it appears at a time, or None if it is blind."""
    odometry, seen = truth if odometry == "true" else odometry, seen or {"camera": truth}
    estimator, rng = Estimator(LocalizationSettings(**settings)), np.random.default_rng(0)
    sigmas, limits = np.array([0.004 * distance, 0.004]), Measurement.limits_at(distance)
    result, shared = Run(estimator), np.zeros(6)
    for tick in range(round(seconds * HZ)):
        now, stamp, taken = tick / HZ, tick * SECOND // HZ, tick - round(late * HZ)
        estimator.arbiter.sense(stamp, odometry and odometry(now))
        looks = taken >= 0 and taken % (HZ // rate) == 0 and not estimator.resting
        for camera, view in seen.items() if looks else ():
            then, exposed = taken / HZ, taken * SECOND // HZ
            reading = estimator.arbiter.sense(exposed, odometry and odometry(then))
            estimator.arbiter.pace.add(camera, exposed)
            estimator.arbiter.pace.answered(stamp - exposed)
            shared = 0.8 * shared + 0.6 * rng.normal(size=6) * np.repeat(sigmas, 3)
            if pose := view(then):
                pose = pose.moved(shared)
                measured = Measurement(
                    *(exposed, pose, isotropic(sigmas), limits, reading, camera, BASE_FROM_CAMERA),
                    movable=movable,
                )
                if estimator.arbiter.offer(measured) is None:
                    result.worst_fix = max(result.worst_fix, measured.share_off(truth(then)))
                    estimator.resting = resting
        belief = estimator.published(stamp, odometry and odometry(now), step=True)
        true = Measurement(stamp, truth(now), np.eye(6), limits)
        result.beliefs.append(belief)
        result.errors.append(true.share_off(belief.map_from_base) if belief else 0)
        result.states.append(estimator.state(stamp, odometry and odometry(now)).value)
        result.resets.append(estimator.arbiter.resets)
        result.suspects.update(estimator.arbiter.suspects())
    return result


def blind(truth, start, end=np.inf):
    return {"camera": lambda t: None if start <= t < end else truth(t)}


@pytest.mark.parametrize("odometry", ["true", None])
@pytest.mark.parametrize(("rate", "late"), [(2, 0), (2, 0.45), (20, 0), (10, 0.7)])
def test_slow_or_late_frames_keep_the_state_tracking(rate, late, odometry):
    result = run(8, circling, odometry, rate=rate, late=late)
    assert result.during(late) == {"tracking"} and result.estimator.arbiter.resets == 1
    assert result.worst < 0.25 and (odometry is None or all(result.beliefs[round(late * HZ) :]))


def test_a_shaken_camera_that_misses_a_few_frames_needs_no_confirmation():
    def truth(t):
        return on_floor(0, 0, 0.3 * np.sin(5 * t))

    result = run(3, truth, None, blind(truth, 1.45, 1.6), rate=20)
    assert result.during(0) == {"tracking"} and result.estimator.arbiter.resets == 1


def test_a_drone_far_above_its_scene_is_tracking_and_coasts_for_longer():
    result = run(8, straight(8), seen=blind(straight(8), 6), distance=165)
    assert result.during(0, 6) == {"tracking"} and result.during(7) == {"coasting"}
    assert all(result.beliefs) and result.worst < 1


@pytest.mark.parametrize("rate", [2, 10])
@pytest.mark.parametrize("slip", [0.15, 0.6, -0.5])
def test_slipping_or_stuck_wheels_give_way_to_the_camera(slip, rate):
    slipped = between(3, 7)
    result = run(9, straight(0.5), lambda t: on_floor(0.5 * t + slip * slipped(t), 0, 0), rate=rate)
    assert result.worst < 1 and result.during(0) == {"tracking"}
    assert all(result.beliefs[8 * HZ :]) and (abs(slip) < 0.2 or result.blames("odometry slips"))


def test_a_view_that_stands_while_the_wheels_turn_is_silence_until_they_stop():
    result = run(8, straight(0), lambda t: on_floor(0.6 * between(2, 6)(t), 0, 0), movable=True)
    assert result.worst < 1 and result.blames("the wheels spin")
    assert result.during(3, 6) == {"lost"} and result.during(7) == {"tracking"}
    assert result.estimator.arbiter.resets == 2


@pytest.mark.parametrize("speed", [0.1, 0.5])
def test_a_camera_that_freezes_but_keeps_its_noise_is_not_followed(speed):
    truth = straight(speed)
    result = run(12, truth, seen={"camera": lambda t: truth(2 if 2 < t < 10 else t)})
    assert result.worst < 1 and result.during(11) == {"tracking"}


@pytest.mark.parametrize(
    ("speed", "rate", "start"), [(0.5, 10, 2.9), (0.5, 2, 2.2), (1.2, 5, 3.9), (1.2, 20, 1.5)]
)
def test_nor_is_one_that_freezes_in_a_turn_or_between_two_frames(speed, rate, start):
    def truth(t):
        return circling(t, speed)

    seen = {"camera": lambda t: truth(start if start < t < start + 2.5 else t)}
    result = run(start + 4, truth, seen=seen, rate=rate)
    assert result.worst < 1 and result.during(start + 3.5) == {"tracking"}


@pytest.mark.parametrize(("speed", "slide"), [(0, 0.03), (0, 0.12), (0.2, 0.15)])
def test_an_object_that_fills_the_view_does_not_drag_the_robot(speed, slide):
    seen = {"camera": lambda t: on_floor(speed * t, min(slide * max(t - 4, 0), 0.9), 0)}
    result = run(4 + 1.1 / slide, straight(speed), seen=seen, movable=True, rate=5)
    assert result.worst < 1 and result.blames("was moved") and result.states[-1] == "lost"


def test_odometry_that_is_steadily_far_out_is_learned():
    result = run(20, circling, lambda t: circling(1.25 * t))
    assert result.worst < 1 and result.during(0) == {"tracking"} and all(result.beliefs[-5 * HZ :])


def test_a_gyro_that_drifts_does_not_lose_a_parked_robot():
    result = run(30, straight(0), lambda t: on_floor(0, 0, 0.006 * t), movable=True, rate=2)
    assert result.worst < 1 and result.during(0) == {"tracking"}


def test_a_reset_of_odometry_is_bridged():
    def odometry(t):
        return (circling(4).inverse() if t >= 4 else on_floor(2, 1, 2)) @ circling(t)

    result = run(7, circling, odometry, blind(circling, 3, 6))
    assert result.worst < 0.3 and all(result.beliefs) and result.estimator.arbiter.resets == 1
    assert_close(result.beliefs[-1].map_from_odom @ odometry(6.95), circling(6.95), 0.05, 1)


def test_any_other_leap_of_odometry_is_silence_until_a_fix():
    result = run(
        7, circling, lambda t: on_floor(2 * (t >= 4), 0, 0) @ circling(t), blind(circling, 3, 5)
    )
    assert result.worst < 0.3 and result.during(4, 5) == {"lost"} and all(result.beliefs[5 * HZ :])


def test_learning_steady_errors_makes_coasting_last_longer_and_end_in_time():
    def odometry(t):
        return circling(1.05 * t)

    coasts = []
    for learning in (0.5, 12):
        result = run(
            learning + 15, circling, odometry, blind(circling, learning), max_coast_time=99
        )
        assert result.worst < 1 and result.states[-1] == "lost"
        coasts.append(result.states.count("coasting"))
    assert coasts[1] > 1.5 * coasts[0]


@pytest.mark.parametrize("away", [(1.5, 0, 0), (0, 0, np.pi)])
def test_the_sigma_follows_the_path(away):
    def truth(t):
        return on_floor(*np.multiply(away, 1 - np.cos(np.pi * between(1, 7)(t) / 3)) / 2)

    result = run(7, truth, seen=blind(truth, 1))
    sigmas = np.array([largest_sigmas(b.covariance) for b in result.beliefs[HZ:] if b])
    assert np.all(sigmas[1:] > 0.97 * np.maximum.accumulate(sigmas)[:-1])
    assert (
        np.any(sigmas[-1] > 3 * sigmas[0]) and "coasting" not in result.states[len(sigmas) + HZ :]
    )


def test_waiting_loses_neither_a_parked_robot_nor_one_that_rests():
    def trembling(t):
        return on_floor(*0.001 * np.sin(np.multiply(t, (31, 47, 59))))

    assert run(40, straight(0), trembling, blind(straight(0), 1), rate=2).during(3) == {"coasting"}
    for odometry in ("true", None):
        assert run(15, straight(0.1), odometry, resting=True).during(2) == {"coasting"}
    assert run(15, straight(0.1), seen=blind(straight(0.1), 1)).during(11.5) == {"lost"}


@pytest.mark.parametrize("odometry", ["true", None])
@pytest.mark.parametrize("rate", [2, 10])
def test_a_glimpse_is_refused_and_a_kidnapping_is_announced(odometry, rate):
    def truth(t):
        return on_floor(0.5 * t, 3 * (t >= 6), 0)

    def seen(t):
        return on_floor(1.5, 3, 0) if t == 3 else None if 2 <= t < 3 else truth(t)

    result = run(8, truth, odometry and straight(0.5), {"camera": seen}, rate=rate)
    assert result.worst < 1 and result.resets[-1] == result.resets[5 * HZ] + 1
    assert result.during(4, 6) == result.during(7) == {"tracking"}


@pytest.mark.parametrize("odometry", ["true", None])
@pytest.mark.parametrize("knocked", ["left", "right"])
def test_a_knocked_camera_is_outvoted_and_stays_so_when_the_other_goes_blind(knocked, odometry):
    seen = dict.fromkeys(("left", "right"), lambda t: circling(t) if t < 5 else None)
    seen[knocked] = lambda t: circling(t) @ on_floor(0, 0, np.radians(15) * (t > 2))
    result = run(8, circling, odometry, seen, rate=5)
    assert result.worst < 1 and result.during(0, 5) - {"coasting"} == {"tracking"}
    assert (
        result.blames(f"the mount of {knocked}") and len(result.estimator.arbiter.suspects()) == 1
    )


@pytest.mark.parametrize("degrees", [12, 90, 180])
def test_a_wrong_mount_is_caught_within_a_metre_and_not_forgotten(degrees):
    def truth(t):
        return circling(min(t, 4))

    result = run(
        7, truth, seen={"camera": lambda t: truth(t) @ on_floor(0, 0, np.radians(degrees))}
    )
    assert result.during(1 / 0.6) == {"lost"} and result.blames("the mount of camera")


def test_a_mount_that_is_a_little_off_is_put_up_with():
    result = run(
        10, circling, seen={"camera": lambda t: circling(t) @ on_floor(0, 0, np.radians(4))}
    )
    assert result.during(0) == {"tracking"} and not result.suspects


def test_small_corrections_are_eased_and_counted_and_large_ones_announced():
    def far_from_its_origin(error):
        return lambda t: on_floor(500 + 0.6 * t + error * between(3, 7)(t) / 4, 0, 0)

    for error, resets in ((0.14, 1), (0.4, 2)):
        result = run(9, straight(0.6), far_from_its_origin(error), blind(straight(0.6), 3, 7))
        assert result.estimator.arbiter.resets == resets and result.errors[-1] < 0.1
    result = run(9, straight(0.6), far_from_its_origin(0.14), blind(straight(0.6), 3, 7))
    for tick in range(7 * HZ, 8 * HZ):
        before, belief = result.beliefs[tick - 1 : tick + 1]
        moved = before.map_from_odom @ belief.odometry.odom_from_base
        assert moved.distance_to(belief.map_from_base)[0] <= 0.0151
        assert result.errors[tick] * 0.5 < 3 * largest_sigmas(belief.covariance)[0]


def test_a_pose_found_without_odometry_is_never_paired_with_later_odometry():
    estimator = Estimator(LocalizationSettings())
    estimator.arbiter.offer(Measurement(0, Pose(), np.eye(6) * 1e-4, Measurement.limits_at(3)))
    assert estimator.published(SECOND // 4, on_floor(1, 0, 0), step=True) is None


def test_the_filter_s_jacobian_matches_finite_differences():
    odometer, rng = Odometer(), np.random.default_rng(0)
    first = odometer.read(0, Pose.from_vectors(*rng.normal(size=(2, 3))))
    second = odometer.read(
        SECOND // 10, first.odom_from_base @ Pose().moved(rng.normal(0, 0.03, 6))
    )
    pose, size = Pose.from_vectors(*rng.normal(size=(2, 3))), 14

    def carried(change, joint):
        start = Reckoning(first, pose.moved(change[:6]), change[6:], joint, first, np.zeros(2))
        return start.carried_to(second, odometer)

    centre = carried(np.zeros(size), np.zeros((size, size)))
    for axis in np.eye(size):
        moved = carried(axis * 1e-5, centre.joint)
        column = np.r_[centre.map_from_base.step_to(moved.map_from_base), moved.biases] / 1e-5
        spread = carried(np.zeros(size), np.outer(axis, axis)).joint - centre.joint
        assert np.allclose(spread, np.outer(column, column), atol=3e-3)
