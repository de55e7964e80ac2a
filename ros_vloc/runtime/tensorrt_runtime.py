"""TensorRT 8.6 to 11: engines built from ONNX, checked against torch, cached and run."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ros_vloc.cache import cached
from ros_vloc.errors import VlocError
from ros_vloc.runtime.device import Buffer, Device, Execution
from ros_vloc.runtime.export import export_onnx
from ros_vloc.runtime.graph import Graph, Network, Precision
from ros_vloc.runtime.parity import EngineError, first_faithful

OLDEST = 8, 6
WORKSPACE_BYTES = 1 << 30


def build_engine(
    trt: Any,
    logger: Any,
    onnx: bytes,
    half: bool,
    configure: Callable[[Any], None] = lambda _: None,
) -> bytes:
    """The graph's own types say what runs in fp16."""
    builder = trt.Builder(logger)
    flags = trt.NetworkDefinitionCreationFlag
    typed = hasattr(flags, "STRONGLY_TYPED")
    network = builder.create_network(
        1 << int(flags.STRONGLY_TYPED if typed else flags.EXPLICIT_BATCH)
    )
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(onnx):
        raise EngineError("; ".join(str(parser.get_error(i)) for i in range(parser.num_errors)))
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    if hasattr(trt.BuilderFlag, "TF32"):
        config.clear_flag(trt.BuilderFlag.TF32)  # its ten bits are too few for pixel positions
    if half and not typed:
        _pin_fp32(trt, network, config)
    configure(config)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise EngineError("the builder gave no engine")
    return bytes(engine)


def _pin_fp32(trt: Any, network: Any, config: Any) -> None:
    """Allowed fp16 at all, TensorRT 8 would use it for any layer, pixel indices included."""
    config.set_flag(trt.BuilderFlag.FP16)
    config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    for layer in map(network.get_layer, range(network.num_layers)):
        tensors = [*map(layer.get_input, range(layer.num_inputs)), layer.get_output(0)]
        types = {tensor.dtype for tensor in tensors if tensor is not None}
        if layer.get_output(0).dtype == trt.float32 and trt.float16 not in types:
            layer.precision = trt.float32
            layer.set_output_type(0, trt.float32)


class TensorRtRuntime:
    name = "tensorrt"

    def __init__(self, trt: Any, device: Device) -> None:
        if tuple(map(int, trt.__version__.split(".")[:2])) < OLDEST:
            raise VlocError(f"TensorRT {trt.__version__} is older than 8.6")
        self._trt, self._device = trt, device
        self.place: Any = device.place
        try:
            self._logger = trt.Logger(trt.Logger.ERROR)
            self._runtime = trt.Runtime(self._logger)
            # A TensorRT for a newer CUDA than the driver's imports well and fails only here, which
            # must be known while another runtime can still be chosen.
            trt.Builder(self._logger)
        except (TypeError, RuntimeError) as error:
            raise VlocError(
                f"TensorRT {trt.__version__} cannot start CUDA; install the build for this driver, "
                "such as tensorrt-cu12"
            ) from error

    def load(self, graph: Graph) -> Network:
        def build(precision: Precision) -> bytes:
            onnx = export_onnx(graph, precision)
            return build_engine(self._trt, self._logger, onnx, precision == "fp16")

        start = partial(self._start, graph)
        return cached(
            graph.cache_name(".engine", self.name, self._trt.__version__, self._device.name),
            lambda: first_faithful(graph, self.name, ("fp16", "fp32"), build, start),
            start,
        )

    def _start(self, graph: Graph, plan: bytes) -> Network:
        engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None or (context := engine.create_execution_context()) is None:
            raise EngineError("TensorRT cannot load the engine")
        inputs, outputs = (
            [self._bind(engine, context, name) for name in names]
            for names in (graph.inputs, graph.outputs)
        )
        return Execution(self._device, inputs, outputs, partial(self._enqueue, engine, context))

    def _bind(self, engine: Any, context: Any, name: str) -> Buffer:
        shape = tuple(engine.get_tensor_shape(name))
        if min(shape) < 1:
            raise EngineError(f"the engine's {name} has no fixed shape")
        buffer = self._device.buffer(shape)
        if not context.set_tensor_address(name, buffer.address):
            raise EngineError(f"TensorRT refused the buffer for {name}")
        return buffer

    def _enqueue(self, _engine: Any, context: Any) -> None:
        """It is given the engine to keep that alive, as a context needs."""
        if not context.execute_async_v3(self._device.stream):
            raise EngineError("TensorRT failed to run the engine")
