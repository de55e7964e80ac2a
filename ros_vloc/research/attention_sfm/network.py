"""The network: features of views, points, projections and the whole, with attention between them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ros_vloc.research.attention_sfm.projections import Model, Projections

WEIGHTS = Path(__file__).with_name("weights.npz")
#: Projections far outnumber the rest, so their features are the narrowest.
PROJECTION, POINT, VIEW, WHOLE = 32, 32, 64, 16
LAYERS, HEADS = 6, 4
#: In radians. A miss beyond this is likely a false match's, and pulls less the further it is.
ROBUST_ANGLE = 0.1


def _normed(features: Tensor) -> Tensor:
    return functional.layer_norm(features, features.shape[-1:])


class _Gather(nn.Module):
    """Each target attends to its own sources, as in GATv2 (Brody et al., 2022), and is updated."""

    def __init__(self, source: int, target: int) -> None:
        super().__init__()
        self.of_source = nn.Linear(source, PROJECTION, bias=False)
        self.of_target = nn.Linear(target, PROJECTION, bias=False)
        self.score = nn.Linear(PROJECTION, HEADS, bias=False)
        self.gated = nn.Linear(target + PROJECTION, 2 * target)
        self.out = nn.Linear(target, target, bias=False)

    def forward(self, sources: Tensor, targets: Tensor, owners: Tensor) -> Tensor:
        values, own = self.of_source(sources), _normed(targets)
        joined = functional.leaky_relu(values + self.of_target(own).index_select(0, owners), 0.2)
        weights = self.score(joined).clamp(-15, 15).exp()
        weighted = (values.view(len(values), HEADS, -1) * weights[..., None]).flatten(1)
        sums, totals = (
            x.new_zeros(len(targets), x.shape[1]).index_add_(0, owners, x)
            for x in (weighted, weights)
        )
        means = (sums.view(len(targets), HEADS, -1) / totals[..., None]).flatten(1)
        updated: Tensor = targets + self.out(functional.glu(self.gated(torch.cat([own, means], 1))))
        return updated


class _Cells(NamedTuple):
    """The tables of several scenes, along the diagonal of one."""

    views: Tensor
    points: Tensor
    bearings: Tensor
    #: For each view.
    scenes: Tensor

    @staticmethod
    def of(tables: Sequence[Projections]) -> _Cells:
        shapes = np.array([table.shape for table in tables])
        firsts = np.cumsum(shapes, axis=0) - shapes
        cells = np.concatenate(
            [np.c_[x.views, x.points] + first for x, first in zip(tables, firsts, strict=True)]
        )
        bearings = np.concatenate([table.bearings for table in tables], dtype=np.float32)
        scenes = np.repeat(np.arange(len(tables)), shapes[:, 0])
        return _Cells(*map(torch.from_numpy, (*cells.T.copy(), bearings, scenes)))


class _Spread(nn.Module):
    """Updates each projection from its view, its point and the whole."""

    def __init__(self) -> None:
        super().__init__()
        self.to_whole = _Gather(VIEW, WHOLE)
        self.of_view = nn.Linear(VIEW + WHOLE, 2 * PROJECTION)
        self.of_point = nn.Linear(POINT, 2 * PROJECTION, bias=False)
        self.of_projection = nn.Linear(PROJECTION + 3, 2 * PROJECTION, bias=False)
        self.out = nn.Linear(PROJECTION, PROJECTION, bias=False)

    def forward(
        self, projections: Tensor, views: Tensor, points: Tensor, whole: Tensor, cells: _Cells
    ) -> tuple[Tensor, Tensor]:
        whole = self.to_whole(views := _normed(views), whole, cells.scenes)
        context = torch.cat([views, _normed(whole).index_select(0, cells.scenes)], 1)
        first, second = (
            self.of_view(context).index_select(0, cells.views)
            + self.of_point(_normed(points)).index_select(0, cells.points)
            + self.of_projection(torch.cat([projections, _offsets(cells.bearings)], 1))
        ).chunk(2, 1)
        # Projecting multiplies a pose by a point, so products are what there is to learn.
        return _normed(projections + self.out(first * second)), whole


def _offsets(bearings: Tensor) -> Tensor:
    """From the optical axis, scaled to about 1."""
    return 3 * (bearings - torch.tensor([0, 0, 1]))


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(3, PROJECTION)
        self.to_views = nn.ModuleList(_Gather(PROJECTION, VIEW) for _ in range(LAYERS))
        self.to_points = nn.ModuleList(_Gather(PROJECTION, POINT) for _ in range(LAYERS))
        self.spreads = nn.ModuleList(_Spread() for _ in range(LAYERS - 1))
        self.pose, self.position = nn.Linear(VIEW, 9), nn.Linear(POINT, 3)

    @staticmethod
    def trained(path: Path = WEIGHTS) -> Network:
        network = Network()
        with np.load(path, allow_pickle=False) as arrays:
            network.load_state_dict({name: torch.from_numpy(arrays[name]) for name in arrays})
        return network

    def save(self, path: Path) -> None:
        np.savez_compressed(path, **{k: x.half().numpy() for k, x in self.state_dict().items()})

    def forward(self, cells: _Cells) -> tuple[Tensor, Tensor, Tensor]:
        """A `Model`'s rotations, translations and points."""
        projections = _normed(self.embed(_offsets(cells.bearings)))
        views, points, whole = (
            torch.zeros(int(owners.max()) + 1, width)
            for owners, width in ((cells.views, VIEW), (cells.points, POINT), (cells.scenes, WHOLE))
        )
        for layer in range(LAYERS):
            if layer:
                projections, whole = self.spreads[layer - 1](
                    projections, views, points, whole, cells
                )
            views = self.to_views[layer](projections, views, cells.views)
            points = self.to_points[layer](projections, points, cells.points)
        # Untrained, every camera is at the origin and every point straight ahead.
        across, down, translations = (0.2 * self.pose(views)).chunk(3, 1)
        x = functional.normalize(across + torch.tensor([1, 0, 0]))
        z = functional.normalize(torch.linalg.cross(x, down + torch.tensor([0, 1, 0])))
        positions = 0.2 * self.position(points) + torch.tensor([0, 0, 1])
        return torch.stack([x, torch.linalg.cross(z, x), z], 1), translations, positions

    @torch.no_grad()
    def guess(self, table: Projections) -> Model:
        return Model(*(each.double().numpy() for each in self(_Cells.of([table]))))

    def loss(self, shown: Sequence[Projections], true: Sequence[Projections]) -> Tensor:
        """The mean reprojection error, as an angle, which a point behind its camera has too."""
        (rotations, translations, points), cells = self(_Cells.of(shown)), _Cells.of(true)
        turned = (
            rotations.index_select(0, cells.views) * points.index_select(0, cells.points)[:, None]
        )
        seen = functional.normalize(turned.sum(2) + translations.index_select(0, cells.views))
        misses = torch.linalg.vector_norm(seen - cells.bearings, dim=1)
        return ROBUST_ANGLE * torch.log1p(misses / ROBUST_ANGLE).mean()
