import os

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ros_vloc.geometry.pose import Pose


def require(present, what):
    """A missing part fails in CI, and is skipped elsewhere."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing")


def random_pose(rng, metres=5.0):
    return Pose(Rotation.from_quat(rng.normal(size=4)).as_matrix(), rng.uniform(-metres, metres, 3))


def assert_close(pose, expected, metres=1e-6, degrees=1e-4):
    distance = pose.distance_to(expected)
    assert np.all(np.less_equal(distance, (metres, degrees))), distance
