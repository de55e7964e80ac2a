"""Which runtime to use, and why."""

from __future__ import annotations

import ctypes
import importlib
import logging
from collections.abc import Callable, Iterator

from ros_vloc.errors import VlocError
from ros_vloc.runtime.graph import Runtime

log = logging.getLogger(__name__)


def choose_runtime(name: str = "auto") -> Runtime:
    """The named runtime, or for "auto" the fastest that works on this machine."""
    passed_over = []
    for candidate in _FASTEST_FIRST if name == "auto" else (name,):
        try:
            runtime = _FASTEST_FIRST[candidate]()
        except (VlocError, ImportError) as error:
            passed_over.append(f"{candidate}: {error}")
            continue
        why = "as asked" if name != "auto" else "; ".join(["the fastest here", *passed_over])
        log.info("runtime: %s (%s)", runtime.name, why)
        return runtime
    raise VlocError(f"the runtime cannot be used ({'; '.join(passed_over)})")


def runtime_faults() -> Iterator[tuple[str, str]]:
    """Each runtime, with why it cannot be used here; empty if it can."""
    for name, start in _FASTEST_FIRST.items():
        try:
            start()
            yield name, ""
        except (VlocError, ImportError) as error:
            yield name, str(error)


def _require_cuda() -> None:
    # Asking the driver first spares a machine with no GPU the seconds that torch takes to import.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise VlocError("no NVIDIA driver") from error
    import torch

    if not torch.cuda.is_available():
        raise VlocError(f"torch {torch.__version__} sees no GPU")


def _tensorrt() -> Runtime:
    _require_cuda()
    from ros_vloc.runtime.cuda_device import CudaDevice
    from ros_vloc.runtime.tensorrt_runtime import TensorRtRuntime

    return TensorRtRuntime(importlib.import_module("tensorrt"), CudaDevice())


def _cuda() -> Runtime:
    _require_cuda()
    from ros_vloc.runtime.cuda_device import CudaDevice
    from ros_vloc.runtime.cuda_runtime import CudaRuntime

    return CudaRuntime(CudaDevice())


def _cpu() -> Runtime:
    from ros_vloc.runtime.openvino_runtime import OpenVinoRuntime

    return OpenVinoRuntime()


_FASTEST_FIRST: dict[str, Callable[[], Runtime]] = {
    "tensorrt": _tensorrt,
    "cuda": _cuda,
    "cpu": _cpu,
}
