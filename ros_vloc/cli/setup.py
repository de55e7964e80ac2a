"""Commands that get a machine ready."""

from __future__ import annotations

import re
import sys
from argparse import Namespace
from itertools import chain
from typing import Any

from ros_vloc.cli.arguments import (
    SOURCE_HELP,
    add_settings,
    add_source_options,
    command,
    path,
    request_from,
)
from ros_vloc.errors import VlocError
from ros_vloc.settings import MappingSettings, RuntimeSettings


def register(commands: Any) -> None:
    weights = commands.add_parser("weights", help="Get the networks' weights.").add_subparsers(
        metavar="ACTION", required=True
    )
    parser = command(weights, "fetch", fetch)
    add_settings(parser, MappingSettings, only=("features",))
    parser.add_argument(
        "-y", "--yes", action="store_true", help="Accept the licence without being asked."
    )

    parser = command(commands, "prepare", prepare)
    add_settings(parser, MappingSettings, RuntimeSettings, only=("features", "runtime"))
    parser.add_argument(
        "map",
        nargs="?",
        type=path,
        metavar="MAP",
        help="Prepare for this map, and for the camera that made it.",
    )
    parser.add_argument(
        "--size", default="", metavar="WxH", help="The camera's image size. Default: 640x480."
    )
    parser.add_argument(
        "--calibration", type=path, metavar="FILE", help="The camera, if its lens is not the map's."
    )

    parser = command(commands, "doctor", doctor)
    parser.add_argument("source", nargs="?", type=path, metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("--map", type=path, help="Also check this map.")
    parser.add_argument(
        "--live", action="store_true", help="Also listen to the robot's topics for a few seconds."
    )
    parser.add_argument("--use-sim-time", action="store_true", help="With --live, go by /clock.")
    add_settings(parser, MappingSettings, RuntimeSettings, only=("features", "runtime"))
    add_source_options(parser, poses="Where the camera's poses come from")


def fetch(options: Namespace) -> None:
    """Show the weights' licence, ask, download them from their makers and check their hashes."""
    from ros_vloc.features.method import KINDS
    from ros_vloc.features.weights import weights_folder

    missing = [
        network.checkpoint
        for network in KINDS[options.features].networks
        if not network.checkpoint.is_whole()
    ]
    for licence in dict.fromkeys(checkpoint.licence for checkpoint in missing):
        print(f"{licence.summary}\nThe full text: {licence.url}\n")
    if missing and not options.yes:
        print("Do you accept this, and want to download? [y/N] ", end="", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise VlocError("the licence was not accepted, so nothing was downloaded")
    for checkpoint in missing:
        print(f"downloading {checkpoint.name}", flush=True)
        checkpoint.fetch()
    print(f"{options.features} has all that it needs in {weights_folder()}")


def prepare(options: Namespace) -> None:
    """Build and check the engines now, offline, so that a launch does not wait for them. It may take minutes."""
    from ros_vloc.geometry.camera import Camera
    from ros_vloc.jobs import preparing
    from ros_vloc.sources.calibration import read_calibration
    from ros_vloc.store.reader import Map

    features, camera, map_focal = options.features, Camera(640, 480, 500, 500, 320, 240), None
    if options.map:
        with Map(options.map) as map_:
            features, camera = map_.kind.name, map_.keyframe(0).camera
        map_focal = camera.focal
    if options.calibration:
        camera = read_calibration(options.calibration).raw
    if options.size:
        if not (size := re.fullmatch(r"(\d{1,5})\s*[x×]\s*(\d{1,5})", options.size.lower())):
            raise VlocError(f"--size must be like 640x480, not {options.size!r}")
        camera = camera.resized(int(size[1]), int(size[2]))
    print(preparing.prepare(features, [camera], map_focal, options.runtime))


def doctor(options: Namespace) -> int:
    """Check the install, and a map, a recording or live topics; say how to mend each fault."""
    from ros_vloc.jobs import doctor as checks

    findings = [checks.check_install(options.features, options.runtime)]
    if options.map:
        findings.append(checks.check_map(options.map))
    if options.source:
        findings.append(checks.check_source(options.source, request_from(options)))
    if options.live:
        try:
            from ros_vloc.nodes.probe import check_live
        except ImportError as error:
            raise VlocError(f"--live needs ROS 2 ({error}); source its setup.bash") from error
        findings.append(check_live(request_from(options), options.use_sim_time))
    faults = 0
    for finding in chain(*findings):
        print(f"{finding.level:6}{finding.text}", flush=True)
        faults += finding.level == "FAULT"
    return 1 if faults else 0
