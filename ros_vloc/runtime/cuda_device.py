"""GPU memory, a stream and CUDA graphs, by way of the torch that a Jetson already has."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence

import numpy as np
import torch

log = logging.getLogger(__name__)


class CudaBuffer:
    """An array on the GPU, at a fixed address, with its twin in pinned memory."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.tensor = torch.empty(tuple(shape), dtype=torch.float32, device="cuda")
        self._host = torch.empty(tuple(shape), dtype=torch.float32, pin_memory=True)
        self.array: np.ndarray = self._host.numpy()
        self.address = self.tensor.data_ptr()

    def upload(self) -> None:
        self.tensor.copy_(self._host, non_blocking=True)

    def download(self) -> None:
        self._host.copy_(self.tensor, non_blocking=True)


class CudaDevice:
    def __init__(self) -> None:
        major, minor = torch.cuda.get_device_capability()
        self.name = f"{torch.cuda.get_device_name()} sm{major}{minor}"
        self.place = torch.device("cuda", torch.cuda.current_device())
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self.stream: int = self._stream.cuda_stream

    def buffer(self, shape: Sequence[int]) -> CudaBuffer:
        return CudaBuffer(shape)

    def run(self, enqueue: Callable[[], None]) -> None:
        """Do the work on this device's own stream, and wait for it."""
        self.start(enqueue)
        self._stream.synchronize()

    def start(self, enqueue: Callable[[], None]) -> None:
        """The same with no wait: the work takes its turn among what the caller's stream does."""
        caller = torch.cuda.current_stream()
        self._stream.wait_stream(caller)
        with torch.cuda.stream(self._stream):
            enqueue()
        caller.wait_stream(self._stream)

    def record(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """The same work as one CUDA graph, which saves launching hundreds of kernels one by one."""
        self.run(enqueue)  # TensorRT and cuDNN allocate on a first run, which a capture may not
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                enqueue()
        except Exception as error:
            log.warning("running without a CUDA graph, as its capture failed: %s", error)
            return enqueue
        return graph.replay
