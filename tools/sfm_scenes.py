"""Generated tracks: a camera walks, flies or circles among points, which it loses now and then."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

from ros_vloc.features.types import unit
from ros_vloc.geometry.camera import homogeneous
from ros_vloc.mapping.scene import Poses
from ros_vloc.research.attention_sfm.projections import Projections

#: In radians: about a pixel.
NOISE = 0.002


def path(rng: np.random.Generator, count: int) -> Poses:
    """In units of the distance to the scene."""

    def wandering(sigmas: np.ndarray) -> np.ndarray:
        memory = rng.uniform(0.3, 0.95)
        jolts = rng.normal(size=(count + 20, 3)) * sigmas * np.sqrt(1 - memory**2)
        return np.asarray(lfilter([1], [1, -memory], jolts, axis=0)[20:])

    heading = rng.normal(size=3) * [(1, 0.1, 0.3), (0.1, 0.1, 1), (1, 1, 0.1)][rng.integers(3)]
    speed = np.exp(rng.uniform(np.log(0.03), np.log(0.25)))
    steps = speed * (rng.random() * unit(heading) + wandering(rng.uniform(0.1, 0.6, 3)))
    turns = wandering(np.exp(rng.uniform(np.log(0.01), np.log(0.2))) * np.array([0.4, 1, 0.3]))
    # Those who circle a thing turn to keep it in view.
    turns += max(0, rng.uniform(-1, 1)) * np.cross(steps, [0, 0, 1]) * [1, 1, 0]
    rotations, positions = [np.eye(3)], [np.zeros(3)]
    for step, turn in zip(steps[1:], Rotation.from_rotvec(turns[1:]).as_matrix(), strict=True):
        positions.append(positions[-1] + rotations[-1] @ step)
        rotations.append(rotations[-1] @ turn)
    return Poses(np.array(rotations), np.array(positions))


def tracks(rng: np.random.Generator, poses: Poses, per_view: int) -> Projections:
    """About so many projections in each view. A view that sees nothing is left out."""
    half = rng.uniform(0.35, 0.8) * np.array([1, rng.uniform(0.55, 0.8)])
    reach = np.exp(rng.uniform(np.log(2), np.log(10)))
    count = int(per_view * len(poses) / min(reach, len(poses) / 2))
    firsts, rays = rng.integers(len(poses), size=count), rng.uniform(-half, half, (count, 2))
    nearness = (1 + rays @ rng.normal(0, 0.5, 2)).clip(0.2)
    depths = np.exp(rng.normal(0, rng.uniform(0.03, 0.6), count)) / nearness
    offsets = np.einsum("nij,nj->ni", poses.rotations[firsts], homogeneous(rays) * depths[:, None])
    seen = (poses.positions[firsts] + offsets - poses.positions[:, None]) @ poses.rotations
    near = np.abs(np.arange(len(poses))[:, None] - firsts) <= 1 + rng.exponential(reach / 2, count)
    inside = np.all(np.abs(seen[..., :2]) < half * seen[..., 2:], axis=2)
    visible = near & inside & (seen[..., 2] > 0.4 * depths) & (rng.random(near.shape) < 0.85)
    views, points = np.nonzero(visible & (visible.sum(axis=0) > 1))
    rays = seen[views, points, :2] / seen[views, points, 2:]
    return Projections.of(views, points, rays + rng.normal(0, NOISE, rays.shape))


def with_outliers(rng: np.random.Generator, cells: Projections, share: float) -> Projections:
    false = rng.random(len(cells.views)) < share
    return replace(
        cells, bearings=np.where(false[:, None], rng.permutation(cells.bearings), cells.bearings)
    )
