"""Writing a file: whole or not at all, never over an input, and only over one of its own kind."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum
from pathlib import Path

from ros_vloc.errors import VlocError

#: Enough to reach past a page's style and text, to its data.
_HEAD_BYTES = 1 << 20
#: Names that make a file part of the recording whose folder it is in, whatever it holds.
_RECORDING_FILE = re.compile(
    r"(rgb|depth|groundtruth|cameras|images|points3D)\.(txt|bin)|(camera|metadata|sensor)\.yaml"
    r"|data\.csv|.*\.(bag|mcap|db3)(\.zstd?)?",
    re.IGNORECASE,
)


class Output(Enum):
    """What the commands write, each with how it begins. Other programs' files of the same format
    differ in some detail, such as the count of decimals."""

    MAP = rb"SQLite format 3\0.{52}VLOC"
    TRAJECTORY = (
        rb"# timestamp tx ty tz qx qy qz qw\n(-?\d+\.\d{9}( -?\d+\.\d{7}){7}\n)*"
        rb"(\Z|(?<=.{1000000}))"  # to the end of the file, or nearly that of its head
    )
    POINT_CLOUD = (
        rb"ply\nformat binary_little_endian 1\.0\nelement vertex \d+\n"
        rb"(property double [xyz]\n){3}end_header\n"
    )
    REPORT = rb'<.*?<script id="data" type="application/json">\{"figures"'
    MAP_VIEW = rb'<.*?<script id="data" type="application/json">'
    EVALUATION = rb'\{(?=.*?\n  "map": ").*?\n  "runs": \{'
    COMPARISON = rb'\{.*?\n    "(safe_to_drive_by|unavailable)": '
    COMPARISON_TABLE = rb"\| method +\|.*?\n\| ---"
    GRID = rb"# An occupancy grid, by ros_vloc\.\n"
    GRID_IMAGE = rb"P5\n# ros_vloc\n"
    OVERLAY = rb"\x89PNG.{33}tEXtSoftware\0ros_vloc"

    @staticmethod
    def of(path: Path) -> Output | None:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        return next((kind for kind in Output if re.match(kind.value, head, re.DOTALL)), None)


def same_file(one: Path, other: Path) -> bool:
    """By any name: a symbolic link, a hard link or another mount."""
    return one.exists() and other.exists() and one.samefile(other)


def check_output(target: Path, kind: Output | None, inputs: Iterable[Path] = ()) -> None:
    """Raise unless `target` is free to take this kind of output. `inputs` are what the job reads."""
    with writing(target):
        if kind is not Output.MAP and is_stream(target):
            return
        if objection := _objection(Path(os.path.realpath(target)), kind, list(inputs)):
            raise VlocError(f"{target} {objection}; name another output")


def _objection(target: Path, kind: Output | None, inputs: list[Path]) -> str:
    if target.is_dir():
        return "is a folder"
    if any(same_file(target, path) for path in inputs):
        return "is an input, and will not be overwritten"
    of_a_recording = _RECORDING_FILE.fullmatch(target.name)
    if not target.exists():
        inside = any(same_file(target.parent, path) for path in inputs)
        return "would be read as part of the recording" if inside and of_a_recording else ""
    if not target.is_file():
        return "is not a plain file"
    if target.stat().st_size and (kind is None or Output.of(target) is not kind):
        name = kind.name.lower().replace("_", " ") if kind else "such file"
        return f"holds no {name} that ros_vloc wrote, and will not be overwritten"
    if kind is Output.MAP:  # replacing one has to be asked for
        return ""
    if of_a_recording:
        return "is part of a recording, and will not be overwritten"
    return "" if target.stat().st_mode & 0o222 else "is read-only, and will not be overwritten"


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """As `atomic_write`, for a path that a user named. A job should `check_output` before its work."""
    if is_stream(target):
        yield target
        return
    with writing(target), atomic_write(Path(os.path.realpath(target))) as scratch:
        yield scratch
        check_output(target, Output.of(scratch))


def is_stream(target: Path) -> bool:
    """A pipe or a terminal, which holds nothing to lose."""
    return target.is_fifo() or target.is_char_device()


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `target` only if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as folder:
        scratch = Path(folder) / target.name
        yield scratch
        put_in_place(scratch, target)


def put_in_place(scratch: Path, target: Path) -> None:
    """Rename, so that even a power cut leaves one or the other whole. Owner and mode are kept."""
    for path in (*scratch.glob("*"), scratch):
        _sync(path)
    if target.exists():
        copy_access(target, scratch)
    scratch.replace(target)
    _sync(target.parent)


def copy_access(source: Path, target: Path) -> None:
    """Owner, group, mode and access lists, as far as this user and this file system allow."""
    status = source.stat()
    for owner in (-1, status.st_uid):
        with suppress(PermissionError):
            os.chown(target, owner, status.st_gid)
    with suppress(PermissionError):
        shutil.copystat(source, target)
        os.utime(target)


@contextmanager
def writing(path: Path, *also: type[Exception]) -> Iterator[None]:
    """Name the file in the system's errors."""
    kinds: tuple[type[Exception], ...] = (OSError, *also)
    try:
        yield
    except kinds as error:
        cause = getattr(error, "strerror", None) or error
        raise VlocError(f"cannot write {path}: {cause}") from error


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
