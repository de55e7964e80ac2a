"""Where on the plan a run went badly, and what would help there."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from ros_vloc.evaluation.layout import level_axes
from ros_vloc.evaluation.records import Grade, Record

WEAK_SHARE, WEAK_FRAMES, MAX_WEAK_PLACES = 0.3, 2, 20
#: A square's side is this many times the error that makes a fix wrong: a metre, indoors.
SIDE = 2.0
#: For frames that got a fix, and so have no refusal's advice.
ADVICE = {
    Grade.WRONG: "check the ground truth here; if it is right, map again what has moved or has a look-alike",
    Grade.ROUGH: "map this view from nearer, and from several sides",
}
Cell = tuple[float, ...]


def whereabouts(records: Sequence[Record]) -> np.ndarray:
    """Each frame's position as well as it is known: the truth, its fix, or else the last fix."""
    known = [record.truth or record.pose for record in records]
    last = next((pose.translation for pose in known if pose), np.full(3, np.nan))
    return np.array([last := pose.translation if pose else last for pose in known])


def weak_places(records: Sequence[Record], up: str, tolerance: float) -> list[dict[str, Any]]:
    """Touching squares of the plan in which many frames failed, the most failures first."""
    positions, grades = whereabouts(records), [record.grade(tolerance) for record in records]
    level, cells = positions[:, level_axes(up)], defaultdict(list)
    for index, cell in enumerate(np.floor(level / (SIDE * tolerance))):
        if np.isfinite(cell).all():
            cells[tuple(cell)].append(index)
    weak = {
        cell
        for cell, members in cells.items()
        if sum(grades[i].failed for i in members) >= WEAK_SHARE * len(members)
    }
    places: list[dict[str, Any]] = []
    for patch in _patches(weak):
        members = sorted(index for cell in patch for index in cells[cell])
        failed = [index for index in members if grades[index].failed]
        if len(failed) < WEAK_FRAMES:
            continue
        # A frame's own position, since the mean of a bend lies off the path.
        middle = failed[np.linalg.norm(level[failed] - level[failed].mean(axis=0), axis=1).argmin()]
        causes = Counter(
            (grades[i].name.lower(), ADVICE[grades[i]])
            if records[i].pose
            else (records[i].outcome, records[i].advice)
            for i in failed
        )
        (cause, advice), _ = causes.most_common(1)[0]
        places.append(
            {
                "position": positions[middle].round(2).tolist(),
                "radius_m": float(np.linalg.norm(level[failed] - level[middle], axis=1).max()),
                "frames": len(members),
                "failed": len(failed),
                "first_frame": failed[0],
                "cause": cause,
                "advice": advice,
            }
        )
    return sorted(places, key=lambda p: (-p["failed"], p["first_frame"]))[:MAX_WEAK_PLACES]


def _patches(cells: set[Cell]) -> Iterator[list[Cell]]:
    """Groups of squares that touch. It empties `cells`."""
    while cells:
        patch = [cells.pop()]
        for x, y in patch:
            touching = cells & set(product((x - 1, x, x + 1), (y - 1, y, y + 1)))
            cells -= touching
            patch += touching
        yield patch
