"""What the real relocaliser and `vloc doctor` say of live topics."""

import threading
from dataclasses import replace

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped

from ros_vloc.geometry.frame import SECOND
from support.nodes import NODE, unposed
from tools import scenes
from tools.processes import node_command, running
from tools.robot import Robot


def test_diagnostics_name_what_is_missing(small_map, small_lap):
    with running(node_command("vloc_relocalizer", map=small_map)), Robot() as robot:
        poses = robot.listen(PoseWithCovarianceStamped, f"{NODE}/pose")
        robot.until(lambda: "/image has no publisher" in robot.status().get("message", ""))
        frames = iter(range(10**6))

        def says(text, *topics, **info):
            def send_and_look():
                for topic, message in robot.messages(
                    unposed(small_lap[0], stamp=scenes.START + next(frames) * SECOND // 10)
                ):
                    if topic in topics:
                        robot.send(
                            topic, replace(message, **info) if topic == "/camera_info" else message
                        )
                robot.spin(0.1)
                return text in robot.status()["message"]

            return robot.until(send_and_look)

        assert says("no CameraInfo has come on /camera_info", "/image")
        assert says("CameraInfo is all zeros", "/image", "/camera_info", k=np.zeros(9))
        assert says("TF has no transform from base_link to optical", "/image", "/camera_info")
        assert says("s behind this node's clock", "/image")
        assert not poses
        assert says("/image has been silent")


def test_doctor_listens_to_live_topics(small_lap, vloc):
    stop = threading.Event()

    def broadcast():
        with Robot() as robot:
            for tick in range(10**6):
                for topic, message in robot.messages(
                    unposed(small_lap[0], stamp=scenes.START + tick * SECOND // 10)
                ):
                    robot.send(topic, message)
                if stop.wait(0.1):
                    return

    (thread := threading.Thread(target=broadcast)).start()
    try:
        assert "usable images" in vloc("doctor", "--features", "sift", "--live", "--use-sim-time")
        assert "choose with --image: /image" in vloc(
            "doctor", "--features", "sift", "--live", "--image", "/absent", status=1
        )
    finally:
        stop.set()
        thread.join()
