"""The choices of `--refinement`: two ways to polish an accepted pose by the map's query network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.features.field import DescriptorField
from ros_vloc.features.method import Method
from ros_vloc.features.views import QueryFeatures, picture_of, unmasked
from ros_vloc.geometry.camera import dehomogenise
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pnp import ray_jacobians
from ros_vloc.geometry.pose import Pose, skew
from ros_vloc.relocalization.guided import match_guided
from ros_vloc.relocalization.hooks import Refiner
from ros_vloc.relocalization.hypotheses import Hypothesis
from ros_vloc.relocalization.matching import Matches, match_nearest
from ros_vloc.research.query_network import PART, QueryNetwork
from ros_vloc.store.reader import Map
from ros_vloc.store.records import MapKeyframe

ROUNDS = 3
ALIGNMENT_STEPS = 4
#: The scale of the Cauchy loss on a descriptor's difference.
ROBUST_DISTANCE = 0.5


@dataclass(frozen=True)
class Rematching:
    """Predict the descriptors from the pose, match again, solve again."""

    map_: Map
    network: QueryNetwork

    def __call__(
        self,
        frame: Frame,
        query: QueryFeatures,
        turn: int,
        keyframes: Sequence[MapKeyframe],
        best: Hypothesis,
    ) -> Hypothesis | None:
        # The features have been steered upright, so the network must not add the roll again.
        upright = Pose.from_vectors((0, 0, -np.radians(turn)), (0, 0, 0))
        least = self.map_.kind.least_similarity
        focal = frame.camera.focal * max(query.features.size) / query.side
        for _ in range(ROUNDS):
            seen = [self.network.seen_from(each, best.pose @ upright, focal) for each in keyframes]
            guided = match_guided(query, best.pose, seen, least).matches
            matches = Matches.joined([best.inliers, guided, match_nearest(query, seen, least)[0]])
            if (better := Hypothesis(best.pose, matches, best.lens).refined()) is None:
                return None
            moved, best = better.pose.distance_to(best.pose)[0], better
            if moved < 3e-4 * best.scene_distance:
                break
        return best


@dataclass(frozen=True)
class Alignment:
    """Move the pose until the image's own descriptors, where the landmarks fall, are those predicted."""

    map_: Map
    network: QueryNetwork
    method: Method

    def __call__(
        self,
        frame: Frame,
        query: QueryFeatures,
        turn: int,
        keyframes: Sequence[MapKeyframe],
        best: Hypothesis,
    ) -> Hypothesis | None:
        if turn:  # a field cannot be steered
            return None
        assert self.method.field
        field = self.method.field(picture_of(frame, query.features.size))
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
    by_point = (
        np.diag([camera.fx, camera.fy])
        * camera.lens.magnification
        @ ray_jacobians(local)
        @ pose.rotation.T
    )
    by_pose = np.concatenate([-by_point, by_point @ skew(points - pose.translation)], axis=2)
    weighted = by_pose.transpose(0, 2, 1) * weights[:, None, None]
    information = (weighted @ (slopes @ slopes.transpose(0, 2, 1)) @ by_pose).sum(axis=0)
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
