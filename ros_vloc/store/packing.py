"""Arrays in few bytes."""

from __future__ import annotations

import zlib

import numpy as np

from ros_vloc.compiled import compiled


def deflated(records: np.ndarray) -> bytes:
    """One zlib stream of all the records' first bytes, then their second, and so on.

    Each such plane gets its own Huffman code, since a number's high bytes vary little.
    """
    stream = zlib.compressobj(strategy=zlib.Z_RLE)
    planes = np.frombuffer(records.tobytes(), np.uint8).reshape(-1, records.itemsize).T
    parts = [stream.compress(plane.tobytes()) + stream.flush(zlib.Z_BLOCK) for plane in planes]
    return b"".join(parts) + stream.flush()


def inflated(blob: bytes, dtype: np.dtype, most: int) -> np.ndarray:
    """Raises ValueError unless it is one whole stream, of `most` records or fewer."""
    stream = zlib.decompressobj()
    planes = np.frombuffer(stream.decompress(blob, most * dtype.itemsize + 1), np.uint8)
    if not stream.eof or stream.unused_data:
        raise ValueError(f"a packed array is cut short, or has over {most} rows")
    return np.frombuffer(planes.reshape(dtype.itemsize, -1).T.tobytes(), dtype)


@compiled
def to_nibbles(vectors: np.ndarray, lows: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Each row's levels above its low: the first half in the high nibbles, the second in the low."""
    half = vectors.shape[1] // 2
    codes = np.empty((len(vectors), half), np.uint8)
    for row in range(len(vectors)):
        first, second, low, step = vectors[row, :half], vectors[row, half:], lows[row], steps[row]
        for i in range(half):
            high_level, low_level = (first[i] - low) / step, (second[i] - low) / step
            codes[row, i] = np.int32(np.rint(high_level)) << 4 | np.int32(np.rint(low_level))
    return codes


@compiled
def from_nibbles(codes: np.ndarray, zeros: np.ndarray) -> np.ndarray:
    """Each row's levels less its zero, at unit length."""
    half = codes.shape[1]
    vectors = np.empty((len(codes), 2 * half), np.float32)
    for row in range(len(codes)):
        first, second, zero = vectors[row, :half], vectors[row, half:], zeros[row]
        squares = np.float32(1e-18)
        for i in range(half):
            a, b = np.float32(codes[row, i] >> 4) - zero, np.float32(codes[row, i] & 15) - zero
            first[i], second[i] = a, b
            squares += a * a + b * b
        scale = np.float32(1) / np.sqrt(squares)
        for i in range(2 * half):
            vectors[row, i] *= scale
    return vectors
