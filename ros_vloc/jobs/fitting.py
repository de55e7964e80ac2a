"""Fitting a map to an occupancy grid, or to the GPS of a recording."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose
from ros_vloc.jobs.placing import fixes_of
from ros_vloc.output import Output, check_output
from ros_vloc.progress import Progress, silent
from ros_vloc.sources.gps import GpsFix, fix_in_photo, fixes_in_bag
from ros_vloc.sources.photos import PhotoSource
from ros_vloc.sources.sensors import SensorBag, open_with_sensors
from ros_vloc.sources.source import Request
from ros_vloc.store.reader import Map
from ros_vloc.world.georeferencing import fit_gps, track_of
from ros_vloc.world.grid_files import read_grid
from ros_vloc.world.grid_fitting import GridMatcher, Outline
from ros_vloc.world.moving import Placement, require_level
from ros_vloc.world.overlay import write_overlay
from ros_vloc.world.similarity import Similarity
from ros_vloc.world.survey import Terms

#: Stamps after this are from a clock that was set: it is in 2001.
REAL_TIME = 10**9 * SECOND


def fit_to_grid(
    map_: Map, grid_path: Path, overlay: Path, output: Path, near: Pose | None = None
) -> Placement:
    """The overlay is written even if the fit is refused. `output` is the map to be."""
    require_level(map_)
    grid, picture = read_grid(grid_path)
    if overlay.resolve() == output.resolve():
        raise VlocError(f"{overlay} cannot be both the map and the overlay")
    check_output(overlay, Output.OVERLAY, [map_.path, grid_path, picture])
    matcher = GridMatcher(Outline.of(map_), grid, near)
    best = (fits := matcher.fits())[0]
    write_overlay(overlay, grid, matcher.outline, best)
    report = (
        f"X Y YAW = {best} puts {best.explained.mean():.0%} of the map's outline on the grid's "
        f"walls, with a median miss of {np.median(best.misses):.3f} m, and {best.path_free:.0%} of "
        f"its path in free space; see {overlay}"
    )
    if objection := matcher.objection(fits):
        raise VlocError(f"{report}\n{objection}")
    return Placement(Similarity(best.grid_from_map), report)


def fit_to_gps(
    map_: Map,
    path: Path,
    request: Request,
    terms: Terms,
    topic: str = "",
    runtime: str = "auto",
    progress: Progress = silent,
) -> Placement:
    """To the NavSatFix messages of a bag, or the GPS tags of photos."""
    source = open_with_sensors(path, replace(request, guesses_lens=True))
    poses: dict[int, Pose] = {}
    if isinstance(source, SensorBag):
        fixes = list(fixes_in_bag(source, source.topic("NavSatFix", "--gps-topic", topic)))
        poses = _mapped_from(source, map_)
    elif isinstance(source, PhotoSource):
        # Their stamps are only their order, which a photo more would change, so they are localised.
        fixes = fixes_in_photos(source)
    else:
        raise VlocError(f"{path} is neither a bag nor photos, so it has no GPS that can be read")
    if not fixes:
        raise VlocError(f"{path} has no GPS fix with a latitude, a longitude and a height")
    poses = poses or {
        frame.stamp: fix.map_from_camera for frame, fix in fixes_of(map_, source, runtime, progress)
    }
    return fit_gps(map_, track_of(poses, fixes), terms)


def fixes_in_photos(source: PhotoSource) -> list[GpsFix]:
    offset = round(source.request.camera.time_offset * SECOND)
    tags = (fix_in_photo(file, stamp + offset) for stamp, file in source.files.items())
    return [fix for fix in tags if fix]


def _mapped_from(source: SensorBag, map_: Map) -> dict[int, Pose]:
    """The keyframes' poses by stamp, if this bag made them. Then it need not be localised."""
    poses = {
        keyframe.stamp: map_.pose(index)
        for index, keyframe in enumerate(map_)
        if (keyframe.recording, keyframe.camera_name) == (source.name, source.image_topics[0])
    }
    # A simulator's clock starts afresh for each bag, so its stamps say nothing of which one it is.
    return poses if poses and min(poses) > REAL_TIME and _has_stamp(source, min(poses)) else {}


def _has_stamp(source: SensorBag, stamp: int) -> bool:
    return next((frame.stamp for frame in source if frame.stamp >= stamp), None) == stamp
