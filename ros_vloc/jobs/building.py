"""Making a map, or adding a recording to one."""

from __future__ import annotations

import logging
from collections import Counter
from dataclasses import replace
from pathlib import Path

from ros_vloc.errors import VlocError
from ros_vloc.features.method import Method, load_method
from ros_vloc.geometry.frame import Frame
from ros_vloc.mapping.extension import Extension, settled_keyframes
from ros_vloc.mapping.keyframes import KeyframeMaker
from ros_vloc.mapping.picker import Verdict
from ros_vloc.mapping.reconstruction import reconstruct
from ros_vloc.progress import Progress, silent
from ros_vloc.settings import MappingSettings
from ros_vloc.sources.open import open_source
from ros_vloc.sources.source import Request, Source
from ros_vloc.store.reader import Map, MapFile
from ros_vloc.store.records import Header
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
        settings = settings or MappingSettings()
        self._writer = MapWriter(path)
        self.path = self._writer.path
        #: Why frames were passed over.
        self.skipped: Counter[Verdict] = Counter()
        try:
            base = Map(extend) if extend else None
            in_place = base is not None and base.path.resolve() == self.path
            if not settings.overwrite:
                self._writer.refuse_existing(draft_only=in_place)
            features = base.kind.name if base else settings.features
            method = load_method(features, runtime) if isinstance(runtime, str) else runtime
            self._extension = Extension(base, method) if base else None
            name = unused_name(recording, base.recordings() if base else {})
            self._maker = KeyframeMaker(method, settings, name, needs_poses=base is None)
            header = (
                base.header if base else Header(method.kind.name, method.kind.weights_hash, "map")
            )
            self._writer.start(header, settled_keyframes(base) if base else ())
        except BaseException:
            self._writer.close()
            raise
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
        made = self._maker.make(frame)
        if isinstance(made, Verdict):
            self.skipped[made] += 1
        elif placed := self._extension.map_(made) if self._extension else made:
            self._writer.add(placed)

    def finish(self, progress: Progress = silent, frame: str = "") -> str:
        """Make the landmarks, and say what the map holds. If that fails, the keyframes are kept."""
        if self._extension:
            for keyframe in self._extension.grow(progress):
                self._writer.add(keyframe)
            if not self.keyframes:
                raise VlocError("no frame of the recording could be placed in the map")
            warn_of_untraining(self._extension.base)
            if self._extension.unplaced:
                log.warning(
                    "%d keyframes could not be placed, and are left out", self._extension.unplaced
                )
        return _finish(self._writer, progress, "" if self._extension else frame)

    def discard(self) -> None:
        self._writer.discard_draft()
        self._writer.keyframes = self._inherited

    def close(self) -> None:
        """A draft with no keyframe of its own is not worth keeping, and would block the next run."""
        if self._writer.is_drafting and not self.keyframes:
            self.discard()
        self._writer.close()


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
    settings = settings or MappingSettings()
    frames = open_source(
        source, replace(request or Request(), wants_poses=True, wants_depth=settings.depth)
    )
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
    settings = settings or MappingSettings()
    frames = open_source(
        source, replace(request or Request(), wants_poses=False, wants_depth=settings.depth)
    )
    return _feed(MapBuilder(path, frames.name, settings, runtime, extend=base), frames, progress)


def finish_map(path: str | Path, progress: Progress = silent) -> str:
    """Finish the keyframes that a stopped mapper left."""
    with MapWriter(path) as writer:
        writer.resume()
        with MapFile(writer.draft_path) as draft:
            if draft.quality:
                return f"{writer.path} is already finished"
        return _finish(writer, progress, "")


def describe_result(path: Path) -> str:
    with Map(path) as map_:
        quality = map_.quality
        loops = f", closing {quality.loops} loops" if quality.loops else ""
        return (
            f"{path}: {len(map_)} keyframes, {map_.landmark_count} landmarks, "
            f"{path.stat().st_size / 1e6:.1f} MB. Poses moved by {100 * quality.median_shift:.1f} cm "
            f"(median) and {100 * quality.largest_shift:.1f} cm at most{loops}."
        )


def _finish(writer: MapWriter, progress: Progress, frame: str) -> str:
    with MapFile(writer.draft_path) as draft:
        structure = reconstruct(draft, draft.kind, progress)
        writer.finish(
            replace(draft.header, frame=frame or draft.header.frame), draft.__getitem__, structure
        )
    return describe_result(writer.path)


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
