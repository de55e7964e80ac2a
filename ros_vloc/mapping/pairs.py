"""Which keyframes are worth matching. Each gets a fixed number, so the work grows with the map."""

from __future__ import annotations

from itertools import chain

import numpy as np
from scipy.spatial import cKDTree

from ros_vloc.geometry.camera import dehomogenise
from ros_vloc.mapping.matching import Pair
from ros_vloc.mapping.scene import Poses, Scene
from ros_vloc.mapping.tracks import Tracks
from ros_vloc.parallel import in_parallel
from ros_vloc.retrieval.index import SignatureIndex

NEARBY = 64
ALIKE_PAIRS = 2
OVERLAPPING_PAIRS = 10
MIN_OVERLAP = 0.15
MAX_VIEW_CHANGE = np.radians(50)
#: The angle between two views of a point that best trades depth accuracy for ease of matching.
BEST_PARALLAX = np.radians(8)
_SEARCHED_AT_ONCE = 64

Couple = tuple[int, int]


def consecutive(scene: Scene, reach: int = 2) -> set[Couple]:
    return {
        (int(first), int(second))
        for run in scene.runs
        for apart in range(1, reach + 1)
        for first, second in zip(run, run[apart:], strict=False)
    }


def alike(index: SignatureIndex, signatures: np.ndarray, known: set[Couple]) -> set[Couple]:
    """Each keyframe with those that look most like it, wherever their poses say they are."""
    blocks = np.split(signatures, range(_SEARCHED_AT_ONCE, len(signatures), _SEARCHED_AT_ONCE))
    found = in_parallel(lambda block: index.search_each(block.astype(np.float32), 12), blocks)
    couples = set()
    for own, (likest, _) in enumerate(chain.from_iterable(found)):
        others = [_couple(own, other) for other in likest if abs(other - own) > 4]
        couples |= {*[other for other in others if other not in known][:ALIKE_PAIRS]}
    return couples


def couple(pair: Pair) -> Couple:
    return _couple(pair.first, pair.second)


def nearest(poses: Poses) -> set[Couple]:
    """Each keyframe with the nearest that looks the same way: another camera's, or a revisit."""
    couples = set()
    for index, near in enumerate(_nearby(poses)):
        alike = near[
            poses.rotations[near, :, 2] @ poses.rotations[index, :, 2] > np.cos(MAX_VIEW_CHANGE)
        ]
        couples |= {_couple(index, other) for other in alike[alike != index][:1]}
    return couples


def overlapping(scene: Scene, poses: Poses, tracks: Tracks) -> set[Couple]:
    """Each keyframe with those that should see its landmarks best."""
    landmark_of = tracks.landmark_of(scene)
    couples = set()
    for index, near in enumerate(_nearby(poses)):
        ids = landmark_of[scene.span(index)]
        points = tracks.points[ids[ids >= 0][:: max(1, np.count_nonzero(ids >= 0) // 40)]]
        others = near[near != index]
        if not len(points):
            couples |= {_couple(index, other) for other in others[:OVERLAPPING_PAIRS]}
            continue
        own, offsets = points - poses.positions[index], points - poses.positions[others, None]
        ranges, own_ranges = np.linalg.norm(offsets, axis=2), np.linalg.norm(own, axis=1)
        angles = np.arccos(
            np.clip(np.sum(offsets * own, axis=2) / (ranges * own_ranges + 1e-12), -1, 1)
        )
        rays = dehomogenise((offsets @ poses.rotations[others]).reshape(-1, 3))
        seen = scene.cameras[index].sees(rays).reshape(angles.shape)
        seen &= (
            (angles < MAX_VIEW_CHANGE) & (ranges < 2.5 * own_ranges) & (own_ranges < 2.5 * ranges)
        )
        worth = np.mean(seen * np.minimum(angles / BEST_PARALLAX + 0.3, 1), axis=1)
        best = np.argsort(-worth)[:OVERLAPPING_PAIRS]
        couples |= {
            _couple(index, other) for other in others[best[seen[best].mean(axis=1) > MIN_OVERLAP]]
        }
    return couples


def _nearby(poses: Poses) -> np.ndarray:
    count = min(NEARBY, len(poses))
    return np.reshape(
        cKDTree(poses.positions).query(poses.positions, count)[1], (len(poses), count)
    )


def _couple(first: int, second: int) -> Couple:
    return int(min(first, second)), int(max(first, second))
