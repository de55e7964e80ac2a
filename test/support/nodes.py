"""What the tests of the real nodes share."""

from dataclasses import replace

from ros_vloc.sources.messages import stamp_of
from tools import scenes
from tools.processes import node_command, running

NODE = "/vloc_relocalizer"


def unposed(frame, **changes):
    return replace(frame, map_from_camera=None, read_depth=None, **changes)


def base_of(frame):
    return frame.map_from_camera @ frame.base_from_camera.inverse()


def with_odometry(frames):
    return [
        unposed(frame, odom_from_base=scenes.on_floor(5, 5, 1) @ base_of(frame)) for frame in frames
    ]


def relocalizer(map_path, **parameters):
    return running(node_command("vloc_relocalizer", map=map_path, use_sim_time=True, **parameters))


def fix_of(robot, poses, stamp):
    """DDS keeps no order between topics, so a pose may come after the word that its frame is done."""
    return robot.until(lambda: [message for message in poses if stamp_of(message) == stamp])[-1]
