"""Generated recordings, lists and grids, at a usual size and at so many times that."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, wraps
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.earth import earth_from_enu
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.sources.encoding import record, tf_message, write_bag
from ros_vloc.sources.pose_lists import tum_line
from ros_vloc.store.reader import Map, MapFile
from ros_vloc.store.writer import MapWriter
from ros_vloc.world.grid_files import FREE, OCCUPIED, Grid, write_grid
from tools import office, scenes, sensing
from tools.processes import vloc
from tools.render import Renderer

CAMERA = scenes.CAMERA.resized(320, 240)
#: The usual size: frames of a recording, rows of a pose list, and the side of a grid in metres.
FRAMES, POSES, GRID_SIDE = 60, 12_000, 50
RATE, LAP = 15, 300
#: Messages of odometry for each image, as a robot's far outnumber them.
ODOMETRY = 6
LASER = Pose(translation=np.array([0.1, 0, 0.3]))
SITE = earth_from_enu(48.1, 11.6, 520)
BAY = 8.0


def kept(make: Callable[..., None]) -> Callable[..., Path]:
    """Makes the file when it is first asked for, and gives its path."""

    @wraps(make)
    def path_of(self: Workloads, times: int = 1) -> Path:
        path = self.folder / f"{make.__name__}-{times}"
        if not path.exists():
            make(self, path, times)
        return path

    return path_of


@cache
def _office() -> Renderer:
    return Renderer(office.office())


def office_lap(count: int, lap: int, camera: Camera = CAMERA) -> Iterator[Frame]:
    """`lap` frames to a lap, and each lap along another line."""
    bases = [
        office.round_the_office(share, 0.2 * np.sin(2.4 * share))
        for share in np.arange(count) / lap
    ]
    frames = scenes.film(_office(), bases, RATE * lap / LAP, camera)
    return (replace(f, odom_from_base=base) for f, base in zip(frames, bases, strict=True))


def down_the_hall(bays: int, count: int, side: float) -> Iterator[Frame]:
    """A hall of so many bays, no two alike, each with two crates."""
    panels = []
    for bay in range(bays + 1):
        walls = scenes.box((0, -2.5, 0), (BAY, 2.5, 2.6), 300 + bay, inside=True)
        crates = [
            panel
            for index, (x, y) in enumerate(((2, 1.5), (5.5, -2.3)))
            for panel in scenes.box((x, y, 0), (x + 0.8, y + 0.8, 1.3), 400 + 2 * bay + index)
        ]
        panels += scenes.shifted(walls[1 if bay == bays else 2 :] + crates, BAY * bay, 0)
    along = np.linspace(0, bays * BAY, count, endpoint=False)
    bases = [scenes.on_floor(x, side + 0.3 * np.sin(x), 0.5 * np.cos(x)) for x in along]
    return scenes.film(Renderer(panels), bases, 5, CAMERA)


def _write(path: Path, frames: Iterable[Frame]) -> None:
    write_bag(path, record((replace(f, read_depth=None) for f in frames), compressed=True))


def _with_sensors(frames: Iterable[Frame]) -> Iterator[tuple[int, str, Any]]:
    """Odometry between the images, and a laser scan and a GPS fix with each."""
    walls, before = sensing.walls_of(office.office(), LASER.translation[2]), None
    yield scenes.START, "/tf_static", tf_message(scenes.START, "base_link", "laser", LASER)
    for frame in frames:
        stamp, base = frame.stamp, frame.odom_from_base
        for share in np.arange(1, ODOMETRY) / ODOMETRY if before else ():
            then = stamp - round((1 - share) * SECOND / RATE)
            between = before.moved(share * before.step_to(base))
            yield then, "/tf", tf_message(then, "odom", "base_link", between)
        yield from (each for each in record([frame], True) if not before or each[1] != "/tf_static")
        ranges = sensing.laser_ranges(walls, [base @ LASER] * 2)
        yield stamp, "/scan", sensing.scan_message(stamp, "laser", ranges, 0.0)
        place = SITE.apply(base.translation)
        yield stamp, "/fix", sensing.gps_message(stamp, "base_link", place, 0.02)
        before = base


class Workloads:
    """Each method takes how many times the usual size."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @kept
    def hall(self, path: Path, times: int) -> None:
        _write(path, down_the_hall(times, FRAMES * times, 0))

    @kept
    def hall_again(self, path: Path, times: int) -> None:
        _write(path, down_the_hall(times, FRAMES * times // 2, 0.4))

    @kept
    def hall_map(self, path: Path, times: int) -> None:
        vloc("build", self.hall(times), path)

    @kept
    def other_hall_map(self, path: Path, times: int) -> None:
        vloc("build", self.hall_again(times), path)

    @kept
    def hall_draft(self, path: Path, times: int) -> None:
        """As a mapper that was killed leaves it."""
        with Map(self.hall_map(times)) as map_, MapWriter(path.with_suffix(".db")) as writer:
            keyframes = [replace(k, features=k.own_features(), deviations=None) for k in map_]
            writer.start(map_.header, keyframes[:-1])
            writer.add(keyframes[-1])
        writer.draft_path.rename(path)
        MapFile(path).close()

    @kept
    def laps(self, path: Path, times: int) -> None:
        _write(path, office_lap(FRAMES * times, FRAMES))

    @kept
    def office_map(self, path: Path, times: int) -> None:
        vloc("build", self.laps(times), path)

    @kept
    def drive(self, path: Path, times: int) -> None:
        write_bag(path, _with_sensors(office_lap(FRAMES * times, LAP)))

    @kept
    def photos(self, path: Path, times: int) -> None:
        path.mkdir()
        count = FRAMES * times // 4
        for index, frame in enumerate(down_the_hall(-(-times // 2), count, 0)):
            cv2.imwrite(str(path / f"{index}.jpg"), frame.image)

    @kept
    def sharp_drive(self, path: Path, times: int) -> None:
        """So many times the pixels of VGA, uncompressed."""
        camera = scenes.CAMERA.resized(*(round(side * times**0.5) for side in scenes.CAMERA.size))
        frames = office_lap(FRAMES // 2, LAP // 2, camera)
        write_bag(path, record(replace(frame, read_depth=None) for frame in frames))

    @kept
    def sharp_map(self, path: Path, times: int) -> None:
        vloc("build", self.sharp_drive(times), path)

    @kept
    def poses(self, path: Path, times: int) -> None:
        """At 200 Hz, from the start of `laps`."""
        with path.open("w") as file:
            for index in range(POSES * times):
                share = index / 200 * RATE / LAP
                base = office.round_the_office(share, 0.2 * np.sin(2.4 * share))
                stamp = scenes.START + index * SECOND // 200
                print(tum_line(stamp, base @ scenes.BASE_FROM_CAMERA), file=file)

    @kept
    def points(self, path: Path, times: int) -> None:
        here = np.random.default_rng(0).uniform(-5, 5, (10 * times, 3))
        np.savetxt(path, np.c_[here, scenes.on_floor(3, 1, 0.5).apply(here)])

    @kept
    def site_plan(self, path: Path, times: int) -> None:
        """A folder with grid.yaml: the office, among rooms of other shapes."""
        side, rng = round(20 * GRID_SIDE * times**0.5), np.random.default_rng(0)
        cells = np.full((side, side), FREE, np.uint8)
        for corner in rng.integers(side, size=(side**2 // 12_000, 2)):
            cv2.rectangle(cells, corner, corner + rng.integers(20, 160, 2), OCCUPIED, 2)
        cells[280:520, 250:550] = FREE
        for start, span in sensing.walls_of(office.office(), 0.4):
            ends = np.floor(20 * np.array([start, start + span]) + 400).astype(int)
            cv2.line(cells, *ends, OCCUPIED)
        write_grid(Grid(cells, 0.05, Pose()), path / "grid.yaml")
