"""From dense maps to their strongest peaks and what lies there, with fixed shapes throughout."""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional


@cache
def constant(values: tuple, device: torch.device) -> Tensor:
    """In fp32. It is sent to the device once, since a CUDA graph cannot record that copy."""
    return torch.tensor(values, dtype=torch.float32, device=device)


def window_max(scores: Tensor, radius: int) -> Tensor:
    """The maximum of a non-negative (H, W) map over a square round each pixel.

    It is taken along each row and then each column, with the other axis as channels: CPUs
    vectorise over those, and would take ten times as long over one.
    """
    for _ in range(2):
        rows, columns = int(scores.shape[0]), int(scores.shape[1])
        lines = scores.reshape(1, 1, rows, columns).permute(0, 3, 1, 2)
        pooled = functional.max_pool2d(lines, (1, 2 * radius + 1), 1, (0, radius))
        scores = pooled.reshape(columns, rows)
    return scores


def suppress(scores: Tensor, radius: int, recoveries: int) -> Tensor:
    """Zero all but local maxima. Each recovery round admits peaks that only a non-peak outshone."""
    peaks = (scores >= window_max(scores, radius)).to(scores.dtype)
    for _ in range(recoveries):
        free = 1 - window_max(peaks, radius)
        rest = scores * free
        peaks = peaks + free * (rest >= window_max(rest, radius)).to(scores.dtype)
    return scores * peaks


def strongest(peaks: Tensor, count: int, border: int, spacing: int) -> tuple[Tensor, Tensor]:
    """The scores and flat indices of the best `count` peaks away from the border.

    Peaks are at least `spacing` apart, so each square of that side holds one at most, and only
    the squares need ranking. `spacing` divides the map's sides.
    """
    height, width = int(peaks.shape[0]), int(peaks.shape[1])
    inner = functional.pad(peaks[border:-border, border:-border], (border,) * 4)
    rows = inner.reshape(height // spacing, spacing, width).amax(dim=1)
    best = rows[:, 0::spacing]
    for column in range(1, spacing):
        best = torch.maximum(best, rows[:, column::spacing])
    scores, squares = best.flatten().topk(min(count, height * width // spacing**2))
    corners = pixel_positions(squares, width // spacing) * spacing
    steps = torch.arange(spacing, device=peaks.device)
    offsets = (steps[:, None] * width + steps).flatten()
    members = (corners[:, 1] * width + corners[:, 0]).long()[:, None] + offsets
    winners = inner.flatten()[members].argmax(dim=1, keepdim=True)
    return scores, members.gather(1, winners)[:, 0]


def pixel_positions(indices: Tensor, width: int) -> Tensor:
    """(x, y) in float32. Exported integer division goes through floats, so it is spelt out."""
    flat = indices.float()
    y = torch.floor((flat + 0.5) / width)
    return torch.stack([flat - y * width, y], dim=1)


def neighbourhoods(scores: Tensor, indices: Tensor, radius: int) -> tuple[Tensor, Tensor]:
    """The scores in a square round each flat index, and the square's (x, y) offsets."""
    height, width = int(scores.shape[0]), int(scores.shape[1])
    steps = range(-radius, radius + 1)
    offsets = tuple((x, y) for y in steps for x in steps)
    flat = constant(tuple(y * width + x for x, y in offsets), scores.device).long()
    # Slots beyond the last real peak may point at the image's edge.
    members = (indices[:, None] + flat).clamp(0, height * width - 1)
    return scores.flatten()[members], constant(offsets, scores.device)


def as_cells(dense: Tensor) -> Tensor:
    """(1, C, H, W) as (H, W, C). OpenVINO holds it so already, and copies nothing if permuted first."""
    _, depth, rows, columns = (int(size) for size in dense.shape)
    return dense.permute(0, 2, 3, 1).reshape(rows, columns, depth)


def blend_cells(cells: Tensor, shares: Tensor, normalise: bool = False) -> Tensor:
    """Bilinear fp32 samples of (H, W, C) cells at (N, 2) shares of the width and height.

    Gathering rows reads only what is needed; GridSample makes a CPU rearrange the whole map first.
    """
    rows, columns, depth = (int(size) for size in cells.shape)
    last = constant((columns - 1, rows - 1), shares.device)
    first = torch.minimum((shares * last).floor(), last - 1)
    across, down = (shares * last - first).split(1, dim=1)
    corner, table = (
        (first[:, 1] * columns + first[:, 0]).long(),
        cells.reshape(rows * columns, depth),
    )
    around = [table[corner + step].float() for step in (0, 1, columns, columns + 1)]
    top_left, top_right, bottom_left, bottom_right = (
        functional.normalize(x, dim=1) if normalise else x for x in around
    )
    top = top_left + across * (top_right - top_left)
    return top + down * (bottom_left + across * (bottom_right - bottom_left) - top)
