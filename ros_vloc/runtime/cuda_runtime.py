"""Torch on a GPU, for machines with no TensorRT: fp16 and CUDA graphs, checked like any engine."""

from __future__ import annotations

import json
from functools import partial

import torch

from ros_vloc.cache import cached
from ros_vloc.runtime.device import Buffer, Device, Execution
from ros_vloc.runtime.graph import Graph, Network, Precision
from ros_vloc.runtime.parity import EngineError, first_faithful


class CudaRuntime:
    name = "torch-cuda"

    def __init__(self, device: Device) -> None:
        self._device = device
        self.place: torch.device | None = device.place

    def load(self, graph: Graph) -> Network:
        """Nothing is compiled, so an engine is only the precision that passed, and the shapes."""

        def build(precision: Precision) -> bytes:
            return json.dumps([precision, [array.shape for array in graph.sample(0)]]).encode()

        start = partial(self._start, graph)
        return cached(
            graph.cache_name(".json", self.name, torch.__version__, self._device.name),
            lambda: first_faithful(graph, self.name, ("fp16", "fp32"), build, start),
            start,
        )

    def _start(self, graph: Graph, engine: bytes) -> Network:
        precision, shapes = json.loads(engine)
        device, module = self._device, graph.build(precision == "fp16")

        def compute() -> None:
            answers = module(*(buffer.tensor for buffer in inputs))
            for buffer, answer in zip(outputs, answers, strict=True):
                buffer.tensor.copy_(answer)

        def size_outputs() -> None:
            module.to(device.place)
            answers = module(*(buffer.tensor.zero_() for buffer in inputs))
            outputs.extend(device.buffer(answer.shape) for answer in answers)

        outputs: list[Buffer] = []
        try:
            inputs = [device.buffer(shape) for shape in shapes]
            device.run(size_outputs)
            return Execution(device, inputs, outputs, compute)
        except RuntimeError as error:
            raise EngineError(f"torch cannot run it on {device.name}: {error}") from error
