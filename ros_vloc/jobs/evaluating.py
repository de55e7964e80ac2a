"""Evaluating a map on a recording."""

from __future__ import annotations

import logging
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ros_vloc.evaluation.figures import Figures
from ros_vloc.evaluation.records import record_run
from ros_vloc.evaluation.replay import replay
from ros_vloc.evaluation.report import write_report
from ros_vloc.jobs.lenses import estimate_lenses
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.progress import Progress, silent
from ros_vloc.settings import EvaluationSettings, LocalizationSettings
from ros_vloc.sources.open import open_source
from ros_vloc.sources.source import NoPosesError, Request, Source
from ros_vloc.store.reader import Map

log = logging.getLogger(__name__)


def open_with_truth(path: Path, request: Request) -> Source:
    """With its ground truth if it has any. Odometry is not taken for it, unless asked."""
    request = replace(request, guesses_lens=True)
    if request.ignores_poses:
        return open_source(path, request)
    try:
        source = open_source(path, replace(request, wants_poses=True))
        if request.poses or source.map_frame == request.frames.map_frame:
            return source
    except NoPosesError:
        if request.poses:
            raise
    log.info(
        "%s has no poses in %r, so errors cannot be measured; --poses names others",
        path,
        request.frames.map_frame,
    )
    return open_source(path, request)


def evaluate_source(
    map_path: Path,
    source_path: Path,
    folder: Path,
    settings: EvaluationSettings | None = None,
    localization: LocalizationSettings | None = None,
    request: Request | None = None,
    runtime: str = "auto",
    progress: Progress = silent,
) -> Figures:
    """Write evaluation.json, report.html and the trajectories into `folder`; return the figures."""
    settings, request, runs = settings or EvaluationSettings(), request or Request(), {}
    with Map(map_path) as map_:
        source, localizer = (
            open_with_truth(source_path, request),
            Localizer(map_, runtime, localization),
        )
        estimate_lenses(source, localizer)
        folder.mkdir(parents=True, exist_ok=True)  # fail now, not after the run
        for mode in ("cold", "tracking") if settings.mode == "both" else (settings.mode,):
            every = settings.every if mode == "cold" else 1
            frames = islice(progress(source, mode), 0, None, every)
            steps = replay(
                localizer,
                frames,
                replace(localization or LocalizationSettings(), cold=mode == "cold"),
            )
            runs[mode] = record_run(map_, steps, -(-len(source) // every), every)
        source.warn_of_skipped()
        facts = {
            "source": str(source_path),
            "runtime": localizer.method.runtime,
            "left_out": source.skipped.lines(),
            # A map always knows the recording that it was made of.
            "source_is_in_map": source.name in map_.recordings(),
        }
        return write_report(folder, map_, runs, settings, request, facts)
