"""The picture that an extractor is shown, made on a GPU from one upload of the image."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ros_vloc.features.device_memory import memory_at
from ros_vloc.features.views import BRIGHT_SHARE, DARKEST, USUAL_BRIGHT


def picture_at(
    place: torch.device, image: np.ndarray, size: tuple[int, int], linear: np.ndarray | None
) -> Any:
    """As `picture_of` and then `warped`, in levels from 0 to 255 that are not rounded."""
    memory = memory_at(place)
    picture = memory.put(image).float()[None, None]
    if size != image.shape[::-1]:
        soft = size[0] < 0.6 * image.shape[1]
        picture = functional.interpolate(picture, size[::-1], mode="bilinear", antialias=soft)
    sample = picture[..., ::8, ::8].flatten().sort().values
    bright = sample[int(len(sample) * BRIGHT_SHARE)].clamp(DARKEST, USUAL_BRIGHT)
    picture = (picture * (USUAL_BRIGHT / bright)).clamp(max=255)
    if linear is not None:
        sources = np.linalg.inv(linear) * size / np.reshape(size, (2, 1))
        affine = memory.put(np.c_[sources, (0, 0)][None].astype(np.float32))
        grid = functional.affine_grid(affine, list(picture.shape), align_corners=False)
        picture = functional.grid_sample(picture, grid, "bilinear", "reflection", False)
    return picture[0, 0]
