"""The CPU path: OpenVINO, in integers or 16-bit floats where the CPU has them."""

from __future__ import annotations

import io
import os
import platform
import sys
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from ros_vloc.cache import cached, if_cached
from ros_vloc.errors import VlocError
from ros_vloc.runtime.graph import Arrays, Graph, Network, Precision
from ros_vloc.runtime.parity import EngineError, first_faithful

#: What can be asked for by name, to have one CPU compute as another does.
PINNABLE: tuple[Precision, ...] = ("fp32", "int8", "int7")
_INTEGER_DOT_PRODUCTS = {"avx512_vnni", "avx_vnni", "amx_int8"}
_FLOAT_TYPES = {"fp16": "f16", "bf16": "bf16", "int8+bf16": "bf16"}
_INTEGERS: dict[Precision, Precision] = {"int8": "int8", "int7": "int7", "int8+bf16": "int8"}


def fast_precisions(
    machine: str, flags: Collection[str], capabilities: Collection[str]
) -> tuple[list[Precision], list[Precision]]:
    """The integer and the 16-bit precisions that a CPU computes in, the best first."""
    if machine != "x86_64":
        # OpenVINO lists INT8 on ARM too, but only simulates it there, more slowly than fp32.
        return [], ["fp16"] if "FP16" in capabilities else []
    # Without VNNI, pairs of products are summed in 16 bits and full weights overflow them.
    integers: list[Precision] = ["int7"]
    if _INTEGER_DOT_PRODUCTS.intersection(flags):
        integers.insert(0, "int8")
    return integers, ["bf16"] if "BF16" in capabilities else []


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
    place: Any = None

    def __init__(self, precision: str = "") -> None:
        """`precision`, or else VLOC_CPU_PRECISION, pins that of the quantisable networks and leaves all else fp32."""
        precision = precision or os.environ.get("VLOC_CPU_PRECISION", "")
        if precision and precision not in PINNABLE:
            raise VlocError(
                f"VLOC_CPU_PRECISION must be one of {', '.join(PINNABLE)}, not {precision!r}"
            )
        self._openvino = _import_without_telemetry()
        self._core = self._openvino.Core()
        capabilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        flags = Path("/proc/cpuinfo").read_text().split()
        self._native, halves = fast_precisions(platform.machine(), flags, capabilities)
        self._pinned = [name for name in PINNABLE if name == precision]
        self._halves = [] if precision else halves
        cpu = self._core.get_property("CPU", "FULL_DEVICE_NAME")
        self._machine = (self._openvino.__version__, cpu, *capabilities, *self._native)

    def load(self, graph: Graph) -> Network:
        precisions, build = self._precisions(graph), partial(self._build, graph)
        return cached(
            self._cache_name(graph),
            lambda: first_faithful(graph, self.name, precisions, build, self._start),
            self._start,
        )

    def load_if_built(self, graph: Graph) -> Network | None:
        return if_cached(self._cache_name(graph), self._start)

    def _precisions(self, graph: Graph) -> list[Precision]:
        floats: list[Precision] = ["fp32"] if graph.holds_pixels else [*self._halves, "fp32"]
        both: list[Precision] = ["int8+bf16"] * ("bf16" in floats and "int8" in self._native)
        return (self._pinned or [*both, *self._native, *floats]) if graph.quantisable else floats

    def _cache_name(self, graph: Graph) -> str:
        return graph.cache_name(".blob", self.name, *self._machine, "in", *self._precisions(graph))

    def _build(self, graph: Graph, precision: Precision) -> bytes:
        """The precision's name on a line, and then the compiled model."""
        from ros_vloc.runtime.export import export_onnx

        integers = _INTEGERS.get(precision)
        onnx, config = export_onnx(graph, integers or "fp32"), _config(precision)
        if integers and integers not in self._native:
            # The same roundings, summed in floats: what a CPU with those integers would give.
            config["LP_TRANSFORMS_MODE"] = False
        try:
            model = self._core.compile_model(self._core.read_model(onnx), "CPU", config)
            model.export_model(blob := io.BytesIO())
        except RuntimeError as error:
            raise EngineError(f"OpenVINO cannot compile it: {error}") from error
        return f"{precision}\n".encode() + blob.getvalue()

    def _start(self, engine: bytes) -> Network:
        precision, _, blob = engine.partition(b"\n")
        try:
            model = self._core.import_model(io.BytesIO(blob), "CPU", _config(precision.decode()))
            request = model.create_infer_request()
        except RuntimeError as error:
            raise EngineError(f"OpenVINO cannot load it: {error}") from error

        def run(inputs: Arrays) -> Arrays:
            try:
                return list(request.infer(list(inputs), share_inputs=True).to_tuple())
            except RuntimeError as error:
                raise EngineError(f"OpenVINO cannot run it: {error}") from error

        return run


def _config(precision: str) -> dict[str, Any]:
    return {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": _FLOAT_TYPES.get(precision, "f32"),
        "ENABLE_CPU_PINNING": False,  # the robot's other nodes share these cores
    }
