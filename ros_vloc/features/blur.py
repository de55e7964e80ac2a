"""How far an image is smeared, by motion or by focus."""

from __future__ import annotations

import numpy as np

LENGTHS = 2 ** np.arange(1, 6.1, 0.5)
DIRECTIONS, SAMPLES = 12, 60
#: Within a smear, twice the step gives four times the squared difference. In a sharp picture of the
#: world it gives under twice.
SMOOTH_GROWTH = 2.5
#: A soft lens or a plain room gives up to this, and is not counted.
SHARP_LENGTH = 8.0


def blur_length(image: np.ndarray) -> float:
    """In pixels, along the worst direction; 0 if it is sharp."""
    reach = min(int(LENGTHS[-1]), min(image.shape) // 4)
    lengths = LENGTHS[reach >= LENGTHS]
    rows, columns = np.meshgrid(
        *(np.linspace(reach, side - 1 - reach, SAMPLES).astype(int) for side in image.shape)
    )
    angles = np.pi * np.arange(DIRECTIONS)[:, None] / DIRECTIONS
    down, across = (np.rint(f(angles) * lengths).astype(int) for f in (np.sin, np.cos))
    moved = image[rows.ravel() + down[..., None], columns.ravel() + across[..., None]]
    squares = np.mean((moved.astype(np.float32) - image[rows, columns].ravel()) ** 2, axis=2)
    # Rounding to whole pixels changes the steps' ratios.
    steps = np.hypot(down, across)
    powers = np.log((squares[:, 2:] + 1) / (squares[:, :-2] + 1)) / np.log(
        steps[:, 2:] / steps[:, :-2]
    )
    length = np.max(lengths[2:] * (2**powers > SMOOTH_GROWTH), initial=0)
    return float(np.sqrt(max(length**2 - SHARP_LENGTH**2, 0)))
