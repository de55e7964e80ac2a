"""An evaluation as files: JSON for programs, a page for people, and the trajectories."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ros_vloc.evaluation.figures import Figures, clock_of, figures_of, fitting_threshold
from ros_vloc.evaluation.layout import extent, level_axes, scene_distance, up_axis, up_sign
from ros_vloc.evaluation.page import encoded, packed, thumbnails, write_page
from ros_vloc.evaluation.records import FAIR_SHARE, FINE_SHARE, Record, Run
from ros_vloc.evaluation.verdict import verdict_of
from ros_vloc.evaluation.weak_places import whereabouts
from ros_vloc.output import replacing
from ros_vloc.relocalization.result import Reason, wrong_beyond
from ros_vloc.settings import EvaluationSettings
from ros_vloc.sources.pose_lists import TUM_HEADER, tum_line
from ros_vloc.sources.source import Request
from ros_vloc.store.reader import Map

MAX_LANDMARKS = 20_000
SHOWN_CANDIDATES = 5


def write_report(
    folder: Path,
    map_: Map,
    runs: Mapping[str, Run],
    settings: EvaluationSettings,
    request: Request,
    facts: Figures,
) -> Figures:
    up, tolerance = up_axis(map_, settings.up), wrong_beyond(scene_distance(map_))[0]
    figures = {
        "map": str(map_.path),
        **facts,
        "folder": str(folder),
        "scaled": map_.header.scaled,
        "up": up,
        "tolerance_m": tolerance,
        "runs": {mode: figures_of(run.records, up, tolerance) for mode, run in runs.items()},
    }
    figures["verdict"] = verdict_of(figures, settings, request)
    with replacing(folder / "evaluation.json") as scratch:
        scratch.write_text(json.dumps(figures, indent=2) + "\n")
    for mode, run in runs.items():
        with replacing(folder / f"poses-{mode}.txt") as scratch:
            scratch.write_text(
                "\n".join(
                    [TUM_HEADER, *(tum_line(r.stamp, r.pose) for r in run.records if r.pose), ""]
                )
            )
    write_page("report", _page_data(map_, runs, figures), folder / "report.html")
    return figures


def _page_data(map_: Map, runs: Mapping[str, Run], figures: Figures) -> dict[str, Any]:
    # Relative to the map's middle, since survey coordinates do not fit a float32.
    origin, tolerance = np.median(map_.positions, axis=0).round(), figures["tolerance_m"]
    axes = level_axes(figures["up"], up_sign(map_, figures["up"]))
    # Only where there is a frame's picture to hold them against.
    shown = {k for run in runs.values() for i in run.pictures for k in _listed(run.records[i])}
    return {
        "figures": figures,
        "scaled": figures["scaled"],
        "reasons": {reason.label: reason.value for reason in Reason},
        "threshold": fitting_threshold(tolerance),
        "bands": [FINE_SHARE * tolerance, FAIR_SHARE * tolerance],
        "origin": origin.tolist(),
        "axes": axes,
        "extent": (extent(map_) - origin)[:, axes].ravel().tolist(),
        "landmarks": packed((map_.points(MAX_LANDMARKS) - origin)[:, axes]),
        "keyframes": packed((map_.positions - origin)[:, axes]),
        "thumbnails": thumbnails(map_, shown),
        # By the frame's number in the recording, so that the runs share them.
        "pictures": {
            index * run.every: encoded(picture)
            for run in runs.values()
            for index, picture in run.pictures.items()
        },
        "runs": {mode: _columns(run, origin, axes, tolerance) for mode, run in runs.items()},
    }


def _listed(record: Record) -> Sequence[int]:
    """The keyframes that a search ranked or, with no search, those that gave matches."""
    return (record.candidates or record.keyframes)[:SHOWN_CANDIDATES]


def _columns(run: Run, origin: np.ndarray, axes: list[int], tolerance: float) -> dict[str, Any]:
    records, nowhere = run.records, np.full(3, np.nan)
    notes = [(r.outcome, r.advice, r.state, bool(r.candidates)) for r in records]
    numbers = {note: number for number, note in enumerate(dict.fromkeys(notes))}
    claimed = [r.pose.translation if r.pose else nowhere for r in records if r.is_wrong]
    return {
        "aspect": run.aspect,
        "every": run.every,
        # Few differ, so each frame has only its note's number.
        "notes": list(numbers),
        "noteNumbers": packed([numbers[note] for note in notes], "<u4"),
        "grades": packed([record.grade(tolerance) for record in records], "u1"),
        "times": packed(clock_of(records)),
        "positions": packed((whereabouts(records) - origin)[:, axes]),
        # Where each wrong fix put the camera.
        "claimed": packed((np.reshape(claimed, (-1, 3)) - origin)[:, axes]),
        "errors": packed([record.error for record in records]),
        "bounds": packed([record.bound for record in records]),
        "inliers": packed([record.inliers for record in records], "<u2"),
        "candidates": packed(
            [[*_listed(r), *[-1] * SHOWN_CANDIDATES][:SHOWN_CANDIDATES] for r in records], "<i4"
        ),
        # A bit for each of those that gave matches.
        "used": packed(
            [sum((k in r.keyframes) << bit for bit, k in enumerate(_listed(r))) for r in records],
            "u1",
        ),
        "matches": encoded(b"".join(record.matches for record in records)),
        "matchEnds": packed(np.cumsum([len(record.matches) for record in records]), "<i4"),
    }
