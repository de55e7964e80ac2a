"""The map's tables, and rows to and from records. docs/map-format.md describes the same."""

from __future__ import annotations

import io
import json
from dataclasses import asdict
from functools import lru_cache
from typing import Any

import numpy as np

from ros_vloc.features.types import Features
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.pose import Pose
from ros_vloc.store.records import Keyframe

APPLICATION_ID = int.from_bytes(b"VLOC", "big")
FORMAT_VERSION = 1
MAX_KEYFRAMES = 2_000_000
MAX_KEYPOINTS = 16_384
MAX_FIELD_BYTES = 1 << 28

#: The first column of each is its primary key.
TABLES: dict[str, dict[str, type]] = {
    "meta": {"key": str, "value": str},
    "keyframes": {
        "id": int,
        "recording": str,
        "camera_name": str,
        "stamp": int,
        "camera": str,
        "given_pose": bytes,
        "anchored": int,
        "keypoints": bytes,
        "descriptors": bytes,
        "thumbnail": bytes,
    },
    "placements": {"id": int, "pose": bytes, "neighbours": bytes, "landmark_ids": bytes},
    "signatures": {"id": int, "signature": bytes},
    "landmarks": {"id": int, "landmark": bytes},
    "arrays": {"name": str, "npy": bytes},
}
KEYPOINT = np.dtype([("pixel", "<f4", 2), ("score", "<f2"), ("depth", "<f2"), ("zero", "<f2")])
LANDMARK = np.dtype([("point", "<f8", 3), ("covariance", "<f4", 6)])
UPPER_TRIANGLE = np.triu_indices(3)
SYMMETRIC = np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])


def pack_pose(pose: Pose) -> bytes:
    return pose.values().astype("<f8").tobytes()


def unpack_pose(blob: bytes) -> Pose:
    return Pose.from_values(np.frombuffer(blob, "<f8"))


def pack_array(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def unpack_array(blob: bytes) -> np.ndarray:
    array = np.load(io.BytesIO(blob), allow_pickle=False)
    if not isinstance(array, np.ndarray) or not np.isfinite(array).all():
        raise ValueError("an array is not finite")
    return array


def keyframe_row(index: int, keyframe: Keyframe) -> dict[str, Any]:
    features = keyframe.features
    # Sixteen levels between each descriptor's extremes keep its direction to a cosine of 0.99.
    low = features.descriptors.min(axis=1, keepdims=True)
    step = np.maximum(features.descriptors.max(axis=1, keepdims=True) - low, 1e-9) / 15
    first, second = np.hsplit(np.rint((features.descriptors - low) / step).astype(np.uint8), 2)
    keypoints = np.zeros(len(features), KEYPOINT)
    keypoints["pixel"], keypoints["score"] = features.pixels, features.scores
    keypoints["depth"], keypoints["zero"] = keyframe.depths, (-low / step)[:, 0]
    return {
        "id": index,
        "recording": keyframe.recording,
        "camera_name": keyframe.camera_name,
        "stamp": keyframe.stamp,
        "camera": json.dumps(asdict(keyframe.camera)),
        "given_pose": pack_pose(keyframe.given_pose),
        "anchored": int(keyframe.anchored),
        "keypoints": keypoints.tobytes(),
        "descriptors": (first << 4 | second).tobytes(),
        "thumbnail": keyframe.thumbnail,
    }


def keyframe_from_row(row: Any, descriptor_length: int) -> Keyframe:
    keypoints = np.frombuffer(row["keypoints"], KEYPOINT)
    if len(keypoints) > MAX_KEYPOINTS:
        raise ValueError(f"a keyframe has over {MAX_KEYPOINTS} keypoints")
    codes = np.frombuffer(row["descriptors"], np.uint8).reshape(len(keypoints), descriptor_length // 2)
    descriptors = np.concatenate([codes >> 4, codes & 15], axis=1, dtype=np.float32)
    descriptors -= keypoints["zero"][:, None].astype(np.float32)
    descriptors /= np.sqrt(np.einsum("ij,ij->i", descriptors, descriptors) + 1e-9)[:, None]
    camera = _camera(row["camera"])
    pixels, scores = keypoints["pixel"].copy(), keypoints["score"].astype(np.float32)
    return Keyframe(
        str(row["recording"]),
        str(row["camera_name"]),
        int(row["stamp"]),
        camera,
        unpack_pose(row["given_pose"]),
        Features(pixels, scores, descriptors, camera.size),
        keypoints["depth"].astype(float),
        bytes(row["thumbnail"]),
        bool(row["anchored"]),
    )


@lru_cache(maxsize=64)
def _camera(text: str) -> Camera:
    fields: dict[str, Any] = json.loads(text)
    return Camera(**fields | {key: tuple(fields[key]) for key in ("distortion", "rectification")})
