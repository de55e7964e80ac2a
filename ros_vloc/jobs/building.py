"""Making a map, or adding a recording to one."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from ros_vloc.errors import VlocError
from ros_vloc.expect import as_path, expect, or_default
from ros_vloc.features.method import Method, load_method
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.jobs.files import files_read
from ros_vloc.jobs.lenses import estimate_lenses
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.jobs.unposed import build_unposed
from ros_vloc.mapping.editing import grafted
from ros_vloc.mapping.extension import Extension
from ros_vloc.mapping.keyframes import KeyframeMaker
from ros_vloc.mapping.picker import Verdict
from ros_vloc.mapping.reconstruction import reconstruct
from ros_vloc.output import Output, check_output
from ros_vloc.parallel import in_parallel
from ros_vloc.progress import Progress, silent
from ros_vloc.settings import MappingSettings, RuntimeSettings
from ros_vloc.sources.open import is_footage, open_source
from ros_vloc.sources.source import Request, Source
from ros_vloc.store.reader import Map, MapFile
from ros_vloc.store.records import Addition, Header, Keyframe, Structure
from ros_vloc.store.trained import trained_parts
from ros_vloc.store.writer import MapWriter

log = logging.getLogger(__name__)

NO_SCALE = (
    "The map has no scale: its lengths are not metres, and no robot can drive by it. Give it "
    "one with `vloc transform` (--distance, --points, --trajectory or --gps), or build with "
    "--tag-size."
)
#: What makes a keyframe, and its odom_from_camera.
_Picked = tuple[Callable[[], Keyframe], Pose | None]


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
            self._name = unused_name(recording, base.recordings() if base else {})
            self._maker = KeyframeMaker(method, settings, self._name, needs_poses=base is None)
            self._writer.start(base or Header(method.kind.name, method.kind.weights_hash, "map"))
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
        self._check_open()
        self._keep(self._pick(frame))

    def add_all(self, frames: Iterable[Frame]) -> None:
        """As `add` for each, but reading, extracting and writing overlap.

        So a frame's arrays must not be used again for a later one.
        """
        self._check_open()
        if self._extension is not None:  # placing a keyframe needs the networks too
            for frame in frames:
                self.add(frame)
            return
        with closing(in_parallel(self._pick, frames, most_workers=1)) as picked:
            for _ in in_parallel(self._keep, picked, most_workers=1):
                pass

    def add_keyframe(self, keyframe: Keyframe, odom_from_camera: Pose | None = None) -> None:
        """As `add`, for one whose features have been found."""
        self._check_open()
        keyframe = replace(keyframe, recording=self._name)
        if self._extension is None:
            self._commit(keyframe)
        else:
            self._extension.add(keyframe, odom_from_camera, self._commit)

    def finish(self, progress: Progress = silent, frame: str = "") -> str:
        """Make the landmarks, and say what the map holds. If that fails, the keyframes are kept."""
        expect("frame", frame, str)
        self._check_open()
        with MapFile(self.draft_path) as draft:
            if self._extension is not None:
                summary = write_extended(self._writer, self._extension, draft, progress)
                warn_of_untraining(self._extension.base)
                return summary
            return write_solved(self._writer, draft, progress, frame)

    def discard(self) -> None:
        self._writer.discard_draft()
        self._writer.keyframes = self._inherited

    def close(self) -> None:
        """A draft with no keyframe of its own is not worth keeping, and would block the next run."""
        if self._writer.is_drafting and not self.keyframes:
            self.discard()
        self._opened.close()

    def _pick(self, frame: Frame) -> _Picked | Verdict:
        expect("frame", frame, Frame)
        if self._extension is not None and not self._extension.base.header.scaled:
            frame = frame.without_metres()
        picked = self._maker.pick(frame)
        return picked if isinstance(picked, Verdict) else (picked, frame.odom_from_camera)

    def _keep(self, picked: _Picked | Verdict) -> None:
        if isinstance(picked, Verdict):
            self.skipped[picked] += 1
            return
        keyframe, odom_from_camera = picked
        self.add_keyframe(keyframe(), odom_from_camera)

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
    tag_size: float = 0.0,
    solver: str = "colmap",
    gps: bool = True,
) -> str:
    """Map a recording. Returns a summary for people.

    For one with no poses, `tag_size` is the side in metres of the AprilTags that it shows, and
    `solver` names what solves for the poses. With `gps`, any that the recording has places the map.
    """
    from ros_vloc.jobs.georeferencing import georeference_built  # rosbags takes a while to import

    settings = or_default("settings", settings, MappingSettings)
    request = or_default("request", request, Request)
    expect("tag_size", tag_size, int, float)
    expect("solver", solver, str)
    expect("gps", gps, bool)
    source, path = as_path("the source", source), as_path("the map", path)
    unposed = request.ignores_poses or (not request.poses and is_footage(source))
    request = replace(request, wants_poses=not unposed, wants_depth=settings.depth)
    frames = open_source(source, replace(request, guesses_lens=unposed))
    check_output(path, Output.MAP, files_read(frames.path, request))
    if not unposed:
        if tag_size:
            raise VlocError("poses give the scale, so --tag-size is only for --poses none")
        if solver != "colmap":
            raise VlocError("the recording's poses are used, so --solver is only for --poses none")
        summary = _feed(MapBuilder(path, frames.name, settings, runtime), frames, progress)
        return summary + (georeference_built(path, frames, keep_frame=True) if gps else "")
    structure, skipped = build_unposed(frames, path, settings, runtime, progress, tag_size, solver)
    frames.warn_of_skipped()
    on_earth = georeference_built(path, frames, keep_frame=False) if gps else ""
    return describe_result(path, structure, solved=True) + _passed_over(skipped) + on_earth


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
    request = replace(request, wants_poses=False, wants_depth=settings.depth, guesses_lens=True)
    frames = open_source(source, request)
    check_output(as_path("the map", path), Output.MAP, files_read(frames.path, request))
    if not frames.is_calibrated:
        with Map(as_path("the base", base)) as map_:
            estimate_lenses(frames, Localizer(map_, runtime))
    builder = MapBuilder(path, frames.name, settings, runtime, extend=as_path("the base", base))
    return _feed(builder, frames, progress)


def describe_result(path: Path, structure: Structure, solved: bool = False) -> str:
    """`solved` says that no poses were given, so that none can have moved."""
    with MapFile(path) as map_:  # what was just written needs no checking
        quality = map_.quality
        assert quality
        loops = f", closing {quality.loops} loops" if quality.loops else ""
        change = (
            f"{len(structure.poses)} keyframes are new."
            if isinstance(structure, Addition)
            else f"Poses moved by {100 * quality.median_shift:.1f} cm (median) and "
            f"{100 * quality.largest_shift:.1f} cm at most{loops}."
        )
        advice = [*structure.advice] + [NO_SCALE] * (not map_.header.scaled and solved)
        return (
            f"{path}: {len(map_)} keyframes, {map_.landmark_count} landmarks, "
            f"{path.stat().st_size / 1e6:.1f} MB. {' '.join([change] * (not solved) + advice)}"
        )


def write_solved(writer: MapWriter, draft: MapFile, progress: Progress, frame: str = "") -> str:
    structure = reconstruct(draft, draft.kind, progress)
    header = replace(draft.header, frame=frame or draft.header.frame)
    writer.finish(header, draft.__getitem__, structure)
    return describe_result(writer.path, structure)


def write_extended(
    writer: MapWriter, extension: Extension, draft: MapFile, progress: Progress
) -> str:
    base, keyframes = extension.base, extension.grown(draft.__getitem__, progress)
    if len(keyframes) == len(base):
        raise VlocError("no frame of the recording could be placed in the map")
    if left_out := len(base) + len(extension) - len(keyframes):
        log.warning(
            "%d keyframes could not be placed in agreement with the others, and are left out",
            left_out,
        )
    addition = grafted(base, keyframes, progress)
    writer.extend(base, keyframes.__getitem__, replace(addition, quality=base.quality))
    return describe_result(writer.path, addition)


def _feed(builder: MapBuilder, frames: Source, progress: Progress) -> str:
    with builder:
        try:
            builder.add_all(progress(frames, "reading"))
            if not builder.keyframes and frames.request.wants_poses:
                raise VlocError(
                    "; ".join(
                        [
                            f"no frame became a keyframe ({_counted(builder.skipped)})",
                            *frames.skipped.lines()[:2],
                        ]
                    )
                )
            summary = builder.finish(progress, frames.map_frame)
        except VlocError:
            builder.discard()  # the recording still has it all
            raise
    frames.warn_of_skipped()
    return summary + _passed_over(builder.skipped)


def _counted(skipped: Counter[Verdict]) -> str:
    return ", ".join(f"{count} {verdict.value}" for verdict, count in skipped.most_common())


def _passed_over(skipped: Counter[Verdict]) -> str:
    return f" Frames passed over: {_counted(skipped)}." if skipped else ""
