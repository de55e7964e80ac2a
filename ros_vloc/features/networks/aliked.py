"""ALIKED (Zhao, Wu, Chen, Chen, Xu and Li, 2023) with a fixed number of keypoints."""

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

NMS_RADIUS = 2
TEMPERATURE = 0.1
SAMPLES = 16  # positions that each descriptor is gathered from


def _selu(x: Tensor) -> Tensor:
    """SELU by way of ELU, which OpenVINO fuses into the convolution before it."""
    return functional.elu(x, alpha=1.6732632423543772) * 1.0507009873554805


def _sample(image: Tensor, pixels: Tensor) -> Tensor:
    """Bilinear values (1, C, A, B) of an image at (A, B, 2) pixels; zero outside. Always fp32."""
    last = constant((int(image.shape[3]) - 1, int(image.shape[2]) - 1), pixels.device).clamp(min=1)
    return functional.grid_sample(image.float(), (2 * pixels / last - 1)[None], align_corners=True)


def _convolution(weights: Mapping[str, Tensor], name: str, norm: str = "") -> nn.Conv2d:
    """A checkpoint's convolution, with its batch norm multiplied in."""
    weight = weights[f"{name}.weight"]
    bias = weights.get(f"{name}.bias", torch.zeros(len(weight)))
    if norm:
        gain = weights[f"{norm}.weight"] / (weights[f"{norm}.running_var"] + 1e-5).sqrt()
        weight = weight * gain[:, None, None, None]
        bias = (bias - weights[f"{norm}.running_mean"]) * gain + weights[f"{norm}.bias"]
    return _layer(weight, bias)


def _layer(weight: Tensor, bias: Tensor) -> nn.Conv2d:
    layer = nn.Conv2d(weight.shape[1], len(weight), weight.shape[2], padding=weight.shape[2] // 2)
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer


class _Deformable(nn.Module):
    """A deformable 3x3 convolution as a sampling and a 1x1 convolution, which all runtimes have."""

    def __init__(self, weights: Mapping[str, Tensor], name: str, norm: str) -> None:
        super().__init__()
        self.offsets = _convolution(weights, f"{name}.offset_conv")
        plain = _convolution(weights, f"{name}.regular_conv", norm).state_dict()
        self.mix = _layer(plain["weight"].flatten(1)[:, :, None, None], plain["bias"])

    def forward(self, x: Tensor) -> Tensor:
        height, width = int(x.shape[2]), int(x.shape[3])
        reach = max(height, width) / 4
        shifts = self.offsets(x).float().clamp(-reach, reach).reshape(9, 2, height, width)
        taps = torch.arange(9.0, device=x.device)[:, None, None]
        tap_rows = torch.floor((taps + 0.5) / 3)
        rows = torch.arange(height, device=x.device)[:, None] + tap_rows - 1 + shifts[:, 0]
        columns = torch.arange(width, device=x.device) + taps - 3 * tap_rows - 1 + shifts[:, 1]
        pixels = torch.stack([columns, rows], dim=-1).reshape(9 * height, width, 2)
        mixed: Tensor = self.mix(_sample(x, pixels).reshape(1, -1, height, width).to(x.dtype))
        return mixed


class _Block(nn.Module):
    def __init__(self, weights: Mapping[str, Tensor], name: str) -> None:
        super().__init__()
        kind = _Deformable if f"{name}.conv1.offset_conv.weight" in weights else _convolution
        self.first, self.second = (
            kind(weights, f"{name}.conv{i}", f"{name}.bn{i}") for i in (1, 2)
        )
        has_shortcut = f"{name}.downsample.weight" in weights
        self.shortcut = _convolution(weights, f"{name}.downsample") if has_shortcut else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.second(_selu(self.first(x)))
        return _selu(y if self.shortcut is None else y + self.shortcut(x))


class Aliked(nn.Module):
    """(1, 1, H, W) in 0..1 to keypoints (K, 2), scores (K,) and descriptors (K, 128), best first.

    The paper's 128-channel map at full resolution is never formed. Upsampling commutes with the
    score head's first layer, and descriptors read each level where they need it.
    """

    def __init__(self, weights: Mapping[str, Tensor], max_keypoints: int, half: bool) -> None:
        super().__init__()
        self.max_keypoints = max_keypoints
        self.dtype = torch.float16 if half else torch.float32
        grey = weights["block1.conv1.weight"].sum(dim=1, keepdim=True)
        weights = {**weights, "block1.conv1.weight": grey}
        self.blocks = nn.ModuleList(_Block(weights, f"block{i}") for i in (1, 2, 3, 4))
        self.reducers = nn.ModuleList(_convolution(weights, f"conv{i}") for i in (1, 2, 3, 4))
        parts = weights["score_head.0.weight"].chunk(4, dim=1)
        self.score_parts = nn.ModuleList(_layer(part, torch.zeros(len(part))) for part in parts)
        self.score_head = nn.ModuleList(_convolution(weights, f"score_head.{i}") for i in (2, 4, 6))
        self.to(self.dtype)
        head = {key[10:]: value for key, value in weights.items() if key.startswith("desc_head.")}
        # Patches are laid out as (position, channel) here.
        self.patch_weight = nn.Parameter(
            head["offset_conv.0.weight"].permute(0, 2, 3, 1).flatten(1)
        )
        self.patch_bias = nn.Parameter(head["offset_conv.0.bias"])
        self.offset_weight = nn.Parameter(head["offset_conv.2.weight"].flatten(1))
        self.offset_bias = nn.Parameter(head["offset_conv.2.bias"])
        self.sample_weight = nn.Parameter(head["sf_conv.weight"].flatten(1))
        self.aggregation = nn.Parameter(head["agg_weights"].flatten(0, 1))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        height, width = int(image.shape[2]), int(image.shape[3])
        x, levels, summed = image.to(self.dtype), [], []
        for block, reducer, part, pooling in zip(
            self.blocks, self.reducers, self.score_parts, (1, 2, 4, 4), strict=True
        ):
            x = block(functional.avg_pool2d(x, pooling) if pooling > 1 else x)
            levels.append(_selu(reducer(x)))
            summed.append(part(levels[-1]))
        logits = summed[0]
        for coarse in summed[1:]:
            logits = logits + functional.interpolate(
                coarse, (height, width), mode="bilinear", align_corners=True
            )
        for layer in self.score_head:
            logits = layer(_selu(logits))
        heat = logits.float().sigmoid().reshape(height, width)

        peaks = suppress(heat, NMS_RADIUS, recoveries=2)
        scores, indices = strongest(peaks, self.max_keypoints, NMS_RADIUS, spacing=2)
        around, offsets = neighbourhoods(heat, indices, NMS_RADIUS)
        shares = (around / TEMPERATURE).softmax(dim=1)
        pixels = pixel_positions(indices, width) + (shares[:, :, None] * offsets).sum(dim=1)
        return pixels, scores, self._describe(levels, pixels, width, height)

    def _describe(self, levels: list[Tensor], pixels: Tensor, width: int, height: int) -> Tensor:
        last = constant((width - 1, height - 1), pixels.device)

        tables = [as_cells(x) for x in levels]

        def features_at(positions: Tensor) -> Tensor:
            shares = (positions / last).clamp(0, 1).reshape(-1, 2)
            joined = torch.cat([blend_cells(table, shares) for table in tables], dim=1)
            return functional.normalize(joined, dim=1).reshape(len(positions), -1, joined.shape[1])

        corner = torch.minimum((pixels.floor() - 1).clamp(min=0), last - 3)
        patch = constant(tuple((x, y) for y in range(3) for x in range(3)), pixels.device)
        context = features_at(corner[:, None] + patch).flatten(1)
        hidden = _selu(functional.linear(context, self.patch_weight, self.patch_bias))
        reach = max(width, height) / 4
        shifts = functional.linear(hidden, self.offset_weight, self.offset_bias).clamp(
            -reach, reach
        )
        positions = pixels[:, None] + shifts.reshape(-1, 2, SAMPLES).transpose(1, 2)
        inside = (torch.minimum(positions, last - positions).amin(dim=2, keepdim=True) + 1).clamp(
            0, 1
        )
        sampled = functional.linear(features_at(positions) * inside, self.sample_weight)
        return functional.normalize(_selu(sampled).flatten(1) @ self.aggregation, dim=1)
