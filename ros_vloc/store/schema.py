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
from ros_vloc.store.deviations import Deviations
from ros_vloc.store.packing import deflated, from_nibbles, inflated, to_nibbles
from ros_vloc.store.records import Keyframe

APPLICATION_ID = int.from_bytes(b"VLOC", "big")
FORMAT_VERSION = 2
MAX_KEYFRAMES = 2_000_000
MAX_KEYPOINTS = 16_384
MAX_FIELD_BYTES = 1 << 28
#: A finished keyframe keeps this many keypoints that have no landmark, for later recordings to match.
SPARE_KEYPOINTS = 32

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
        "deviations": bytes,
        "thumbnail": bytes,
    },
    "placements": {"id": int, "pose": bytes, "neighbours": bytes},
    "signatures": {"id": int, "signature": bytes},
    "landmarks": {"id": int, "geometry": bytes, "descriptor": bytes},
    "arrays": {"name": str, "npy": bytes},
}
KEYPOINT = np.dtype(
    [
        ("pixel", "<f4", 2),
        ("score", "<f2"),
        ("depth", "<f2"),
        ("deviation", "<f2"),
        ("landmark", "<i4"),
    ]
)
#: How deflated keypoints begin. Plain ones, as a draft and format 1 have, cannot: it is a NaN.
DEFLATED = b"\xff" * 4
GEOMETRY = np.dtype([("point", "<f8", 3), ("covariance", "<f4", 6)])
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


def descriptor_type(length: int) -> np.dtype:
    return np.dtype([("zero", "<f2"), ("codes", "u1", length // 2)])


def pack_descriptors(descriptors: np.ndarray) -> np.ndarray:
    """Sixteen levels between each one's extremes keep its direction to a cosine of 0.99."""
    descriptors = np.ascontiguousarray(descriptors, np.float32)
    lows = descriptors.min(axis=1)
    steps = np.maximum(descriptors.max(axis=1) - lows, 1e-9) / 15
    records = np.zeros(len(descriptors), descriptor_type(descriptors.shape[1]))
    records["zero"], records["codes"] = -lows / steps, to_nibbles(descriptors, lows, steps)
    return records


def unpack_descriptors(blob: bytes, length: int) -> np.ndarray:
    records = np.frombuffer(blob, descriptor_type(length))
    zeros = records["zero"].astype(np.float32)
    if not np.isfinite(zeros).all():
        raise ValueError("a descriptor is not finite")
    return from_nibbles(records["codes"].copy(), zeros)


def unpack_geometry(blob: bytes | bytearray) -> tuple[np.ndarray, np.ndarray]:
    """Landmarks' points and covariances."""
    records = np.frombuffer(blob, GEOMETRY)
    points, covariances = records["point"].copy(), records["covariance"][:, SYMMETRIC].astype(float)
    if not (np.all(np.abs(points) < 1e9) and np.all(np.abs(covariances) < 1e12)):
        raise ValueError("a landmark is not finite")
    return points, covariances


def keyframe_row(
    index: int,
    keyframe: Keyframe,
    landmark_ids: np.ndarray | None = None,
    most_spare: int = MAX_KEYPOINTS,
) -> dict[str, Any]:
    """A keypoint that has a landmark goes by the landmark's descriptor, and stores none of its own.

    With no `landmark_ids` the row is a draft's, and is not worth the time to deflate.
    """
    features = keyframe.features
    keypoints = np.zeros(len(features), KEYPOINT)
    keypoints["pixel"], keypoints["score"] = features.pixels, features.scores
    keypoints["depth"], keypoints["landmark"] = (
        keyframe.depths,
        -1 if landmark_ids is None else landmark_ids,
    )
    spare = keypoints["landmark"] < 0
    kept = ~spare | (np.cumsum(spare) <= most_spare)
    signs = b""
    if keyframe.deviations:
        keypoints["deviation"] = keyframe.deviations.sizes
        signs = keyframe.deviations.signs[kept & (keypoints["deviation"] > 0)].tobytes()
    stored = keypoints[kept]
    return {
        "id": index,
        "recording": keyframe.recording,
        "camera_name": keyframe.camera_name,
        "stamp": keyframe.stamp,
        "camera": json.dumps(asdict(keyframe.camera)),
        "given_pose": pack_pose(keyframe.given_pose),
        "anchored": int(keyframe.anchored),
        "keypoints": stored.tobytes() if landmark_ids is None else DEFLATED + deflated(stored),
        "descriptors": pack_descriptors(features.descriptors[spare & kept]).tobytes(),
        "deviations": signs,
        "thumbnail": keyframe.thumbnail,
    }


def unpack_keypoints(blob: bytes) -> np.ndarray:
    if blob.startswith(DEFLATED):
        return inflated(blob[len(DEFLATED) :], KEYPOINT, MAX_KEYPOINTS)
    keypoints = np.frombuffer(blob, KEYPOINT)
    if len(keypoints) > MAX_KEYPOINTS:
        raise ValueError(f"a keyframe has over {MAX_KEYPOINTS} keypoints")
    return keypoints


def keyframe_from_row(row: Any, keypoints: np.ndarray, of_landmarks: np.ndarray) -> Keyframe:
    """`keypoints` are the row's, and `of_landmarks` the descriptors of their landmarks, in order."""
    length = of_landmarks.shape[1]
    descriptors = unpack_descriptors(row["descriptors"], length)
    spare = keypoints["landmark"] < 0
    if len(descriptors) != np.count_nonzero(spare):
        raise ValueError("a keyframe's keypoints and descriptors differ in number")
    if len(of_landmarks):
        own, descriptors = descriptors, np.empty((len(keypoints), length), np.float32)
        descriptors[spare], descriptors[~spare] = own, of_landmarks
    camera = unpack_camera(row["camera"])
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
        _unpack_deviations(row["deviations"], keypoints["deviation"], length),
    )


def _unpack_deviations(blob: bytes, sizes: np.ndarray, length: int) -> Deviations | None:
    if not blob:
        return None
    if not np.isfinite(sizes).all():
        raise ValueError("a deviation is not finite")
    signs = np.zeros((len(sizes), length // 8), np.uint8)
    signs[sizes > 0] = np.frombuffer(blob, np.uint8).reshape(-1, length // 8)
    return Deviations(sizes.astype(np.float32), signs)


@lru_cache(maxsize=64)
def unpack_camera(text: str) -> Camera:
    fields: dict[str, Any] = json.loads(text)
    fields.update({key: tuple(fields[key]) for key in ("distortion", "rectification")})
    return Camera(**fields)
