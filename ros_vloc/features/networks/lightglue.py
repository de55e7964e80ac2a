"""LightGlue (Lindenberger, Sarlin and Pollefeys, 2023), with padding masked out."""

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
    halves,
    likeness,
    linear,
    mutual_best,
    padding_bias,
    partners,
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
        hidden = self.norm(self.hidden(torch.cat([state, message], dim=2)))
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
            return heads * cosines + torch.cat([second, first], -1) * sines

        query, key = rotated(split_heads(self.query(x))), rotated(split_heads(self.key(x)))
        updated: Tensor = self.own_update(x, attend(query, key, split_heads(self.value(x)), bias))
        return updated

    def across(self, x: Tensor, partners_bias: Tensor) -> Tensor:
        key, value = split_heads(self.cross_key(x)), split_heads(self.cross_value(x))
        message = attend(key, partners(key), partners(value), partners_bias)
        updated: Tensor = self.cross_update(x, message)
        return updated


class LightGlue(nn.Module):
    """Takes and gives what `SuperGlue` does. It was trained to answer after any number of layers."""

    def __init__(self, weights: Mapping[str, Tensor], half: bool, layers: int = LAYERS) -> None:
        super().__init__()
        self.dtype = torch.float16 if half else torch.float32
        self.embedding = linear(*_affine(weights, "input_proj"))
        self.frequencies = nn.Parameter(2 * weights["posenc.Wr.weight"])
        self.layers = nn.ModuleList(_Layer(weights, f"transformers.{i}") for i in range(layers))
        self.layers.to(self.dtype)
        self.projection = linear(*_affine(weights, f"log_assignment.{layers - 1}.final_proj"))
        self.matchability = linear(*_affine(weights, f"log_assignment.{layers - 1}.matchability"))

    def forward(self, points: Tensor, descriptors: Tensor) -> tuple[Tensor, Tensor]:
        angles = functional.linear(points[..., :2], self.frequencies)[:, None]
        # The sign goes with the angles. OpenVINO fuses the usual forms of this rotation into a
        # layer that computes wrongly once its engine has been saved and loaded.
        angles = torch.cat([-angles, angles], -1)
        cosines, sines = angles.cos().to(self.dtype), angles.sin().to(self.dtype)
        bias = padding_bias(points[..., 3])
        partners_bias = partners(bias)
        x = self.embedding(descriptors).to(self.dtype)
        for layer in self.layers:
            assert isinstance(layer, _Layer)
            x = layer.across(layer.within(x, cosines, sines, bias), partners_bias)
        bias0, bias1 = halves(bias)
        scores = likeness(self.projection(x.float())) + bias0[:, :, None] + bias1[:, None]
        matchable0, matchable1 = halves(self.matchability(x.float()).sigmoid() * points[..., 3:])
        return mutual_best(
            scores.softmax(dim=2) * scores.softmax(dim=1) * matchable0 * matchable1.transpose(1, 2)
        )
