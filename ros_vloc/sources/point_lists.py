"""Surveyed points: rows of x y z in a map, then x y z of the same point in another frame."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.sources.tables import Table, read_table

_LAYOUT = "x y z in the map, then x y z in the new frame"
_AXIS = re.compile(r"(?<![a-z])[xyz](?![a-z])")
_OF_THE_MAP = re.compile(r"(?<![a-z])(map|old|from|source)(?![a-z])")


def read_point_pairs(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) in the map, and (N, 3) in the new frame."""
    table = read_table(path)
    columns = _named_columns(table)
    if not columns and (odd := [row for row in table.rows if len(row.cells) != 6]):
        raise table.error(odd[0], f"expected six values, or a header that names them: {_LAYOUT}")
    values = np.array(
        [[float(table.number(row, i)) for i in columns or range(6)] for row in table.rows]
    )
    return values[:, :3], values[:, 3:]


def _named_columns(table: Table) -> list[int]:
    """Where a header puts the coordinates, among labels and notes; nothing if there is none."""
    for heading in reversed(table.headings):
        names = [cell.lower() for cell in heading]
        axes = {i: found[0] for i, name in enumerate(names) if (found := _AXIS.search(name))}
        if len(axes) == 6 and len(names) == len(table.rows[0].cells):
            first, second = (
                any(_OF_THE_MAP.search(names[i]) for i in half)
                for half in np.split(np.array([*axes]), 2)
            )
            if "".join(axes.values()) != "xyzxyz" or (second and not first):
                raise VlocError(f"the columns of {table.path} must be in the order {_LAYOUT}")
            return [*axes]
    return []
