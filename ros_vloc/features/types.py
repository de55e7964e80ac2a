"""What every extractor gives and every matcher takes."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np


@dataclass(frozen=True)
class Features:
    """An image's keypoints, strongest first."""

    #: (N, 2) float32 x and y, with pixel centres at whole numbers.
    pixels: np.ndarray
    scores: np.ndarray
    #: (N, D) float32, of unit length. A query's stay on the GPU, if there is one.
    descriptors: np.ndarray
    #: The image's width and height.
    size: tuple[int, int]

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: np.ndarray | slice) -> Features:
        return Features(self.pixels[rows], self.scores[rows], self.descriptors[rows], self.size)


def namespace(array: np.ndarray) -> Any:
    """NumPy, or torch for an array that is on a GPU."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def unit(vectors: np.ndarray) -> np.ndarray:
    """Each vector along the last axis at length 1, or 0 if it was."""
    squares = namespace(vectors).einsum("...i,...i->...", vectors, vectors)
    scaled: np.ndarray = vectors / (squares[..., None] + 1e-18) ** 0.5
    return scaled


class Extractor(Protocol):
    def __call__(self, image: np.ndarray) -> Features:
        """Find features in an 8-bit grey image whose sides are multiples of the method's stride."""


class Matcher(Protocol):
    def __call__(self, first: Features, second: Features) -> np.ndarray:
        """Return (M, 2) rows of `first` and of `second` that show the same point."""
