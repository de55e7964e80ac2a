import cv2
import numpy as np
import pytest

from ros_vloc.errors import VlocError
from ros_vloc.geometry.camera import Camera, dehomogenise, homogeneous
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pnp import Correspondences, Reprojection, ransac_pose
from ros_vloc.geometry.pose import Pose, covariance_at_offset, fit_rigid
from ros_vloc.geometry.transforms import NotYetError, Trajectory, TransformError, TransformTree
from ros_vloc.geometry.two_view import depths, epipolar_errors, essential_matrix, ransac_essential
from support import assert_close, random_pose

LENSES = [
    Camera(640, 480, 517.3, 516.5, 318.6, 255.3, "plumb_bob", (0.26, -0.95, -0.005, 0.003, 1.16)),
    Camera(752, 480, 458.6, 457.3, 367.2, 248.4, "plumb_bob", (-0.283, 0.074, 0.0002, 0.00002)),
    Camera(
        1280,
        720,
        610,
        610,
        640,
        360,
        "rational_polynomial",
        (0.5, -2.6, 0.001, 0, 1.5, 0.4, -2.4, 1.4),
    ),
    Camera(848, 800, 284.5, 285.5, 424.4, 393.7, "equidistant", (0.0008, 0.031, -0.03, 0.005)),
]
seeds = pytest.mark.parametrize("seed", range(8))


@seeds
def test_poses_compose_invert_and_step(seed):
    rng = np.random.default_rng(seed)
    a, b, points = random_pose(rng), random_pose(rng), rng.normal(size=(5, 3))
    np.testing.assert_allclose((a @ b).apply(points), a.apply(b.apply(points)))
    np.testing.assert_allclose(a.apply_inverse(a.apply(points)), points)
    assert_close(a.inverse() @ a, Pose())
    assert_close(a.moved(a.step_to(b)), b)
    assert_close(Pose.from_values(a.values()), a)


@pytest.mark.parametrize(
    "values", [[0] * 7, [np.nan, 0, 0, 0, 0, 0, 1], [0, 0, 0, 1, 1, 1, 1], [0, 0, 1]]
)
def test_numbers_that_are_no_pose_are_refused(values):
    with pytest.raises(ValueError):
        Pose.from_values(values)


def test_a_straight_path_is_aligned_in_roll_too():
    move = random_pose(np.random.default_rng(0))
    path = [Pose(translation=np.array([x, 0.0, 0])) for x in range(5)]
    assert_close(fit_rigid([move @ pose for pose in path], path), move)


def test_covariance_at_an_offset_matches_sampling():
    rng = np.random.default_rng(0)
    camera, camera_from_base = random_pose(rng), random_pose(rng, 1)
    root = rng.normal(0, 0.002, (6, 6))
    base = camera @ camera_from_base
    steps = [
        base.step_to(camera.moved(root @ rng.normal(size=6)) @ camera_from_base)
        for _ in range(3000)
    ]
    predicted = covariance_at_offset(root @ root.T, base.translation - camera.translation)
    np.testing.assert_allclose(np.cov(np.transpose(steps)), predicted, atol=0.1 * predicted.max())


@pytest.mark.parametrize("camera", LENSES, ids=lambda camera: camera.model)
def test_lenses_agree_with_opencv_and_invert(camera):
    pixels = np.random.default_rng(0).uniform((0, 0), np.subtract(camera.size, 1), (500, 2))
    rays = camera.rays(pixels)
    valid = np.isfinite(rays[:, 0])
    assert valid.mean() > (0.6 if camera.model == "equidistant" else 0.99)
    matrix = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1.0]])
    project = cv2.fisheye.projectPoints if camera.model == "equidistant" else cv2.projectPoints
    expected = project(
        homogeneous(rays[valid])[:, None],
        np.zeros(3),
        np.zeros(3),
        matrix,
        np.array(camera.distortion),
    )[0]
    np.testing.assert_allclose(expected[:, 0], pixels[valid], atol=0.1)
    np.testing.assert_allclose(camera.pixels(rays[valid]), expected[:, 0], atol=1e-6)
    assert not camera.sees(dehomogenise(np.array([[0, 0, -1.0], [50, 0, 1]]))).any()


def test_resizing_keeps_pixel_centres_at_whole_numbers():
    camera = Camera(640, 480, 500, 500, 319.5, 239.5)
    assert (camera.resized(320, 240).cx, camera.resized(320, 240).fx) == (159.5, 250)


def observed(rng, pose, count=100, noise=1e-3):
    local = homogeneous(rng.uniform(-0.5, 0.5, (count, 2))) * rng.uniform(2, 8, (count, 1))
    rays = dehomogenise(local) + rng.normal(0, noise, (count, 2))
    return Correspondences(rays, np.full(count, 1e-3), pose.apply(local), np.zeros((count, 3, 3)))


@seeds
def test_pnp_survives_outliers_in_utm_coordinates(seed):
    rng = np.random.default_rng(seed)
    truth = random_pose(rng, 5e6)
    seen = observed(rng, truth)
    seen.rays[:50] = rng.uniform(-0.5, 0.5, (50, 2))
    pose = ransac_pose(seen, 6, 1000)
    assert_close(Reprojection(seen, pose).refine(pose), truth, metres=0.015, degrees=0.2)


def test_pnp_covariance_is_the_size_of_its_errors():
    rng, surprises = np.random.default_rng(0), []
    for _ in range(150):
        truth = random_pose(rng)
        seen = observed(rng, truth)
        seen.points[:] += rng.normal(0, 0.01, seen.points.shape)
        seen.covariances[:] = np.eye(3) * 0.01**2
        reprojection = Reprojection(seen, truth)
        pose = reprojection.refine(truth, 10)
        step = pose.step_to(truth)
        surprises.append(
            step @ np.linalg.solve(reprojection.covariances(pose, np.zeros(100))[0], step)
        )
    assert 3 < np.mean(surprises) < 8


def test_a_wrong_focal_length_is_measured():
    truth = random_pose(rng := np.random.default_rng(0))
    seen = observed(rng, truth, noise=1e-4)
    seen.rays[:] /= 1.02
    reprojection = Reprojection(seen, truth)
    lens = reprojection.fit(truth, np.zeros(6), (0.2,), [1.5] * 8)[1]
    assert lens[0] == pytest.approx(-0.02, abs=0.005)


@seeds
def test_the_reprojection_s_jacobian_is_its_slope(seed):
    rng = np.random.default_rng(seed)
    pose, lens = random_pose(rng), rng.normal(0, 0.05, 6)
    seen = observed(rng, pose)
    seen.covariances[:] = np.diag([1, 4, 9]) * 1e-4
    reprojection = Reprojection(seen, pose)
    rows = reprojection.linearise(pose, lens, 12, np.inf)
    assert reprojection.errors(pose, lens) == pytest.approx(np.hypot(*rows[:, -1].reshape(-1, 2).T))
    for column, step in enumerate(1e-6 * np.eye(12)):
        ahead, behind = (
            reprojection.linearise(pose.moved(s[:6]), lens + s[6:], 6, np.inf)
            for s in (step, -step)
        )
        assert (ahead - behind)[:, -1] / 2e-6 == pytest.approx(rows[:, column], rel=1e-4, abs=1e-3)


@seeds
def test_two_views_give_their_depths_and_epipolar_lines(seed):
    rng = np.random.default_rng(seed)
    relative = Pose.from_vectors(rng.normal(0, 0.1, 3), rng.normal(0, 0.5, 3))
    seen = observed(rng, Pose(), noise=0)
    second = dehomogenise(relative.apply_inverse(seen.points))
    np.testing.assert_allclose(
        depths(relative, seen.rays, second)[:, 0], seen.points[:, 2], rtol=1e-6
    )
    for essential in (essential_matrix(relative), ransac_essential(seen.rays, second, 1e-3)):
        assert np.median(epipolar_errors(essential, seen.rays, second)) < 1e-3


def along_x(*samples):
    return Trajectory(
        "the poses",
        [(round(t * SECOND), Pose(translation=np.array([x, 0.0, 0]))) for t, x in samples],
    )


def test_trajectories_interpolate_but_never_across_a_gap_or_a_jump():
    poses = along_x((1, 0), (1.1, 0.1), (1.2, 0.2), (1.3, 0.9), (1.4, 1.0), (3, 1.1))
    assert poses.at(round(1.05 * SECOND)).translation[0] == pytest.approx(0.05)
    assert poses.at(3 * SECOND).translation[0] == 1.1
    for time, kind, cause in (
        (1.25, TransformError, "jumps"),
        (2, TransformError, "gap"),
        (0.5, TransformError, "starts"),
        (3.5, NotYetError, "0.500 s"),
    ):
        with pytest.raises(kind, match=cause):
            poses.at(round(time * SECOND))


def test_a_live_trajectory_is_bounded_and_starts_again_when_time_does():
    poses = Trajectory("the poses")
    for tick in range(2000):
        poses.add(tick * SECOND // 10, Pose())
    assert len(poses.stamps) <= 301
    poses.add(SECOND, Pose())
    assert poses.stamps == [SECOND]


@seeds
def test_the_tree_chains_transforms_through_a_common_parent(seed):
    rng, tree = np.random.default_rng(seed), TransformTree()
    a, b, c = (random_pose(rng) for _ in range(3))
    tree.add("odom", "base", a, SECOND)
    tree.add("base", "camera", b, None)
    tree.add("base", "lidar", c, None)
    assert_close(tree.lookup("odom", "camera", SECOND), a @ b)
    assert_close(tree.lookup("lidar", "camera", 99 * SECOND), c.inverse() @ b)
    with pytest.raises(NotYetError, match="from map to camera"):
        tree.lookup("map", "camera", SECOND)
    with pytest.raises(VlocError, match="loop"):
        tree.add("camera", "odom", a, None)
