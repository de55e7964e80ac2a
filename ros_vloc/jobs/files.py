"""The files that a job reads, which none of its outputs may replace."""

from __future__ import annotations

from pathlib import Path

from ros_vloc.sources.source import Request


def files_read(source: Path, request: Request) -> list[Path]:
    named = (request.camera.calibration, request.camera.mask, request.poses)
    # A recording's index file stands for its folder.
    folder = [source.parent] if source.name in ("metadata.yaml", "rgb.txt") else []
    return [source, *folder, *(Path(name).expanduser() for name in named if name)]
