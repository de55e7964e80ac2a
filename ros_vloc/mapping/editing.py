"""Changes to a finished map that need nothing solved again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree

from ros_vloc.errors import VlocError
from ros_vloc.geometry.pose import Pose
from ros_vloc.mapping.placements import OWN_PIXELS, misses
from ros_vloc.mapping.scene import Keyframes
from ros_vloc.retrieval.index import index_images
from ros_vloc.store.reader import Map
from ros_vloc.store.records import LOOKALIKES, Keyframe, Structure
from ros_vloc.store.uncertainty import KEYFRAME_COVARIANCES, keyframe_covariances, moved_covariances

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
        arrays=structure.arrays
        | {
            LOOKALIKES: np.reshape(doubles, (-1, 10)),
            KEYFRAME_COVARIANCES: moved_covariances(keyframe_covariances(map_), new_from_old),
        },
    )


def grafted(base: Map, keyframes: Keyframes, joint: Structure) -> Edited:
    """`base` as it is, with the keyframes after its own added as `joint` solved them all.

    Nothing of the old map is touched, so removing the new keyframes gives it back.
    """
    old, count = base.structure(), len(base)
    # For each joint landmark, the old one that it is. The spare last entries serve the id -1.
    same = np.full(len(joint.points) + 1, -1)
    for ids, old_ids in zip(joint.landmark_ids, old.landmark_ids, strict=False):
        both = (ids >= 0) & (old_ids >= 0)
        same[ids[both]] = old_ids[both]
    # Two that are taken for one old landmark could give it to a keyframe twice.
    same[np.setdiff1d(np.arange(len(same)), np.unique(same, return_index=True)[1])] = -1
    for index in range(count, len(keyframes)):
        ids = joint.landmark_ids[index]
        rows = np.flatnonzero(same[ids] >= 0)
        missed = misses(keyframes[index], joint.poses[index], old.points[same[ids[rows]]], rows)
        same[ids[rows[missed > OWN_PIXELS]]] = -1
    added = np.setdiff1d(np.concatenate(joint.landmark_ids[count:]), [-1])
    added = added[same[added] < 0]
    same[added] = len(old.points) + np.arange(len(added))

    doubles = joint.arrays[LOOKALIKES]
    new_positions = np.array([pose.translation for pose in joint.poses[count:]])
    doubles = np.concatenate([base.lookalikes, doubles[_found_at(doubles, new_positions)]])
    # `joint` took the old keyframes as exact, so each new one shares the error of the nearest.
    settled = keyframe_covariances(base)
    unsettled = settled[cKDTree(base.positions).query(new_positions)[1]]
    if KEYFRAME_COVARIANCES in joint.arrays:
        unsettled += joint.arrays[KEYFRAME_COVARIANCES][count:]
    return lambda index: base[index] if index < count else keyframes[index], replace(
        joint,
        poses=old.poses + joint.poses[count:],
        points=np.concatenate([old.points, joint.points[added]]),
        covariances=np.concatenate([old.covariances, joint.covariances[added]]),
        landmark_ids=old.landmark_ids + [same[ids] for ids in joint.landmark_ids[count:]],
        quality=old.quality,
        arrays=joint.arrays
        | {
            LOOKALIKES: doubles,
            KEYFRAME_COVARIANCES: np.concatenate([settled, unsettled], dtype=np.float32),
        },
        inherited=count,
    )


def _found_at(doubles: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Which look-alikes' rows came from keyframes at these positions. The rows are in pairs, one
    for each way, and one of each pair is at the keyframe that showed the likeness."""
    here = cKDTree(positions).query(doubles[:, :3])[0] < 1e-6
    return np.repeat(np.reshape(here, (-1, 2)).any(axis=1), 2)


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
        if rows.all() or np.count_nonzero(ids[rows] >= 0) >= MIN_LANDMARKS:
            kept_rows[int(index)] = rows
    indices = list(kept_rows)

    def keyframe(position: int) -> Keyframe:
        whole, rows = map_[indices[position]], kept_rows[indices[position]]
        thumbnail = b"" if private and not rows.all() else whole.thumbnail
        return replace(whole.with_keypoints(rows), thumbnail=thumbnail)

    seen = [structure.landmark_ids[index][rows] for index, rows in kept_rows.items()]
    survivors = np.setdiff1d(np.concatenate([[-1], *seen]), [-1])
    renumbered = np.full(len(gone), -1)
    renumbered[survivors] = np.arange(len(survivors))
    if not len(survivors):
        raise VlocError("that would remove the whole map")
    # A place's double is still there when a region of it is dropped for privacy.
    doubles = map_.lookalikes
    if keyframes.any() and not private:
        doubles = doubles[~_found_at(doubles, map_.positions[keyframes])]
    signatures, arrays = index_images(lambda position: keyframe(position).features, len(indices))
    return keyframe, Structure(
        [structure.poses[index] for index in indices],
        structure.points[survivors],
        structure.covariances[survivors],
        [renumbered[ids] for ids in seen],
        structure.quality,
        signatures,
        arrays
        | {
            LOOKALIKES: doubles,
            KEYFRAME_COVARIANCES: keyframe_covariances(map_)[indices].astype(np.float32),
        },
    )
