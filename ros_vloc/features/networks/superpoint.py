"""SuperPoint (DeTone, Malisiewicz and Rabinovich, 2018) with a fixed number of keypoints."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from ros_vloc.features.networks.peaks import (
    as_cells,
    blend_cells,
    constant,
    neighbourhoods,
    pixel_positions,
    strongest,
    suppress,
)

CELL = 8
NMS_RADIUS = 3
BORDER = 4
#: Pooling belongs to the layer after it, so that it too runs on quantised values.
POOLED = ("conv2a", "conv3a", "conv4a")


class SuperPoint(nn.Module):
    """(1, 1, H, W) in 0..1 to keypoints (K, 2), scores (K,) and descriptors (K, 256), best first.

    Slots beyond the last peak have a score of 0.
    """

    def __init__(self, weights: Mapping[str, Tensor], max_keypoints: int, half: bool) -> None:
        super().__init__()
        self.max_keypoints = max_keypoints
        self.dtype = torch.float16 if half else torch.float32
        self.convolutions = nn.ModuleDict()
        for name in sorted({key.split(".")[0] for key in weights}):
            outputs, inputs, size, _ = weights[f"{name}.weight"].shape
            layer = nn.Conv2d(inputs, outputs, size, padding=size // 2)
            layer.load_state_dict({part: weights[f"{name}.{part}"] for part in ("weight", "bias")})
            pooled = name in POOLED
            self.convolutions[name] = nn.Sequential(nn.MaxPool2d(2), layer) if pooled else layer
        self.convolutions.to(self.dtype)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        height, width = int(image.shape[2]), int(image.shape[3])
        logits, dense = self.maps(image)
        heat = functional.pixel_shuffle(logits.softmax(dim=1)[:, :-1], CELL).reshape(height, width)
        peaks = suppress(heat, NMS_RADIUS, recoveries=2)
        scores, indices = strongest(peaks, self.max_keypoints, BORDER, spacing=NMS_RADIUS + 1)
        pixels = pixel_positions(indices, width)
        # The heat is a distribution over the corner's position: its local mean beats its mode.
        around, offsets = neighbourhoods(heat, indices, radius=2)
        shifts = (around[:, :, None] * offsets).sum(dim=1) / (
            around.sum(dim=1, keepdim=True) + 1e-9
        )
        return pixels + shifts, scores, _describe(dense, pixels)

    def maps(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's 65 logits of where a keypoint is, and its descriptor at any length."""
        encoded = self.encode(image)
        return self.stage("P", encoded).float(), self.stage("D", encoded).float()

    def checkpoint(self) -> dict[str, Tensor]:
        """The weights under the makers' names."""
        state = self.convolutions.state_dict()
        return {key.replace(".1.", "."): value.contiguous() for key, value in state.items()}

    def encode(self, image: Tensor) -> Tensor:
        x = image.to(self.dtype)
        for name in "1234":
            x = self.stage(name, x).relu()
        return x

    def stage(self, name: str, x: Tensor) -> Tensor:
        layer = self.convolutions
        result: Tensor = layer[f"conv{name}b"](layer[f"conv{name}a"](x).relu())
        return result


def _describe(dense: Tensor, pixels: Tensor) -> Tensor:
    """Only the four cells round each pixel are normalised, not the whole map."""
    size = constant((int(dense.shape[3]), int(dense.shape[2])), pixels.device) * CELL
    shares = ((pixels - 3.5) / (size - 4.5)).clamp(0, 1)
    return functional.normalize(blend_cells(as_cells(dense), shares, normalise=True), dim=1)
