"""The networks as torch runs them: on CUDA for use, on the CPU as the reference."""

from __future__ import annotations

import torch

from ros_vloc.runtime.graph import Arrays, Graph, Network


class TorchRuntime:
    fixed_shapes = False

    def __init__(self, device: str) -> None:
        self.name = f"torch-{device}"
        self._device = torch.device(device)

    def load(self, graph: Graph) -> Network:
        module = graph.build(False).to(self._device)

        def run(inputs: Arrays) -> Arrays:
            with torch.inference_mode():
                outputs = module(*(torch.from_numpy(array).to(self._device) for array in inputs))
            return [output.cpu().numpy() for output in outputs]

        return run
