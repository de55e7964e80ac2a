"""Descriptors in fewer numbers, for matching keyframes with each other.

SuperPoint's 256 span only 64 dimensions; what lies outside those is the noise of storing them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ros_vloc.retrieval.vlad import principal_axes
from ros_vloc.store.reader import CACHED_KEYFRAMES

LENGTH = 64
#: Descriptors are left whole unless the short ones keep this share of their squared length.
LEAST_KEPT = 0.98
SAMPLE_KEYFRAMES, SAMPLE_SIZE = 64, 4096

#: A keyframe's, by its number.
Descriptors = Callable[[int], np.ndarray]


def shortened(descriptors: Descriptors, count: int) -> Descriptors:
    """For so many keyframes. Their dot products stay much the same."""
    chosen = range(0, count, -(-count // SAMPLE_KEYFRAMES))
    each = SAMPLE_SIZE // len(chosen)
    sample = np.concatenate(
        [every[:: len(every) // each or 1].copy() for every in map(descriptors, chosen)]
    )
    if len(sample) < SAMPLE_SIZE // 2:  # too few to trust, and quick to match as they are
        return descriptors
    axes, variances = principal_axes(sample, LENGTH)
    if variances.sum() < LEAST_KEPT:
        return descriptors
    return lru_cache(CACHED_KEYFRAMES)(lambda index: descriptors(index) @ axes)
