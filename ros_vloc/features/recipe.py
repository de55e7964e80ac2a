"""What the quick SuperPoint is made by."""

from __future__ import annotations

from dataclasses import dataclass, field

_WIDTHS = {
    "conv1a": 16,
    "conv1b": 24,
    "conv2a": 32,
    "conv2b": 32,
    "conv3a": 64,
    "conv3b": 64,
    "conv4a": 96,
    "conv4b": 104,
    "convPa": 128,
    "convDa": 160,
}


@dataclass(frozen=True)
class Recipe:
    """Its text names the cached weights."""

    #: Raise it when `distillation/` changes what it makes. A hash of that code would cost every
    #: user minutes for a changed comment.
    version: int = 1
    widths: dict[str, int] = field(default_factory=_WIDTHS.copy)
    lessons: int = 8
    #: In each lesson, and how often each is shown.
    pictures: int = 192
    passes: int = 2
    rate: float = 0.008
    #: Of the full network's keypoints, the share that it must find again to be used.
    least_agreement: float = 0.8
