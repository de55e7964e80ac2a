"""Writes the nodes' commented parameter files from the settings' one definition."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from ros_vloc.settings import PARAMETERS, Settings, described

FOLDER = Path(__file__).parent.parent / "config"
FILES = {f"{name}.yaml": PARAMETERS[f"vloc_{name}"] for name in ("mapper", "relocalizer")}


def parameter_file(kinds: Sequence[type[Settings]]) -> str:
    lines = [
        "# Every parameter, at its default. Copy this file, and pass the copy as `params:=`.",
        "/**:",
        "  ros__parameters:",
    ]
    for field in (field for kind in kinds for field in fields(kind)):
        lines += textwrap.wrap(
            described(field),
            100,
            initial_indent="    # ",
            subsequent_indent="    # ",
        )
        # ROS cannot read an empty list.
        lines.append(
            f"    # {field.name}: [left, right]"
            if field.default == ()
            else f"    {field.name}: {json.dumps(field.default)}"
        )
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    for name, kinds in FILES.items():
        (FOLDER / name).write_text(parameter_file(kinds))
