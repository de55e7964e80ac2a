"""Torch modules as ONNX, with the precision written into the graph."""

from __future__ import annotations

import io
import warnings
from contextlib import nullcontext
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ros_vloc.runtime.graph import Graph, Precision
from ros_vloc.runtime.quantise import quantise

OPSET = 17  # the newest that TensorRT 8.6 reads, and the first with LayerNormalization
_PRODUCTS = ("convolution", "_convolution", "mm", "bmm", "addmm")


class _FastHalves(TorchDispatchMode):
    """Most CPUs take minutes over fp16 products. Below the tracer, unseen by it, they run in fp32."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket.__name__ not in _PRODUCTS or args[0].dtype != torch.float16:
            return func(*args, **(kwargs or {}))
        wide = (x.float() if isinstance(x, torch.Tensor) else x for x in args)
        return func(*wide, **(kwargs or {})).half()


def export_onnx(graph: Graph, precision: Precision, fixed_shapes: bool = True) -> bytes:
    module = graph.build(precision == "fp16")
    if precision in ("int8", "int7"):
        quantise(module, graph, weight_bits=8 if precision == "int8" else 7)
    variable = {} if fixed_shapes else {name: {0: axis} for name, axis in graph.variable.items()}
    buffer = io.BytesIO()
    arithmetic = _FastHalves() if precision == "fp16" else nullcontext()  # type: ignore[no-untyped-call]
    with torch.no_grad(), warnings.catch_warnings(), arithmetic:
        # Tracing warns of every shape it bakes in, and it is the only exporter in JetPack's torch.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(torch.from_numpy(array) for array in graph.sample(0)),
            buffer,  # type: ignore[arg-type]
            input_names=list(graph.inputs),
            output_names=list(graph.outputs),
            dynamic_axes=variable,
            opset_version=OPSET,
            dynamo=False,
        )
    return buffer.getvalue()
