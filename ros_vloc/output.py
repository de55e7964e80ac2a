"""Writing a result file: whole or not at all, and never over a map or an input."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ros_vloc.errors import VlocError

#: Maps and db3 bags, MCAP bags, ROS 1 bags.
_PRECIOUS = (b"SQLite format 3", b"\x89MCAP", b"#ROSBAG")
_RECORDING_FILES = (
    "rgb.txt",
    "depth.txt",
    "groundtruth.txt",
    "camera.yaml",
    "metadata.yaml",
    "data.csv",
)


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `target` only if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".partial-") as folder:
        scratch = Path(folder) / target.name
        yield scratch
        scratch.replace(target)


@contextmanager
def replacing(target: Path, protected: Sequence[Path] = ()) -> Iterator[Path]:
    """As `atomic_write`, for a path that a user named. `protected` are the job's inputs."""
    if target.is_dir():
        raise VlocError(f"{target} is a folder; name a file")
    if target.exists() and not target.is_file():  # a pipe or a terminal
        yield target
        return
    if target.exists():
        real, inputs = target.resolve(), [path.resolve() for path in protected]
        with target.open("rb") as file:
            precious = file.read(16).startswith(_PRECIOUS)
        if (
            precious
            or real in inputs
            or (real.name in _RECORDING_FILES and {*real.parents} & {*inputs})
        ):
            raise VlocError(
                f"{target} is a map or part of a recording, and will not be overwritten"
            )
    with atomic_write(target.resolve()) as scratch:
        yield scratch
