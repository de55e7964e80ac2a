"""The features that a turned or mirrored picture would give, without running the extractor again.

Turning a picture changes its descriptors by very nearly a linear map (Bökman et al., "Steerers",
2024). The maps are fitted once, on generated pictures.
"""

from __future__ import annotations

import hashlib
import io
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from ros_vloc.cache import cached
from ros_vloc.features.memory import LinearMap
from ros_vloc.features.method import Method
from ros_vloc.features.pattern import dead_leaves
from ros_vloc.features.types import Features, unit
from ros_vloc.features.views import MIRROR, QueryFeatures, change_of, moved, rotation, warped

log = logging.getLogger(__name__)

TURNS = (45, 90, 135, 180, 225, 270, 315)
PICTURE_SIDE = 448
PICTURES = 16


class Steering:
    def __init__(self, method: Method) -> None:
        self.turns = () if method.kind.survives_turning else TURNS
        source = Path(__file__).read_bytes() + method.kind.weights_hash.encode()
        name = f"steering-{method.kind.name}-{hashlib.sha256(source).hexdigest()[:16]}.npy"

        def learn() -> bytes:
            log.info("learning how %s descriptors turn; this is done once", method.kind.name)
            np.save(file := io.BytesIO(), _fit(method, [MIRROR, *map(rotation, self.turns)]))
            return file.getvalue()

        mirror, *turns = cached(name, learn, lambda saved: np.load(io.BytesIO(saved)))
        plain = dict(zip((0, *self.turns), (np.eye(len(mirror), dtype="f4"), *turns), strict=True))
        self._steerers = {
            (turn, mirrored): LinearMap(steerer @ mirror if mirrored else steerer)
            for turn, steerer in plain.items()
            for mirrored in (False, True)
        }

    def steerer(self, degrees: int, mirrored: bool) -> np.ndarray:
        return self._steerers[degrees, mirrored].matrix

    def turned(self, query: QueryFeatures, degrees: int, mirrored: bool = False) -> QueryFeatures:
        """As if the camera were rolled. Unless mirrored too the rays stay, and so does the pose."""
        if not (degrees or mirrored):
            return query
        features, steerer = query.features, self._steerers[degrees, mirrored]
        size = features.size[::-1] if degrees % 180 == 90 else features.size
        pixels = moved(features, change_of(degrees, mirrored))
        pixels += np.subtract(size, features.size).astype(np.float32) / 2
        steered = Features(pixels, features.scores, unit(steerer(features.descriptors)), size)
        return replace(query, features=steered, rays=query.rays @ change_of(0, mirrored))


def _fit(method: Method, changes: list[np.ndarray]) -> np.ndarray:
    """For each change of the picture, the least-squares map from descriptors before to after."""
    length, size = method.kind.descriptor_length, (PICTURE_SIDE, PICTURE_SIDE)
    squares, products = np.zeros((2, len(changes), length, length))
    for seed in range(PICTURES):
        picture = dead_leaves(*size, seed)
        before = method.extract(picture)
        for index, linear in enumerate(changes):
            after = method.extract(warped(picture, linear))
            distances, partners = cKDTree(after.pixels).query(moved(before, linear))
            same = before.descriptors[distances < 2]
            squares[index] += same.T @ same
            products[index] += same.T @ after.descriptors[partners[distances < 2]]
    return np.linalg.solve(squares + 0.05 * np.eye(length), products).astype(np.float32)
