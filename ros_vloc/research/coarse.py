"""Poses from posed pictures alone. They are too coarse to drive by, so none is ever a `Fix`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import cv2
import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.features.method import Method, load_method
from ros_vloc.features.nearest import mutual_nearest
from ros_vloc.features.types import Features
from ros_vloc.features.views import QueryFeatures, observe
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.geometry.posed_views import PosedView, pose_from_views
from ros_vloc.geometry.two_view import epipolar_errors, ransac_essential
from ros_vloc.progress import Progress
from ros_vloc.relocalization.matching import RATIO
from ros_vloc.relocalization.passes import scales_for
from ros_vloc.relocalization.relocalizer import MIN_KEYPOINTS
from ros_vloc.retrieval.index import Retriever, top
from ros_vloc.store.reader import CACHED_KEYFRAMES, Map

RANKED = 10
#: So many candidates are matched.
MATCHED = 6
INLIER_PIXELS = 1.5
MIN_INLIERS = 15
SIFT_RATIO = 0.8


@dataclass(frozen=True)
class Guess:
    map_from_camera: Pose | None = None
    candidates: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Guesser:
    map_: Map
    method: Method
    retriever: Retriever
    progress: Progress

    def by_relative_poses(self, frame: Frame) -> Guess:
        query, ranked = self._retrieve(frame)
        views = []
        for index in ranked[:MATCHED]:
            own = QueryFeatures.of(self.map_[index].own_features(), self.map_[index].camera)
            pairs = _nearest(own.features, query.features, self.map_.kind.least_similarity, RATIO)
            essential, inliers = _verified(own, query, pairs)
            if essential is not None and len(inliers) >= MIN_INLIERS:
                rays = own.rays[inliers[:, 0]], query.rays[inliers[:, 1]]
                views.append(PosedView(self.map_.pose(index), essential, *rays))
        if not views:
            return Guess(None, ranked)
        return Guess(pose_from_views(views, float(np.median(query.pixel_sizes))), ranked)

    def nearest_by_learned_matches(self, frame: Frame) -> Guess:
        (query, ranked), match = self._retrieve(frame), self.method.match
        assert match
        return self._nearest_keyframe(
            ranked, lambda k: len(match(query.features, self.map_[k].own_features()))
        )

    def by_sift(self) -> Callable[[Frame], Guess]:
        """The nearest keyframe by the SIFT matches that RANSAC keeps."""
        sift = load_method("sift")
        stored = self.map_.kind == sift.kind
        if not (stored or self.map_[0].thumbnail):
            raise VlocError("the map has neither SIFT features nor thumbnails to find them in")

        @lru_cache(CACHED_KEYFRAMES)
        def features_of(index: int) -> QueryFeatures:
            keyframe = self.map_[index]
            if stored:
                return QueryFeatures.of(keyframe.own_features(), keyframe.camera)
            image = self._thumbnail(index)
            return QueryFeatures.of(
                sift.extract(image), keyframe.camera.resized(*image.shape[::-1])
            )

        def guess(frame: Frame) -> Guess:
            query, ranked = self._retrieve(frame)
            if not stored:  # at twice a thumbnail's scale, as more would find nothing to match
                query = observe(
                    frame, min(1, 2 * features_of(0).features.size[0] / frame.camera.width), sift
                )

            def inliers(index: int) -> int:
                own = features_of(index)
                pairs = _nearest(own.features, query.features, 0, SIFT_RATIO)
                return max(len(_verified(own, query, pairs)[1]), _on_one_plane(own, query, pairs))

            return self._nearest_keyframe(ranked, inliers)

        return guess

    def by_classifier(self) -> Callable[[Frame], Guess]:
        from ros_vloc.research.whole_image import classifier  # it needs torch

        return self._by_scores(classifier(self._thumbnails(), self.progress))

    def by_autoencoder(self) -> Callable[[Frame], Guess]:
        from ros_vloc.research.whole_image import autoencoder

        return self._by_scores(autoencoder(self._thumbnails(), self.progress))

    def _by_scores(self, score: Callable[[np.ndarray], np.ndarray]) -> Callable[[Frame], Guess]:
        def guess(frame: Frame) -> Guess:
            ranked = top(score(frame.image), RANKED).tolist()
            return Guess(self.map_.pose(ranked[0]), ranked)

        return guess

    def _thumbnails(self) -> list[np.ndarray]:
        if not self.map_[0].thumbnail:
            raise VlocError("the map has no thumbnails to learn from")
        return [self._thumbnail(index) for index in range(len(self.map_))]

    def _thumbnail(self, index: int) -> np.ndarray:
        """Black for a keyframe that has none."""
        data = np.frombuffer(self.map_[index].thumbnail or b" ", np.uint8)
        image = cv2.imdecode(data, cv2.IMREAD_GRAYSCALE)
        return np.zeros((8, 8), np.uint8) if image is None else image

    def _retrieve(self, frame: Frame) -> tuple[QueryFeatures, list[int]]:
        query = observe(
            frame, scales_for(frame.camera, self.map_.keyframe(0).camera.focal)[1], self.method
        )
        enough = len(query) >= MIN_KEYPOINTS
        return query, self.retriever.rank(query.features, RANKED)[0].tolist() if enough else []

    def _nearest_keyframe(self, ranked: list[int], count: Callable[[int], int]) -> Guess:
        counts = {index: count(index) for index in ranked[:MATCHED]}
        ranked = sorted(ranked, key=lambda index: -counts.get(index, -1))
        return Guess(self.map_.pose(ranked[0]) if any(counts.values()) else None, ranked)


def _nearest(first: Features, second: Features, least: float, ratio: float) -> np.ndarray:
    return mutual_nearest(first.descriptors @ second.descriptors.T, least, ratio)


def _verified(
    first: QueryFeatures, second: QueryFeatures, pairs: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """The essential matrix that most pairs fit, and those pairs."""
    rays = first.rays[pairs[:, 0]], second.rays[pairs[:, 1]]
    threshold = INLIER_PIXELS * float(np.median(first.pixel_sizes)) if len(pairs) else 1.0
    essential = ransac_essential(*rays, threshold)
    return essential, pairs[:0] if essential is None else pairs[
        epipolar_errors(essential, *rays) < threshold
    ]


def _on_one_plane(first: QueryFeatures, second: QueryFeatures, pairs: np.ndarray) -> int:
    """How many pairs one homography fits. Two views from one spot have no essential matrix."""
    if len(pairs) < 8:
        return 0
    pixels = second.pixels[pairs[:, 1]], first.pixels[pairs[:, 0]]
    return int(
        np.count_nonzero(cv2.findHomography(*pixels, cv2.RANSAC, INLIER_PIXELS, maxIters=200)[1])
    )
