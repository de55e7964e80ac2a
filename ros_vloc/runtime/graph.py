"""What a runtime needs to know of a network, without importing torch, and where its products are kept."""

from __future__ import annotations

import fcntl
import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.output import atomic_write

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

T = TypeVar("T")
#: int7 is int8 with 7-bit weights, for CPUs whose integer sums would overflow with 8.
Precision = Literal["fp32", "fp16", "bf16", "int8", "int7"]
Arrays = Sequence[np.ndarray]
Network = Callable[[Arrays], Arrays]


@dataclass(frozen=True)
class Graph:
    """A network at one input size. All inputs and outputs are float32."""

    name: str
    #: Changes whenever the weights or the network's code do.
    fingerprint: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: Makes the torch module; with True, its heavy layers compute in fp16.
    build: Callable[[bool], torch.nn.Module]
    #: Realistic inputs for a seed, to trace, calibrate and check with.
    sample: Callable[[int], Arrays]
    #: The share, 0 to 1, of torch's answer that another answer reproduces.
    agreement: Callable[[Arrays, Arrays], float]
    #: Whether the module's `convolutions` tolerate integer arithmetic.
    quantisable: bool = False
    #: Whether pixel positions, which bf16 cannot hold, pass through the graph.
    holds_pixels: bool = True
    #: Inputs whose first axis may vary, on runtimes that do not need fixed shapes.
    variable: Mapping[str, str] = field(default_factory=dict)

    def cache_name(self, suffix: str, *conditions: str) -> str:
        """The name that a product of this graph is `cached` by; `conditions` are all else that it depends on."""
        digest = hashlib.sha256("\n".join((self.fingerprint, *conditions)).encode()).hexdigest()
        return f"engines/{self.name}-{digest[:16]}{suffix}"


class Runtime(Protocol):
    """Runs graphs."""

    name: str
    #: Whether inputs must be padded to the graph's own shapes.
    fixed_shapes: bool

    def load(self, graph: Graph) -> Network:
        """Return the graph ready to run. The first time, build it and check it against torch."""


def cached(name: str, make: Callable[[], bytes], load: Callable[[bytes], T]) -> T:
    """Load the cache file `name`. Make it first if it is absent or damaged, or `load` raises VlocError."""
    file = cache_folder() / name
    with ExitStack() as stack:
        with suppress(OSError):  # two programs that start together make it once
            file.parent.mkdir(exist_ok=True)
            fcntl.flock(stack.enter_context(Path(f"{file}.lock").open("w")), fcntl.LOCK_EX)
        # A cache that was filled and then made read-only, as in a container's image, still serves.
        for kept in dict.fromkeys([file, _chosen_folder() / name]):
            try:
                return load(_verified(kept.read_bytes()))
            except OSError:
                pass
            except VlocError as error:
                log.warning("passing over %s: %s", kept, error)
        content = make()
        try:
            with atomic_write(file) as scratch:
                scratch.write_bytes(content + hashlib.sha256(content).digest())
        except OSError as error:
            log.warning("cannot keep %s, so the next start will make it again: %s", file, error)
    return load(content)


def _verified(stored: bytes) -> bytes:
    """One changed weight would load without complaint, so each file ends with its hash."""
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
