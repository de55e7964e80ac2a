"""Noticing that an open file has been written over, as `cp` does and a rename does not."""

from __future__ import annotations

import os
import zlib
from pathlib import Path

_SAMPLES, _SAMPLE_BYTES = 256, 4096


class FileWatch:
    def __init__(self, path: Path) -> None:
        self._file = path.open("rb", buffering=0)
        self.status = os.fstat(self._file.fileno())
        self._fingerprint, self._changed = self._sample(), False

    def close(self) -> None:
        self._file.close()

    def has_changed(self) -> bool:
        now, before = os.fstat(self._file.fileno()), self.status
        if (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
            self._changed = True
        elif now.st_ctime_ns != before.st_ctime_ns:
            # A rename, a link or a new mode; or `cp -p` of a file of the same size and date.
            self._changed |= self._sample() != self._fingerprint
            self.status = now
        return self._changed

    def _sample(self) -> int:
        total, size = 0, self.status.st_size
        for offset in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
            total = zlib.crc32(os.pread(self._file.fileno(), _SAMPLE_BYTES, offset), total)
        return total
