"""Localising a whole recording."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ros_vloc.errors import VlocError
from ros_vloc.evaluation.replay import Step, replay
from ros_vloc.evaluation.tally import Tally
from ros_vloc.expect import as_path, or_default
from ros_vloc.geometry.frame import Frame
from ros_vloc.jobs.files import files_read
from ros_vloc.jobs.lenses import estimate_lenses
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.output import Output, check_output, replacing
from ros_vloc.progress import Progress, silent
from ros_vloc.relocalization.result import Fix, Result
from ros_vloc.settings import LocalizationSettings, RuntimeSettings
from ros_vloc.sources.open import open_source
from ros_vloc.sources.pose_lists import TUM_HEADER, tum_line
from ros_vloc.sources.source import Request
from ros_vloc.store.reader import Map

log = logging.getLogger(__name__)


def localize(
    map_path: str | Path,
    source: str | Path,
    settings: LocalizationSettings | None = None,
    request: Request | None = None,
    runtime: str = "auto",
) -> Iterator[tuple[Frame, Result]]:
    """Each frame of a recording with its fix or refusal. The recording's own poses are never read."""
    map_path, source = as_path("the map", map_path), as_path("the source", source)
    settings = or_default("settings", settings, LocalizationSettings)
    request, runtime = or_default("request", request, Request), RuntimeSettings(runtime).runtime
    return (
        (step.frame, step.result)
        for step in _steps(map_path, source, settings, request, runtime, silent)
    )


def write_trajectory(
    map_path: Path,
    source: Path,
    output: Path,
    settings: LocalizationSettings,
    request: Request,
    runtime: str = "auto",
    progress: Progress = silent,
) -> Tally:
    """A TUM trajectory of the optical frame, with no line for a frame that got no fix."""
    if len(request.image_topics) > 1:
        raise VlocError("a trajectory is of one camera; give --image once")
    check_output(output, Output.TRAJECTORY, [map_path, *files_read(source, request)])
    tally = Tally()
    with replacing(output) as scratch, scratch.open("w") as file:
        print(TUM_HEADER, file=file)
        for step in _steps(map_path, source, settings, request, runtime, progress):
            tally.add(step.result, step.seconds)
            if isinstance(step.result, Fix):
                print(tum_line(step.frame.stamp, step.result.map_from_camera), file=file)
    return tally


def describe_photo(
    map_path: Path, photo: Path, settings: LocalizationSettings, request: Request, runtime: str
) -> str:
    """Where one photo was taken, as a TUM line under its header. A refusal is an error."""
    ((frame, result),) = localize(map_path, photo, settings, request, runtime)
    if not isinstance(result, Fix):
        raise VlocError(f"{photo} gets no pose: {result.reason.value}; {result.advice}")
    return f"{TUM_HEADER}\n{tum_line(frame.stamp, result.map_from_camera)}"


def _steps(
    map_path: Path,
    source: Path,
    settings: LocalizationSettings,
    request: Request,
    runtime: str,
    progress: Progress,
) -> Iterator[Step]:
    with Map(map_path) as map_:
        request = replace(request, wants_poses=False, wants_depth=False, guesses_lens=True)
        frames = open_source(source, request)
        settings = replace(settings, cold=settings.cold or not frames.is_continuous)
        localizer = Localizer(map_, runtime, settings)
        if not map_.header.scaled:
            log.warning("%s has no scale, so these positions are not in metres", map_path)
        estimate_lenses(frames, localizer)
        yield from replay(localizer, progress(frames, "localising"), settings)
        frames.warn_of_skipped()
