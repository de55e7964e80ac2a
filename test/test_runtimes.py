import functools
import http.server
import importlib
import io
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

from ros_vloc import Localizer, Map, VlocError
from ros_vloc.features import method as methods
from ros_vloc.features.matcher import CPU_SLOTS
from ros_vloc.features.method import KINDS, load_method
from ros_vloc.features.pattern import dead_leaves
from ros_vloc.features.quick import Quick
from ros_vloc.runtime import choice
from ros_vloc.runtime.choice import choose_runtime
from ros_vloc.runtime.cuda_runtime import CudaRuntime
from ros_vloc.runtime.export import export_onnx
from ros_vloc.runtime.openvino_runtime import PINNABLE, fast_precisions
from ros_vloc.runtime.parity import agreement_with_torch
from ros_vloc.runtime.tensorrt_runtime import TensorRtRuntime, build_engine
from ros_vloc.runtime.torch_runtime import TorchRuntime
from support import require
from support.fake_tensorrt import FakeDevice, cpu_session, fake_tensorrt
from tools.cases import CASES, HLOC, Score, frames_of
from tools.stand_in_gpu import StandInGpu
from tools.test_assets import WEIGHTS

NETWORKS = ("superpoint", "superglue", "aliked", "lightglue", "field")
PICTURE = dead_leaves(160, 128, seed=5)


def graph_of(network):
    if network == "field":
        return load_method("superpoint", TorchRuntime()).field.graph(160, 128)
    method = load_method(NETWORKS[NETWORKS.index(network) // 2 * 2], TorchRuntime())
    return method.match.graph(128, 2) if "glue" in network else method.extract.graph(320, 256)


@functools.cache
def half_graph(network):
    return export_onnx(graph_of(network), "fp16")


@pytest.mark.parametrize("network", NETWORKS)
def test_the_fp16_graph_s_arithmetic_agrees_with_torch(network):
    graph, session = graph_of(network), cpu_session(half_graph(network))
    assert (
        agreement_with_torch(
            graph, lambda inputs: session.run(None, dict(zip(graph.inputs, inputs, strict=True)))
        )
        > 0.95
    )


@pytest.mark.parametrize("network", NETWORKS)
def test_a_real_engine_builds(network):
    require(importlib.util.find_spec("tensorrt_rtx_bindings"), "TensorRT for RTX")
    importlib.import_module("tensorrt_rtx_libs")
    trt = importlib.import_module("tensorrt_rtx_bindings")

    def for_an_absent_gpu(config):
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.SM86, 0)

    assert (
        len(
            build_engine(
                trt, trt.Logger(trt.Logger.ERROR), half_graph(network), True, for_an_absent_gpu
            )
        )
        > 10**6
    )


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VLOC_CACHE", str(tmp_path))
    return tmp_path


def extract_under(trt, device):
    return load_method("superpoint", TensorRtRuntime(trt, device)).extract(PICTURE)


def assert_as_torch(features):
    expected = load_method("superpoint", TorchRuntime()).extract(PICTURE)[:20]
    assert (
        np.linalg.norm(expected.pixels[:, None] - features.pixels, axis=2).min(axis=1).max() < 0.1
    )


@pytest.mark.parametrize("version", ["8.6.2", "10.3.0", "11.1.0"])
def test_each_tensorrt_builds_once_and_runs(version, empty_cache):
    trt = fake_tensorrt(version, device := FakeDevice())
    for _ in range(2):
        assert_as_torch(extract_under(trt, device))
    assert trt.builds == ["fp16"]


def test_engines_are_kept_apart_by_gpu_and_version_and_a_broken_one_is_rebuilt(empty_cache):
    for version, name in (("10.3.0", "Orin"), ("10.3.0", "H100"), ("11.1.0", "H100")):
        extract_under(trt := fake_tensorrt(version, device := FakeDevice(name)), device)
    engines = [*empty_cache.rglob("*.engine")]
    assert len(engines) == 3
    for engine in engines:
        engine.write_bytes(b"broken")
    assert_as_torch(extract_under(trt, device))
    assert trt.builds == ["fp16", "fp16"]


def test_a_wrong_fp16_engine_is_loudly_replaced_by_fp32(empty_cache, caplog):
    assert_as_torch(
        extract_under(
            trt := fake_tensorrt("10.3.0", device := FakeDevice(), corrupt=["fp16"]), device
        )
    )
    assert trt.builds == ["fp16", "fp32"] and "ENGINE MISMATCH" in caplog.text


@pytest.mark.parametrize("fault", ["wrong", "fails"])
def test_with_no_right_engine_nothing_is_used_or_kept(empty_cache, fault):
    trt = fake_tensorrt(
        "10.3.0", device := FakeDevice(), corrupt=["fp16", "fp32"] * (fault == "wrong")
    )
    trt.fails_to_run = fault == "fails"
    with pytest.raises(VlocError, match="no right engine"):
        extract_under(trt, device)
    assert not [*empty_cache.rglob("*.engine")]


@pytest.mark.parametrize("network", NETWORKS)
def test_cuda_replays_each_network_in_fp16_with_one_synchronisation(network, empty_cache):
    graph, device = graph_of(network), StandInGpu()
    run = CudaRuntime(device).load(graph)
    (engine,) = empty_cache.rglob("*.json")
    device.counts.clear()
    inputs = graph.sample(5)
    assert graph.agreement(TorchRuntime().load(graph)(inputs), run(inputs)) > 0.9
    assert b"fp16" in engine.read_bytes()
    assert device.counts == {
        "uploads": len(graph.inputs),
        "downloads": len(graph.outputs),
        "synchronisations": 1,
    }


class Overflowing(torch.nn.Module):
    def __init__(self, half):
        super().__init__()
        self.dtype = torch.float16 if half else torch.float32

    def forward(self, x):
        return ((x.to(self.dtype) * 1e6).float(),)


def test_cuda_loudly_gives_up_fp16_that_overflows(empty_cache, caplog):
    graph = replace(graph_of("field"), build=Overflowing, agreement=lambda a, b: np.allclose(a, b))
    (picture,) = graph.sample(3)
    assert np.allclose(CudaRuntime(StandInGpu()).load(graph)([picture]), picture * 1e6)
    assert "ENGINE MISMATCH" in caplog.text


@pytest.mark.parametrize("work", [lambda x: x.sum().item(), lambda x: x + torch.tensor([1.0])])
def test_the_stand_in_refuses_what_a_cuda_graph_would(work):
    device = StandInGpu()
    with pytest.raises(RuntimeError, match="capturing"):
        device.record(functools.partial(work, device.buffer([2]).tensor))


def test_auto_says_which_and_why_and_a_named_runtime_is_never_swapped(caplog, monkeypatch):
    monkeypatch.setattr("ctypes.CDLL", lambda name: open(f"/absent/{name}"))  # noqa: SIM115, PTH123
    with caplog.at_level("INFO", "ros_vloc"):
        assert choose_runtime().name == "openvino"
    assert "openvino (the fastest here; tensorrt: no NVIDIA driver" in caplog.text
    with pytest.raises(VlocError, match="cuda: no NVIDIA driver"):
        choose_runtime("cuda")


def test_a_tensorrt_that_cannot_start_cuda_is_passed_over(monkeypatch, caplog):
    def no_cuda(_logger):
        raise TypeError("pybind11::init(): factory function returned nullptr")

    trt = fake_tensorrt("10.3.0", device := FakeDevice())
    trt.Builder = no_cuda
    monkeypatch.setitem(choice._FASTEST_FIRST, "tensorrt", lambda: TensorRtRuntime(trt, device))
    with caplog.at_level("INFO", "ros_vloc"):
        assert choose_runtime().name != "tensorrt"
    assert "TensorRT 10.3.0 cannot start CUDA" in caplog.text


@pytest.mark.parametrize(
    ("machine", "flags", "capabilities", "expected"),
    [
        ("x86_64", ["avx2"], ["INT8"], (["int7"], [])),
        ("x86_64", ["avx512_vnni"], ["INT8", "BF16", "FP16"], (["int8", "int7"], ["bf16"])),
        ("aarch64", ["asimddp"], ["INT8", "FP16"], ([], ["fp16"])),
        ("aarch64", [], ["INT8"], ([], [])),
    ],
)
def test_a_cpu_gets_only_precisions_that_it_computes_in(machine, flags, capabilities, expected):
    assert fast_precisions(machine, flags, capabilities) == expected


def test_only_the_matchers_integers_go_with_bf16(monkeypatch):
    monkeypatch.delenv("VLOC_CPU_PRECISION", raising=False)
    fast = ["int8", "int7"], ["bf16"]
    monkeypatch.setattr(f"{fast_precisions.__module__}.fast_precisions", lambda *_: fast)
    method = load_method("superpoint", runtime := choose_runtime("cpu"))
    assert runtime._precisions(method.match.graph())[:2] == ["int8+bf16", "int8"]
    assert runtime._precisions(method.extract.graph(64, 64)) == ["int8", "int7", "fp32"]


def test_any_cpu_can_be_held_to_each_precision(monkeypatch):
    graph, errors = graph_of("field"), {}
    (expected,) = TorchRuntime().load(graph)(graph.sample(7))
    for precision in PINNABLE:
        monkeypatch.setenv("VLOC_CPU_PRECISION", precision)
        (cells,) = choose_runtime("cpu").load(graph)(graph.sample(7))
        errors[precision] = np.abs(cells - expected).mean()
    assert 100 * errors["fp32"] < errors["int8"] < errors["int7"] < 0.02
    monkeypatch.setenv("VLOC_CPU_PRECISION", "int4")
    with pytest.raises(VlocError, match="one of fp32, int8, int7"):
        choose_runtime("cpu")


@pytest.mark.parametrize("features", ["superpoint", "aliked"])
def test_each_of_a_cpu_s_matchers_is_right_as_loaded_from_the_cache(features):
    matcher = load_method(features, runtime := choose_runtime("cpu")).match
    for graph in map(matcher.graph, CPU_SLOTS):
        runtime.load(graph)
        inputs = graph.sample(11)
        found = runtime.load_if_built(graph)(inputs)
        assert graph.agreement(TorchRuntime().load(graph)(inputs), found) > 0.85


def test_a_failed_compile_falls_back_to_fp32(empty_cache, monkeypatch, caplog):
    def export(graph, precision):
        return export_onnx(graph, precision) if precision == "fp32" else b"no model"

    monkeypatch.delenv("VLOC_CPU_PRECISION", raising=False)
    monkeypatch.setattr("ros_vloc.runtime.export.export_onnx", export)
    monkeypatch.setattr(f"{fast_precisions.__module__}.fast_precisions", lambda *_: (["int7"], []))
    assert_as_torch(load_method("superpoint", "cpu").extract(PICTURE))
    assert "ENGINE FAILURE" in caplog.text and "7-bit weights" in caplog.text


def test_after_prepare_a_fix_needs_neither_torch_nor_ros_and_tells_no_one(
    room_map, small_bag, vloc, monkeypatch
):
    quick_sizes = []
    monkeypatch.setattr(Quick, "prepare", lambda _, size: quick_sizes.append(size))
    report = vloc("prepare", room_map, "--size", "400X300", "--runtime", "cpu")
    assert "ready under" in report and "with no quick" in report and (400, 304) in quick_sizes
    program = (
        "import sys, ros_vloc\n"
        "results = [r for _, r in ros_vloc.localize(*sys.argv[1:], runtime='cpu')]\n"
        "assert all(isinstance(r, ros_vloc.Fix) for r in results)\n"
        "assert not {'torch', 'rclpy', 'openvino_telemetry'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program, room_map, small_bag]).returncode == 0


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "is missing"), (b"a pickle", "is not the makers' file")]
)
def test_missing_or_other_weights_are_an_error_that_says_what_to_do(
    small_bag, tmp_path, monkeypatch, vloc, content, cause
):
    monkeypatch.setenv("VLOC_WEIGHTS", str(tmp_path))
    if content:
        (tmp_path / "superpoint_v1.pth").write_bytes(content)
    message = vloc("build", small_bag, tmp_path / "map.db", status=1)
    assert cause in message and "vloc weights fetch" in message and not [*tmp_path.glob("map*")]


def test_fetch_shows_the_licence_asks_downloads_and_checks(tmp_path, monkeypatch, vloc):
    served, kept = tmp_path / "served", tmp_path / "kept"
    served.mkdir()
    server = http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    kind = KINDS["superpoint"]
    local = [
        replace(
            n, checkpoint=replace(n.checkpoint, folder_url=f"http://127.0.0.1:{server.server_port}")
        )
        for n in kind.networks
    ]
    monkeypatch.setitem(methods.KINDS, "superpoint", replace(kind, networks=local))
    monkeypatch.setenv("VLOC_WEIGHTS", str(kept))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("sys.stdin", io.StringIO("\nYes\n"))
    assert "NON-COMMERCIAL" in vloc("weights", "fetch", status=1)
    assert "could not download" in vloc("weights", "fetch", status=1)
    (served / "superpoint_v1.pth").write_bytes(b"tampered")
    assert "expected SHA-256" in vloc("weights", "fetch", "--yes", status=1)
    assert not [*kept.iterdir()]
    for network in local:
        (served / network.checkpoint.name).write_bytes(
            (WEIGHTS / network.checkpoint.name).read_bytes()
        )
    vloc("weights", "fetch", "--yes")
    server.shutdown()
    assert all(network.checkpoint.is_whole() for network in local)


@pytest.mark.gpu
@pytest.mark.parametrize("runtime", ["tensorrt", "cuda"])
@pytest.mark.parametrize("network", NETWORKS)
def test_the_gpu_agrees_with_torch_on_the_cpu(runtime, network):
    graph = graph_of(network)
    assert agreement_with_torch(graph, choose_runtime(runtime).load(graph)) > 0.95


@pytest.mark.gpu
@pytest.mark.parametrize("runtime", ["tensorrt", "cuda"])
@pytest.mark.parametrize("case", CASES[:3])
def test_the_gpu_is_as_accurate_as_hloc(runtime, case, case_map):
    score = Score.of(frames_of(case), Localizer(Map(case_map(case)), runtime).cold)
    assert score.wrong == 0 and score.within(0.05) >= 0.9 * HLOC[case][0]
