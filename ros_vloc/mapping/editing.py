"""Changes to a finished map that need nothing solved again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.pose import Pose
from ros_vloc.retrieval.index import index_images
from ros_vloc.store.reader import Map
from ros_vloc.store.records import LOOKALIKES, Keyframe, Structure

Edited = tuple[Callable[[int], Keyframe], Structure]
#: A keyframe left with fewer landmarks could never give a fix.
MIN_LANDMARKS = 8


def transformed(map_: Map, new_from_old: Pose) -> Edited:
    structure, turn = map_.structure(), new_from_old.rotation
    doubles = [
        [
            *new_from_old.apply(row[:3]),
            *(new_from_old @ Pose.from_values(row[3:]) @ new_from_old.inverse()).values(),
        ]
        for row in map_.lookalikes
    ]

    def keyframe(index: int) -> Keyframe:
        return replace(map_[index], given_pose=new_from_old @ map_[index].given_pose)

    return keyframe, replace(
        structure,
        poses=[new_from_old @ pose for pose in structure.poses],
        points=new_from_old.apply(structure.points),
        covariances=turn @ structure.covariances @ turn.T,
        arrays=structure.arrays | {LOOKALIKES: np.reshape(doubles, (-1, 10))},
    )


def without(map_: Map, keyframes: np.ndarray, landmarks: np.ndarray, private: bool) -> Edited:
    """The map less the marked keyframes and landmarks.

    If `private`, a keyframe that saw a removed landmark also loses its thumbnail and its spare
    keypoints, which could show the same place.
    """
    structure = map_.structure()
    gone = np.append(landmarks, False)  # so that -1 reads as not gone
    kept_rows = {}
    for index in np.flatnonzero(~keyframes):
        ids = structure.landmark_ids[index]
        rows = ~gone[ids] & ((ids >= 0) | (not (private and gone[ids].any())))
        if np.count_nonzero(ids[rows] >= 0) >= MIN_LANDMARKS:
            kept_rows[int(index)] = rows
    if not kept_rows:
        raise VlocError("that would remove the whole map")
    indices = list(kept_rows)

    def keyframe(position: int) -> Keyframe:
        whole, rows = map_[indices[position]], kept_rows[indices[position]]
        thumbnail = b"" if private and not rows.all() else whole.thumbnail
        return replace(whole.with_keypoints(rows), thumbnail=thumbnail)

    seen = [structure.landmark_ids[index][rows] for index, rows in kept_rows.items()]
    survivors = np.setdiff1d(np.concatenate(seen), [-1])
    renumbered = np.full(len(gone), -1)
    renumbered[survivors] = np.arange(len(survivors))
    signatures, arrays = index_images(lambda position: keyframe(position).features, len(indices))
    return keyframe, Structure(
        [structure.poses[index] for index in indices],
        structure.points[survivors],
        structure.covariances[survivors],
        [renumbered[ids] for ids in seen],
        structure.quality,
        signatures,
        arrays | {LOOKALIKES: map_.lookalikes},
    )
