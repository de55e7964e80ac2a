"""Drawing an occupancy grid from a recording's depth or laser scans, placed by localising."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.jobs.files import files_read
from ros_vloc.jobs.placing import fixes_of
from ros_vloc.progress import Progress, silent
from ros_vloc.relocalization.result import Fix
from ros_vloc.sources.sensors import SensorBag, open_with_sensors
from ros_vloc.sources.source import Faults, Request, Source
from ros_vloc.store.reader import Map
from ros_vloc.world import depth_rays
from ros_vloc.world.floor import floor_height, level_points
from ros_vloc.world.grid_files import FREE, OCCUPIED, check_grid_output, write_grid
from ros_vloc.world.moving import require_level
from ros_vloc.world.occupancy import Occupancy
from ros_vloc.world.scan_rays import ScanPlacer
from ros_vloc.world.settings import GridSettings

LAYER_METRES, MAX_LAYERS = 0.2, 12
#: A view counts once the sensor has moved this far, in metres or degrees, so that waiting adds no votes.
NEW_VIEW = 0.05, 3.0
MAX_SCALE_ERROR = 0.05
#: Of each view, about so many points help to find the floor and to check the depth's scale.
SAMPLES = 100


def make_grid(
    map_path: Path,
    source_path: Path,
    output: Path,
    settings: GridSettings,
    request: Request,
    floor: float | None = None,
    runtime: str = "auto",
    progress: Progress = silent,
) -> str:
    """`floor` is its height in the map, if the depth is not to tell it."""
    if floor is not None and not math.isfinite(floor):
        raise VlocError("--floor must be a height in metres")
    check_grid_output(output, [map_path, *files_read(source_path, request)])
    with Map(map_path) as map_:
        require_level(map_)
        source = open_with_sensors(source_path, request)
        automatic = settings.sensor == "auto" and not request.depth_topic
        has_scans = isinstance(source, SensorBag) and source.has("LaserScan")
        if settings.sensor == "scan" or settings.scan_topic or (automatic and has_scans):
            if not isinstance(source, SensorBag):
                raise VlocError(f"{source_path} is not a bag, so it has no laser scans")
            topic = source.topic("LaserScan", "--scan-topic", settings.scan_topic)
            fixes = fixes_of(map_, source, runtime, progress)
            occupancy, account = _from_scans(source, topic, fixes, settings, progress)
        else:
            source = open_with_sensors(source_path, replace(request, wants_depth=True))
            if isinstance(source, SensorBag) and not any(source.depth_topics):
                raise VlocError(
                    f"{source_path} has no laser scans, and no depth aligned to its images"
                )
            fixes = fixes_of(map_, source, runtime, progress)
            occupancy, account = _from_depth(map_, source, fixes, settings, floor, progress)
    source.warn_of_skipped()
    write_grid(grid := occupancy.grid(), output)
    height, width = np.multiply(grid.cells.shape, grid.resolution)
    free, occupied = (np.sum(grid.cells == kind) * grid.resolution**2 for kind in (FREE, OCCUPIED))
    return (
        f"{output}: {width:.1f} x {height:.1f} m in {map_.header.frame}, with {free:.1f} m² free "
        f"and {occupied:.1f} m² occupied, from {account}"
    )


def _is_new_view(pose: Pose, last: Pose | None) -> bool:
    return last is None or bool(np.any(np.greater(pose.distance_to(last), NEW_VIEW)))


def _from_scans(
    source: SensorBag,
    topic: str,
    fixes: Iterable[tuple[Frame, Fix]],
    settings: GridSettings,
    progress: Progress,
) -> tuple[Occupancy, str]:
    placer = ScanPlacer({frame.stamp: fix.map_from_camera for frame, fix in fixes})
    occupancy, faults = Occupancy(settings.resolution, -1, 1, layers=1), Faults()
    placed, last = 0, None
    for scan, robot in progress(source.readings(topic), "drawing"):
        try:
            pose, rays = placer.rays(scan, robot, settings.max_range)
        except VlocError as error:
            faults.add(error)
            continue
        placed += 1
        if _is_new_view(pose, last):
            occupancy.add(rays)
            last = pose
    if not placed:
        raise VlocError(f"no scan on {topic} could be placed: {'; '.join(faults.lines()[:2])}")
    left_out = "".join(f"\nleft out: {line}" for line in faults.lines())
    return occupancy, f"{placed} of {placed + len(faults)} scans on {topic}{left_out}"


def _from_depth(
    map_: Map,
    source: Source,
    fixes: Iterable[tuple[Frame, Fix]],
    settings: GridSettings,
    floor: float | None,
    progress: Progress,
) -> tuple[Occupancy, str]:
    """In two passes, since the heights that count are known only once the floor is."""
    views: dict[int, Pose] = {}
    level, heights, ratios, placed, last = [], [], [], 0, None
    for frame, fix in fixes:
        placed, pose = placed + 1, fix.map_from_camera
        if _is_new_view(pose, last) and (depth := _depth_of(frame, source)) is not None:
            views[frame.stamp] = last = pose
            ratios.append(_sample(depth_rays.depth_over_map(map_, fix, depth, frame.camera)))
            points = depth_rays.points_of(depth, frame.camera, frame.mask)
            near = np.flatnonzero(depth_rays.ranges_of(points) <= settings.max_range)
            heights.append(pose.apply(points.reshape(-1, 3)[_sample(near)])[:, 2])
            level.append(_sample(level_points(points, pose, settings.max_range)))
    if not views:
        raise VlocError(
            f"{source.path} has no laser scans, and no depth for a frame that was placed"
        )
    if len(ratio := np.concatenate(ratios)) and abs(np.median(ratio) - 1) > MAX_SCALE_ERROR:
        raise VlocError(
            f"the depths are {np.median(ratio):.3g} times the map's distances, so walls would be "
            "misplaced; check the depth's units, and the map's scale"
        )
    if floor is None:
        floor = floor_height(np.concatenate(level), np.concatenate(heights), settings.min_height)
    low, high = floor + settings.min_height, floor + settings.max_height
    layers = min(math.ceil((high - low) / LAYER_METRES), MAX_LAYERS)
    occupancy = Occupancy(settings.resolution, low, high, layers)
    for frame, depth in _depths(progress(source, "drawing"), views, source):
        points = depth_rays.points_of(depth, frame.camera, frame.mask)
        occupancy.add(depth_rays.rays_of(points, views[frame.stamp], settings.max_range))
    return occupancy, (
        f"{len(views)} depth images; {placed} of {len(source)} frames were placed, and the floor "
        f"is at z = {floor:.2f} m"
    )


def _depths(
    frames: Iterable[Frame], views: dict[int, Pose], source: Source
) -> Iterator[tuple[Frame, np.ndarray]]:
    for frame in frames:
        if frame.stamp in views and (depth := _depth_of(frame, source)) is not None:
            yield frame, depth


def _depth_of(frame: Frame, source: Source) -> np.ndarray | None:
    try:
        return frame.read_depth() if frame.read_depth else None
    except VlocError as error:
        source.skipped.add(error)
        return None


def _sample(rows: np.ndarray) -> np.ndarray:
    return rows[:: len(rows) // SAMPLES + 1].copy()
