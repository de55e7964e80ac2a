"""Renders two drives through a room; maps the first and relocalises in the second, by the real nodes."""

from __future__ import annotations

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import rclpy
from geometry_msgs.msg import PoseWithCovarianceStamped

from ros_vloc.evaluation.drawing import draw_matches
from ros_vloc.features.method import KINDS
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.sources.encoding import record, write_bag
from ros_vloc.sources.messages import pose_of, stamp_of
from ros_vloc.store.reader import Map
from tools import scenes
from tools.processes import PROGRAMS, isolate, node_command, running
from tools.render import Renderer

FRAMES, RATE = 200, 15


def drive(renderer: Renderer, wander: float, bag: Path) -> list[Frame]:
    bases = [scenes.round_the_room(lap, wander) for lap in np.arange(FRAMES) / FRAMES]
    filmed = zip(scenes.film(renderer, bases, RATE), scenes.drifting(bases, 0.02), strict=True)
    frames = [
        replace(frame, read_depth=None, odom_from_base=odometry) for frame, odometry in filmed
    ]
    for file in bag.glob("*"):
        file.unlink()
    if bag.exists():
        bag.rmdir()
    write_bag(bag, record(frames, compressed=True))
    return frames


def play(bag: Path, listener: subprocess.Popen[bytes], with_poses: bool) -> dict[int, Pose]:
    """Replay a bag to a node, and return the poses published meanwhile."""
    poses: dict[int, Pose] = {}
    node = rclpy.create_node("demo")
    node.create_subscription(
        PoseWithCovarianceStamped,
        "/vloc_relocalizer/pose",
        lambda message: poses.update({stamp_of(message): pose_of(message)}),
        100,
    )
    with running(node_command("vloc_replay", source=bag, with_poses=with_poses)) as player:
        while player.poll() is None and listener.poll() is None:
            rclpy.spin_once(node, timeout_sec=0.1)
    node.destroy_node()
    return poses


def picture(map_: Map, frames: list[Frame], poses: dict[int, Pose]) -> np.ndarray:
    """One frame with its matches, beside the plan with the map and the published poses."""
    plan = np.full((480, 640, 3), 250, np.uint8)

    def dots(points: np.ndarray, colour: tuple[int, int, int], radius: int) -> None:
        for x, y in np.rint((points[:, :2] * (70, -70) + (320, 255)) * 8).astype(int).tolist():
            cv2.circle(plan, (x, y), 8 * radius + 5, colour, -1, cv2.LINE_AA, shift=3)

    landmarks = map_.points(20_000)
    layers = (
        (
            "landmarks",
            landmarks[(landmarks[:, 2] > 0.1) & (landmarks[:, 2] < 2.4)],
            (165, 155, 150),
            0,
        ),
        ("keyframes", map_.positions, (214, 150, 90), 2),
        (
            "odometry alone",
            np.array([f.odom_from_base.translation for f in frames if f.odom_from_base]),
            (60, 140, 240),
            1,
        ),
        ("relocalised", np.array([pose.translation for pose in poses.values()]), (70, 150, 25), 2),
    )
    for index, (label, points, colour, radius) in enumerate(layers):
        dots(points, colour, radius)
        cv2.putText(
            plan,
            label,
            (36 + 142 * index, 26),
            cv2.FONT_HERSHEY_SIMPLEX,
            0.55,
            colour,
            1,
            cv2.LINE_AA,
        )
    shown = frames[FRAMES * 5 // 8]
    return np.hstack([draw_matches(shown.image, Localizer(map_).cold(shown)), plan])


def main(folder: Path) -> int:
    isolate()
    folder.mkdir(parents=True, exist_ok=True)
    ready = [
        name
        for name, kind in KINDS.items()
        if all(network.checkpoint.is_whole() for network in kind.networks)
    ]
    features, map_path, vloc = ready[0], folder / "room.db", PROGRAMS / "vloc"
    why = (
        "; no weights are at hand, and `vloc weights fetch` gets them" if features == "sift" else ""
    )
    print(
        f"1/4 Rendering two drives into MCAP bags. The features are {features.upper()}{why}.",
        flush=True,
    )
    renderer = Renderer(scenes.room())
    drive(renderer, 0.0, folder / "mapping")
    frames = drive(renderer, 0.25, folder / "query")
    subprocess.run([vloc, "prepare", "--features", features], check=True)

    rclpy.init()
    print("2/4 Mapping the first drive with vloc_mapper.", flush=True)
    with running(
        node_command(
            "vloc_mapper", map=map_path, features=features, overwrite=True, use_sim_time=True
        )
    ) as mapper:
        play(folder / "mapping", mapper, with_poses=True)
    if mapper.returncode:
        return 1
    print("3/4 Relocalising in the second with vloc_relocalizer.", flush=True)
    with running(node_command("vloc_relocalizer", map=map_path, use_sim_time=True)) as relocalizer:
        poses = play(folder / "query", relocalizer, with_poses=False)
    rclpy.shutdown()
    truth = {
        f.stamp: f.map_from_camera @ f.base_from_camera.inverse()
        for f in frames
        if f.map_from_camera
    }
    errors = np.array([pose.distance_to(truth[stamp]) for stamp, pose in poses.items()]).reshape(
        -1, 2
    )
    print(f"The node published {len(poses)} poses for {len(frames)} frames.")
    if not poses:
        return 1
    for name, (metres, degrees) in (
        ("median", np.median(errors, axis=0)),
        ("worst", errors.max(axis=0)),
    ):
        print(f"  {name} error of the base: {100 * metres:.2f} cm, {degrees:.2f}°")
    with Map(map_path) as map_:
        cv2.imwrite(str(folder / "demo.png"), picture(map_, frames, poses))
    print(f"Picture: {folder / 'demo.png'}\n4/4 Evaluating the second bag.", flush=True)
    limits = ["--max-wrong", "0", "--min-recall", "0.8"]
    return subprocess.run(
        [vloc, "evaluate", map_path, folder / "query", "-o", folder, *limits]
    ).returncode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
