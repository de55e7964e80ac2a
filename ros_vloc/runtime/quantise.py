"""Integer convolutions for CPUs, calibrated on the graph's own sample images."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ros_vloc.runtime.graph import Graph

CALIBRATION_SEEDS = (1, 2, 3)
KEPT_SHARE = 0.99999  # of activations left unclipped: the rarest peaks would waste the range


class _RoundedInput(nn.Module):
    """Exports as a QuantizeLinear/DequantizeLinear pair for non-negative values."""

    def __init__(self, peak: float) -> None:
        super().__init__()
        self.step = peak / 255

    def forward(self, x: Tensor) -> Tensor:
        return torch.fake_quantize_per_tensor_affine(x, self.step, 0, 0, 255)


class _RoundedWeight(nn.Module):
    """Likewise for a convolution's weights, with a step for each output channel."""

    def __init__(self, weight: Tensor, bits: int) -> None:
        super().__init__()
        self.steps = weight.abs().amax(dim=(1, 2, 3)).clamp(min=1e-8) / (2 ** (bits - 1) - 1)
        self.zeros = torch.zeros(len(weight), dtype=torch.int32)

    def forward(self, weight: Tensor) -> Tensor:
        return torch.fake_quantize_per_channel_affine(weight, self.steps, self.zeros, 0, -128, 127)


def quantise(module: nn.Module, graph: Graph, weight_bits: int) -> None:
    """Replace each entry of `module.convolutions` by its quantised form."""
    convolutions = module.get_submodule("convolutions")
    peaks: dict[nn.Module, float] = {}

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0].flatten()[::7]
        peak = values.topk(1 + int(len(values) * (1 - KEPT_SHARE))).values[-1].item()
        peaks[layer] = max(peaks.get(layer, 0.0), peak)

    hooks = [layer.register_forward_pre_hook(record) for layer in convolutions.children()]
    with torch.no_grad():
        for seed in CALIBRATION_SEEDS:
            module(*map(torch.from_numpy, graph.sample(seed)))
    for hook in hooks:
        hook.remove()
    for name, layer in list(convolutions.named_children()):
        setattr(convolutions, name, nn.Sequential(_RoundedInput(peaks[layer]), layer))
    for layer in list(convolutions.modules()):
        if isinstance(layer, nn.Conv2d):
            rounding = _RoundedWeight(layer.weight.detach(), weight_bits)
            parametrize.register_parametrization(layer, "weight", rounding)
