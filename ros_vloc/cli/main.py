"""`vloc`. Commands import what they need when they run, so that each starts quickly."""

from __future__ import annotations

import argparse
import logging
import sys
from collections.abc import Sequence

from ros_vloc import __version__
from ros_vloc.cli import localizing, maps, setup, world
from ros_vloc.errors import VlocError


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vloc",
        description="Map a place once, then tell from one image where in it a camera is.",
    )
    parser.add_argument("--version", action="version", version=f"ros_vloc {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for group in (maps, world, localizing, setup):
        group.register(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    log, handler = logging.getLogger("ros_vloc"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        return int(options.run(options) or 0)
    except (VlocError, OSError) as error:
        print(f"vloc: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("vloc: interrupted", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
