"""Frames and cameras solved as one rig, on synthetic matches."""

import cv2
import numpy as np
import pytest

from ros_vloc import Fix, Frame, Pose, Reason, Refusal
from ros_vloc.features.pattern import dead_leaves
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pnp import Correspondences
from ros_vloc.relocalization.hypotheses import propose
from ros_vloc.relocalization.matching import Matches
from ros_vloc.relocalization.result import Evidence
from ros_vloc.relocalization.scoring import judge, unknown_place
from ros_vloc.tracking.odometry import Odometer
from ros_vloc.tracking.window import Window
from support import assert_close
from tools import scenes
from tools.cases import localizer_of
from tools.sites import CAMERA, MOUNTS

BLANK = np.zeros(CAMERA.size[::-1], np.uint8)


def matches_from(poses, inliers, rng, clutter=12):
    """So many that fit each of the camera's poses, and some that fit none."""
    count = inliers * len(poses) + clutter
    rays = rng.uniform((-0.6, -0.45), (0.6, 0.45), (count, 2))
    local = np.c_[rays, np.ones(count)] * rng.uniform(2, 5, (count, 1))
    points = poses[0].apply(np.roll(local, 1, axis=0))
    for index, pose in enumerate(poses):
        rows = slice(index * inliers, (index + 1) * inliers)
        points[rows] = pose.apply(local[rows])
    sigmas = np.full(count, 1 / CAMERA.focal)
    rays += rng.normal(0, 0.5 / CAMERA.focal, rays.shape)
    seen = Correspondences(rays, sigmas, points, np.tile(np.eye(3) * 1e-6, (count, 1, 1)))
    positions, ids = CAMERA.pixels(rays) / CAMERA.width, rng.integers(1 << 30, size=count)
    return Matches(positions, ids, np.zeros(count, np.int64), np.zeros(count, bool), seen)


@pytest.fixture
def offer(small_map):
    """Give the window a frame that is refused alone."""
    window, odometer = Window(localizer_of(small_map).relocalizer), Odometer()

    def add(seconds, matches, odometry, camera="front", image=BLANK):
        stamp, hypotheses = round(seconds * SECOND), tuple(propose(matches))
        assert not hypotheses or judge([unknown_place(hypotheses[0])]).reason
        frame = Frame(image, CAMERA, stamp, camera_name=camera, base_from_camera=MOUNTS[camera])
        refusal = Refusal(Reason.WEAK, Evidence(hypotheses=hypotheses, matches=matches))
        return window.add(
            frame, odometry and odometer.read(stamp, odometry), odometer, refusal, None
        )

    return add


BASES = [scenes.round_the_room(index / 70) for index in range(5)]
ODOMETRY = [scenes.on_floor(5, 1, 2) @ pose for pose in scenes.drifting(BASES, 0.02)]


def along(offer, matches, odometry=ODOMETRY):
    return [offer(index / 2, each, odometry[index]) for index, each in enumerate(matches)]


@pytest.mark.parametrize("seed", range(3))
def test_weak_frames_together_give_a_fix_whose_covariance_holds(offer, seed):
    rng = np.random.default_rng(seed)
    *_, fix = along(offer, [matches_from([base @ MOUNTS["front"]], 8, rng) for base in BASES])
    step = fix.map_from_camera.step_to(BASES[-1] @ MOUNTS["front"])
    assert fix.stage == "window" and step @ np.linalg.solve(fix.covariance, step) < 22
    assert_close(fix.map_from_camera, BASES[-1] @ MOUNTS["front"], 0.05, 1)


def test_blur_widens_the_covariance(offer):
    sharp, variances = dead_leaves(*CAMERA.size, 0), []
    for minute, image in enumerate((sharp, cv2.blur(sharp, (31, 1)))):
        rng = np.random.default_rng(0)
        for index, base in enumerate(BASES):
            matches = matches_from([base @ MOUNTS["front"]], 8, rng)
            fix = offer(60 * minute + index / 2, matches, ODOMETRY[index], image=image)
        variances.append(np.trace(fix.covariance[:3, :3]))
    assert variances[1] > 1.2 * variances[0]


def test_two_cameras_with_no_odometry_give_a_fix_that_neither_does(offer):
    rng = np.random.default_rng(0)
    first, second = (
        offer(0, matches_from([BASES[0] @ mount], 10, rng), None, camera)
        for camera, mount in MOUNTS.items()
    )
    assert isinstance(first, Refusal)
    assert_close(second.map_from_camera, BASES[0] @ MOUNTS["rear"], 0.05, 1)


@pytest.mark.parametrize("flaw", ["parked", "two places", "other odometry", "no odometry"])
def test_frames_that_add_nothing_or_do_not_agree_give_no_fix(offer, flaw):
    rng, mount = np.random.default_rng(0), MOUNTS["front"]
    places = [Pose(), scenes.on_floor(0, 3, 0)][: 1 + (flaw == "two places")]
    matches = [matches_from([place @ base @ mount for place in places], 8, rng) for base in BASES]
    odometry = {
        "parked": ODOMETRY[:1] * 5,
        "other odometry": [scenes.on_floor(-index / 4, 0, 0) for index in range(5)],
        "no odometry": [None] * 5,
    }.get(flaw, ODOMETRY)
    results = along(offer, matches[:1] * 5 if flaw == "parked" else matches, odometry)
    assert not any(isinstance(result, Fix) for result in results)


def test_a_frame_with_nothing_of_its_own_is_not_given_odometry_s_pose(offer):
    rng = np.random.default_rng(0)
    matches = [matches_from([base @ MOUNTS["front"]], 8, rng) for base in BASES]
    *_, fourth, fifth = along(offer, [*matches[:4], matches_from([BASES[4]], 0, rng)])
    assert isinstance(fourth, Fix) and isinstance(fifth, Refusal)
