"""Inner loops compiled by Numba, once for each machine."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache

from ros_vloc.cache import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])
# Sums may be reordered, so that they vectorise, but NaN and infinity keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except (EOFError, pickle.UnpicklingError):  # a power cut emptied the file
            self.flush()
            return None


def compiled(function: Function) -> Function:
    """It may call compiled functions of its own file only: the cache watches no other for changes."""
    numba.config.CACHE_DIR = str(cache_folder() / "kernels")
    kernel = numba.njit(function, nogil=True, error_model="numpy", fastmath=_FAST_MATH)
    kernel._cache = _Cache(function)
    return kernel  # type: ignore[return-value]
