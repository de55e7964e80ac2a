"""The table that structure is solved from: a row for each view, a column for each point."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ros_vloc.features.types import unit
from ros_vloc.geometry.camera import homogeneous


@dataclass(frozen=True)
class Projections:
    """Its filled cells. Views and points are numbered from 0, and none is without a cell."""

    views: np.ndarray
    points: np.ndarray
    #: Unit vectors, in each view's optical frame.
    bearings: np.ndarray

    @staticmethod
    def of(views: np.ndarray, points: np.ndarray, rays: np.ndarray) -> Projections:
        views, points = (np.unique(each, return_inverse=True)[1] for each in (views, points))
        return Projections(views, points, unit(homogeneous(rays.astype(float))))

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.views.max()) + 1, int(self.points.max()) + 1


@dataclass(frozen=True)
class Model:
    """A point is at `rotations[view] @ points[point] + translations[view]` in a view's frame."""

    rotations: np.ndarray
    translations: np.ndarray
    points: np.ndarray

    def in_views(self, cells: Projections) -> np.ndarray:
        turned = np.einsum("nij,nj->ni", self.rotations[cells.views], self.points[cells.points])
        return np.asarray(turned + self.translations[cells.views])
