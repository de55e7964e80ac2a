"""Trajectories in text files: TUM's, EuRoC's, ROS's exports, or any whose header names the columns."""

from __future__ import annotations

import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose
from ros_vloc.geometry.transforms import Trajectory
from ros_vloc.sources.tables import Row, Table, is_missing, is_number, read_table

TUM_HEADER = "# timestamp tx ty tz qx qy qz qw"
#: The best first: when the pose held, before when a recorder received it.
_TIMES = (
    r".*header(time)?(stamp)?(secs?|seconds|ns)?",
    r"(?!.*(recv|receive|log|publish|bag)).*stamp.*",
    r"secs?|seconds",
    r".*(time|stamp).*|t|ts",
)
_FRACTION = r".*(nanosecs?|nsecs?|nanoseconds)"
_POSE = (
    *(rf"(t|p|pos|.*position|.*translation|prsr)?{axis}" for axis in "xyz"),
    *(rf"(q|quat|quaternion|rot|.*orientation|.*rotation|qrs){axis}" for axis in "xyzw"),
)
_NANOSECONDS = {"s": SECOND, "ms": 10**6, "us": 10**3, "µs": 10**3, "ns": 1}
_METRES = {"mm": 1e-3, "cm": 1e-2}


@dataclass(frozen=True)
class _Layout:
    time: int
    #: x, y, z, qx, qy, qz and qw.
    pose: tuple[int, ...]
    #: Nanoseconds to the time's unit; zero to judge by its size.
    tick: int = 0
    #: A column of nanoseconds to add.
    fraction: int | None = None
    metres: float = 1.0
    #: The columns that name the pose's frames.
    frames: tuple[int, ...] = ()


def read_poses(path: Path, nanoseconds: bool = False) -> Trajectory:
    table = read_table(path)
    layout = _named_layout(table) or _unnamed_layout(table)
    layout = replace(layout, tick=layout.tick or int(nanoseconds))
    numbers = array("d")
    rows: dict[int, int] = {}
    for row, values in _posed_rows(table, layout):
        stamp = table.stamp(row, layout.time, layout.tick)
        if layout.fraction is not None:
            stamp += table.stamp(row, layout.fraction, 1)
        if stamp not in rows:
            _check_pose(table, row, values)
            rows[stamp] = len(rows)
            numbers.extend(values)
        elif not np.allclose(
            numbers[7 * rows[stamp] : 7 * rows[stamp] + 7], values, rtol=0, atol=0.01
        ):
            cause = "were the times rounded?" if stamp else "its publisher set no stamps"
            raise table.error(row, f"a second, different pose for one time; {cause}")
    if not rows:
        raise VlocError(f"{path} has no row with a pose in it")
    trajectory = Trajectory(str(path))
    trajectory.stamps = sorted(rows)
    ordered = np.reshape(numbers, (-1, 7))[[rows[stamp] for stamp in trajectory.stamps]]
    trajectory.poses = _Poses(ordered)  # type: ignore[assignment]
    return trajectory


class _Poses:
    """Each is made when it is asked for: a tracker writes hundreds a second, and images need few."""

    def __init__(self, values: np.ndarray) -> None:
        self._pose = lru_cache(8)(lambda index: Pose.from_values(values[index]))

    def __getitem__(self, index: int) -> Pose:
        return self._pose(index)


def _check_pose(table: Table, row: Row, values: list[float]) -> None:
    if math.hypot(*values[:3]) < 1e8 and abs(math.hypot(*values[3:]) - 1) < 0.01:
        return  # plainly sound
    try:
        Pose.from_values(values)
    except ValueError as error:
        raise table.error(row, f"{error}; the columns are time, x, y, z, qx, qy, qz, qw") from error


def tum_line(stamp: int, pose: Pose) -> str:
    numbers = " ".join(f"{value:.7f}" for value in pose.values())
    return f"{stamp // SECOND}.{stamp % SECOND:09d} {numbers}"


def _posed_rows(table: Table, layout: _Layout) -> Iterator[tuple[Row, list[float]]]:
    """Without those where a tracker saw nothing, and wrote NaN, zeros or blanks."""
    first: list[str] | None = None
    for row in table.rows:
        try:
            values = [float(table.number(row, column)) for column in layout.pose]
        except VlocError:
            cells = [row.cells[column] for column in layout.pose if column < len(row.cells)]
            blank = not all(cells) or (not cells and is_number(row.cells[0]))
            if blank or any(map(is_missing, cells)):
                continue
            raise
        if not any(values[3:]):
            continue
        frames = [row.cells[column] for column in layout.frames if column < len(row.cells)]
        first = frames if first is None else first
        if frames != first:
            raise table.error(
                row,
                f"a pose of {' -> '.join(frames)}, among those of {' -> '.join(first)}; keep one",
            )
        values[:3] = [layout.metres * value for value in values[:3]]
        yield row, values


def _named_layout(table: Table) -> _Layout | None:
    width = max(len(row.cells) for row in table.rows)
    for heading in reversed(table.headings):
        cells: list[str] = []
        for cell in heading:  # a unit in brackets after a space is no column
            cells += [
                cells.pop() + cell.lower() if cells and cell[:1] in ("[", "(") else cell.lower()
            ]
        if layout := _layout_of(table, cells, width):
            return layout
    return None


def _layout_of(table: Table, cells: list[str], width: int) -> _Layout | None:
    names = [re.sub(r"\[.*?\]|\(.*?\)|[^a-z0-9]", "", cell) for cell in cells]

    def matching(pattern: str) -> list[int]:
        return [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]

    def unit(index: int) -> str:
        found = re.search(r"[\[(_](\w+)[\])]?$", cells[index])
        return found[1] if found else ""

    fractions = matching(_FRACTION)
    times = [index for pattern in _TIMES for index in matching(pattern) if index not in fractions]
    pose = [matching(pattern) for pattern in _POSE]
    if not all(pose) or not (times or fractions):
        return None
    if len(whole := matching(r".*(orientation|rotation)w")) > 1:
        raise VlocError(
            f"{table.path} has several poses in a row, such as {cells[whole[0]]} and "
            f"{cells[whole[1]]}; keep the columns of one"
        )
    time, fraction = (times or fractions)[0], None
    tick = _NANOSECONDS.get(unit(time), 0)
    if split := re.fullmatch(r"(.*?)(secs?|seconds)", names[time]) if times else None:
        fraction = next(iter(matching(f"{split[1]}(nanosecs?|nsecs?|nanoseconds)")), None)
        tick = tick if fraction is None else SECOND
    # rostopic writes nanoseconds, which under simulated time are too few to be told from seconds.
    if not times or any(cell.startswith("field.") for cell in cells):
        tick = 1
    # An unnamed index adds a column on the left, and a word before the names takes one away.
    shift = width - len(names)
    shift = shift if min(*times, time, *(found[0] for found in pose)) + shift >= 0 else 0
    return _Layout(
        time + shift,
        tuple(found[0] + shift for found in pose),
        tick,
        None if fraction is None else fraction + shift,
        _METRES.get(unit(pose[0][0]), 1.0),
        tuple(
            index + shift for index in matching(".*frameid") if _holds_names(table, index + shift)
        ),
    )


def _holds_names(table: Table, column: int) -> bool:
    """Trackers number their video frames under the same heading."""
    return not any(map(is_number, table.rows[0].cells[column : column + 1]))


def _unnamed_layout(table: Table) -> _Layout:
    row = next((row for row in table.rows if len(row.cells) > 1), table.rows[0])
    # `ros2 topic echo --csv` has no header: seconds, nanoseconds, one or two frames, the pose.
    frames = tuple(index for index in (2, 3) if _holds_names(table, index))
    start = 2 + len(frames)
    stamped = frames in ((2,), (2, 3)) and all(map(str.isdigit, row.cells[:2]))
    if stamped and len(row.cells) >= start + 7:
        if not all(is_number(cell) or is_missing(cell) for cell in row.cells[start:]):
            raise table.error(row, "several poses or transforms in a row; export one alone")
        return _Layout(0, tuple(range(start, start + 7)), SECOND, 1, frames=frames)
    if len(row.cells) != 8:
        raise table.error(
            row,
            f"found {len(row.cells)} values; a pose list has eight, or a header that names them: "
            f"{TUM_HEADER[2:]}",
        )
    return _Layout(0, tuple(range(1, 8)))
