"""Commands that localise a recording."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import Any

from ros_vloc.cli.arguments import (
    add_output,
    add_settings,
    add_source_options,
    command,
    progress_bar,
    request_from,
    settings_from,
)
from ros_vloc.errors import VlocError
from ros_vloc.output import Output, check_output
from ros_vloc.settings import EvaluationSettings, LocalizationSettings, RuntimeSettings


def register(commands: Any) -> None:
    parser = command(commands, "localize", localize, "map", "source")
    add_output(parser, "POSES.txt", "The trajectory to write. One photo needs none.", False)
    add_settings(parser, LocalizationSettings, RuntimeSettings)
    add_source_options(parser)

    parser = command(commands, "evaluate", evaluate, "map", "source")
    add_output(parser, "FOLDER", "Gets evaluation.json and report.html.")
    add_settings(parser, EvaluationSettings, LocalizationSettings, RuntimeSettings, omit=("cold",))
    add_source_options(parser, poses="Where the ground truth comes from")

    parser = command(commands, "compare", compare, "map", "source")
    add_output(parser, "FOLDER", "Gets comparison.json and comparison.md.")
    parser.add_argument(
        "--methods",
        nargs="+",
        type=str.lower,
        default=[],
        metavar="NAME",
        help="Only these, as the table names them.",
    )
    add_settings(parser, EvaluationSettings, RuntimeSettings, only=("up", "every", "runtime"))
    add_source_options(parser, poses="Where the ground truth comes from")


def localize(options: Namespace) -> None:
    """Write a TUM trajectory of the camera in the map. A frame with no fix gets no line."""
    from ros_vloc.jobs.localizing import describe_photo, write_trajectory
    from ros_vloc.sources.tables import PICTURE_NAME

    settings, request = settings_from(options, LocalizationSettings), request_from(options)
    if not options.output:
        if not PICTURE_NAME.fullmatch(options.source.name) or options.source.is_dir():
            raise VlocError("name the trajectory with -o; only one photo's pose is printed")
        print(describe_photo(options.map, options.source, settings, request, options.runtime))
        return
    print(
        write_trajectory(
            options.map,
            options.source,
            options.output,
            settings,
            request,
            options.runtime,
            progress_bar,
        ).summary()
    )


def evaluate(options: Namespace) -> int:
    """Replay a recording cold and tracking, and report how well it went."""
    from ros_vloc.evaluation.figures import broken_limits, summarise
    from ros_vloc.jobs.evaluating import evaluate_source
    from ros_vloc.jobs.files import files_read

    inputs = [options.map, *files_read(options.source, request_from(options))]
    modes = ("cold", "tracking") if options.mode == "both" else (options.mode,)
    outputs = {"evaluation.json": Output.EVALUATION, "report.html": Output.REPORT}
    for name, kind in (outputs | {f"poses-{m}.txt": Output.TRAJECTORY for m in modes}).items():
        check_output(options.output / name, kind, inputs)
    settings, localization = (
        settings_from(options, EvaluationSettings),
        settings_from(options, LocalizationSettings),
    )
    figures = evaluate_source(
        options.map,
        options.source,
        options.output,
        settings,
        localization,
        request_from(options),
        options.runtime,
        progress_bar,
    )
    print(f"{summarise(figures)}\n{options.output / 'report.html'}")
    failures = broken_limits(figures, settings)
    for failure in failures:
        print(f"vloc: {failure}", file=sys.stderr)
    return 3 if failures else 0


def compare(options: Namespace) -> None:
    """Run each method on the same frames, cold, and print one table. The map is not changed."""
    from ros_vloc.jobs.comparing import compare_methods
    from ros_vloc.research.comparison import table_of

    settings, request = settings_from(options, EvaluationSettings), request_from(options)
    paths = options.map, options.source, options.output
    print(
        table_of(
            compare_methods(
                *paths, options.methods, settings, request, options.runtime, progress_bar
            )
        )
    )
