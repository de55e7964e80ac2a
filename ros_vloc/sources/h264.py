"""Notices a lost H.264 packet. The decoder hides the loss, and gives smeared pictures as good ones."""

from __future__ import annotations

import re
from contextlib import suppress

_START = re.compile(b"\0\0\1")
_SLICE, _KEY_SLICE, _SEQUENCE = 1, 5, 7
_PROFILES_WITHOUT_CHROMA_FORMAT = (66, 77, 88)


class _Bits:
    """Raises ValueError past the end."""

    def __init__(self, data: bytes) -> None:
        self._rest = "".join(f"{byte:08b}" for byte in data.replace(b"\0\0\3", b"\0\0"))

    def take(self, count: int) -> int:
        taken, self._rest = self._rest[:count], self._rest[count:]
        return int(taken, 2)

    def golomb(self) -> int:
        return self.take(2 * self._rest.index("1") + 1) - 1


class FrameNumbers:
    """Each picture's number is the last reference picture's, or one more (ITU-T H.264, 7.4.3)."""

    def __init__(self) -> None:
        self._width = self._plane_bits = 0
        self._last: int | None = None

    def skips(self, packet: bytes) -> bool:
        """Whether a picture that this packet may build on never came."""
        with suppress(ValueError):
            for start in _START.finditer(packet):
                head = _Bits(packet[start.end() : start.end() + 1])
                is_reference, kind = head.take(3), head.take(5)
                body = packet[start.end() + 1 : start.end() + 600]
                if kind == _SEQUENCE:
                    self._read_sequence(_Bits(body))
                elif kind in (_SLICE, _KEY_SLICE) and self._width:
                    number, last = self._read_number(_Bits(body[:24])), self._last
                    self._last = number if is_reference else number - 1
                    follows = last is None or (number - last) % 2**self._width <= 1
                    return kind == _SLICE and not follows
        return False

    def _read_number(self, bits: _Bits) -> int:
        for _ in ("first macroblock", "slice type", "parameter set"):
            bits.golomb()
        return bits.take(self._plane_bits + self._width) % (1 << self._width)

    def _read_sequence(self, bits: _Bits) -> None:
        profile, self._plane_bits = bits.take(24) >> 16, 0
        bits.golomb()
        if profile not in _PROFILES_WITHOUT_CHROMA_FORMAT:
            full_chroma = bits.golomb() == 3
            self._plane_bits = 2 * bits.take(1) if full_chroma else 0
            for _ in ("luma depth", "chroma depth"):
                bits.golomb()
            if bits.take(2) & 1:
                for index in range(12 if full_chroma else 8):
                    if bits.take(1):
                        _skip_scaling_list(bits, 16 if index < 6 else 64)
        self._width = min(bits.golomb() + 4, 16)


def _skip_scaling_list(bits: _Bits, length: int) -> None:
    scale = 8
    for _ in range(length):
        code = bits.golomb()
        scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
        if not scale:
            return
