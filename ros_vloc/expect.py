"""Checks on what callers pass to the Python API, so that a slip is named where it is made."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeVar

from ros_vloc.errors import VlocError

T = TypeVar("T")


def expect(name: str, value: object, *kinds: type) -> None:
    if not isinstance(value, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise VlocError(f"{name} must be of type {wanted}, not {value!r:.60}")


def or_default(name: str, value: T | None, kind: type[T]) -> T:
    """For an argument that may be left out, such as settings."""
    if value is None:
        return kind()
    expect(name, value, kind)
    return value


def as_path(name: str, value: str | Path) -> Path:
    if not isinstance(value, (str, os.PathLike)) or not str(value) or "\0" in str(value):
        raise VlocError(f"{name} must be a path, not {value!r:.60}")
    return Path(value).expanduser()
