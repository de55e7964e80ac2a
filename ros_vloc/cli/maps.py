"""Commands that make, change and show maps."""

from __future__ import annotations

import json
from argparse import Namespace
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
from ros_vloc.output import Output, check_output
from ros_vloc.settings import MappingSettings, RuntimeSettings

if TYPE_CHECKING:
    from ros_vloc.jobs.editing import Edit


def register(commands: Any) -> None:
    parser = command(commands, "build", build, "source", "map")
    add_settings(parser, MappingSettings, RuntimeSettings)
    arguments.add_source_options(parser, poses="Where the camera's poses come from")
    parser.add_argument(
        "--tag-size",
        type=float,
        default=0.0,
        metavar="METRES",
        help="With no poses: take the scale from 36h11 AprilTags whose black square has this side.",
    )
    parser.add_argument(
        "--solver",
        type=str.lower,
        choices=("colmap", "graph-attention"),
        default="colmap",
        help="With no poses: what solves for them. Default: colmap.",
    )
    parser.add_argument(
        "--no-gps",
        action="store_true",
        help="Do not place the map on Earth by the recording's GPS.",
    )

    parser = command(commands, "finish", finish, "map")
    parser.add_argument("-o", "--output", type=path, help="The new map, if not MAP.")
    parser.add_argument(
        "--overwrite", action="store_true", help="Let the new map replace a finished one."
    )

    command(commands, "info", info, "map").add_argument(
        "--json", action="store_true", help="Print JSON."
    )
    command(commands, "view", view, "map").add_argument(
        "-o", "--output", type=path, help="The page. Default: MAP's name, as .html."
    )

    parser = command(commands, "extend", extend, "map", "source")
    arguments.add_edit_target(parser, required=False)
    add_settings(parser, MappingSettings, RuntimeSettings, omit=("features", "overwrite"))
    arguments.add_source_options(parser)

    parser = command(commands, "merge", merge, "map", "other")
    arguments.add_edit_target(parser)
    add_settings(parser, RuntimeSettings)

    parser = command(commands, "remove", remove, "map")
    arguments.add_edit_target(parser, required=False)
    parser.add_argument(
        "-n", "--dry-run", action="store_true", help="Say what would go, and write nothing."
    )
    parser.add_argument(
        "--recording",
        action="append",
        default=[],
        metavar="NAME",
        help="A recording, as `vloc info` names it.",
    )
    parser.add_argument(
        "--region",
        type=float,
        nargs=6,
        default=[],
        metavar=("X0", "Y0", "Z0", "X1", "Y1", "Z1"),
        help="A box.",
    )
    parser.add_argument(
        "--unseen-in",
        type=path,
        metavar="SOURCE",
        help="Landmarks that this recording should have seen, and did not.",
    )
    add_settings(parser, RuntimeSettings)
    arguments.add_source_options(parser)

    parser = command(commands, "train", train, "map")
    arguments.add_edit_target(parser, required=False)
    parser.add_argument(
        "--parts",
        nargs="+",
        type=str.lower,
        default=[],
        metavar="PART",
        help="Only these of graph, asmk, composed and query-network.",
    )

    parser = command(commands, "export", export, "map")
    arguments.add_output(parser, "OUTPUT", "A file, or for COLMAP a new folder.")
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=("ply", "tum", "colmap"),
        help="Default: ply for .ply, tum for .txt, colmap for a folder.",
    )


def build(options: Namespace) -> None:
    """Make a map from a recording. With no poses, they are solved from the images."""
    from ros_vloc.jobs.building import build_map

    settings = settings_from(options, MappingSettings)
    print(
        build_map(
            options.source,
            options.map,
            settings,
            request_from(options),
            options.runtime,
            progress_bar,
            options.tag_size,
            options.solver,
            not options.no_gps,
        )
    )


def finish(options: Namespace) -> None:
    """Finish a map whose mapper was stopped before it could."""
    from ros_vloc.jobs.finishing import finish_map

    print(finish_map(options.map, progress_bar, options.output, options.overwrite))


def info(options: Namespace) -> None:
    """Say what a map holds."""
    from ros_vloc.evaluation.overview import describe_map, fact_lines
    from ros_vloc.store.reader import Map

    facts = describe_map(options.map)
    if facts["finished"]:
        with Map(options.map) as map_:
            map_.check_whole()
    if options.json:
        print(json.dumps(facts, indent=2))
        return
    for label, text in fact_lines(facts):
        escaped = json.dumps(text, ensure_ascii=False)[1:-1]  # names come from recordings
        print(f"{label + ':':26}{escaped}")


def view(options: Namespace) -> None:
    """Write an offline page that shows a map in 3D."""
    from ros_vloc.evaluation.overview import write_view

    output = options.output or path(options.map.with_suffix(".html").name)
    check_output(output, Output.MAP_VIEW, [options.map])
    write_view(options.map, output)
    print(output)


def extend(options: Namespace) -> None:
    """Add a recording, which needs no poses. No pose in the map moves; with no -o, MAP is replaced."""
    from ros_vloc.jobs.building import extend_map

    target, settings = arguments.edit_target(options), settings_from(options, MappingSettings)
    print(
        extend_map(
            options.map,
            options.source,
            target,
            settings,
            request_from(options),
            options.runtime,
            progress_bar,
        )
    )


def merge(options: Namespace) -> None:
    """Join two maps that overlap, in the frame of the first."""
    from ros_vloc.jobs.editing import merge_maps

    print(merge_maps(_edit(options), options.other, options.runtime, progress_bar))


def remove(options: Namespace) -> None:
    """Take a recording, a region, or landmarks that are no longer seen out of a map."""
    from ros_vloc.jobs.editing import Removal, preview_removal, remove_from_map
    from ros_vloc.sources.open import open_source

    if not (options.recording or options.region or options.unseen_in):
        raise VlocError("say what to remove: --recording, --region or --unseen-in")
    if not (options.output or options.in_place or options.dry_run):
        raise VlocError("say where the result goes: -o, --in-place or --dry-run")
    recent = open_source(options.unseen_in, request_from(options)) if options.unseen_in else None
    removal = Removal(options.recording, options.region, recent)
    if options.dry_run:
        print(preview_removal(options.map, removal, options.runtime, progress_bar))
    else:
        print(remove_from_map(_edit(options), removal, options.runtime, progress_bar))


def train(options: Namespace) -> None:
    """Learn the parts that --retrieval and --refinement choose from. With no -o, MAP gets them."""
    from ros_vloc.jobs.training import train_map

    print(train_map(_edit(options), options.parts, progress_bar))


def export(options: Namespace) -> None:
    """Write a map's landmarks as PLY, its poses as TUM, or both as a COLMAP model."""
    from ros_vloc.jobs.exporting import EXPORTERS
    from ros_vloc.store.reader import Map

    kind = options.format or {".ply": "ply", ".txt": "tum", ".tum": "tum", "": "colmap"}.get(
        options.output.suffix.lower()
    )
    if kind is None:
        raise VlocError(f"cannot tell the format from {options.output.name}; give --format")
    with Map(options.map) as map_:
        EXPORTERS[kind](map_, options.output)
    print(options.output)


def _edit(options: Namespace) -> Edit:
    from ros_vloc.jobs.editing import Edit

    return Edit(options.map, arguments.edit_target(options), options.overwrite)
