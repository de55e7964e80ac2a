"""The CPU path: OpenVINO, with int8 convolutions and bf16 attention where the CPU has them."""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from ros_vloc.output import atomic_write
from ros_vloc.runtime.graph import Arrays, Graph, Network, Precision, cache_folder
from ros_vloc.runtime.parity import first_faithful

_INTEGER_DOT_PRODUCTS = {"avx512_vnni", "avx_vnni", "amx_int8"}


def _import_without_telemetry() -> Any:
    """Import OpenVINO but not its model converter, which reports each import to Intel."""
    converter = "openvino.tools.ovc"
    hide = converter not in sys.modules
    if hide:
        sys.modules[converter] = None  # type: ignore[assignment]
    try:
        import openvino
    finally:
        if hide:
            del sys.modules[converter]
    return openvino


class OpenVinoRuntime:
    name = "openvino"
    fixed_shapes = False

    def __init__(self) -> None:
        self._openvino = _import_without_telemetry()
        self._core = self._openvino.Core()
        with suppress(RuntimeError):  # a read-only cache only makes each start slower
            self._core.set_property({"CACHE_DIR": str(cache_folder() / "compiled")})
        capabilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        self._has_bf16 = "BF16" in capabilities
        self._integers: list[Precision] = []
        if "INT8" in capabilities:
            # Without VNNI, pairs of products are summed in 16 bits and full weights overflow them.
            flags = set(Path("/proc/cpuinfo").read_text().split())
            self._integers = ["int8", "int7"] if flags & _INTEGER_DOT_PRODUCTS else ["int7"]
        cpu = self._core.get_property("CPU", "FULL_DEVICE_NAME")
        self._machine = (self._openvino.__version__, cpu, *capabilities, *self._integers)

    def load(self, graph: Graph) -> Network:
        file = graph.cache_file(".onnx", self.name, *self._machine)
        if file.exists():
            return self._compile(graph, file.read_bytes())

        def build(precision: Precision) -> tuple[bytes, Network]:
            from ros_vloc.runtime.export import export_onnx

            onnx = export_onnx(graph, precision, fixed_shapes=False)
            return onnx, self._compile(graph, onnx)

        precisions: list[Precision] = [*self._integers, "fp32"] if graph.quantisable else ["fp32"]
        onnx, network = first_faithful(graph, self.name, precisions, build)
        with atomic_write(file) as scratch:
            scratch.write_bytes(onnx)
        return network

    def _compile(self, graph: Graph, onnx: bytes) -> Network:
        config = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "bf16"
            if self._has_bf16 and not graph.holds_pixels
            else "f32",
            "ENABLE_CPU_PINNING": False,  # the robot's other nodes share these cores
        }
        model = self._core.compile_model(self._core.read_model(onnx), "CPU", config)
        request = model.create_infer_request()

        def run(inputs: Arrays) -> Arrays:
            return list(request.infer(list(inputs), share_inputs=True).to_tuple())

        return run
