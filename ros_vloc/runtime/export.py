"""Torch modules as ONNX, with the precision written into the graph."""

from __future__ import annotations

import inspect
import io
import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ros_vloc.runtime.graph import Graph, Precision
from ros_vloc.runtime.quantise import quantise

OPSET = 17  # the newest that TensorRT 8.6 reads, and the first with LayerNormalization
#: torch 2.3 always traces, and has no such argument.
_TRACING: dict[str, Any] = (
    {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
)


class _HalfConvolution(torch.autograd.Function):
    """Exports as an fp16 Conv, but is traced in fp32: most CPUs take minutes over fp16."""

    @staticmethod
    def forward(_context: Any, x: Tensor, weight: Tensor, bias: Tensor, padding: int) -> Tensor:
        return nn.functional.conv2d(x.float(), weight.float(), bias.float(), padding=padding).half()

    @staticmethod
    def symbolic(graph: Any, x: Any, weight: Any, bias: Any, padding: int) -> Any:
        return graph.op("Conv", x, weight, bias, pads_i=[padding] * 4)


def _traced_quickly(layer: Any, x: Tensor) -> Tensor:
    return _HalfConvolution.apply(x, layer.weight, layer.bias, layer.padding[0])  # type: ignore[no-untyped-call]


def export_onnx(graph: Graph, precision: Precision) -> bytes:
    module = graph.build(precision == "fp16")
    if precision in ("int8", "int7"):
        quantise(module, graph, weight_bits=8 if precision == "int8" else 7)
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d) and layer.weight.dtype == torch.float16:
            layer.forward = partial(_traced_quickly, layer)  # type: ignore[method-assign, assignment]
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
            opset_version=OPSET,
            **_TRACING,
        )
    return buffer.getvalue()
