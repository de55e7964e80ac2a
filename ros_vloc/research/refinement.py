"""The choices of `--refinement`: two ways to polish an accepted pose by the map's query network."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.features.field import DescriptorField
from ros_vloc.features.method import Method
from ros_vloc.features.views import picture_of, unmasked
from ros_vloc.geometry.camera import dehomogenise
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pnp import ray_jacobians
from ros_vloc.geometry.pose import Pose, skew
from ros_vloc.relocalization.hypothesis import Hypothesis, refined
from ros_vloc.relocalization.matches import Matches, match_guided, match_nearest
from ros_vloc.relocalization.search import Search
from ros_vloc.research.query_network import PART, QueryNetwork
from ros_vloc.store.reader import Map

#: Takes a frame, the search of it and its pose. None keeps the pose.
Refiner = Callable[[Frame, Search, Hypothesis], Hypothesis | None]

ROUNDS = 3
ALIGNMENT_STEPS = 4
#: The scale of the Cauchy loss on a descriptor's difference.
ROBUST_DISTANCE = 0.5


@dataclass(frozen=True)
class Rematching:
    """Predict the descriptors from the pose, match again, solve again."""

    map_: Map
    network: QueryNetwork

    def __call__(self, frame: Frame, search: Search, best: Hypothesis) -> Hypothesis | None:
        # The sighting has been steered unsteered, so the network must not add the roll again.
        unsteered = Pose.from_vectors((0, 0, -np.radians(search.turn)), (0, 0, 0))
        least = self.map_.kind.least_similarity
        focal = frame.camera.resized(*search.unsteered.features.size).focal
        for _ in range(ROUNDS):
            keyframes = [
                self.network.seen_from(placed, best.pose @ unsteered, focal)
                for placed in search.around(best.keyframes)
            ]
            guided = match_guided(search.query, best.pose, keyframes, least)
            nearest = match_nearest(search.query, keyframes, least)
            if (
                better := refined(Matches.joined([best.inliers, guided, *nearest]), best.pose)
            ) is None:
                return None
            moved, best = better.pose.distance_to(best.pose)[0], better
            if moved < 1e-3:
                break
        return best


@dataclass(frozen=True)
class Alignment:
    """Move the pose until the image's own descriptors, where the landmarks fall, are those predicted."""

    map_: Map
    network: QueryNetwork
    method: Method

    def __call__(self, frame: Frame, search: Search, best: Hypothesis) -> Hypothesis | None:
        if search.turn:  # a field cannot be steered
            return None
        assert self.method.field
        field = self.method.field(picture_of(frame, search.unsteered.features.size))
        focal = frame.camera.resized(*field.size).focal
        landmarks, pose = self.map_.landmarks(best.inliers.landmark_ids), best.pose
        for _ in range(ROUNDS):
            wanted = self.network.describe(landmarks, pose, focal)
            for _ in range(ALIGNMENT_STEPS):
                pose = pose.moved(_step(frame, field, pose, landmarks.points, wanted))
        return Hypothesis(pose, best.inliers)


def _step(
    frame: Frame, field: DescriptorField, pose: Pose, points: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """Gauss-Newton. The lens's distortion places the points, but is left out of the slopes."""
    camera, local = frame.camera.resized(*field.size), pose.apply_inverse(points)
    rays = dehomogenise(local)
    found, slopes = field.at(np.nan_to_num(camera.pixels(rays)))
    errors = found - wanted
    weights = unmasked(frame, np.nan_to_num(frame.camera.pixels(rays)), margin=4) / (
        1 + np.sum(errors**2, axis=1) / ROBUST_DISTANCE**2
    )
    of_point = np.diag([camera.fx, camera.fy]) @ ray_jacobians(local) @ pose.rotation.T
    of_pose = np.concatenate([-of_point, of_point @ skew(points - pose.translation)], axis=2)
    weighted = of_pose.transpose(0, 2, 1) * weights[:, None, None]
    information = (weighted @ (slopes @ slopes.transpose(0, 2, 1)) @ of_pose).sum(axis=0)
    gradient = (weighted @ (slopes @ errors[:, :, None])).sum(axis=0)[:, 0]
    return np.asarray(-np.linalg.solve(information + 1e-6 * np.eye(6), gradient))


def load_refiner(name: str, map_: Map, method: Method) -> Refiner | None:
    if name == "none":
        return None
    if name == "query-alignment" and method.field is None:
        raise VlocError(
            f"{name} needs descriptors between the keypoints, which {map_.kind.name} lacks"
        )
    network = QueryNetwork(map_, PART.read(map_))
    return (
        Rematching(map_, network) if name == "query-matching" else Alignment(map_, network, method)
    )
