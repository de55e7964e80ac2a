"""Wilson's run-length, variable-length depth codec, as compressedDepth uses it."""

from __future__ import annotations

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.camera import check_size


def decode_rvl(data: np.ndarray) -> np.ndarray:
    """Width, height, then runs: a count of zeros, a count of values, and the values' differences."""
    if len(data) < 12:
        raise VlocError("the RVL depth image is cut short")
    words = np.frombuffer(data[: len(data) // 4 * 4].tobytes(), "<u4")
    width, height = int(words[0]), int(words[1])
    check_size(width, height)
    numbers = _numbers(words[2 : 2 + width * height + 8])
    is_value, filled = np.zeros(len(numbers), bool), np.zeros(width * height, bool)
    cursor = pixel = 0
    while pixel < len(filled) and cursor + 2 <= len(numbers):
        zeros, values = int(numbers[cursor]), int(numbers[cursor + 1])
        if zeros + values == 0:
            break
        is_value[cursor + 2 : cursor + 2 + values] = True
        filled[pixel + zeros : pixel + zeros + values] = True
        cursor, pixel = cursor + 2 + values, pixel + zeros + values
    if pixel != len(filled) or cursor > len(numbers):
        raise VlocError("the RVL depth image is damaged")
    zigzag = numbers[is_value]
    depth = np.zeros(len(filled), np.uint16)
    depth[filled] = np.cumsum((zigzag >> 1) ^ -(zigzag & 1)).astype(np.uint16)
    return depth.reshape(height, width)


def _numbers(words: np.ndarray) -> np.ndarray:
    """Each nibble holds three bits of a number, lowest first; its top bit says that more follow."""
    nibbles = ((words[:, None] >> np.arange(28, -4, -4, dtype=np.uint32)) & 15).ravel()
    ends = np.flatnonzero(nibbles < 8)
    if not len(ends):
        return np.empty(0, np.int64)
    starts = np.concatenate([[0], ends[:-1] + 1])
    places = np.arange(ends[-1] + 1) - np.repeat(starts, ends - starts + 1)
    digits = (nibbles[: len(places)] & 7).astype(np.int64)
    return np.asarray(np.add.reduceat(digits << (3 * np.minimum(places, 11)), starts))
