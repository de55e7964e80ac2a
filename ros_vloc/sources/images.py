"""Image and CompressedImage messages, from rclpy or from a bag, as grey pictures or depths."""

from __future__ import annotations

import io
import re
import struct
import warnings
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import numpy as np
from PIL import Image as Header

from ros_vloc.errors import VlocError
from ros_vloc.geometry.camera import MAX_SIDE, check_size
from ros_vloc.sources.rvl import decode_rvl

_COLOURS = {
    "mono": (1, None),
    "rgb": (3, cv2.COLOR_RGB2GRAY),
    "bgr": (3, cv2.COLOR_BGR2GRAY),
    "rgba": (4, cv2.COLOR_RGBA2GRAY),
    "bgra": (4, cv2.COLOR_BGRA2GRAY),
    # OpenCV names a mosaic by its second row, ROS by its first.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2GRAY),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2GRAY),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2GRAY),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2GRAY),
}
#: Bytes a pixel in the plane that holds the luma, and which of them it is.
_LUMA = {
    **dict.fromkeys(("yuv422", "uyvy"), (2, 1)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (2, 0)),
    **dict.fromkeys(("nv12", "nv21", "nv24"), (1, 0)),
}
_UNNAMED_CHANNELS = {1: None, 3: cv2.COLOR_BGR2GRAY, 4: cv2.COLOR_BGRA2GRAY}
_DEPTH_HEADER = struct.Struct("<iff")
#: More than the largest picture takes with no compression, at four channels of 16 bits.
MAX_PICTURE_BYTES = 9 * MAX_SIDE**2
_DAMAGED = "the compressed image is damaged, or is not JPEG, PNG or TIFF"


def is_depth(message: Any) -> bool:
    """Whether the message's encoding is one of the two that carry depth."""
    name = message.format if hasattr(message, "format") else message.encoding
    return str(name).lower().startswith(("16uc1", "32fc1")) or "compresseddepth" in name.lower()


def decode_image(message: Any) -> np.ndarray:
    """An 8-bit grey picture."""
    if hasattr(message, "format"):
        grey = decode_picture(_bytes(message), cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH)
        # image_transport compresses a mosaic as if it were a grey picture.
        mosaic = _COLOURS.get(re.split(r"[\d;]", message.format.lower())[0], (0, None))
        return to_eight_bits(_to_grey(grey, mosaic[1] if mosaic[0] == 1 else None))
    encoding = message.encoding.lower()
    if encoding in _LUMA:
        width, luma = _LUMA[encoding]
        return np.ascontiguousarray(_pixels(message, "u1", width)[:, :, luma])
    if (named := re.fullmatch(r"([a-z_]+)(8|16)", encoding)) and named[1] in _COLOURS:
        channels, conversion = _COLOURS[named[1]]
        kind = f"u{int(named[2]) // 8}"
    elif unnamed := re.fullmatch(r"(8u|8s|16u|16s|32s|32f|64f)c([134]?)", encoding):
        channels = int(unnamed[2] or 1)
        conversion = _UNNAMED_CHANNELS[channels]
        kind = f"{unnamed[1][-1].replace('s', 'i')}{int(unnamed[1][:-1]) // 8}"
    else:
        raise VlocError(f"unknown image encoding {message.encoding[:40]!r}")
    pixels = _pixels(message, kind, channels)
    if kind[0] != "u":
        pixels = to_eight_bits(pixels)
    return to_eight_bits(_to_grey(pixels if channels > 1 else pixels[:, :, 0], conversion))


def decode_depth(message: Any) -> np.ndarray:
    """float32 metres along the optical axis, with 0 for unknown."""
    if hasattr(message, "format"):
        values = _decompress_depth(message)
    elif message.encoding.lower() in ("16uc1", "mono16", "32fc1"):
        values = _pixels(message, "f4" if message.encoding.lower() == "32fc1" else "u2", 1)[:, :, 0]
    else:
        raise VlocError(f"depth must be 16UC1 or 32FC1, not {message.encoding[:40]!r}")
    if values.dtype == np.uint16:
        return values * np.float32(1e-3)
    return np.where(np.isfinite(values) & (values > 0), values, 0).astype(np.float32)


def decode_picture(data: np.ndarray, flags: int) -> np.ndarray:
    """A JPEG, PNG or the like."""
    _check_header(io.BytesIO(data))  # type: ignore[arg-type]
    return _decode(data, flags)


def read_picture(file: Path, flags: int) -> np.ndarray:
    try:
        if file.stat().st_size > MAX_PICTURE_BYTES:
            raise VlocError(f"it is over the limit of {MAX_PICTURE_BYTES >> 20} MB for a picture")
        if not file.is_file():
            raise VlocError("it is not a file")
        with file.open("rb") as opened:
            _check_header(opened)
        return _decode(np.fromfile(file, np.uint8), flags)
    except (OSError, ValueError, VlocError) as error:
        raise VlocError(f"{file}: {getattr(error, 'strerror', None) or error}") from error


def _check_header(picture: BinaryIO) -> None:
    """Read first, so that an absurd size costs nothing."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            formats = ("JPEG", "PNG", "TIFF", "BMP", "PPM", "WEBP")
            check_size(*Header.open(picture, formats=formats).size)
    except Header.DecompressionBombError as error:
        raise VlocError("the compressed image is far too large") from error
    except (OSError, ValueError) as error:
        raise VlocError(_DAMAGED) from error


def _decode(data: np.ndarray, flags: int) -> np.ndarray:
    with suppress(cv2.error):
        if (picture := cv2.imdecode(data, flags | cv2.IMREAD_IGNORE_ORIENTATION)) is not None:
            return np.asarray(picture)
    raise VlocError(_DAMAGED)


def read_grey(file: Path) -> np.ndarray:
    return to_eight_bits(read_picture(file, cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH))


def check_mask(file: str) -> None:
    """Raise now, and not at every frame, if a mask is named and cannot be read."""
    if file:
        read_grey(Path(file).expanduser())


@lru_cache(maxsize=16)
def read_mask(file: str, size: tuple[int, int]) -> np.ndarray | None:
    """A mask picture at an image's size, or None if no file is named."""
    if not file:
        return None
    mask = read_grey(Path(file).expanduser())
    if abs(mask.shape[1] * size[1] / (mask.shape[0] * size[0]) - 1) > 0.02:
        raise VlocError(f"the mask {file} is not the shape of the {size[0]}x{size[1]} images")
    kept = (mask > mask.max() // 2).astype(np.uint8)
    return cv2.resize(kept, size, interpolation=cv2.INTER_NEAREST)


def to_eight_bits(pixels: np.ndarray) -> np.ndarray:
    """Scale by the range in use: many cameras put 10 or 12 bits in a 16-bit image."""
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    if pixels.dtype != np.uint16:
        pixels = np.clip(np.nan_to_num(pixels, posinf=0), 0, None)
    peak = float(pixels.max())
    if pixels.dtype.kind == "f" and peak <= 1:
        full = 1.0
    else:
        full = next((2**bits - 1 for bits in (8, 10, 12, 14, 16) if peak < 2**bits), peak)
    return np.asarray(pixels * (255 / full) + 0.5, np.uint8)


def _bytes(message: Any) -> np.ndarray:
    return np.frombuffer(message.data, np.uint8)


def _to_grey(pixels: np.ndarray, conversion: int | None) -> np.ndarray:
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def _pixels(message: Any, kind: str, channels: int) -> np.ndarray:
    """(height, width, channels) in native byte order, without the rows' padding."""
    width, height, data = message.width, message.height, _bytes(message)
    check_size(width, height)
    dtype = np.dtype(kind).newbyteorder(">" if message.is_bigendian else "<")
    row = width * channels * dtype.itemsize
    if message.step < row or len(data) < message.step * height:
        raise VlocError(
            f"a {width}x{height} {message.encoding} image cannot have a step of {message.step} "
            f"and {len(data)} bytes of data"
        )
    rows = np.ascontiguousarray(data[: message.step * height].reshape(height, -1)[:, :row])
    return rows.view(dtype).astype(kind, copy=False).reshape(height, width, channels)


def _decompress_depth(message: Any) -> np.ndarray:
    data, label = _bytes(message), message.format.lower()
    scale = offset = 0.0
    if "compresseddepth" in label:
        if len(data) <= _DEPTH_HEADER.size:
            raise VlocError("the compressedDepth image is empty")
        _, scale, offset = _DEPTH_HEADER.unpack(data[: _DEPTH_HEADER.size].tobytes())
        data = data[_DEPTH_HEADER.size :]
    values = decode_rvl(data) if "rvl" in label else decode_picture(data, cv2.IMREAD_ANYDEPTH)
    if values.dtype not in (np.uint16, np.float32):
        raise VlocError(f"depth sent as {message.format[:60]!r} has lost its 16 bits")
    if label.startswith("32fc1") and values.dtype == np.uint16:
        with np.errstate(all="ignore"):
            return np.where(values > 0, scale / (values - offset), 0).astype(np.float32)
    return values
