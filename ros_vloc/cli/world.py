"""Commands that bring a map into the robot's world."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ros_vloc.cli import arguments
from ros_vloc.cli.arguments import (
    add_settings,
    command,
    path,
    progress_bar,
    request_from,
    settings_from,
)
from ros_vloc.errors import VlocError
from ros_vloc.settings import RuntimeSettings
from ros_vloc.world.settings import GridSettings

if TYPE_CHECKING:
    from ros_vloc.geometry.pose import Pose
    from ros_vloc.store.reader import Map
    from ros_vloc.world.moving import Placement

#: Options of `transform` that mean something only with these others.
_GOES_WITH = {
    "fit_scale": ("trajectory", "points", "gps", "distance"),
    "tolerance": ("trajectory", "points", "gps"),
    "near": ("grid",),
    "overlay": ("grid",),
    "gps_topic": ("gps",),
}


def register(commands: Any) -> None:
    parser = command(commands, "transform", transform, "map")
    arguments.add_edit_target(parser)
    move = parser.add_mutually_exclusive_group(required=True)
    for option, text in {
        "--pose": "The old origin in the new frame: X Y YAW in degrees, or X Y Z QX QY QZ QW.",
        "--distance": "Scale by a measured length: KEYFRAME KEYFRAME METRES, or X0 Y0 Z0 X1 Y1 Z1 METRES.",
    }.items():
        move.add_argument(option, type=float, nargs="+", metavar="N", help=text)
    for option, name, text in (
        ("--trajectory", "FILE", "The mapping camera's poses in the new frame."),
        ("--points", "FILE", "Rows of x y z in the map, then x y z in the new frame."),
        ("--grid", "YAML", "A Nav2 occupancy grid of the same place."),
        ("--gps", "SOURCE", "A bag with NavSatFix, or photos with GPS tags."),
    ):
        move.add_argument(option, type=path, metavar=name, help=text)
    parser.add_argument("--frame", default="", help="The new frame's name.")
    parser.add_argument(
        "--fit-scale", action="store_true", help="Fit the scale too, even if the map has one."
    )
    parser.add_argument(
        "--tolerance", type=float, default=0.0, metavar="METRES", help="How far a fit may miss."
    )
    parser.add_argument(
        "--near",
        type=float,
        nargs=3,
        metavar=("X", "Y", "YAW"),
        help="With --grid: roughly the right --pose, to choose between fits.",
    )
    parser.add_argument(
        "--overlay",
        type=path,
        metavar="PNG",
        help="With --grid: the picture of the fit. Default: beside the new map, as NAME-overlay.png.",
    )
    parser.add_argument("--gps-topic", default="", metavar="TOPIC", help="The NavSatFix topic.")
    add_settings(parser, RuntimeSettings)
    arguments.add_source_options(parser)

    parser = command(commands, "grid", grid, "map", "source")
    arguments.add_output(parser, "YAML", "The grid. Its picture goes beside it, as .pgm.")
    add_settings(parser, GridSettings, RuntimeSettings)
    parser.add_argument(
        "--floor",
        type=float,
        metavar="Z",
        help="With depth: the floor's height in the map. Default: where the depth shows it.",
    )
    arguments.add_source_options(parser)


def transform(options: Namespace) -> None:
    """Move a map into another frame, give it a scale, or place it on Earth."""
    from ros_vloc.jobs.editing import Edit, place_map

    for name, others in _GOES_WITH.items():
        if getattr(options, name) and not any(getattr(options, other) for other in others):
            raise VlocError(f"--{name.replace('_', '-')} goes with --{' or --'.join(others)}")
    edit = Edit(options.map, arguments.edit_target(options), options.overwrite)
    print(place_map(edit, lambda map_: _placement(map_, options), options.frame))


def _placement(map_: Map, options: Namespace) -> Placement:
    from ros_vloc.jobs.fitting import fit_to_gps, fit_to_grid
    from ros_vloc.sources.point_lists import read_point_pairs
    from ros_vloc.sources.pose_lists import read_poses
    from ros_vloc.world import survey
    from ros_vloc.world.moving import Placement
    from ros_vloc.world.similarity import Similarity

    terms = survey.Terms(options.fit_scale, options.tolerance)
    if options.trajectory:
        return survey.fit_trajectory(
            map_, read_poses(options.trajectory), terms, *options.image[:1]
        )
    if options.points:
        return survey.fit_survey_points(map_, *read_point_pairs(options.points), terms)
    if options.distance:
        return survey.fit_distance(map_, options.distance)
    if options.grid:
        target = arguments.edit_target(options)
        overlay = options.overlay or target.with_name(f"{target.stem}-overlay.png")
        return fit_to_grid(
            map_, options.grid, overlay, target, options.near and _pose(options.near)
        )
    if options.gps:
        request = request_from(options)
        return fit_to_gps(
            map_, options.gps, request, terms, options.gps_topic, options.runtime, progress_bar
        )
    return Placement(Similarity(_pose(options.pose)))


def _pose(values: Sequence[float]) -> Pose:
    from ros_vloc.geometry.pose import Pose

    try:
        if len(values) == 3:
            half = math.radians(values[2]) / 2
            values = [*values[:2], 0, 0, 0, math.sin(half), math.cos(half)]
        return Pose.from_values(values)
    except ValueError as error:
        raise VlocError(f"--pose takes X Y YAW, or X Y Z QX QY QZ QW: {error}") from error


def grid(options: Namespace) -> None:
    """Draw a Nav2 occupancy grid in the map's frame, from a recording's depth or laser scans."""
    from ros_vloc.jobs.gridding import make_grid

    print(
        make_grid(
            options.map,
            options.source,
            options.output,
            settings_from(options, GridSettings),
            request_from(options),
            options.floor,
            options.runtime,
            progress_bar,
        )
    )
