"""Changes to a finished map that need nothing solved again."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial import cKDTree

from ros_vloc.errors import VlocError
from ros_vloc.mapping.extension import FetchedKeyframes
from ros_vloc.mapping.matching import MIN_PAIR_MATCHES, clear_partners
from ros_vloc.mapping.placements import OWN_PIXELS, misses
from ros_vloc.mapping.reconstruction import reconstruct
from ros_vloc.mapping.scene import Keyframes
from ros_vloc.progress import Progress
from ros_vloc.retrieval.index import index_images, plain_index
from ros_vloc.retrieval.vlad import Vocabulary
from ros_vloc.store.reader import Map
from ros_vloc.store.records import LOOKALIKES, TRAINED, Addition, Keyframe, Structure
from ros_vloc.store.uncertainty import KEYFRAME_COVARIANCES, keyframe_covariances

Edited = tuple[Callable[[int], Keyframe], Structure]
#: A keyframe left with fewer landmarks could never give a fix.
MIN_LANDMARKS = 8
#: A new keyframe is solved with so many of the nearest old ones, and of those that look most like it.
NEAREST, ALIKE = 12, 6
REGROWTH = 1.25


def grafted(base: Map, keyframes: Keyframes, progress: Progress) -> Addition:
    """What the keyframes after `base`'s own add to it. Its quality is how well they agreed with it.

    They are solved with only the old keyframes near them. Nothing of the old map is touched, so
    removing the new keyframes gives it back.
    """
    count = len(base)
    near = _keyframes_near(base, (keyframes[index] for index in range(count, len(keyframes))))
    rows = [*near, *range(count, len(keyframes))]
    solved = FetchedKeyframes([partial(keyframes.__getitem__, row) for row in rows])
    joint, first = reconstruct(solved, base.kind, progress), len(near)
    # For each joint landmark, the old one that it is. The spare last entries serve the id -1.
    same = np.full(len(joint.points) + 1, -1)
    for ids, row in zip(joint.landmark_ids, near, strict=False):
        old_ids = base.landmark_ids(row)
        both = (ids >= 0) & (old_ids >= 0)
        same[ids[both]] = old_ids[both]
    # Two that are taken for one old landmark could give it to a keyframe twice.
    same[np.setdiff1d(np.arange(len(same)), np.unique(same, return_index=True)[1])] = -1
    for index in range(first, len(solved)):
        ids = joint.landmark_ids[index]
        known = np.flatnonzero(same[ids] >= 0)
        points = base.landmarks(same[ids[known]]).points
        missed = misses(solved[index], joint.poses[index], points, known)
        same[ids[known[missed > OWN_PIXELS]]] = -1
    added = np.setdiff1d(np.concatenate(joint.landmark_ids[first:]), [-1])
    added = added[same[added] < 0]
    same[added] = base.landmark_count + np.arange(len(added))

    doubles = joint.arrays[LOOKALIKES]
    new_positions = np.array([pose.translation for pose in joint.poses[first:]])
    doubles = np.concatenate([base.lookalikes, doubles[_found_at(doubles, new_positions)]])
    # `joint` took the old keyframes as exact, so each new one shares the error of the nearest.
    settled = keyframe_covariances(base)
    unsettled = settled[cKDTree(base.positions).query(new_positions)[1]]
    unsettled += joint.arrays[KEYFRAME_COVARIANCES][first:]

    def keyframe(index: int) -> Keyframe:
        return base[index] if index < count else keyframes[index]

    signatures, arrays = _index_grown(base, keyframe, len(keyframes))
    arrays[LOOKALIKES] = doubles
    arrays[KEYFRAME_COVARIANCES] = np.concatenate([settled, unsettled], dtype=np.float32)
    return Addition(
        joint.poses[first:],
        joint.points[added],
        joint.covariances[added],
        [same[ids] for ids in joint.landmark_ids[first:]],
        joint.quality,
        signatures,
        arrays,
        beside=near,
    )


def _keyframes_near(base: Map, keyframes: Iterable[Keyframe]) -> list[int]:
    """Those that stand nearest to any of these, or look most like one, with their neighbours."""
    tree, index, chosen = cKDTree(base.positions), plain_index(base), set()
    for keyframe in keyframes:
        nearest = tree.query(keyframe.given_pose.translation, min(NEAREST, len(base)))[1]
        chosen |= {*np.atleast_1d(nearest)}
        likest = index.rank(keyframe.features, ALIKE)[0]
        # Somewhere new is like nowhere, and its likest would draw in much of the map.
        if alike := [each for each in likest if each in chosen or _may_match(base, each, keyframe)]:
            chosen |= {*alike, *base.neighbours(alike[0])[:NEAREST]}
    return sorted(map(int, chosen))


def _may_match(base: Map, index: int, keyframe: Keyframe) -> bool:
    one, other = keyframe.features.descriptors, base[index].features.descriptors
    return len(clear_partners(one, other, base.kind.least_similarity)) >= MIN_PAIR_MATCHES


def _index_grown(
    base: Map, keyframe: Callable[[int], Keyframe], count: int
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The vocabulary is learned again each time that the map has grown by a set share.

    Otherwise the signatures are only those of the new keyframes.
    """
    if int(math.log(count, REGROWTH)) > int(math.log(len(base), REGROWTH)):
        return index_images(lambda index: keyframe(index).features, count)
    vocabulary = Vocabulary.from_arrays(base.arrays, base.kind.descriptor_length)
    added = [
        vocabulary.signature(keyframe(index).features.descriptors)
        for index in range(len(base), count)
    ]
    arrays = {name: x for name, x in base.arrays.items() if not name.startswith(TRAINED)}
    return np.array(added), arrays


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
