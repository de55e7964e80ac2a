import pickle
import struct
import subprocess
import zlib
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np
import pytest

from ros_vloc.errors import VlocError
from ros_vloc.features.pattern import dead_leaves
from ros_vloc.sources.bag_files import Bag
from ros_vloc.sources.encoding import header, image_message, new
from ros_vloc.sources.images import decode_depth, decode_image
from support import require

COLOUR = cv2.GaussianBlur(np.dstack([dead_leaves(64, 48, seed) for seed in range(3)]), (0, 0), 3)
GREY = cv2.cvtColor(COLOUR, cv2.COLOR_BGR2GRAY)
DEPTH = np.random.default_rng(0).integers(300, 9000, (48, 64)).astype(np.uint16) * (GREY > 110)


def message(pixels, encoding):
    return image_message(header(1, "camera"), pixels, encoding)


def compressed(data, label):
    return new(
        "sensor_msgs/CompressedImage",
        header(1, "camera"),
        label,
        np.frombuffer(bytes(data), np.uint8),
    )


def mosaic(order):
    image = np.empty_like(GREY)
    for index, letter in enumerate(order):
        image[index // 2 :: 2, index % 2 :: 2] = COLOUR[
            index // 2 :: 2, index % 2 :: 2, "bgr".index(letter)
        ]
    return image


def every_encoding():
    alpha, chroma = np.dstack([COLOUR, GREY]), np.full_like(GREY, 90)
    eight = {
        "mono": GREY,
        "bgr": COLOUR,
        "rgb": COLOUR[..., ::-1],
        "bgra": alpha,
        "rgba": alpha[..., [2, 1, 0, 3]],
    }
    eight |= {f"bayer_{order}": mosaic(order) for order in ("rggb", "bggr", "gbrg", "grbg")}
    for name, pixels in eight.items():
        yield message(pixels, f"{name}8")
        yield message(pixels.astype("<u2") * 257, f"{name}16")
    yield from (message(GREY, "8UC1"), message(COLOUR, "8UC3"), message(alpha, "8UC4"))
    yield from (
        message(GREY.astype("<u2") * 257, "16UC1"),
        message((GREY / 255).astype("<f4"), "32FC1"),
    )
    yield from (message(np.dstack([chroma, GREY]), name) for name in ("yuv422", "uyvy"))
    yield from (message(np.dstack([GREY, chroma]), name) for name in ("yuv422_yuy2", "yuyv"))
    yield replace(message(np.vstack([GREY, chroma[:24]]), "nv21"), height=48)
    yield replace(message(np.vstack([GREY, chroma, chroma]), "nv24"), height=48)


def assert_grey(image, tolerance=1.0):
    assert image.dtype == np.uint8
    assert np.abs(image.astype(int) - GREY)[2:-2, 2:-2].mean() < tolerance


@pytest.mark.parametrize("image", [*every_encoding()], ids=lambda image: image.encoding)
def test_every_encoding_gives_the_same_grey_with_and_without_padding(image):
    assert_grey(decode_image(image))
    rows = np.pad(image.data.reshape(-1, image.step), ((0, 0), (0, 7)), constant_values=255)
    assert_grey(decode_image(replace(image, step=image.step + 7, data=rows.ravel())))


@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("order", "<>")
def test_sixteen_bit_images_use_the_range_they_have(bits, order):
    pixels = (GREY.astype(int) << bits - 8).astype(f"{order}u2")
    assert_grey(decode_image(replace(message(pixels, "mono16"), is_bigendian=int(order == ">"))))


@pytest.mark.parametrize(
    ("suffix", "label"),
    [
        (".jpg", "jpg"),
        (".jpg", "rgb8; jpeg compressed bgr8"),
        (".png", "bgr8; png compressed bgr8"),
        (".tiff", "tiff"),
    ],
)
def test_compressed_images(suffix, label):
    assert_grey(decode_image(compressed(cv2.imencode(suffix, COLOUR)[1], label)))


def test_a_compressed_mosaic_is_demosaiced():
    assert_grey(
        decode_image(
            compressed(cv2.imencode(".png", mosaic("rggb"))[1], "bayer_rggb8; png compressed ")
        )
    )


def test_cv_bridge_agrees():
    found = subprocess.run(["/usr/bin/python3", "-Ic", "import cv_bridge"], capture_output=True)
    require(found.returncode == 0, "the system's cv_bridge")
    images = [
        x for x in every_encoding() if x.encoding[-1] == "8" or x.encoding in ("mono16", "yuv422")
    ]
    fields = [
        {
            key: bytes(value) if key == "data" else value
            for key, value in vars(x).items()
            if key != "header"
        }
        for x in images
    ]
    oracle = (
        "import cv_bridge, pickle, sys, types\n"
        "for fields in pickle.load(sys.stdin.buffer):\n"
        "    image = cv_bridge.CvBridge().imgmsg_to_cv2(types.SimpleNamespace(**fields), 'mono8')\n"
        "    sys.stdout.buffer.write(image.tobytes())"
    )
    output = subprocess.run(
        ["/usr/bin/python3", "-Ic", oracle],
        input=pickle.dumps(fields),
        capture_output=True,
        check=True,
    ).stdout
    for image, expected in zip(
        images, np.frombuffer(output, np.uint8).reshape(-1, 48, 64), strict=True
    ):
        assert np.abs(decode_image(image).astype(int) - expected).max() <= 1, image.encoding


def rvl(depth):
    numbers, previous, values = [], 0, depth.ravel().tolist()
    while values:
        zeros = next((i for i, value in enumerate(values) if value), len(values))
        run = values[zeros:][: [*values[zeros:], 0].index(0)]
        numbers += [zeros, len(run)]
        for value in run:
            numbers.append(
                2 * (value - previous) if value >= previous else 2 * (previous - value) - 1
            )
            previous = value
        values = values[zeros + len(run) :]
    digits = [f"{number:o}"[::-1] for number in numbers]
    nibbles = "".join(
        f"{int(d) + 8 * (i < len(word) - 1):x}" for word in digits for i, d in enumerate(word)
    )
    words = [int(nibbles[i : i + 8].ljust(8, "0"), 16) for i in range(0, len(nibbles), 8)]
    return struct.pack(f"<{2 + len(words)}I", *depth.shape[::-1], *words)


def depth_messages():
    metres = np.where(DEPTH > 0, DEPTH / 1000, np.resize([np.nan, np.inf, -np.inf], DEPTH.shape))
    inverse = (
        np.where(DEPTH > 0, 10100 / np.maximum(DEPTH / 1000, 0.1) - 1009, 0)
        .round()
        .astype(np.uint16)
    )
    yield message(DEPTH, "16UC1")
    yield replace(message(metres.astype(">f4"), "32FC1"), is_bigendian=1)
    yield compressed(
        bytes(12) + cv2.imencode(".png", DEPTH)[1].tobytes(), "16UC1; compressedDepth png"
    )
    yield compressed(bytes(12) + rvl(DEPTH), "16UC1; compressedDepth rvl")
    yield compressed(
        struct.pack("<iff", 0, 10100, -1009) + cv2.imencode(".png", inverse)[1].tobytes(),
        "32FC1; compressedDepth",
    )


@pytest.mark.parametrize(
    "depth", [*depth_messages()], ids=lambda depth: getattr(depth, "format", None) or depth.encoding
)
def test_depth_comes_out_in_metres_with_zero_for_unknown(depth):
    np.testing.assert_allclose(decode_depth(depth), DEPTH / 1000, atol=0.005)


def test_a_real_robot_s_raw_and_compressed_frames_agree(data):
    def messages(name):
        bag = Bag(data / "formats" / "bags" / f"ctu-{name}.bag")
        return {
            topic.rpartition("/image")[0]: image
            for topic, image in bag.messages(bag.topics, pytest.fail)
        }

    raw, packed = messages("raw"), messages("compressed")
    depth = "/spot/depth/frontleft"
    for image in (packed[depth], messages("compressedDepth")[depth]):
        np.testing.assert_array_equal(decode_depth(image), decode_depth(raw[depth]))
    for camera in raw.keys() - {depth}:
        assert (
            np.abs(decode_image(raw[camera]).astype(int) - decode_image(packed[camera])).mean() < 7
        )


def test_absurd_images_are_refused_before_they_cost_memory():
    png = bytearray(cv2.imencode(".png", GREY)[1])
    png[16:24] = struct.pack(">II", 9000, 9000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    for image, cause in (
        (compressed(png, "png"), "9000x9000"),
        (replace(message(GREY, "mono8"), width=2**31), "each side"),
        (replace(message(GREY, "mono8"), step=10), "step of 10"),
        (message(GREY, "rgb565"), "unknown image encoding"),
        (compressed(b"", "jpeg"), "damaged"),
    ):
        with pytest.raises(VlocError, match=cause):
            decode_image(image)


def test_fuzzed_messages_decode_or_are_refused_plainly():
    rng, decoded = np.random.default_rng(0), 0
    seeds = [
        *every_encoding(),
        *depth_messages(),
        *(compressed(cv2.imencode(s, COLOUR)[1], "x") for s in (".jpg", ".png", ".tiff")),
    ]
    for _ in range(3000):
        image = seeds[rng.integers(len(seeds))]
        data = image.data[
            : rng.integers(len(image.data) + 1) if rng.random() < 0.3 else None
        ].copy()
        spots = rng.integers(min(len(data), rng.choice([40, 10**6])), size=3) if len(data) else []
        data[spots] = rng.integers(256, size=len(spots))
        changes = {
            name: int(rng.integers(130))
            for name in ("width", "height", "step")
            if hasattr(image, name) and rng.random() < 0.2
        }
        for decode in (decode_image, decode_depth):
            with suppress(VlocError):
                result = decode(replace(image, data=data, **changes))
                assert result.ndim == 2 and np.isfinite(result).all()
                decoded += 1
    assert 1000 < decoded < 5000
