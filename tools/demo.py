"""Renders two drives round an office; maps the first and relocalises in the second, by the real nodes."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import rclpy
from geometry_msgs.msg import PoseWithCovarianceStamped

from ros_vloc.evaluation.drawing import draw_matches
from ros_vloc.features.method import KINDS
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.sources.encoding import record, write_bag
from ros_vloc.sources.messages import pose_of, stamp_of
from ros_vloc.store.reader import Map
from tools import scenes
from tools.office import CORE, FLOOR, office, round_the_office
from tools.processes import PROGRAMS, isolate, node_command, running
from tools.render import Renderer

FRAMES, RATE = 240, 15
#: In the second drive the robot is carried over this part of the lap, in so many frames.
PICKED_UP, PUT_DOWN, CARRIED = 0.42, 0.6, 12
#: Odometry's error for each metre driven: worn wheels, so that the picture shows it.
DRIFT = 0.08
#: BGR.
INK, PAPER, WALL, TRUTH = (48, 36, 29), (247, 243, 241), (175, 165, 160), (205, 235, 195)
FOUND, ODOMETRY, KIDNAP = (70, 140, 20), (20, 125, 235), (150, 30, 160)


def drive(renderer: Renderer, bases: list[Pose], carried: range = range(0)) -> list[Frame]:
    """While the robot is `carried`, its lens is covered and its wheels stand still."""
    rolled = [bases[0]]
    for index, (before, after) in enumerate(zip(bases, bases[1:], strict=False), start=1):
        rolled.append(rolled[-1] if index in carried else rolled[-1] @ before.inverse() @ after)
    filmed = zip(scenes.film(renderer, bases, RATE), scenes.drifting(rolled, DRIFT), strict=True)
    return [
        replace(
            frame,
            image=frame.image * (index not in carried),
            read_depth=None,
            odom_from_base=odometry,
        )
        for index, (frame, odometry) in enumerate(filmed)
    ]


def mapping_drive(renderer: Renderer) -> list[Frame]:
    return drive(renderer, [round_the_office(lap) for lap in np.arange(FRAMES) / FRAMES])


def kidnapped_drive(renderer: Renderer) -> tuple[list[Frame], range]:
    """A lap that weaves about the first, and which of its frames the robot was carried in."""
    before, after = np.arange(0, PICKED_UP, 1 / FRAMES), np.arange(PUT_DOWN, 0.97, 1 / FRAMES)
    laps = np.r_[before, np.linspace(PICKED_UP, PUT_DOWN, CARRIED), after]
    carried = range(len(before), len(before) + CARRIED)
    return drive(renderer, [round_the_office(lap, 0.2) for lap in laps], carried), carried


def save(frames: list[Frame], bag: Path) -> None:
    for file in bag.glob("*"):
        file.unlink()
    if bag.exists():
        bag.rmdir()
    write_bag(bag, record(frames, compressed=True))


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


def draw_plan(map_: Map, frames: list[Frame], carried: range, poses: dict[int, Pose]) -> np.ndarray:
    """The map from above, with what odometry says and what the node published."""
    # Twice the size and then shrunk, which smooths it.
    plan, scale = np.full((960, 1280, 3), PAPER, np.uint8), 100

    def pixels(points: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        return np.asarray(np.rint(np.array(points)[:, :2] * (scale, -scale) + (640, 520)), np.int32)

    def label(text: str, x: int, y: int, colour: tuple[int, int, int]) -> None:
        cv2.putText(plan, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 1.05, colour, 2, cv2.LINE_AA)

    for (x, y), colour in ((FLOOR, (255, 255, 255)), (CORE, PAPER)):
        corners = pixels(np.array([(-x, y), (x, -y)])).tolist()
        cv2.rectangle(plan, corners[0], corners[1], colour, -1)
        cv2.rectangle(plan, corners[0], corners[1], (212, 204, 200), 5)
    landmarks = map_.points(20_000)
    # Those on walls and furniture: the floor's and the ceiling's would hide the path.
    upright = np.all(np.abs(landmarks - (0, 0, 1.4)) < (FLOOR[0] + 0.2, FLOOR[1] + 0.2, 1), axis=1)
    for point in pixels(landmarks[upright]).tolist():
        cv2.circle(plan, point, 2, WALL, -1)
    truth = pixels([base_of(frame).translation for frame in frames])
    cv2.polylines(plan, [truth[: carried.start], truth[carried.stop :]], False, TRUTH, 20)
    odometry = pixels([f.odom_from_base.translation for f in frames if f.odom_from_base])
    cv2.polylines(plan, [odometry], False, ODOMETRY, 6)
    for point in pixels([pose.translation for pose in poses.values()]).tolist():
        cv2.circle(plan, point, 6, FOUND, -1)
    lifted, dropped = truth[[carried.start, carried.stop - 1]].tolist()
    cv2.arrowedLine(plan, lifted, dropped, KIDNAP, 5, tipLength=0.1)
    label("kidnapped", dropped[0] - 5, (lifted[1] + dropped[1]) // 2 + 10, KIDNAP)
    label("start", truth[0, 0] - 100, truth[0, 1] + 10, INK)
    left = 90
    key = {"ros_vloc": FOUND, "true path": TRUTH, "odometry alone": ODOMETRY, "landmarks": WALL}
    for text, colour in key.items():
        cv2.circle(plan, (left + 10, 60), 10, colour, -1)
        label(text, left + 32, 70, INK)
        left += 70 + cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 1.05, 2)[0][0]
    cv2.line(plan, (1190 - scale, 935), (1190, 935), INK, 4)
    label("1 m", 1190 - scale - 75, 945, INK)
    return cv2.resize(plan, (640, 480), interpolation=cv2.INTER_AREA)


def base_of(frame: Frame) -> Pose:
    """The true map_from_base."""
    assert frame.map_from_camera
    return frame.map_from_camera @ frame.base_from_camera.inverse()


def print_errors(frames: list[Frame], carried: range, poses: dict[int, Pose]) -> None:
    errors = np.array([poses[f.stamp].distance_to(base_of(f)) for f in frames if f.stamp in poses])
    for name, (metres, degrees) in (
        ("median", np.median(errors, axis=0)),
        ("worst", errors.max(axis=0)),
    ):
        print(f"  {name} error of the base: {100 * metres:.2f} cm, {degrees:.2f}°")
    drifted, ended = (
        frame.odom_from_base.distance_to(base_of(frame))[0]
        for frame in (frames[carried.start - 1], frames[-1])
        if frame.odom_from_base
    )
    print(f"  odometry alone: {drifted:.2f} m off before the kidnapping, {ended:.2f} m at the end")
    put_down = frames[carried.stop].stamp
    if later := [stamp for stamp in poses if stamp >= put_down]:
        print(f"  found again {(min(later) - put_down) / SECOND:.2f} s after it was put down")


def main(folder: Path) -> int:
    isolate()
    folder.mkdir(parents=True, exist_ok=True)
    ready = [
        name
        for name, kind in KINDS.items()
        if all(network.checkpoint.is_whole() for network in kind.networks)
    ]
    features, map_path, vloc = ready[0], folder / "office.db", PROGRAMS / "vloc"
    why = (
        "; no weights are at hand, and `vloc weights fetch` gets them" if features == "sift" else ""
    )
    print(
        f"1/4 Rendering two drives round an office into MCAP bags. The features are {features.upper()}{why}.",
        flush=True,
    )
    renderer = Renderer(office())
    save(mapping_drive(renderer), folder / "mapping")
    frames, carried = kidnapped_drive(renderer)
    save(frames, folder / "query")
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
    print("3/4 Relocalising in the second, with a kidnapping, by vloc_relocalizer.", flush=True)
    with running(node_command("vloc_relocalizer", map=map_path, use_sim_time=True)) as relocalizer:
        poses = play(folder / "query", relocalizer, with_poses=False)
    rclpy.shutdown()
    print(f"The node published {len(poses)} poses for {len(frames)} frames.")
    if not poses:
        return 1
    print_errors(frames, carried, poses)
    with Map(map_path) as map_:
        shown = frames[FRAMES // 5]
        matches = draw_matches(shown.image, Localizer(map_).cold(shown))
        picture = np.hstack([matches, draw_plan(map_, frames, carried, poses)])
    cv2.imwrite(str(folder / "demo.png"), picture)
    print(f"Picture: {folder / 'demo.png'}\n4/4 Evaluating the second bag.", flush=True)
    limits = ["--max-wrong", "0", "--min-recall", "0.8"]
    return subprocess.run(
        [vloc, "evaluate", map_path, folder / "query", "-o", folder, *limits]
    ).returncode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
