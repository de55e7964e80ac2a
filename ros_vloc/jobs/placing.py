"""Where a recording's camera was in a map, for jobs that place its other sensors."""

from __future__ import annotations

from collections.abc import Iterator

from ros_vloc.errors import VlocError
from ros_vloc.evaluation.replay import replay
from ros_vloc.geometry.frame import Frame
from ros_vloc.jobs.lenses import estimate_lenses
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.progress import Progress
from ros_vloc.relocalization.result import Fix
from ros_vloc.settings import LocalizationSettings
from ros_vloc.sources.source import Source
from ros_vloc.store.reader import Map


def fixes_of(
    map_: Map, source: Source, runtime: str, progress: Progress
) -> Iterator[tuple[Frame, Fix]]:
    if len(source.request.image_topics) > 1:
        raise VlocError("this takes one camera; give --image once")
    localizer, settings = (
        Localizer(map_, runtime),
        LocalizationSettings(cold=not source.is_continuous),
    )
    estimate_lenses(source, localizer)
    latest = None
    for step in replay(localizer, progress(source, "localising"), settings):
        if isinstance(step.result, Fix):
            # Other messages are paired with these by their stamps.
            if latest is not None and step.frame.stamp <= latest:
                raise VlocError(f"the clock of {source.path} runs back; give one run at a time")
            latest = step.frame.stamp
            yield step.frame, step.result
    if latest is None:
        raise VlocError(f"no frame of {source.path} could be placed in the map")
