"""A strict stand-in for TensorRT 8.6, 10.3 and 11.1 and for a GPU. ONNX Runtime does the arithmetic.

It offers only what each version has, and asserts what the real one requires.
"""

import enum
import itertools
import json
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import torch


def cpu_session(model):
    """Unoptimised, so that each fp16 layer's output really is rounded to fp16."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class FakeDevice:
    """Work reaches memory only when the stream is synchronised."""

    stream, place = 7, torch.device("cpu")

    def __init__(self, name="a GPU"):
        self.name, self.memory, self.queue = name, {}, None
        self._addresses = itertools.count(256, 256)

    def buffer(self, shape):
        address, host = next(self._addresses), np.full(shape, np.nan, np.float32)
        self.memory[address] = device = host.copy()
        upload, download = (lambda: np.copyto(device, host)), (lambda: np.copyto(host, device))
        return SimpleNamespace(
            array=host,
            tensor=torch.from_numpy(device),
            address=address,
            upload=lambda: self.queue.append(upload),
            download=lambda: self.queue.append(download),
        )

    def capture(self, enqueue):
        self.queue = []
        enqueue()
        work, self.queue = self.queue, None
        return work

    def run(self, enqueue):
        for step in self.capture(enqueue):
            step()

    start = run

    def record(self, enqueue):
        work = self.capture(enqueue)
        return lambda: self.queue.extend(work)


def fake_tensorrt(version, device, corrupt=()):
    """`corrupt` names the precisions, of "fp16" and "fp32", whose engines compute wrongly."""
    major = int(version.split(".")[0])
    flags = {
        8: ["EXPLICIT_BATCH"],
        10: ["EXPLICIT_BATCH", "STRONGLY_TYPED"],
        11: ["STRONGLY_TYPED"],
    }[major]
    options = ["TF32"] + (["FP16", "PREFER_PRECISION_CONSTRAINTS"] if major < 11 else [])
    trt = SimpleNamespace(
        __version__=version,
        NetworkDefinitionCreationFlag=enum.IntEnum("Flag", flags, start=0),
        BuilderFlag=enum.Enum("BuilderFlag", options),
        MemoryPoolType=enum.Enum("Pool", ["WORKSPACE"]),
        Logger=type("Logger", (), {"ERROR": 1, "__init__": lambda self, severity: None}),
        float32=onnx.TensorProto.FLOAT,
        float16=onnx.TensorProto.FLOAT16,
        builds=[],
        fails_to_run=False,
    )

    class Parser:
        num_errors = 0

        def __init__(self, network, logger):
            self._network = network

        def parse(self, data):
            graph = (model := onnx.shape_inference.infer_shapes(onnx.load_from_string(data))).graph
            assert model.opset_import[0].version <= 17
            assert not {node.op_type for node in graph.node} & {"ReduceLogSumExp", "NonZero"}
            kinds = {
                x.name: x.type.tensor_type.elem_type
                for x in (*graph.input, *graph.value_info, *graph.output)
            }
            self._network.data, self._network.num_layers = data, len(graph.node)
            self._network.layers = [_layer(node, kinds) for node in graph.node]
            self._network.get_layer = self._network.layers.__getitem__
            self._network.half = trt.float16 in kinds.values()
            return True

    class Builder:
        def __init__(self, logger):
            pass

        def create_network(self, bits):
            typed = major == 11 or (major == 10 and bits & 2)
            assert major > 8 or bits == 1, "an ONNX network needs EXPLICIT_BATCH"
            return SimpleNamespace(typed=typed)

        def create_builder_config(self):
            chosen = {"TF32"}
            return SimpleNamespace(
                chosen=chosen,
                set_flag=lambda flag: chosen.add(flag.name),
                clear_flag=lambda flag: chosen.discard(flag.name),
                set_memory_pool_limit=lambda pool, size: None,
            )

        def build_serialized_network(self, network, config):
            assert not (network.typed and "FP16" in config.chosen), (
                "a typed network takes no precision flag"
            )
            assert network.typed or not network.half or "FP16" in config.chosen
            # Left free, a layer that holds pixel indices would be put in fp16, and overflow.
            free = "FP16" in config.chosen and (
                "PREFER_PRECISION_CONSTRAINTS" not in config.chosen
                or any(
                    layer.kind == "Floor" and layer.precision != trt.float32
                    for layer in network.layers
                )
            )
            trt.builds.append("fp16" if network.half else "fp32")
            return (
                json.dumps([version, device.name, free or trt.builds[-1] in corrupt]).encode()
                + b"\n"
                + network.data
            )

    class Engine:
        def __init__(self, model, wrong):
            self._session, self._wrong, self._addresses = cpu_session(model), wrong, {}
            self._shapes = {x.name: x.shape for x in self._session.get_inputs()}
            zeros = {name: np.zeros(shape, np.float32) for name, shape in self._shapes.items()}
            self._inputs, self._outputs = list(zeros), [x.name for x in self._session.get_outputs()]
            self._shapes |= zip(
                self._outputs, (x.shape for x in self._session.run(None, zeros)), strict=True
            )
            self.get_tensor_shape = self._shapes.__getitem__

        def create_execution_context(self):
            return SimpleNamespace(set_tensor_address=self._bind, execute_async_v3=self._enqueue)

        def _bind(self, name, address):
            self._addresses[name] = address
            return address % 256 == 0 and [*device.memory[address].shape] == [*self._shapes[name]]

        def _enqueue(self, stream):
            assert stream == device.stream and self._addresses.keys() == self._shapes.keys()
            device.queue.append(self._compute)
            return not trt.fails_to_run

        def _compute(self):
            inputs = {name: device.memory[self._addresses[name]] for name in self._inputs}
            for name, values in zip(self._outputs, self._session.run(None, inputs), strict=True):
                device.memory[self._addresses[name]][...] = (
                    np.roll(values, 1, axis=-1) if self._wrong else values
                )

    def deserialize(plan):
        label, _, model = plan.partition(b"\n")
        made_for = json.loads(label) if model else [None]
        return Engine(model, made_for[2]) if made_for[:2] == [version, device.name] else None

    trt.Builder, trt.OnnxParser = Builder, Parser
    trt.Runtime = lambda logger: SimpleNamespace(deserialize_cuda_engine=deserialize)
    return trt


def _layer(node, kinds):
    inputs = [SimpleNamespace(dtype=kinds.get(name)) if name else None for name in node.input]
    return SimpleNamespace(
        kind=node.op_type,
        precision=None,
        num_inputs=len(inputs),
        get_input=inputs.__getitem__,
        get_output=lambda index: SimpleNamespace(dtype=kinds.get(node.output[index])),
        set_output_type=lambda index, kind: None,
    )
