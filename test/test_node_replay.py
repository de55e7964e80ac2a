"""Playing a recording to the real relocaliser, where no robot can hear it."""

import os
from contextlib import nullcontext

import pytest
from geometry_msgs.msg import PoseWithCovarianceStamped

from ros_vloc import VlocError
from ros_vloc.nodes.replay import require_isolation
from ros_vloc.sources.messages import pose_of
from support import assert_close
from support.launching import launched
from support.nodes import NODE, base_of, fix_of
from tools.robot import Robot


def test_the_replay_launch_file_localises_a_bag(small_map, small_lap, small_bag):
    with Robot() as robot:
        poses = robot.listen(PoseWithCovarianceStamped, f"{NODE}/pose")
        with launched("replay", map=small_map, bag=small_bag, domain=os.environ["ROS_DOMAIN_ID"]):
            # Load decides which frames are skipped, but never the newest.
            fix = fix_of(robot, poses, small_lap[-1].stamp)
    assert_close(pose_of(fix), base_of(small_lap[-1]), 0.02, 0.3)


@pytest.mark.parametrize(
    ("environment", "remedy"),
    [
        ("ROS_DISTRO=humble ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST", "set ROS_LOCALHOST_ONLY=1"),
        ("ROS_DISTRO=humble ROS_LOCALHOST_ONLY=1", None),
        ("ROS_DISTRO=kilted ROS_LOCALHOST_ONLY=1", "set ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST"),
        ("ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST ROS_STATIC_PEERS=", None),
        ("ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST ROS_STATIC_PEERS=x", "unset ROS_STATIC_PEERS"),
    ],
)
def test_the_replay_s_guard_asks_for_the_variable_that_this_release_reads(environment, remedy):
    with pytest.raises(VlocError, match=remedy) if remedy else nullcontext():
        require_isolation(dict(pair.split("=") for pair in environment.split()))
