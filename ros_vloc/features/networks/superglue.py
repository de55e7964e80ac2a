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
    halves,
    likeness,
    linear,
    mutual_best,
    padding_bias,
    partners,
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
        updated: Tensor = state + self.update(self.hidden(torch.cat([state, message], 2)).relu())
        return updated


class SuperGlue(nn.Module):
    """Pairs of images' points and descriptors to each first point's partner and its probability.

    A point is (x, y, score, valid), with x and y from the image's centre in longer sides.
    """

    def __init__(self, weights: Mapping[str, Tensor], half: bool) -> None:
        super().__init__()
        self.dtype = torch.float16 if half else torch.float32
        encoder: list[nn.Module] = []
        for index in (0, 3, 6, 9):
            weight, bias = _affine(weights, f"kenc.encoder.{index}", f"kenc.encoder.{index + 1}")
            if index == 0:  # the makers measure positions in 0.7 of the longer side
                weight = weight / torch.tensor([0.7, 0.7, 1])
            encoder += [linear(weight, bias), nn.ReLU()]
        self.encoder = nn.Sequential(*encoder, linear(*_affine(weights, "kenc.encoder.12")))
        self.layers = nn.ModuleList(_Layer(weights, f"gnn.layers.{i}") for i in range(LAYERS))
        self.layers.to(self.dtype)
        self.projection = linear(*_affine(weights, "final_proj"))
        self.dustbin = float(weights["bin_score"])

    def forward(self, points: Tensor, descriptors: Tensor) -> tuple[Tensor, Tensor]:
        bias = padding_bias(points[..., 3])
        partners_bias = partners(bias)
        x = (descriptors + self.encoder(points[..., :3])).to(self.dtype)
        for index, layer in enumerate(self.layers):
            x = layer(x, partners(x), partners_bias) if index % 2 else layer(x, x, bias)
        scores = likeness(self.projection(x.float())) + halves(bias)[1][:, None]
        return mutual_best(self._transport(scores, *halves(points[..., 3:])))

    def _transport(self, scores: Tensor, mass0: Tensor, mass1: Tensor) -> Tensor:
        """Sinkhorn with a dustbin row and column, in which padding has no mass.

        It scales one exponential instead of iterating log-sum-exp, which is slower and which
        TensorRT computes without subtracting the maximum.
        """
        peak = scores.amax(dim=2, keepdim=True).clamp(min=self.dustbin)
        kernel, to_bin = (scores - peak).exp(), (self.dustbin - peak).exp()
        count0, count1 = _total(mass0), _total(mass1)
        columns, bin_column = mass1, torch.ones_like(count0)
        for _ in range(SINKHORN_ITERATIONS):
            rows = mass0 / (kernel @ columns + to_bin * bin_column)
            bin_row = count1 / (_total(columns) + bin_column)
            columns = mass1 / ((rows.transpose(1, 2) @ kernel).transpose(1, 2) + bin_row)
            bin_column = count0 / (_total(rows * to_bin) + bin_row)
        return rows * kernel * columns.transpose(1, 2)


def _total(column: Tensor) -> Tensor:
    return column.sum(dim=1, keepdim=True)
