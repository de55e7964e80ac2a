"""An hour of 30 Hz frames through the relocaliser, with bad messages among them.

Each frame is sent as soon as the last is answered, so the hour of stamps takes less than an hour.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped

from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.sources.encoding import header, tf_message
from ros_vloc.sources.messages import stamp_of
from tools import scenes, stages
from tools.cases import map_frames
from tools.processes import isolate, megabytes_in, node_command, running
from tools.render import Renderer
from tools.robot import Robot
from tools.table import Table

RATE, LAP, PERIODS = 30, 600, 6
BAD_EVERY = 25


def bad_message(robot: Robot, frame: Frame, kind: int) -> tuple[str, Any]:
    messages = dict(robot.messages(replace(frame, stamp=frame.stamp - SECOND // 100)))
    image, transform = (
        messages["/image"],
        tf_message(frame.stamp, "odom", "base_link", scenes.on_floor(np.nan, 0, 0)),
    )
    faults = [
        ("/image", replace(image, data=image.data[:100])),
        ("/image", replace(image, encoding=f"encoding-{frame.stamp:x}")),
        ("/image", replace(image, width=10**6)),
        ("/image", replace(image, height=10)),
        ("/image", replace(image, header=header(0, "optical"))),
        ("/image", replace(image, header=header(frame.stamp - SECOND // 10, "optical"))),
        ("/image", replace(image, header=header(stamp_of(image), f"frame-{frame.stamp:x}"))),
        ("/tf", transform),
        ("/tf", tf_message(frame.stamp, "optical", "odom", scenes.on_floor(0, 0, 0))),
    ]
    return faults[kind % len(faults)]


def endure(map_path: Path, lap: list[Frame], count: int) -> list[tuple[float, float, float]]:
    """For each period: the share of good frames with a pose, their median delay in ms, and the node's MB."""
    periods = []
    with (
        running(node_command("vloc_relocalizer", map=map_path, use_sim_time=True)) as node,
        Robot() as robot,
    ):
        answered = robot.listen(PoseWithCovarianceStamped, "/vloc_relocalizer/pose", keep=stamp_of)
        robot.connect({"": lap[0]})
        for indices in np.array_split(np.arange(count), PERIODS):
            delays = []
            for index in indices.tolist():
                frame = replace(lap[index % len(lap)], stamp=scenes.START + index * SECOND // RATE)
                if index % BAD_EVERY == BAD_EVERY - 1:
                    robot.send(*bad_message(robot, frame, index // BAD_EVERY))
                    robot.spin(0.005)
                start = time.monotonic()
                robot.show(frame)
                try:
                    robot.until(lambda stamp=frame.stamp: answered[-1:] == [stamp], seconds=2)
                    delays.append(time.monotonic() - start)
                except TimeoutError:
                    if node.poll() is not None:
                        raise
            periods.append(
                (
                    len(delays) / len(indices),
                    1000 * float(np.median(delays)),
                    megabytes_in(Path(f"/proc/{node.pid}/status").read_text(), "VmRSS"),
                )
            )
    return periods


def lap_with_odometry(renderer: Renderer, count: int = LAP) -> list[Frame]:
    bases = stages.laps(LAP, 0.2)[:count]
    frames = zip(scenes.film(renderer, bases), bases, strict=True)
    return [
        replace(frame, map_from_camera=None, read_depth=None, odom_from_base=base)
        for frame, base in frames
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    minutes, table, renderer = parser.parse_args().minutes, Table(), Renderer(scenes.room())
    isolate()
    with tempfile.TemporaryDirectory() as folder:
        path = map_frames(
            scenes.film(renderer, stages.laps(90)), Path(folder, "room.db"), "superpoint"
        )
        periods = endure(path, lap_with_odometry(renderer), round(minutes * 60 * RATE))
    table.start("up to minute", "good frames with a pose", "median ms from sending to pose", "MB")
    for number, (share, delay, memory) in enumerate(periods, start=1):
        flat = delay < 1.3 * periods[0][1] and memory < 1.1 * periods[0][2]
        table.row(
            [f"{number * minutes / PERIODS:g}", f"{share:.2%}", f"{delay:.1f}", round(memory)],
            flat and share > 0.99,
        )
    return table.failures


if __name__ == "__main__":
    sys.exit(main())
