"""A frame's way through a GPU, on CPU tensors."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ros_vloc import Localizer, Map, Reason
from ros_vloc.features.device_memory import memory_at
from ros_vloc.features.device_picture import picture_at
from ros_vloc.features.memory import HOST
from ros_vloc.features.method import load_method
from ros_vloc.features.nearest import distinct
from ros_vloc.features.pattern import dead_leaves
from ros_vloc.features.steering import Steering
from ros_vloc.features.types import unit
from ros_vloc.features.views import brighten, change_of, resize, warped
from ros_vloc.runtime.cuda_runtime import CudaRuntime
from ros_vloc.runtime.tensorrt_runtime import TensorRtRuntime
from support import assert_close
from support.fake_tensorrt import FakeDevice, fake_tensorrt
from tools import trials
from tools.cases import map_frames, method_of
from tools.stand_in_gpu import StandInGpu
from tools.traffic import Traffic

CPU = torch.device("cpu")


@pytest.mark.parametrize("seed", range(5))
def test_a_device_compares_descriptors_as_the_host_does(seed):
    rng, device = np.random.default_rng(seed), memory_at(CPU)
    known = unit(rng.normal(size=(90, 16)).astype(np.float32))
    offered = unit(known[: rng.integers(1, 60)] + rng.normal(0, 0.1, 16).astype(np.float32))
    ids = [rng.permutation(90)[:count] for count in (40, 0, 70, 1)]
    blocks = [known[rows] for rows in ids]
    there = [*map(device.put, blocks)], device.put(offered)
    for ours, theirs in zip(
        HOST.partners(blocks, offered, 0.5), device.partners(*there, 0.5), strict=True
    ):
        for one, other in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(one, other, atol=3e-4)
    pairs = [
        np.c_[np.arange(len(rows)), rng.integers(len(offered), size=len(rows))] for rows in ids
    ]
    np.testing.assert_allclose(
        *map(
            np.concatenate, (HOST.likeness(blocks, offered, pairs), device.likeness(*there, pairs))
        ),
        atol=1e-5,
    )


@pytest.mark.parametrize("seed", range(5))
def test_distinct_keys_are_numbered_in_order_of_appearance(seed):
    rng = np.random.default_rng(seed)
    keys = rng.choice(rng.integers(-(2**62), 2**62, 200) >> rng.integers(60), 500)
    places, is_first = distinct(keys)
    assert keys[is_first].tolist() == [*dict.fromkeys(keys.tolist())]
    assert np.array_equal(keys[is_first][places], keys)


@pytest.mark.parametrize("size", [(320, 240), (224, 160), (120, 88), (400, 304)])
@pytest.mark.parametrize("change", [None, change_of(45, True)], ids=["plain", "turned"])
def test_a_device_makes_the_same_picture_as_the_host(size, change):
    image = dead_leaves(320, 240, 1, shapes_per_megapixel=2000) // 3
    expected = brighten(resize(image, size))
    expected = expected if change is None else warped(expected, change)
    assert np.abs(picture_at(CPU, image, size, change).numpy() - expected).mean() < 2


@pytest.mark.parametrize("read", [np.asarray, float, lambda x: x * np.ones(1)])
def test_the_watch_on_traffic_refuses_a_hidden_download(read):
    tensor = torch.ones(1)
    with Traffic(), pytest.raises(RuntimeError):
        read(tensor)


@pytest.mark.parametrize(("runtime", "batch"), [("cuda", 2), ("tensorrt", 1)])
def test_a_frame_stays_on_the_gpu(runtime, batch, small_lap, queries, made_once, monkeypatch):
    # The stand-ins take long over a matcher of the GPU's own size.
    monkeypatch.setattr("ros_vloc.features.matcher.GPU_BATCH", batch)
    monkeypatch.setattr("ros_vloc.relocalization.search.GPU_BATCH", batch)
    monkeypatch.setattr("ros_vloc.features.matcher.MATCHER_KEYPOINTS", 64)
    path = made_once("small-superpoint.db", lambda to: map_frames(small_lap, to, "superpoint"))
    Steering(method_of("superpoint"))  # or a stand-in would have to learn it
    fake, stand_in = FakeDevice(), StandInGpu()
    chosen = CudaRuntime(stand_in)
    if runtime == "tensorrt":
        chosen = TensorRtRuntime(fake_tensorrt("10.3.0", fake), fake)
    localizer = Localizer(Map(path), load_method("superpoint", chosen))
    localizer.prepare(small_lap[0].camera)
    (easy,) = trials.applied(trials.rescaled(400 / 640), queries[1:2])
    strange = replace(easy, image=dead_leaves(400, 300, 77))

    def watched(frame):
        localizer.cold(frame)  # brings the keyframes to the device
        stand_in.counts.clear()
        localizer.stopwatch.take()
        with Traffic() as traffic:
            return localizer.cold(frame), traffic.counts

    fix, counts = watched(easy)
    assert_close(fix.map_from_camera, easy.map_from_camera, 0.03, 0.5)
    # Only the image and lists of rows go up, and less comes down than the descriptors would be.
    assert counts["downloads"] <= 8 and counts["uploads"] <= 8 and not stand_in.counts
    assert counts["bytes up"] < 1.3 * easy.image.size and counts["bytes down"] < 150_000

    refusal, counts = watched(strange)
    assert refusal.reason is Reason.UNKNOWN_PLACE and not stand_in.counts
    assert "learned matching" in localizer.stopwatch.take() and counts["downloads"] <= 25
    assert counts["bytes up"] < 1.3 * easy.image.size
