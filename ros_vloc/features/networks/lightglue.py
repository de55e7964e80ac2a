"""LightGlue (Lindenberger, Sarlin and Pollefeys, 2023) at full depth, with padding masked out."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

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

LAYERS = 9


def _affine(weights: Mapping[str, Tensor], name: str) -> tuple[Tensor, Tensor]:
    return weights[f"{name}.weight"], weights[f"{name}.bias"]


class _Update(nn.Module):
    def __init__(self, weights: Mapping[str, Tensor], name: str, merge: str) -> None:
        super().__init__()
        hidden = _affine(weights, f"{name}.ffn.0")
        self.hidden = absorb_merge(*hidden, *_affine(weights, f"{name}.{merge}"))
        self.norm = nn.LayerNorm(2 * WIDTH)
        self.norm.weight.data, self.norm.bias.data = _affine(weights, f"{name}.ffn.1")
        self.output = linear(*_affine(weights, f"{name}.ffn.3"))

    def forward(self, state: Tensor, message: Tensor) -> Tensor:
        hidden = self.norm(self.hidden(torch.cat([state, message], dim=1)))
        updated: Tensor = state + self.output(functional.gelu(hidden))
        return updated


class _Layer(nn.Module):
    def __init__(self, weights: Mapping[str, Tensor], name: str) -> None:
        super().__init__()
        # The checkpoint rotates neighbouring channels; here a pair is half a head apart.
        rows = torch.arange(3 * WIDTH).reshape(HEADS, HEAD_WIDTH, 3)
        paired = torch.cat([rows[:, 0::2], rows[:, 1::2]], dim=1)
        weight, bias = _affine(weights, f"{name}.self_attn.Wqkv")
        self.query, self.key, self.value = (
            linear(weight[chosen.flatten()] * scale, bias[chosen.flatten()] * scale)
            for chosen, scale in (
                (paired[..., 0], HEAD_WIDTH**-0.5),
                (paired[..., 1], 1.0),
                (rows[..., 2], 1.0),
            )
        )
        self.own_update = _Update(weights, f"{name}.self_attn", "out_proj")
        weight, bias = _affine(weights, f"{name}.cross_attn.to_qk")
        self.cross_key = linear(weight * HEAD_WIDTH**-0.25, bias * HEAD_WIDTH**-0.25)
        self.cross_value = linear(*_affine(weights, f"{name}.cross_attn.to_v"))
        self.cross_update = _Update(weights, f"{name}.cross_attn", "to_out")

    def within(self, x: Tensor, cosines: Tensor, sines: Tensor, bias: Tensor) -> Tensor:
        def rotated(heads: Tensor) -> Tensor:
            first, second = heads[..., : HEAD_WIDTH // 2], heads[..., HEAD_WIDTH // 2 :]
            return torch.cat(
                [first * cosines - second * sines, second * cosines + first * sines], -1
            )

        query, key = rotated(split_heads(self.query(x))), rotated(split_heads(self.key(x)))
        updated: Tensor = self.own_update(x, attend(query, key, split_heads(self.value(x)), bias))
        return updated

    def across(self, x0: Tensor, x1: Tensor, bias0: Tensor, bias1: Tensor) -> tuple[Tensor, Tensor]:
        key0, key1 = split_heads(self.cross_key(x0)), split_heads(self.cross_key(x1))
        return (
            self.cross_update(x0, attend(key0, key1, split_heads(self.cross_value(x1)), bias1)),
            self.cross_update(x1, attend(key1, key0, split_heads(self.cross_value(x0)), bias0)),
        )


class LightGlue(nn.Module):
    """Takes and gives what `SuperGlue` does."""

    def __init__(self, weights: Mapping[str, Tensor], half: bool) -> None:
        super().__init__()
        self.dtype = torch.float16 if half else torch.float32
        self.embedding = linear(*_affine(weights, "input_proj"))
        self.frequencies = nn.Parameter(2 * weights["posenc.Wr.weight"])
        self.layers = nn.ModuleList(_Layer(weights, f"transformers.{i}") for i in range(LAYERS))
        self.layers.to(self.dtype)
        self.projection = linear(*_affine(weights, f"log_assignment.{LAYERS - 1}.final_proj"))
        self.matchability = linear(*_affine(weights, f"log_assignment.{LAYERS - 1}.matchability"))

    def forward(
        self, points0: Tensor, descriptors0: Tensor, points1: Tensor, descriptors1: Tensor
    ) -> tuple[Tensor, Tensor]:
        def encode(points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            angles = functional.linear(points[:, :2], self.frequencies)
            return (
                angles.cos().to(self.dtype),
                angles.sin().to(self.dtype),
                padding_bias(points[:, 3]),
            )

        encoding0, encoding1 = encode(points0), encode(points1)
        bias0, bias1 = encoding0[2], encoding1[2]
        x0, x1 = (self.embedding(x).to(self.dtype) for x in (descriptors0, descriptors1))
        for layer in self.layers:
            assert isinstance(layer, _Layer)
            x0, x1 = layer.within(x0, *encoding0), layer.within(x1, *encoding1)
            x0, x1 = layer.across(x0, x1, bias0, bias1)
        x0, x1 = x0.float(), x1.float()
        scores = self.projection(x0) @ self.projection(x1).T / WIDTH**0.5
        scores = scores + bias0[:, None] + bias1
        matchable0 = self.matchability(x0).sigmoid() * points0[:, 3:]
        matchable1 = self.matchability(x1).sigmoid() * points1[:, 3:]
        return mutual_best(
            scores.softmax(dim=1) * scores.softmax(dim=0) * matchable0 * matchable1.T
        )
