"""Starting the real nodes, managing them, and loading maps while they run."""

import shutil
import subprocess
import sys

import pytest
from geometry_msgs.msg import PoseArray, PoseWithCovarianceStamped
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from nav_msgs.msg import Path
from sensor_msgs.msg import PointCloud2
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from ros_vloc import Map
from ros_vloc.jobs.editing import Edit, transform_map
from ros_vloc.settings import PARAMETERS
from ros_vloc.sources.messages import pose_of
from support import assert_close
from support.nodes import NODE, base_of, fix_of, relocalizer, unposed, with_odometry
from tools import scenes
from tools.processes import PROGRAMS, node_command, running
from tools.robot import PATIENCE, Robot


def changes(robot, transition):
    request = ChangeState.Request(transition=Transition(id=transition))
    return robot.call(f"{NODE}/change_state", request, ChangeState).success


def test_lifecycle_on_demand_and_a_robot_with_no_odom_frame(small_map, small_lap):
    with relocalizer(small_map, autostart=False, on_demand=True, odom_frame="''"), Robot() as robot:
        heard, poses = (
            robot.listen(TFMessage, "/tf"),
            robot.listen(PoseWithCovarianceStamped, f"{NODE}/pose"),
        )
        clouds, keyframes, paths = (
            robot.listen(kind, f"{NODE}/{name}")
            for kind, name in ((PointCloud2, "landmarks"), (PoseArray, "keyframes"), (Path, "path"))
        )
        frames = iter(map(unposed, small_lap))
        robot.connect({"": next(frames)}, NODE)

        def is_ignored():
            count = len(poses)
            robot.show(next(frames))
            robot.spin(0.7)
            return len(poses) == count

        def change(transition):
            assert changes(robot, transition)

        change(Transition.TRANSITION_CONFIGURE)
        robot.until(lambda: "map" in robot.status())
        assert is_ignored()
        change(Transition.TRANSITION_ACTIVATE)
        robot.step(next(frames))
        robot.until(lambda: poses and heard)
        assert len(poses) == 1 and heard[-1].transforms[0].child_frame_id == "base_link"
        assert_close(pose_of(heard[-1].transforms[0]), base_of(small_lap[2]), 0.02, 0.3)
        assert is_ignored() and robot.call(f"{NODE}/relocalize").success
        robot.step(next(frames))
        assert fix_of(robot, poses, small_lap[4].stamp) and len(poses) == 2
        robot.until(lambda: clouds and keyframes and paths and paths[-1].poses)
        assert clouds[0].width == Map(small_map).landmark_count and len(keyframes[0].poses) == 12
        change(Transition.TRANSITION_DEACTIVATE)
        assert not robot.call(f"{NODE}/relocalize").success and is_ignored()


@pytest.mark.parametrize(
    ("program", "parameters", "cause"),
    [
        ("vloc_relocalizer", {"map": "/absent.db"}, "cannot open the map"),
        ("vloc_relocalizer", {"map": "x", "base_fram": "a"}, "unknown parameter base_fram"),
        ("vloc_mapper", {"map": "x", "pose_source": "gps"}, "must be one of tf, pose, odom"),
        ("vloc_relocalizer", {"map": "x", "px4": True, "max_rate": 2}, "PX4 fuses only more than"),
    ],
)
def test_a_mistake_stops_a_node_with_one_message(program, parameters, cause):
    done = subprocess.run(
        node_command(program, **parameters), capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 1 and cause in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("program", PARAMETERS)
def test_each_node_answers_help_with_its_parameters(program):
    done = subprocess.run([PROGRAMS / program, "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and "--ros-args" in done.stdout and "base_frame (" in done.stdout


def relocalizer_whose_map_opens_after(statement, **parameters):
    program = (
        "import pathlib, time\nfrom ros_vloc.nodes import relocalizer\n"
        "opened = relocalizer.Map\n"
        f"def Map(path):\n    {statement}\n    return opened(path)\n"
        "relocalizer.Map = Map\nrelocalizer.main()"
    )
    return [sys.executable, "-c", program, *node_command("", **parameters)[1:]]


def test_an_unexpected_error_while_loading_is_named(small_map):
    command = relocalizer_whose_map_opens_after("raise KeyError('odd')", map=small_map)
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 1 and f"cannot load {small_map}: KeyError('odd')" in done.stderr


def test_a_manager_is_answered_during_a_long_load_and_cannot_crash_the_node(
    small_map, small_lap, tmp_path, monkeypatch
):
    # Neither ROS's logs nor the cache can be written here.
    monkeypatch.setenv("HOME", "/proc/absent")
    for name in ("VLOC_CACHE", "XDG_CACHE_HOME", "ROS_HOME", "ROS_LOG_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    stall = f"while not pathlib.Path('{tmp_path}/go').exists(): time.sleep(0.05)"
    with running(relocalizer_whose_map_opens_after(stall, map=small_map, autostart=False)):
        monkeypatch.undo()
        with Robot() as robot:
            poses = robot.listen(PoseWithCovarianceStamped, f"{NODE}/pose")
            assert changes(robot, Transition.TRANSITION_CONFIGURE)
            assert changes(robot, Transition.TRANSITION_ACTIVATE)
            assert not changes(robot, Transition.TRANSITION_CONFIGURE)
            robot.until(lambda: "still loading" in robot.status().get("message", ""))
            (tmp_path / "go").touch()
            robot.until(lambda: "map" in robot.status())
            robot.connect({"": unposed(small_lap[0])}, NODE)
            robot.step(unposed(small_lap[0]))
            assert fix_of(robot, poses, small_lap[0].stamp)


def test_tf_goes_on_during_a_load_and_a_map_that_is_written_over_is_dropped(
    small_map, small_lap, tmp_path
):
    frames, stall = with_odometry(small_lap), tmp_path / "stall"
    transform_map(Edit(small_map, tmp_path / "moved.db"), move := scenes.on_floor(10, 0, 0))
    waiting = f"while pathlib.Path('{stall}').exists(): pathlib.Path('{stall}ed').touch(); time.sleep(0.05)"
    with (
        running(relocalizer_whose_map_opens_after(waiting, map=small_map, use_sim_time=True)),
        Robot() as robot,
    ):
        poses = robot.listen(PoseWithCovarianceStamped, f"{NODE}/pose")
        parents = robot.listen(TFMessage, "/tf", keep=lambda m: m.transforms[0].header.frame_id)
        robot.connect({"": frames[0]}, NODE)
        stall.touch()
        client = robot.node.create_client(Trigger, f"{NODE}/load_map")
        robot.until(client.service_is_ready)
        reply = client.call_async(Trigger.Request())
        robot.until((tmp_path / "stalled").exists)
        robot.step(frames[0])
        robot.until(lambda: "map" in parents and robot.status()["state"] == "tracking")
        assert not reply.done()
        stall.unlink()
        assert robot.until(reply.result).success

        shutil.copyfile(tmp_path / "moved.db", small_map)
        robot.show(frames[1])
        robot.until(
            lambda: "map" not in robot.status() and str(small_map) in robot.status()["message"]
        )
        assert len(poses) == 1 and robot.call(f"{NODE}/load_map").success
        robot.step(frames[2])
        fix = fix_of(robot, poses, frames[2].stamp)
        assert_close(pose_of(fix), move @ base_of(small_lap[2]), 0.02, 0.3)
