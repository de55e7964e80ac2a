"""SIFT, which needs no weights."""

from __future__ import annotations

import cv2
import numpy as np

from ros_vloc.features.types import Features, unit

MAX_KEYPOINTS = 1500
#: OpenCV doubles the image first, in a way that shifts every keypoint by this much.
_DOUBLING_SHIFT = 0.25


class SiftExtractor:
    def __init__(self) -> None:
        self._sift = cv2.SIFT.create(MAX_KEYPOINTS, contrastThreshold=0.015)

    def __call__(self, image: np.ndarray) -> Features:
        size = image.shape[1], image.shape[0]
        keypoints, histograms = self._sift.detectAndCompute(image, None)  # type: ignore[call-overload]
        pixels = np.array([point.pt for point in keypoints], np.float32).reshape(-1, 2)
        scores = np.array([point.response for point in keypoints], np.float32)
        histograms = histograms if len(pixels) else np.empty((0, 128), np.float32)
        # RootSIFT, less its mean: unrelated descriptors then score near zero, as learned ones do.
        roots = np.sqrt(histograms)
        roots -= roots.mean(axis=1, keepdims=True)
        # A corner with two orientations is one piece of evidence, not two.
        distinct = np.unique(pixels, axis=0, return_index=True)[1]
        order = distinct[np.argsort(-scores[distinct], kind="stable")]
        return Features(pixels - _DOUBLING_SHIFT, scores, unit(roots), size)[order]
