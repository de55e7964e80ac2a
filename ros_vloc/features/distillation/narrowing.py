"""A first narrow SuperPoint, with no training: the most telling channels, refitted by least squares."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ros_vloc.features.networks.superpoint import POOLED

Weights = dict[str, Tensor]
_TRUNK = [f"conv{stage}{half}" for stage in "1234" for half in "ab"]
#: Each layer, in order, and the one that it reads.
SOURCES = dict(zip(_TRUNK, ["image", *_TRUNK], strict=False)) | {
    "convPa": "conv4b",
    "convPb": "convPa",
    "convDa": "conv4b",
    "convDb": "convDa",
}
ROWS_A_PICTURE = 400
RIDGE = 1e-4
REFITS = 6


@torch.no_grad()
def narrowed(full: Mapping[str, Tensor], widths: Mapping[str, int], pictures: Tensor) -> Weights:
    """`widths` names every layer but the last of each head. `pictures` is (N, 1, H, W)."""
    kept = _choose_channels(full, widths, pictures)
    narrow: Weights = {}
    theirs, ours = {"image": list(pictures.split(1))}, {"image": list(pictures.split(1))}
    for name, source in SOURCES.items():
        wanted = [_apply(full, name, x) for x in theirs[source]]
        size = full[f"{name}.weight"].shape[2]
        patches = _rows(
            functional.unfold(_pool(name, x), size, padding=size // 2) for x in ours[source]
        )
        targets = _rows(x[:, kept.get(name, slice(None))].flatten(2) for x in wanted)
        if name in kept:  # channels of one size share the integers' range well
            sizes = targets.relu().pow(4).mean(dim=0).pow(0.25)
            targets = targets / sizes.clamp(min=float(sizes.median()) / 2)
        solution = _fit(patches, targets, rectified=name in kept)
        narrow[f"{name}.weight"] = (
            solution[:-1].T.reshape(targets.shape[1], -1, size, size).contiguous()
        )
        narrow[f"{name}.bias"] = solution[-1].clone()
        theirs[name] = [x.relu_() for x in wanted]
        ours[name] = [_apply(narrow, name, x).relu_() for x in ours[source]]
        if source != _TRUNK[-1]:
            del theirs[source], ours[source]
    return narrow


def _pool(name: str, x: Tensor) -> Tensor:
    return functional.max_pool2d(x, 2) if name in POOLED else x


def _apply(weights: Mapping[str, Tensor], name: str, x: Tensor) -> Tensor:
    weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
    return functional.conv2d(_pool(name, x), weight, bias, padding=weight.shape[2] // 2)


def _rows(maps: Iterable[Tensor]) -> Tensor:
    """Some places of each (1, C, places) map, the same for all maps of one size, as rows."""
    return torch.cat([x[0, :, :: (x.shape[2] // ROWS_A_PICTURE) | 1].T.clone() for x in maps])


def _fit(inputs: Tensor, targets: Tensor, rectified: bool) -> Tensor:
    """Weights, with the bias as their last row."""
    mean = inputs.mean(dim=0)
    inputs = inputs - mean
    gram = (inputs.T @ inputs).double()
    inverse = torch.linalg.inv(gram + RIDGE * gram.diag().mean() * torch.eye(len(gram))).float()
    aims = targets
    for _ in range(1 + REFITS * rectified):
        weights = inverse @ (inputs.T @ aims)
        offset = aims.mean(dim=0)
        # Where a channel is off, any value below zero will do.
        aims = torch.where(targets > 0, targets, (inputs @ weights + offset).clamp(max=0))
    return torch.cat([weights, (offset - mean @ weights)[None]])


def _choose_channels(
    full: Mapping[str, Tensor], widths: Mapping[str, int], pictures: Tensor
) -> dict[str, Sequence[int]]:
    seen: dict[str, list[Tensor]] = {name: [] for name in widths}
    for picture in pictures.split(1):
        maps = {"image": picture}
        for name in seen:
            maps[name] = _apply(full, name, maps[SOURCES[name]]).relu_()
            seen[name].append(_rows([maps[name].flatten(2)]))
    # How much an error in each pair of channels costs, carried back from the heads.
    costs: dict[str, Tensor] = {}
    kept = {}
    for name in reversed(list(widths)):
        rows = torch.cat(seen[name]).double()
        covariance, parts = rows.T.cov(), []
        for reader in (reader for reader, source in SOURCES.items() if source == name):
            weight = full[f"{reader}.weight"].double()
            stakes = costs.get(reader, torch.ones(len(weight), dtype=torch.float64))
            taps = (weight * stakes.sqrt()[:, None, None, None]).transpose(0, 1).flatten(1)
            cost = taps @ taps.T
            parts.append(cost / (cost * covariance).sum())
        cost = torch.stack(parts).sum(dim=0)
        costs[name] = cost.diag() * (rows > 0).double().mean(dim=0)
        kept[name] = _most_telling(covariance, cost, widths[name])
    return kept


def _most_telling(covariance: Tensor, cost: Tensor, count: int) -> Sequence[int]:
    """Greedily, the channels from which all can best be predicted."""
    chosen: list[int] = []
    floor = 1e-6 * covariance.diag().mean()
    for _ in range(count):
        gains = (covariance * (cost @ covariance)).sum(dim=0) / (covariance.diag() + floor)
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        column = covariance[:, best]
        covariance = covariance - torch.outer(column, column) / (column[best] + floor)
    return chosen
