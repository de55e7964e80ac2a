"""Handing freed memory back, between the stages of finishing a large map."""

from __future__ import annotations

import ctypes

#: For fewer keypoints there is little to gain, and the pages would only be asked for again.
LEAST_KEYPOINTS = 500_000


def trim_heap(keypoints: int) -> None:
    """Glibc keeps what each thread has freed for that thread, which comes to as much as is in use."""
    if keypoints >= LEAST_KEYPOINTS and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
