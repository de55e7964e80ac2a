"""Options that several commands share, made from the settings' one definition."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ros_vloc.errors import VlocError
from ros_vloc.output import same_file
from ros_vloc.settings import CameraSettings, FrameSettings, Settings

if TYPE_CHECKING:
    from ros_vloc.sources.source import Request

S = TypeVar("S", bound=Settings)
T = TypeVar("T")
SOURCE_HELP = "a ROS 2 or ROS 1 bag, a TUM or EuRoC folder, a COLMAP model, a video, or photos"
#: The help leads with these, since `--images` alone reads as the plural of `--image`.
CLEARER_NAMES = {"images": "rectification"}


def path(text: str) -> Path:
    return Path(text).expanduser()


def command(
    commands: Any, name: str, run: Callable[[argparse.Namespace], int | None], *paths: str
) -> argparse.ArgumentParser:
    """A command, described by its function's docstring, with these positional paths."""
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=run.__doc__, description=run.__doc__, allow_abbrev=False
    )
    parser.set_defaults(run=run)
    for argument in paths:
        parser.add_argument(
            argument,
            type=path,
            metavar=argument.upper(),
            help=SOURCE_HELP if argument == "source" else None,
        )
    return parser


def add_output(
    parser: argparse.ArgumentParser, name: str, text: str, required: bool = True
) -> None:
    parser.add_argument("-o", "--output", type=path, required=required, metavar=name, help=text)


def add_settings(
    parser: Any, *kinds: type[Settings], only: Collection[str] = (), omit: Collection[str] = ()
) -> None:
    for field in (field for kind in kinds for field in fields(kind)):
        if field.name in omit or (only and field.name not in only):
            continue
        option = field.name.replace("_", "-")
        text = field.metadata["description"].replace("%", "%%")  # argparse formats it
        if field.default is True:
            parser.add_argument(
                f"--no-{option}",
                dest=field.name,
                action="store_false",
                help=f"Do not {text[0].lower()}{text[1:]}",
            )
        elif field.default is False:
            parser.add_argument(f"--{option}", action="store_true", help=text)
        else:
            choices, shown = (
                field.metadata["choices"] or None,
                f" Default: {field.default}." if field.default else "",
            )
            kind = str.lower if choices else type(field.default)
            names = [f"--{name}" for name in (CLEARER_NAMES.get(option), option) if name]
            parser.add_argument(
                *names,
                dest=field.name,
                type=kind,
                default=field.default,
                choices=choices,
                help=text + shown,
            )


def settings_from(options: argparse.Namespace, kind: type[S]) -> S:
    return kind(
        **{
            field.name: getattr(options, field.name)
            for field in fields(kind)
            if field.name in options
        }
    )


def add_source_options(parser: argparse.ArgumentParser, poses: str = "") -> None:
    """`poses` says what the recording's poses are for, if the command reads them."""
    group = parser.add_argument_group("reading the source")
    group.add_argument(
        "--image-topic",
        "--image",
        dest="image",
        action="append",
        default=[],
        metavar="TOPIC",
        help="Which camera to read: its image topic, or EuRoC's cam0 or cam1. Repeat it for several.",
    )
    group.add_argument("--camera-info", default="", metavar="TOPIC", help="The CameraInfo topic.")
    group.add_argument(
        "--depth-topic", default="", metavar="TOPIC", help="The aligned depth topic."
    )
    group.add_argument(
        "--tf",
        default="",
        metavar="TOPIC",
        help="The robot's TF topic, in a bag of several robots.",
    )
    if poses:
        group.add_argument(
            "--poses",
            default="",
            metavar="FROM",
            help=f"{poses}: tf, a topic, a trajectory file, or none.",
        )
        group.add_argument(
            "--posed-frame",
            default="",
            metavar="FRAME",
            help="The TF frame that a topic's or file's poses describe.",
        )
    add_settings(group, CameraSettings, FrameSettings)


def request_from(options: argparse.Namespace) -> Request:
    from ros_vloc.sources.source import Request

    return Request(
        tuple(options.image),
        options.camera_info,
        options.depth_topic,
        getattr(options, "poses", ""),
        getattr(options, "posed_frame", ""),
        tf_topic=options.tf,
        camera=settings_from(options, CameraSettings),
        frames=settings_from(options, FrameSettings),
    )


def add_edit_target(parser: argparse.ArgumentParser, required: bool = True) -> None:
    target = parser.add_mutually_exclusive_group(required=required)
    target.add_argument("-o", "--output", type=path, help="The new map.")
    target.add_argument("--in-place", action="store_true", help="Replace MAP itself.")
    parser.add_argument(
        "--overwrite", action="store_true", help="Let the output replace another map."
    )


def edit_target(options: argparse.Namespace) -> Path:
    if options.output and same_file(options.output, options.map):
        raise VlocError("the output is the map itself; say --in-place if that is meant")
    target: Path = options.output or options.map
    return target


def progress_bar(items: Iterable[T], task: str) -> Iterable[T]:
    """A bar on a terminal; elsewhere, a line every few seconds."""
    from tqdm import tqdm

    from ros_vloc.progress import logged

    return (
        tqdm(items, desc=task, leave=False, delay=0.3)
        if sys.stderr.isatty()
        else logged(items, task)
    )
