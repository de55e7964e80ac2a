"""Trajectories in text files: TUM's, EuRoC's, or any whose header names the columns."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose
from ros_vloc.geometry.transforms import Trajectory
from ros_vloc.sources.tables import Table, read_table

TUM_HEADER = "# timestamp tx ty tz qx qy qz qw"
_COLUMNS = (
    r".*(time|stamp).*|t|ts|secs?|seconds",
    *(rf"(t|p|pos|.*position|.*translation|prsr)?{axis}" for axis in "xyz"),
    *(rf"(q|quat|quaternion|rot|.*orientation|.*rotation|qrs){axis}" for axis in "xyzw"),
)


def read_poses(path: Path, nanoseconds: bool = False) -> Trajectory:
    table = read_table(path)
    time, *columns = _find_columns(table)
    samples: dict[int, np.ndarray] = {}
    poses = []
    for row in table.rows:
        stamp = table.stamp(row, time, nanoseconds)
        values = np.array([float(table.number(row, column)) for column in columns])
        if stamp in samples and not np.allclose(samples[stamp], values, rtol=0, atol=0.01):
            raise table.error(row, "a second, different pose for one time; were the times rounded?")
        try:
            if stamp not in samples:
                poses.append((stamp, Pose.from_values(values)))
        except ValueError as error:
            raise table.error(
                row, f"{error}; the columns are time, x, y, z, qx, qy, qz, qw"
            ) from error
        samples[stamp] = values
    return Trajectory(str(path), poses)


def tum_line(stamp: int, pose: Pose) -> str:
    numbers = " ".join(f"{value:.7f}" for value in pose.values())
    return f"{stamp // SECOND}.{stamp % SECOND:09d} {numbers}"


def _find_columns(table: Table) -> list[int]:
    """Where the time, x, y, z, qx, qy, qz and qw are: as the header says, or else in that order."""
    for heading in reversed(table.headings):
        bare = (re.sub(r"\[.*?\]|\(.*?\)|[^a-z0-9]", "", cell.lower()) for cell in heading)
        # A unit in brackets after a space is no column, but an index column's name may be.
        names = [
            name for name, cell in zip(bare, heading, strict=True) if cell[:1] not in ("[", "(")
        ]
        found = [
            next((index for index, name in enumerate(names) if re.fullmatch(pattern, name)), -1)
            for pattern in _COLUMNS
        ]
        if min(found) >= 0:
            shift = len(table.rows[0].cells) - len(names)  # an unnamed index, or a leading word
            return [
                index + (shift if shift > 0 or min(found) + shift >= 0 else 0) for index in found
            ]
    if len(table.rows[0].cells) != len(_COLUMNS):
        raise VlocError(
            f"{table.path}, line {table.rows[0].line}: found {len(table.rows[0].cells)} values; "
            f"a pose list has eight, or a header that names them: {TUM_HEADER[2:]}"
        )
    return list(range(len(_COLUMNS)))
