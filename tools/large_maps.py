"""A real case's map among many other places.

Each other place is a flat wall that shows a picture: a frame of another recording, or a generated
one, at one of eight rolls. Its keyframes are windows on that wall, and a tenth of them repeat the
one before.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ros_vloc.features.pattern import dead_leaves
from ros_vloc.features.steering import Steering
from ros_vloc.features.types import Features
from ros_vloc.features.views import QueryFeatures, resize
from ros_vloc.geometry.camera import Camera, homogeneous
from ros_vloc.geometry.pose import Pose
from ros_vloc.retrieval.index import index_images
from ros_vloc.store.reader import Map
from ros_vloc.store.records import Keyframe
from ros_vloc.store.uncertainty import KEYFRAME_COVARIANCES, keyframe_covariances
from ros_vloc.store.writer import MapWriter
from tools.cases import frames_of, method_of

WALL, WINDOW, DEPTH = (
    Camera(640, 480, 500, 500, 0, 0),
    Camera(400, 300, 500, 500, 199.5, 149.5),
    3.0,
)
WINDOWS = 25


def walls(real: list[np.ndarray]) -> Iterator[Features]:
    method = method_of("superpoint")
    steering = Steering(method)
    for number in range(10**6):
        picture = (
            real[number // 2]
            if number % 2 and number // 2 < len(real)
            else dead_leaves(*WALL.size, 1000 + number)
        )
        query = QueryFeatures.of(method.extract(resize(picture, WALL.size)), WALL)
        for turn in (0, *steering.turns):
            descriptors = (steering.turned(query, turn) if turn else query).features.descriptors
            yield replace(query.features, descriptors=descriptors.astype(np.float16))


def surround(base: Path, count: int, path: Path, others: tuple[str, ...]) -> Path:
    map_, rng = Map(base), np.random.default_rng(0)
    own, made = (
        map_.structure(),
        walls([frame.image for case in others for frame in frames_of(case, "map")[::4]]),
    )
    poses, ids, points, windows = list(own.poses), list(own.landmark_ids), [own.points], []
    while len(poses) < count:
        wall, origin, first = (
            next(made),
            np.array([100.0 + 10 * len(points), 0, 0]),
            sum(map(len, points)),
        )
        points.append(origin + DEPTH * homogeneous(WALL.rays(wall.pixels)))
        for index in range(min(WINDOWS, count - len(poses))):
            corner = (
                windows[-1][2] + 1
                if index and len(poses) % 10 == 0
                else rng.uniform(0, np.subtract(WALL.size, WINDOW.size))
            )
            rows = np.flatnonzero(
                np.all((wall.pixels >= corner) & (wall.pixels < corner + WINDOW.size), axis=1)
            )
            poses.append(
                Pose(
                    translation=origin
                    + np.append(DEPTH * (corner + np.array([WINDOW.cx, WINDOW.cy])) / WALL.focal, 0)
                )
            )
            ids.append(first + rows)
            windows.append((wall, rows, corner))

    def keyframe(index: int) -> Keyframe:
        if index < len(map_):
            return map_[index]
        wall, rows, corner = windows[index - len(map_)]
        seen = wall[rows]
        features = Features(
            (seen.pixels - corner).astype(np.float32),
            seen.scores,
            seen.descriptors.astype(np.float32),
            WINDOW.size,
        )
        return Keyframe(
            "elsewhere", "camera", index, WINDOW, poses[index], features, np.zeros(len(rows))
        )

    signatures, arrays = index_images(lambda index: keyframe(index).features, count)
    everything = np.concatenate(points)
    covariances = np.concatenate(
        [
            own.covariances,
            np.broadcast_to(1e-5 * np.eye(3), (len(everything) - len(own.points), 3, 3)),
        ]
    )
    placed = keyframe_covariances(map_).astype(np.float32)
    arrays[KEYFRAME_COVARIANCES] = np.pad(placed, ((0, count - len(map_)), (0, 0), (0, 0)), "edge")
    structure = replace(
        own,
        poses=poses,
        points=everything,
        covariances=covariances,
        landmark_ids=ids,
        signatures=signatures,
        arrays=own.arrays | arrays,
    )
    with MapWriter(path) as writer:
        writer.finish(map_.header, keyframe, structure)
    return path
