"""How each keypoint's own descriptor differed from its landmark's, at one bit a number.

Matching goes by the landmark's alone. These are what `vloc train` learns from.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

#: Only this many of a keyframe's strongest keypoints have theirs kept, to hold the map's size down.
KEPT = 200


@dataclass(frozen=True, eq=False)
class Deviations:
    #: For each keypoint, the mean magnitude of its differences; 0 for none.
    sizes: np.ndarray
    #: (N, D / 8): their signs, as packed bits.
    signs: np.ndarray

    @staticmethod
    def of(differences: np.ndarray, keypoints: int) -> Deviations:
        """From the differences of the first of so many keypoints."""
        rest = 0, keypoints - len(differences)
        sizes = np.pad(np.abs(differences).mean(axis=1), rest)
        signs = np.pad(np.packbits(differences > 0, axis=1), (rest, (0, 0)))
        # A landmark that was seen once differs from its keypoint by rounding only.
        return Deviations(sizes * (sizes > 1e-3), signs)

    def __getitem__(self, rows: np.ndarray) -> Deviations:
        return Deviations(self.sizes[rows], self.signs[rows])

    def differences(self) -> np.ndarray:
        signs = np.unpackbits(self.signs, axis=1).astype(np.float32) * 2 - 1
        return np.asarray(signs * self.sizes[:, None], np.float32)
