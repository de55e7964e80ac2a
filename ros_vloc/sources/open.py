"""Tells what kind of recording a path holds."""

from __future__ import annotations

from pathlib import Path

from ros_vloc.errors import VlocError
from ros_vloc.expect import as_path, or_default
from ros_vloc.sources.colmap import ColmapSource, find_model
from ros_vloc.sources.folders import EurocSource, TumSource
from ros_vloc.sources.source import Request, Source


def open_source(path: str | Path, request: Request | None = None) -> Source:
    """A ROS 2 or ROS 1 bag, a TUM RGB-D or EuRoC folder, or a COLMAP model, as frames."""
    path, request = as_path("the source", path), or_default("request", request, Request)
    if not path.exists():
        raise VlocError(f"{path} does not exist")
    if path.name in ("metadata.yaml", "rgb.txt"):
        path = path.parent
    if (path / "rgb.txt").exists():
        return TumSource(path, request)
    for folder in (path / "mav0", path):
        if (folder / "cam0" / "data.csv").exists():
            return EurocSource(folder, request)
    if model := find_model(path):
        return ColmapSource(path, model, request)
    # rosbags takes a while to import, and folders do not need it.
    from ros_vloc.sources.bag import BagSource
    from ros_vloc.sources.bag_files import bag_files

    if bag_files(path):
        return BagSource(path, request)
    raise VlocError(
        f"{path} is not a bag (.mcap, .db3, .bag), a TUM folder (rgb.txt), a EuRoC folder (cam0) "
        "or a COLMAP model"
    )
