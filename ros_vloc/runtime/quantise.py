"""Integer convolutions and matrix products for CPUs, calibrated on the graph's own samples."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ros_vloc.runtime.graph import Graph

CALIBRATION_SEEDS = (1, 2, 3)
KEPT_SHARE = 0.99999  # of activations left unclipped: the rarest peaks would waste the range
#: A linear layer's inputs get room for this many times the range that the samples gave them.
HEADROOM = 1.3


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


class _IntegerLinear(nn.Module):
    """A linear layer over (images, points, channels), as a 1x1 convolution of shifted inputs.

    Without VNNI, OpenVINO's integer matrix product is no faster than its float one, while its
    convolution is twice as fast. Each channel's range is shared out between the inputs and the
    weights, as in SmoothQuant (Xiao et al., 2023).
    """

    def __init__(self, layer: nn.Linear, seen: Tensor, weight_bits: int) -> None:
        """`seen` has each sample's least, mean and greatest input for each channel."""
        super().__init__()
        low, mean, high = seen[:, 0].amin(dim=0), seen[:, 1].mean(dim=0), seen[:, 2].amax(dim=0)
        spans = HEADROOM * (high - low).clamp(min=0.3 * float((high - low).mean()))
        reach = layer.weight.abs().amax(dim=0)
        units = (spans / reach.clamp(min=0.1 * float(reach.mean()))).sqrt()
        peak = float((spans / units).max())
        rectified = bool(low.min() >= 0)
        self.gain = 1 / units
        self.shift = None if rectified else peak / 2 - (low + high) / 2 / units
        self.rounding = _RoundedInput(peak)
        self.convolution = nn.Conv2d(layer.in_features, layer.out_features, 1)
        self.convolution.weight.data = (layer.weight * units)[:, :, None, None]
        _round_weights(self.convolution, weight_bits)
        # The bias undoes the shift, and what the rounded weights get wrong on average.
        rounded = self.convolution.weight[:, :, 0, 0]
        self.convolution.bias = nn.Parameter(layer(mean) - rounded @ self._shifted(mean))

    def _shifted(self, x: Tensor) -> Tensor:
        return x * self.gain if self.shift is None else x * self.gain + self.shift

    def forward(self, x: Tensor) -> Tensor:
        images, points, channels = (int(size) for size in x.shape)
        x = self.rounding(self._shifted(x)).reshape(1, -1, 8, channels).permute(0, 3, 1, 2)
        result: Tensor = self.convolution(x).permute(0, 2, 3, 1).reshape(images, points, -1)
        return result


@torch.no_grad()
def quantise(module: nn.Module, graph: Graph, weight_bits: int) -> None:
    """Put an extractor's `convolutions`, or the linear parts of a matcher's `layers`, in integers."""
    if hasattr(module, "convolutions"):
        convolutions = module.get_submodule("convolutions")
        peaks = _watch(module, graph, convolutions.children(), _peak)
        for name, layer in list(convolutions.named_children()):
            rounding = _RoundedInput(float(peaks[layer].max()))
            setattr(convolutions, name, nn.Sequential(rounding, layer))
        for layer in list(convolutions.modules()):
            if isinstance(layer, nn.Conv2d):
                _round_weights(layer, weight_bits)
        return
    places = [
        (owner, name, layer)
        for owner in module.get_submodule("layers").modules()
        for name, layer in owner.named_children()
        if isinstance(layer, nn.Linear)
    ]
    ranges = _watch(module, graph, (layer for *_, layer in places), _ranges)
    for owner, name, linear in places:
        setattr(owner, name, _IntegerLinear(linear, ranges[linear], weight_bits))


def _round_weights(layer: nn.Conv2d, bits: int) -> None:
    rounding = _RoundedWeight(layer.weight.detach(), bits)
    parametrize.register_parametrization(layer, "weight", rounding)


def _peak(x: Tensor) -> Tensor:
    values = x.flatten()[::7]
    return values.topk(1 + int(len(values) * (1 - KEPT_SHARE))).values[-1]


def _ranges(x: Tensor) -> Tensor:
    rows = x.flatten(0, 1)
    return torch.stack([rows.amin(dim=0), rows.mean(dim=0), rows.amax(dim=0)])


def _watch(
    module: nn.Module,
    graph: Graph,
    layers: Iterable[nn.Module],
    measure: Callable[[Tensor], Tensor],
) -> dict[nn.Module, Tensor]:
    """Each layer's measures of its input, one for each sample."""
    seen: dict[nn.Module, list[Tensor]] = {layer: [] for layer in layers}
    hooks = [
        layer.register_forward_pre_hook(lambda layer, x: seen[layer].append(measure(x[0])))
        for layer in seen
    ]
    for seed in CALIBRATION_SEEDS:
        module(*map(torch.from_numpy, graph.sample(seed)))
    for hook in hooks:
        hook.remove()
    return {layer: torch.stack(measures) for layer, measures in seen.items()}
