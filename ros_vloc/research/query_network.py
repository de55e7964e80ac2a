"""A feature query network (Germain et al., 2022): a landmark's descriptor as seen from any pose.

The stored descriptor is the landmark's from its usual view. The network adds a change that is linear
in that descriptor, gated by how this view differs and by where in the map the landmark is.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ros_vloc.features.types import unit
from ros_vloc.geometry.pose import Pose
from ros_vloc.store.reader import Map
from ros_vloc.store.records import Landmarks, MapKeyframe
from ros_vloc.store.trained import Arrays, Part, Spec

VIEW, CHANGE, WAVES, HIDDEN, RANK = 7, 5, 16, 64, 768
LAYERS: dict[str, tuple[int | str, int | str]] = {
    "of_change": (CHANGE, HIDDEN),
    "of_place": (2 * WAVES, HIDDEN),
    "gates": (HIDDEN, RANK),
    "down": ("length", RANK),
    "up": (RANK, "length"),
}
PART = Part(
    "query-network",
    {name: Spec("<f4", shape) for name, shape in LAYERS.items()}
    | {"waves": Spec("<f4", (3, WAVES)), "usual_views": Spec("<f2", ("landmarks", VIEW))},
)


def forward(weights: Mapping[str, Any], descriptors: Any, changes: Any, places: Any) -> Any:
    """On NumPy's arrays or torch's alike. With no change of view, it changes nothing."""
    context = places @ weights["of_place"]
    hidden = (changes @ weights["of_change"] + context).clip(min=0) - context.clip(min=0)
    return (
        descriptors + (descriptors @ weights["down"] * (hidden @ weights["gates"])) @ weights["up"]
    )


class Viewpoints:
    """All in the first keyframe's frame, so that what is learned outlasts `vloc transform`."""

    def __init__(self, map_: Map, waves: np.ndarray) -> None:
        self._origin, self._waves = map_.pose(0), waves

    def views(self, points: np.ndarray, pose: Pose, focal: float) -> np.ndarray:
        """For each point: the direction to it, the camera's x axis, and the log of a pixel's size there."""
        offsets, turn = points - pose.translation, self._origin.rotation
        sizes = np.log(np.maximum(np.linalg.norm(offsets, axis=1), 1e-3) / focal)
        return np.c_[
            unit(offsets) @ turn, np.tile(pose.rotation[:, 0] @ turn, (len(points), 1)), sizes
        ]

    def inputs(
        self, points: np.ndarray, pose: Pose, focal: float, usual: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """How this view differs from the usual one, in the camera's own axes; and where the points are."""
        differences = self.views(points, pose, focal) - usual
        to_camera = (self._origin.rotation.T @ pose.rotation)[:, :2]
        changes = np.c_[
            differences[:, :3] @ to_camera, differences[:, 3:6] @ to_camera, differences[:, 6]
        ]
        phases = self._origin.apply_inverse(points) @ self._waves
        # Beyond the changes that a map can teach, a linear model would only run wild.
        return np.tanh(changes).astype(np.float32), np.c_[np.sin(phases), np.cos(phases)].astype(
            np.float32
        )


class QueryNetwork:
    def __init__(self, map_: Map, arrays: Arrays) -> None:
        self._arrays, self._viewpoints = arrays, Viewpoints(map_, arrays["waves"])

    def describe(self, landmarks: Landmarks, pose: Pose, focal: float) -> np.ndarray:
        usual = self._arrays["usual_views"][landmarks.ids]
        inputs = self._viewpoints.inputs(landmarks.points, pose, focal, usual)
        return unit(forward(self._arrays, landmarks.descriptors, *inputs))

    def seen_from(self, keyframe: MapKeyframe, pose: Pose, focal: float) -> MapKeyframe:
        """The keyframe, with the descriptors that its landmarks should have from this pose."""
        descriptors = self.describe(keyframe.landmarks, pose, focal)
        return replace(keyframe, landmarks=replace(keyframe.landmarks, descriptors=descriptors))
