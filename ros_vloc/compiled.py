"""Inner loops compiled by Numba, once for each machine."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.dispatcher import Dispatcher

from ros_vloc.cache import cache_folder, sealed, verified

Function = TypeVar("Function", bound=Callable[..., Any])
# Sums may be reordered, so that they vectorise, but NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def _folder() -> str:
    return str(cache_folder() / "kernels")


class _SealedFiles(IndexDataCacheFile):
    """Numba would run damaged machine code. Here it is refused, and compiled again."""

    def _dump(self, value: Any) -> bytes:
        return sealed(super()._dump(value))  # pickle reads no further than its own end

    def _load_data(self, name: str) -> Any:
        return pickle.loads(verified(Path(self._data_path(name)).read_bytes()))


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # By the source's text and not its path or time, so that reinstalling compiles nothing again.
        sources = [Path(function.__code__.co_filename).read_bytes()]
        # What it calls is compiled into it, so the files of the kernels that its own imports count too.
        known = (each for each in function.__globals__.values() if isinstance(each, Dispatcher))
        sources += [kernel._cache.digest.encode() for kernel in known]  # type: ignore[attr-defined]
        self.digest = digest = hashlib.sha256(b"".join(sources)).hexdigest()[:16]
        self._cache_file = _SealedFiles(_folder(), f"{self._impl.filename_base}-{digest}", digest)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged index fails in any of pickle's ways
            self.flush()
            return None


def compiled(function: Function) -> Function:
    """It may call the kernels that its file defines or imports by name: the cache watches those."""
    numba.config.CACHE_DIR = _folder()  # type: ignore[attr-defined]
    kernel = numba.njit(function, nogil=True, error_model="numpy", fastmath=_FAST_MATH)
    kernel._cache = _Cache(function)
    return kernel  # type: ignore[return-value]
