"""Tells what kind of recording a path holds."""

from __future__ import annotations

from pathlib import Path

from ros_vloc.errors import VlocError
from ros_vloc.expect import as_path, or_default
from ros_vloc.sources.colmap import ColmapSource, find_model
from ros_vloc.sources.folders import EurocSource, TumSource
from ros_vloc.sources.photos import PhotoSource, photos_in
from ros_vloc.sources.source import NO_POSES, NoPosesError, Request, Source

VIDEO_ENDINGS = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".ts")


def open_source(path: str | Path, request: Request | None = None) -> Source:
    """A ROS 2 or ROS 1 bag, a TUM RGB-D or EuRoC folder, a COLMAP model, a video or photos, as frames."""
    path, request = as_path("the source", path), or_default("request", request, Request)
    if not path.exists():
        raise VlocError(f"{path} does not exist")
    if request.wants_poses and request.ignores_poses:
        raise NoPosesError(f"the poses of {path} are needed here, so --poses cannot be none")
    if _is_video(path):
        from ros_vloc.sources.video_file import VideoSource  # PyAV takes a while to import

        return VideoSource(path, request)
    if path.is_file() and photos_in(path):
        return PhotoSource(path, request)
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
    if path.is_dir() and photos_in(path):
        return PhotoSource(path, request)
    if any(file.suffix.lower() in (".heic", ".heif") for file in (path, *path.glob("*"))):
        raise VlocError(f"{path}: HEIC photos cannot be read; export them as JPEG")
    raise VlocError(
        f"{path} is not a bag (.mcap, .db3, .bag), a TUM folder (rgb.txt), a EuRoC folder (cam0), "
        "a COLMAP model, a video, a photo or a folder of photos"
    )


def is_footage(path: Path) -> bool:
    """Whether it is a video or photos, which hold no poses."""
    if not path.is_dir():
        return _is_video(path) or (path.is_file() and bool(photos_in(path)))
    return bool(photos_in(path)) and isinstance(
        open_source(path, Request(poses=NO_POSES, guesses_lens=True)), PhotoSource
    )


def _is_video(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in VIDEO_ENDINGS
