"""Files that are slow to make and safe to delete: where they go, and making them again."""

from __future__ import annotations

import fcntl
import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from ros_vloc.errors import VlocError
from ros_vloc.output import atomic_write

log = logging.getLogger(__name__)

T = TypeVar("T")


def cached(name: str, make: Callable[[], bytes], load: Callable[[bytes], T]) -> T:
    """Load the cache file `name`. Make it first if it is absent or damaged, or `load` raises VlocError."""
    file = cache_folder() / name
    with ExitStack() as stack:
        with suppress(OSError):  # two programs that start together make it once
            file.parent.mkdir(exist_ok=True)
            fcntl.flock(stack.enter_context(Path(f"{file}.lock").open("w")), fcntl.LOCK_EX)
        for found in _kept(name, load):
            return found
        content = make()
        try:
            with atomic_write(file) as scratch:
                scratch.write_bytes(sealed(content))
        except OSError as error:
            log.warning("cannot keep %s, so the next start will make it again: %s", file, error)
    return load(content)


def if_cached(name: str, load: Callable[[bytes], T]) -> T | None:
    """As `cached`, but it makes nothing and waits for no one who is making it."""
    return next(_kept(name, load), None)


def _kept(name: str, load: Callable[[bytes], T]) -> Iterator[T]:
    # A cache that was filled and then made read-only, as in a container's image, still serves.
    for kept in dict.fromkeys([cache_folder() / name, _chosen_folder() / name]):
        try:
            yield load(verified(kept.read_bytes()))
        except OSError:
            pass
        except VlocError as error:
            log.warning("passing over %s: %s", kept, error)


def sealed(content: bytes) -> bytes:
    """One changed weight would load without complaint, so each file ends with its hash."""
    return content + hashlib.sha256(content).digest()


def verified(stored: bytes) -> bytes:
    """What was `sealed`, if it is whole."""
    content, digest = stored[:-32], stored[-32:]
    if hashlib.sha256(content).digest() != digest:
        raise VlocError("it is damaged")
    return content


def cache_folder() -> Path:
    """A folder that exists and can be written: the user's cache, or else a temporary one."""
    chosen = _chosen_folder()
    return chosen if is_writable(chosen) else _stand_in_for(chosen)


def is_writable(folder: Path) -> bool:
    """Make the folder if need be, and say whether files can be put in it."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        return os.access(folder, os.W_OK | os.X_OK)
    return False


def _chosen_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ros_vloc"
    return Path(os.environ.get("VLOC_CACHE") or default)


@cache
def _stand_in_for(chosen: Path) -> Path:
    try:
        folder = Path(tempfile.gettempdir(), f"ros_vloc-{os.getuid()}")
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
        # Compiled code is loaded from here, so a folder that another user can fill will not do.
        status = folder.lstat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077 or not is_writable(folder):
            folder = Path(tempfile.mkdtemp(prefix="ros_vloc-"))
    except OSError as error:
        raise VlocError(f"cannot write {chosen}: set VLOC_CACHE to a folder ({error})") from error
    log.warning("cannot write %s, so using %s; VLOC_CACHE names a lasting one", chosen, folder)
    return folder
