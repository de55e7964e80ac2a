"""Making a map, or adding a recording to one."""

from __future__ import annotations

import logging
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ros_vloc.errors import VlocError
from ros_vloc.expect import as_path, expect, or_default
from ros_vloc.features.method import Method, load_method
from ros_vloc.geometry.frame import Frame
from ros_vloc.jobs.files import files_read
from ros_vloc.mapping.editing import Edited, grafted
from ros_vloc.mapping.extension import Extension, settled_keyframes
from ros_vloc.mapping.keyframes import KeyframeMaker
from ros_vloc.mapping.picker import Verdict
from ros_vloc.mapping.reconstruction import reconstruct
from ros_vloc.output import Output, check_output
from ros_vloc.progress import Progress, silent
from ros_vloc.settings import MappingSettings, RuntimeSettings
from ros_vloc.sources.open import open_source
from ros_vloc.sources.source import Request, Source
from ros_vloc.store.reader import Map, MapFile
from ros_vloc.store.records import Header, Keyframe, Structure
from ros_vloc.store.trained import trained_parts
from ros_vloc.store.writer import MapWriter

log = logging.getLogger(__name__)


class MapBuilder:
    """Frames in, a map out. Each keyframe is on the disk by the time `add` returns."""

    def __init__(
        self,
        path: str | Path,
        recording: str = "recording",
        settings: MappingSettings | None = None,
        runtime: str | Method = "auto",
        extend: str | Path | None = None,
    ) -> None:
        """`extend` names a map to start from, which may be `path` itself. Frames then need no poses."""
        settings = or_default("settings", settings, MappingSettings)
        expect("recording", recording, str)
        #: Why frames were passed over.
        self.skipped: Counter[Verdict] = Counter()
        with ExitStack() as opened:
            self._writer = opened.enter_context(MapWriter(path))
            self.path = self._writer.path
            base = None if extend is None else opened.enter_context(Map(extend))
            self._writer.claim(settings.overwrite, base.path if base else None)
            method = runtime
            if not isinstance(method, Method):
                features = base.kind.name if base else settings.features
                method = load_method(features, RuntimeSettings(method).runtime)
            self._extension = Extension(base, method) if base else None
            name = unused_name(recording, base.recordings() if base else {})
            self._maker = KeyframeMaker(method, settings, name, needs_poses=base is None)
            header = (
                base.header if base else Header(method.kind.name, method.kind.weights_hash, "map")
            )
            self._writer.start(header, settled_keyframes(base) if base else ())
            self._opened = opened.pop_all()
        self._inherited = self._writer.keyframes

    def __enter__(self) -> MapBuilder:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def keyframes(self) -> int:
        """How many have been committed."""
        return self._writer.keyframes - self._inherited

    @property
    def draft_path(self) -> Path:
        return self._writer.draft_path

    def add(self, frame: Frame) -> None:
        expect("frame", frame, Frame)
        self._check_open()
        made = self._maker.make(frame)
        if isinstance(made, Verdict):
            self.skipped[made] += 1
        elif self._extension is None:
            self._commit(made)
        else:
            self._extension.add(made, frame.odom_from_camera, self._commit)

    def finish(self, progress: Progress = silent, frame: str = "") -> str:
        """Make the landmarks, and say what the map holds. If that fails, the keyframes are kept."""
        expect("frame", frame, str)
        self._check_open()
        base = self._extension.base if self._extension is not None else None
        with MapFile(self.draft_path) as draft:
            if self._extension is None:
                header = replace(draft.header, frame=frame or draft.header.frame)
                keyframes, structure = solved_draft(draft, progress)
            else:
                header = draft.header
                keyframes, structure = extended_map(self._extension, draft, progress)
            self._writer.finish(header, keyframes, structure)
        if base:
            warn_of_untraining(base)
        return describe_result(self.path, structure)

    def discard(self) -> None:
        self._writer.discard_draft()
        self._writer.keyframes = self._inherited

    def close(self) -> None:
        """A draft with no keyframe of its own is not worth keeping, and would block the next run."""
        if self._writer.is_drafting and not self.keyframes:
            self.discard()
        self._opened.close()

    def _commit(self, keyframe: Keyframe) -> int:
        self._writer.add(keyframe)
        return self._writer.keyframes - 1

    def _check_open(self) -> None:
        if not self._writer.is_drafting:
            raise VlocError(f"the builder of {self.path} has finished, or been closed")


def warn_of_untraining(map_: Map) -> None:
    """What was learned from a map's keyframes does not outlive a change to them."""
    if parts := trained_parts(map_):
        log.warning(
            "the trained parts (%s) would be stale, and are left out; run `vloc train` again",
            ", ".join(parts),
        )


def unused_name(name: str, taken: dict[str, int]) -> str:
    candidates = (name, *(f"{name}-{number}" for number in range(2, len(taken) + 2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def build_map(
    source: str | Path,
    path: str | Path,
    settings: MappingSettings | None = None,
    request: Request | None = None,
    runtime: str = "auto",
    progress: Progress = silent,
) -> str:
    """Map a recording with poses. Returns a summary for people."""
    settings = or_default("settings", settings, MappingSettings)
    request = or_default("request", request, Request)
    frames = open_source(source, replace(request, wants_poses=True, wants_depth=settings.depth))
    check_output(as_path("the map", path), Output.MAP, files_read(frames.path, request))
    return _feed(MapBuilder(path, frames.name, settings, runtime), frames, progress)


def extend_map(
    base: str | Path,
    source: str | Path,
    path: str | Path,
    settings: MappingSettings | None = None,
    request: Request | None = None,
    runtime: str = "auto",
    progress: Progress = silent,
) -> str:
    """Write to `path` the map `base` with a recording added, which needs no poses."""
    settings = or_default("settings", settings, MappingSettings)
    request = or_default("request", request, Request)
    frames = open_source(source, replace(request, wants_poses=False, wants_depth=settings.depth))
    check_output(as_path("the map", path), Output.MAP, files_read(frames.path, request))
    builder = MapBuilder(path, frames.name, settings, runtime, extend=as_path("the base", base))
    return _feed(builder, frames, progress)


def describe_result(path: Path, structure: Structure) -> str:
    with Map(path) as map_:
        quality, inherited = map_.quality, structure.inherited
        loops = f", closing {quality.loops} loops" if quality.loops else ""
        change = (
            f"{len(map_) - inherited} keyframes are new."
            if inherited
            else f"Poses moved by {100 * quality.median_shift:.1f} cm (median) and "
            f"{100 * quality.largest_shift:.1f} cm at most{loops}."
        )
        return (
            f"{path}: {len(map_)} keyframes, {map_.landmark_count} landmarks, "
            f"{path.stat().st_size / 1e6:.1f} MB. {' '.join([change, *structure.advice])}"
        )


def solved_draft(draft: MapFile, progress: Progress) -> Edited:
    return draft.__getitem__, reconstruct(draft, draft.kind, progress)


def extended_map(extension: Extension, draft: MapFile, progress: Progress) -> Edited:
    base, keyframes = extension.base, extension.grown(draft.__getitem__, progress)
    if len(keyframes) == len(base):
        raise VlocError("no frame of the recording could be placed in the map")
    if left_out := len(base) + len(extension) - len(keyframes):
        log.warning(
            "%d keyframes could not be placed in agreement with the others, and are left out",
            left_out,
        )
    return grafted(base, keyframes, progress)[0]


def _feed(builder: MapBuilder, frames: Source, progress: Progress) -> str:
    with builder:
        try:
            for frame in progress(frames, "reading"):
                builder.add(frame)
            passed_over = ", ".join(
                f"{count} {verdict.value}" for verdict, count in builder.skipped.most_common()
            )
            if not builder.keyframes and frames.request.wants_poses:
                raise VlocError(
                    "; ".join(
                        [f"no frame became a keyframe ({passed_over})", *frames.skipped.lines()[:2]]
                    )
                )
            summary = builder.finish(progress, frames.map_frame)
        except VlocError:
            builder.discard()  # the recording still has it all
            raise
    frames.warn_of_skipped()
    return summary + (f" Frames passed over: {passed_over}." if passed_over else "")
