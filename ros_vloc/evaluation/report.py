"""An evaluation as files: JSON for programs, a page for people, and the trajectories."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ros_vloc.evaluation.figures import Figures, figures_of, level_axes, whereabouts
from ros_vloc.evaluation.page import encoded, packed, thumbnails, write_page
from ros_vloc.evaluation.records import Run
from ros_vloc.geometry.frame import SECOND
from ros_vloc.output import replacing
from ros_vloc.relocalization.result import Reason
from ros_vloc.sources.pose_lists import TUM_HEADER, tum_line
from ros_vloc.store.reader import Map

MAX_LANDMARKS = 20_000
SHOWN_CANDIDATES = 5


def write_report(
    folder: Path, map_: Map, runs: Mapping[str, Run], up: str, facts: Figures
) -> Figures:
    figures = {
        "map": str(map_.path),
        **facts,
        "up": up,
        "runs": {mode: figures_of(run.records, up) for mode, run in runs.items()},
    }
    with replacing(folder / "evaluation.json") as scratch:
        scratch.write_text(json.dumps(figures, indent=2) + "\n")
    for mode, run in runs.items():
        with replacing(folder / f"poses-{mode}.txt") as scratch:
            scratch.write_text(
                "\n".join(
                    [TUM_HEADER, *(tum_line(r.stamp, r.pose) for r in run.records if r.pose), ""]
                )
            )
    # Relative to the map's middle, since survey coordinates do not fit a float32.
    origin, axes = np.median(map_.positions, axis=0).round(), level_axes(up)
    shown = {
        k
        for run in runs.values()
        for record in run.records
        for k in record.candidates[:SHOWN_CANDIDATES]
    }
    data = {
        "figures": figures,
        "reasons": {reason.label: reason.value for reason in Reason},
        "origin": origin.tolist(),
        "axes": axes,
        "landmarks": packed((map_.points(MAX_LANDMARKS) - origin)[:, axes]),
        "keyframes": packed((map_.positions - origin)[:, axes]),
        "thumbnails": thumbnails(map_, shown),
        "runs": {mode: _columns(run, origin, axes) for mode, run in runs.items()},
    }
    write_page("report", data, folder / "report.html")
    return figures


def _columns(run: Run, origin: np.ndarray, axes: list[int]) -> dict[str, Any]:
    records = run.records
    outcomes = sorted({record.outcome for record in records})
    return {
        "aspect": run.aspect,
        "outcomeNames": outcomes,
        "outcomes": packed([outcomes.index(record.outcome) for record in records], "u1"),
        "times": packed([(record.stamp - records[0].stamp) / SECOND for record in records]),
        "positions": packed((whereabouts(records) - origin)[:, axes]),
        # Infinite with no fix, and NaN for a fix with no truth to hold it against.
        "errors": packed(
            [(np.nan, np.nan) if r.pose and not r.truth else r.error for r in records]
        ),
        "inliers": packed([record.inliers for record in records], "<i4"),
        "candidates": packed(
            [[*r.candidates, *[-1] * SHOWN_CANDIDATES][:SHOWN_CANDIDATES] for r in records], "<i4"
        ),
        "matches": encoded(b"".join(record.matches for record in records)),
        "matchEnds": packed(np.cumsum([len(record.matches) for record in records]), "<i4"),
        "pictures": {index: encoded(picture) for index, picture in run.pictures.items()},
    }
