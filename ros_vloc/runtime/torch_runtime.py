"""The networks as torch runs them on the CPU in fp32: the reference for every engine."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from ros_vloc.runtime.graph import Arrays, Graph, Network


@dataclass
class TorchRuntime:
    #: Set it to be given the work that a GPU would be.
    on_gpu: bool = False
    name: str = "torch-cpu"

    def load(self, graph: Graph) -> Network:
        module = graph.build(False)

        def run(inputs: Arrays) -> Arrays:
            with torch.no_grad():
                return [output.numpy() for output in module(*map(torch.from_numpy, inputs))]

        return run
