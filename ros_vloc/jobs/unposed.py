"""Making a map of a recording that has no poses."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.features.method import load_method
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose
from ros_vloc.jobs.solvers import load_solver
from ros_vloc.mapping.keyframes import KeyframeMaker
from ros_vloc.mapping.picker import Verdict
from ros_vloc.mapping.reconstruction import reconstruct
from ros_vloc.mapping.scene import Keyframes
from ros_vloc.mapping.unposed import gauge
from ros_vloc.mapping.unposed.parts import Part, posed
from ros_vloc.mapping.unposed.placing import Placed, place
from ros_vloc.mapping.unposed.solver import Lenses
from ros_vloc.mapping.unposed.tags import (
    Sightings,
    TagFinder,
    level_lines,
    measure_tags,
    scale_by_tags,
)
from ros_vloc.progress import Progress
from ros_vloc.settings import MappingSettings, RuntimeSettings
from ros_vloc.sources.footage import guessed_camera
from ros_vloc.sources.imu import forces_about
from ros_vloc.sources.photos import PhotoSource
from ros_vloc.sources.source import Source
from ros_vloc.store.reader import MapFile
from ros_vloc.store.records import Header, Keyframe, Structure
from ros_vloc.store.writer import MapWriter

log = logging.getLogger(__name__)

#: Matching and solving hold every keypoint and match in memory.
MAX_KEYFRAMES = 5000
MOST_NAMED = 8


@dataclass
class _Reading:
    """What the frames tell that keyframes do not keep."""

    tags: TagFinder | None
    skipped: Counter[Verdict] = field(default_factory=Counter)
    mounts: dict[str, Pose] = field(default_factory=dict)
    sightings: dict[int, Sightings] = field(default_factory=dict)
    #: Whether every frame came with a focal length of its own.
    stated: bool = True

    def keyframes(
        self, source: Source, maker: KeyframeMaker, progress: Progress
    ) -> Iterator[Keyframe]:
        for frame in progress(source, "reading"):
            made = maker.make(frame)
            if isinstance(made, Verdict):
                self.skipped[made] += 1
                continue
            if len(self.sightings) == MAX_KEYFRAMES:
                raise VlocError(
                    f"with no poses a map may have {MAX_KEYFRAMES} keyframes; map a shorter "
                    "recording, and add the rest with `vloc extend`"
                )
            self.mounts[frame.camera_name] = frame.base_from_camera
            self.stated &= frame.camera != guessed_camera(*frame.camera.size)
            self.sightings[len(self.sightings)] = self.tags(frame.image) if self.tags else {}
            yield made


def build_unposed(
    source: Source,
    path: Path,
    settings: MappingSettings,
    runtime: str,
    progress: Progress,
    tag_size: float = 0.0,
    solver: str = "colmap",
) -> tuple[Structure, Counter[Verdict]]:
    """Write the map. Its structure's advice says what was left out, and what gave the scale."""
    if not (math.isfinite(tag_size) and tag_size >= 0):
        raise VlocError(f"the tag's size must be a length in metres, not {tag_size}")
    solve = load_solver(solver)
    reading = _Reading(TagFinder() if tag_size else None)
    with MapWriter(path) as writer:
        writer.claim(settings.overwrite)
        method = load_method(settings.features, RuntimeSettings(runtime).runtime)
        maker = KeyframeMaker(method, settings, source.name, needs_poses=False)
        header = Header(method.kind.name, method.kind.weights_hash, source.request.frames.map_frame)
        # The draft stays hidden: with no poses, `vloc finish` could make nothing of it.
        writer.start(header, reading.keyframes(source, maker, progress))
        with MapFile(writer.draft_path) as draft:
            lenses = Lenses.CALIBRATED if source.is_calibrated else Lenses.GUESSED
            placed = place(draft, method, lenses, progress, reading.stated, solve)
            tags = measure_tags(placed.part, reading.sightings) if tag_size else []
            scale, of_scale = _scale(draft, placed.part, reading, tags, tag_size)
            up, of_up = _up(source, draft, placed.part, tags)
            part = gauge.levelled(placed.part, up, scale or 1.0)
            keyframes = posed(draft, part, with_depth=bool(scale))
            structure = reconstruct(keyframes, method.kind, progress, placed.solved)
            advice = [*_left_out(source, draft, placed), *structure.advice, of_scale, of_up]
            if not source.is_calibrated:
                camera = keyframes[0].camera
                degrees = 2 * math.degrees(math.atan(camera.width / 2 / camera.fx))
                advice.append(f"The lens was estimated, and sees {degrees:.1f}° across.")
            structure = replace(structure, advice=tuple(filter(None, advice)))
            writer.finish(replace(header, scaled=bool(scale)), keyframes.__getitem__, structure)
    return structure, reading.skipped


def _scale(
    keyframes: Keyframes, part: Part, reading: _Reading, tags: list[np.ndarray], tag_size: float
) -> tuple[float | None, str]:
    if tag_size:
        return scale_by_tags(tags, tag_size), "The scale is from the tags."
    if scale := gauge.scale_by_depth(keyframes, part):
        return scale, "The scale is from the depth images."
    if scale := gauge.scale_by_rig(keyframes, part, reading.mounts):
        return scale, "The scale is from the distance between the cameras."
    return None, ""


def _up(
    source: Source, keyframes: Keyframes, part: Part, tags: list[np.ndarray]
) -> tuple[np.ndarray, str]:
    views = {index: (keyframes[index].camera_name, keyframes[index].stamp) for index in part.poses}
    forces = forces_about(source, views)
    if (up := gauge.up_by_gravity(part, forces)) is not None:
        return up, "Up is from the IMU."
    if forces:
        log.warning("the IMU's readings do not add up to gravity; check its mount in TF")
    up = gauge.up_by_cameras(part)
    if level := [line for corners in tags for line in level_lines(corners, up)]:
        return gauge.up_by_cameras(part, level), "Up is from the tags and how the camera was held."
    return up, "Up is only judged by how the camera was held."


def _left_out(source: Source, keyframes: Keyframes, placed: Placed) -> Iterator[str]:
    def name(index: int) -> str:
        stamp = keyframes[index].stamp
        if isinstance(source, PhotoSource):
            return source.files[stamp].name
        return f"{(stamp - keyframes[0].stamp) / SECOND:.1f} s"

    def stretches(numbers: Sequence[int]) -> str:
        groups = groupby(enumerate(numbers), lambda entry: entry[1] - entry[0])
        runs = [[index for _, index in run] for _, run in groups]
        names = [" to ".join(map(name, sorted({run[0], run[-1]}))) for run in runs[:MOST_NAMED]]
        return ", ".join(names + ["and more"] * (len(runs) > MOST_NAMED))

    if missing := [index for index in range(len(keyframes)) if index not in placed.part.poses]:
        yield (
            f"{len(missing)} of {len(keyframes)} keyframes could not be joined to the rest, and "
            f"are left out: {stretches(missing)}. Film the way to them again, moving sideways "
            "through each turn, and add it with `vloc extend`."
        )
    if placed.unjoined:
        sizes = ", ".join(str(len(numbers)) for numbers in placed.unjoined[:MOST_NAMED])
        yield f"Among those are parts of {sizes} keyframes that hang together."
