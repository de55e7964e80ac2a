"""The networks as torch runs them on the CPU in fp32: the reference for every engine."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from ros_vloc.runtime.graph import Arrays, Graph, Network


@dataclass
class TorchRuntime:
    #: Name the CPU here, to be given the work that a GPU would be.
    place: torch.device | None = None
    name: str = "torch-cpu"

    def load(self, graph: Graph) -> Network:
        module = graph.build(False)

        def run(inputs: Arrays) -> Arrays:
            with torch.no_grad():
                outputs = module(*map(torch.as_tensor, inputs))
            return outputs if torch.is_tensor(inputs[0]) else [each.numpy() for each in outputs]

        return run
