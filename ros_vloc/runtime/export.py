"""Torch modules as ONNX, with the precision written into the graph."""

from __future__ import annotations

import io
import warnings

import torch

from ros_vloc.runtime.graph import Graph, Precision
from ros_vloc.runtime.quantise import quantise

OPSET = 17  # the newest that TensorRT 8.6 reads, and the first with LayerNormalization


def export_onnx(graph: Graph, precision: Precision, fixed_shapes: bool = True) -> bytes:
    module = graph.build(precision == "fp16")
    if precision in ("int8", "int7"):
        quantise(module, graph, weight_bits=8 if precision == "int8" else 7)
    variable = {} if fixed_shapes else {name: {0: axis} for name, axis in graph.variable.items()}
    buffer = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings():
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
