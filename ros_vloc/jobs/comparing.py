"""Comparing methods on a recording. The map itself is never changed."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from threadpoolctl import threadpool_limits

from ros_vloc.errors import VlocError
from ros_vloc.evaluation.figures import Figures
from ros_vloc.evaluation.layout import up_axis
from ros_vloc.features.method import load_method
from ros_vloc.jobs.editing import Edit
from ros_vloc.jobs.evaluating import open_with_truth
from ros_vloc.jobs.files import files_read
from ros_vloc.jobs.lenses import estimate_lenses
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.jobs.training import TRAINERS, train_map
from ros_vloc.output import Output, check_output, replacing
from ros_vloc.progress import Progress, silent
from ros_vloc.research.comparison import SharedNetworks, entry_of, race, table_of
from ros_vloc.research.methods import CONTENDERS
from ros_vloc.settings import EvaluationSettings
from ros_vloc.sources.source import Request, Source
from ros_vloc.store.reader import Map
from ros_vloc.store.trained import trained_parts


def compare_methods(
    map_path: Path,
    source_path: Path,
    folder: Path,
    names: Sequence[str] = (),
    settings: EvaluationSettings | None = None,
    request: Request | None = None,
    runtime: str = "auto",
    progress: Progress = silent,
) -> dict[str, Figures]:
    """Write comparison.json and comparison.md into `folder`; return each method's entry."""
    names = list(dict.fromkeys(names or CONTENDERS))
    if unknown := set(names) - set(CONTENDERS):
        raise VlocError(f"there is no method {min(unknown)!r}; there are {', '.join(CONTENDERS)}")
    inputs = [map_path, *files_read(source_path, request or Request())]
    check_output(folder / "comparison.json", Output.COMPARISON, inputs)
    check_output(folder / "comparison.md", Output.COMPARISON_TABLE, inputs)
    with Map(map_path) as map_:
        lacking = {part for name in names for part in CONTENDERS[name].parts} - {
            *trained_parts(map_)
        }
        networks = SharedNetworks(load_method(map_.kind.name, runtime))
        source = open_with_truth(source_path, request or Request())
        if not source.is_calibrated:
            estimate_lenses(source, Localizer(map_, runtime))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
        if lacking:
            train_map(edit := Edit(map_path, Path(scratch, "trained.db")), lacking, progress)
        with Map(edit.target if lacking else map_path) as map_:
            entries = _run(
                map_, networks, names, source, settings or EvaluationSettings(), progress
            )
    source.warn_of_skipped()
    for name, text in (("json", json.dumps(entries, indent=2)), ("md", table_of(entries))):
        with replacing(folder / f"comparison.{name}") as file:
            file.write_text(text + "\n", encoding="utf-8")
    return entries


def _run(
    map_: Map,
    networks: SharedNetworks,
    names: list[str],
    source: Source,
    settings: EvaluationSettings,
    progress: Progress,
) -> dict[str, Figures]:
    entries: dict[str, Figures] = {name: {} for name in names}
    methods = {}
    for name in names:
        try:
            methods[name] = CONTENDERS[name].load(map_, networks.method, progress)
        except VlocError as error:
            entries[name] = {"unavailable": str(error)}
    frames = islice(progress(source, "comparing"), 0, None, settings.every)
    with threadpool_limits(1, user_api="blas"):
        for name, records in race(
            map_, networks, methods, frames, "query-alignment" in methods
        ).items():
            contender = CONTENDERS[name]
            entries[name] = entry_of(records, up_axis(map_, settings.up)) | {
                "safe_to_drive_by": contender.coarse is None,
                "trained_bytes": sum(TRAINERS[part][0].size_in(map_) for part in contender.parts),
            }
    return entries
