"""SuperPoint's descriptors for every cell of the image, with no keypoints."""

from __future__ import annotations

from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn import functional

from ros_vloc.features.networks.peaks import as_cells
from ros_vloc.features.networks.superpoint import SuperPoint


class SuperPointField(nn.Module):
    """(1, 1, H, W) in 0..1 to (H / 8, W / 8, 256)."""

    def __init__(self, weights: Mapping[str, Tensor], half: bool) -> None:
        super().__init__()
        needed = {key: value for key, value in weights.items() if not key.startswith("convP")}
        self.network = SuperPoint(needed, max_keypoints=0, half=half)
        self.convolutions = self.network.convolutions

    def forward(self, image: Tensor) -> tuple[Tensor]:
        dense = self.network.stage("D", self.network.encode(image)).float()
        return (functional.normalize(as_cells(dense), dim=2),)
