"""SuperGlue (Sarlin, DeTone, Malisiewicz and Rabinovich, 2020), with padding masked out."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ros_vloc.features.networks.attention import (
    HEAD_WIDTH,
    HEADS,
    WIDTH,
    absorb_merge,
    attend,
    linear,
    mutual_best,
    padding_bias,
    split_heads,
)

LAYERS = 18
SINKHORN_ITERATIONS = 20


def _affine(weights: Mapping[str, Tensor], name: str, norm: str = "") -> tuple[Tensor, Tensor]:
    """A checkpoint's 1x1 convolution as a matrix and bias, with its batch norm multiplied in."""
    weight, bias = weights[f"{name}.weight"][:, :, 0], weights[f"{name}.bias"]
    if not norm:
        return weight, bias
    gain = weights[f"{norm}.weight"] / (weights[f"{norm}.running_var"] + 1e-5).sqrt()
    shifted = (bias - weights[f"{norm}.running_mean"]) * gain + weights[f"{norm}.bias"]
    return weight * gain[:, None], shifted


class _Layer(nn.Module):
    def __init__(self, weights: Mapping[str, Tensor], name: str) -> None:
        super().__init__()
        # The checkpoint interleaves its heads; contiguous ones need no shuffling at run time.
        order = torch.arange(WIDTH).reshape(HEAD_WIDTH, HEADS).T.flatten()
        projections = []
        for index, scale in enumerate((HEAD_WIDTH**-0.5, 1.0, 1.0)):
            weight, bias = _affine(weights, f"{name}.attn.proj.{index}")
            projections.append(linear(weight[order] * scale, bias[order] * scale))
        self.query, self.key, self.value = projections
        merge, merge_bias = _affine(weights, f"{name}.attn.merge")
        hidden = _affine(weights, f"{name}.mlp.0", norm=f"{name}.mlp.1")
        self.hidden = absorb_merge(*hidden, merge[:, order], merge_bias)
        self.update = linear(*_affine(weights, f"{name}.mlp.3"))

    def forward(self, state: Tensor, source: Tensor, bias: Tensor) -> Tensor:
        heads = map(split_heads, (self.query(state), self.key(source), self.value(source)))
        message = attend(*heads, bias)  # type: ignore[call-arg]
        updated: Tensor = state + self.update(self.hidden(torch.cat([state, message], 1)).relu())
        return updated


class SuperGlue(nn.Module):
    """Two images' points and descriptors to each first point's partner and its probability.

    A point is (x, y, score, valid), with x and y from the image's centre in longer sides.
    """

    def __init__(self, weights: Mapping[str, Tensor], half: bool) -> None:
        super().__init__()
        self.dtype = torch.float16 if half else torch.float32
        encoder: list[nn.Module] = []
        for index in (0, 3, 6, 9):
            affine = _affine(weights, f"kenc.encoder.{index}", norm=f"kenc.encoder.{index + 1}")
            encoder += [linear(*affine), nn.ReLU()]
        self.encoder = nn.Sequential(*encoder, linear(*_affine(weights, "kenc.encoder.12")))
        self.layers = nn.ModuleList(_Layer(weights, f"gnn.layers.{i}") for i in range(LAYERS))
        self.layers.to(self.dtype)
        self.projection = linear(*_affine(weights, "final_proj"))
        self.dustbin = float(weights["bin_score"])

    def forward(
        self, points0: Tensor, descriptors0: Tensor, points1: Tensor, descriptors1: Tensor
    ) -> tuple[Tensor, Tensor]:
        scale = points0.new_tensor([1 / 0.7, 1 / 0.7, 1])
        valid0, valid1 = points0[:, 3], points1[:, 3]
        bias0, bias1 = padding_bias(valid0), padding_bias(valid1)
        x0 = (descriptors0 + self.encoder(points0[:, :3] * scale)).to(self.dtype)
        x1 = (descriptors1 + self.encoder(points1[:, :3] * scale)).to(self.dtype)
        for index, layer in enumerate(self.layers):
            if index % 2:
                x0, x1 = layer(x0, x1, bias1), layer(x1, x0, bias0)
            else:
                x0, x1 = layer(x0, x0, bias0), layer(x1, x1, bias1)
        scores = self.projection(x0.float()) @ self.projection(x1.float()).T / WIDTH**0.5
        return mutual_best(self._transport(scores + bias1, valid0, valid1))

    def _transport(self, scores: Tensor, valid0: Tensor, valid1: Tensor) -> Tensor:
        """Sinkhorn with a dustbin row and column, in which padding has no mass.

        It scales one exponential instead of iterating log-sum-exp, which is slower and which
        TensorRT computes without subtracting the maximum.
        """
        peak = scores.amax(dim=1, keepdim=True).clamp(min=self.dustbin)
        kernel, to_bin = (scores - peak).exp(), (self.dustbin - peak).exp()
        mass0, mass1 = valid0[:, None], valid1[:, None]
        count0, count1 = valid0.sum(), valid1.sum()
        columns, bin_column = mass1, torch.ones_like(count0)
        for _ in range(SINKHORN_ITERATIONS):
            rows = mass0 / (kernel @ columns + to_bin * bin_column)
            bin_row = count1 / (columns.sum() + bin_column)
            columns = mass1 / ((rows.T @ kernel).T + bin_row)
            bin_column = count0 / ((rows * to_bin).sum() + bin_row)
        return rows * kernel * columns.T
