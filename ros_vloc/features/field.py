"""Descriptors at every point of an image, for aligning to it directly."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ros_vloc.features.types import unit

#: SuperPoint's makers stretch the cells' middles from this pixel to the image's last.
FIRST_PIXEL = 3.5


@dataclass(frozen=True)
class DescriptorField:
    #: (rows, columns, D), of unit length.
    cells: np.ndarray
    #: The image's width and height.
    size: tuple[int, int]

    def at(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(N, D) descriptors, and (N, 2, D): how they change for a pixel along x and along y."""
        last = np.subtract(self.cells.shape[1::-1], 1)
        per_pixel = (last / np.subtract(self.size, 1 + FIRST_PIXEL)).astype(np.float32)
        places = np.clip((pixels - FIRST_PIXEL) * per_pixel, 0, last - 1e-3)
        x, y = places.astype(int).T
        across, down = np.hsplit((places % 1).astype(np.float32), 2)
        upper_step, lower_step = (self.cells[row, x + 1] - self.cells[row, x] for row in (y, y + 1))
        upper, lower = (
            self.cells[y, x] + across * upper_step,
            self.cells[y + 1, x] + across * lower_step,
        )
        slopes = np.stack([upper_step + down * (lower_step - upper_step), lower - upper], axis=1)
        return unit(upper + down * (lower - upper)), slopes * per_pixel[:, None]
