"""Reading a map. Keyframes and landmarks are fetched on demand, so its size costs little memory."""

from __future__ import annotations

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from scipy.spatial.transform import Rotation

from ros_vloc.errors import VlocError
from ros_vloc.features.method import KINDS
from ros_vloc.features.types import Features
from ros_vloc.geometry.pose import Pose
from ros_vloc.store import schema
from ros_vloc.store.records import (
    LOOKALIKES,
    Header,
    Keyframe,
    Landmarks,
    MapKeyframe,
    Quality,
    Structure,
)

CACHED_KEYFRAMES = 192
_Self = TypeVar("_Self", bound="MapFile")


class MapFile:
    """Any map, finished or not: its header, and its keyframes as a sequence."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        _check_identity(self.path)
        self._lock = threading.RLock()
        address = f"{self.path.resolve().as_uri()}?mode=ro"
        self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
        self._database.row_factory = sqlite3.Row
        self._keyframe = lru_cache(CACHED_KEYFRAMES)(self._read_keyframe)
        try:
            self._read_header()
        except VlocError:
            self.close()
            raise

    def _read_header(self) -> None:
        with self._reading() as database:
            database.execute("PRAGMA trusted_schema = OFF")
            # A view in a table's place could make a query do anything at all.
            plain = (
                "SELECT name FROM sqlite_master WHERE type = 'table' AND sql LIKE 'CREATE TABLE%'"
            )
            if missing := set(schema.TABLES) - {name for (name,) in database.execute(plain)}:
                raise ValueError(f"it lacks the table {min(missing)}")
            meta = {
                key: json.loads(value)
                for key, value in database.execute("SELECT key, value FROM meta")
            }
            self.header = Header(**meta["header"])
            self.quality = Quality(**meta["quality"]) if "quality" in meta else None
            if not np.isfinite(list(meta.get("quality", {}).values())).all():
                raise ValueError("its quality figures are not numbers")
            self._count: int = database.execute(
                "SELECT coalesce(max(id) + 1, 0) FROM keyframes"
            ).fetchone()[0]
            if not 0 <= self._count <= schema.MAX_KEYFRAMES:
                raise ValueError(f"it claims over {schema.MAX_KEYFRAMES} keyframes")
            known = self.header.features in KINDS
        if not known:
            raise VlocError(
                f"{self.path} has {self.header.features!r:.40} features, unknown to this version"
            )
        self.kind = KINDS[self.header.features]
        if self.header.weights_hash != self.kind.weights_hash:
            raise VlocError(
                f"{self.path} was built with other {self.kind.name} weights "
                f"({self.header.weights_hash!s:.12}), whose descriptors would not match; build it again"
            )

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Keyframe:
        if not 0 <= index < self._count:
            raise IndexError(index)
        return self._keyframe(int(index))

    def __iter__(self) -> Iterator[Keyframe]:
        return (self[index] for index in range(self._count))

    def recordings(self) -> dict[str, int]:
        """Each recording's count of keyframes."""
        with self._reading() as database:
            query = "SELECT recording, count(*) FROM keyframes GROUP BY recording ORDER BY min(id)"
            return {str(name): count for name, count in database.execute(query)}

    def copy_into(self, target: sqlite3.Connection) -> None:
        with self._lock:
            self._database.backup(target)

    def _read_keyframe(self, index: int) -> Keyframe:
        with self._reading():
            row = self._row("keyframes", index)
            ids = schema.unpack_keypoints(row["keypoints"])["landmark"]
            return schema.keyframe_from_row(row, self._landmarks(ids[ids >= 0]).descriptors)

    def _landmarks(self, ids: np.ndarray) -> Landmarks:
        query = (
            "SELECT geometry, descriptor FROM json_each(?) AS wanted "
            "CROSS JOIN landmarks ON landmarks.id = wanted.value"
        )
        rows = self._database.execute(query, (json.dumps(ids.tolist()),)).fetchall()
        points, covariances = schema.unpack_geometry(b"".join([row[0] for row in rows]))
        descriptors = schema.unpack_descriptors(
            b"".join([row[1] for row in rows]), self.kind.descriptor_length
        )
        if not len(ids) == len(points) == len(descriptors):
            raise ValueError("a keyframe's landmark is missing")
        return Landmarks(ids, points, covariances, descriptors)

    def _row(self, table: str, index: int | np.integer) -> Any:
        query = f"SELECT * FROM {table} WHERE id = ?"
        return self._database.execute(query, (int(index),)).fetchone()

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock:
                yield self._database
        except (
            sqlite3.Error,
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            MemoryError,
            EOFError,
        ) as error:
            if self.path.with_name(f"{self.path.name}-journal").exists():
                raise unfinished(self.path) from error
            raise VlocError(f"{self.path} is damaged or truncated ({error!s:.200})") from error


class Map(MapFile):
    """A finished map. Nothing here can change the file."""

    quality: Quality

    def _read_header(self) -> None:
        super()._read_header()
        if self.quality is None:
            raise unfinished(self.path)
        self.keyframe = lru_cache(CACHED_KEYFRAMES)(self._read_map_keyframe)
        with self._reading() as database:
            lengths = database.execute("SELECT max(length(npy)) FROM arrays").fetchone()
            if lengths[0] > schema.MAX_FIELD_BYTES:
                raise ValueError("an array is over the size limit")
            rows = database.execute("SELECT name, npy FROM arrays")
            self.arrays = {name: schema.unpack_array(blob) for name, blob in rows}
            self.lookalikes = self.arrays[LOOKALIKES].reshape(-1, 10)
            if not np.allclose(np.linalg.norm(self.lookalikes[:, 6:], axis=1), 1):
                raise ValueError("a look-alike's move is not a pose")
            self.landmark_count: int = database.execute(
                "SELECT max(id) + 1 FROM landmarks"
            ).fetchone()[0]

    @cached_property
    def signatures(self) -> np.ndarray:
        with self._reading():
            return np.frombuffer(self._column("signatures", "signature"), np.int8).reshape(
                len(self), -1
            )

    @cached_property
    def positions(self) -> np.ndarray:
        return self._pose_values[:, :3]

    @cached_property
    def rotations(self) -> np.ndarray:
        with self._reading():
            return np.asarray(Rotation.from_quat(self._pose_values[:, 3:].copy()).as_matrix())

    def pose(self, index: int | np.integer) -> Pose:
        return Pose(self.rotations[index], self.positions[index])

    def landmark_ids(self, index: int | np.integer) -> np.ndarray:
        """For each of a keyframe's keypoints, its landmark or -1."""
        with self._reading():
            return schema.unpack_keypoints(self._row("keyframes", index)["keypoints"])["landmark"]

    def neighbours(self, index: int) -> np.ndarray:
        with self._reading():
            neighbours = np.frombuffer(self._row("placements", index)["neighbours"], "<i4")
            if np.any((neighbours < 0) | (neighbours >= len(self))):
                raise ValueError("a keyframe's neighbour does not exist")
            return neighbours

    def landmarks(self, ids: np.ndarray) -> Landmarks:
        with self._reading():
            return self._landmarks(ids)

    def points(self, most: int) -> np.ndarray:
        """An even sample of the landmarks' positions."""
        step = -(-self.landmark_count // most)
        return self.landmarks(np.arange(0, self.landmark_count, step)).points

    def structure(self) -> Structure:
        """All that finishing worked out, in memory."""
        with self._reading():
            points, covariances = schema.unpack_geometry(self._column("landmarks", "geometry"))
        indices = range(len(self))
        ids = [self.landmark_ids(index) for index in indices]
        poses = [self.pose(index) for index in indices]
        return Structure(
            poses, points, covariances, ids, self.quality, self.signatures, self.arrays
        )

    @cached_property
    def _pose_values(self) -> np.ndarray:
        with self._reading():
            values = np.frombuffer(self._column("placements", "pose"), "<f8").reshape(len(self), 7)
            if not np.isfinite(values).all():
                raise ValueError("a pose is not finite")
            return values

    def _column(self, table: str, column: str) -> bytearray:
        joined = bytearray()
        for (blob,) in self._database.execute(f"SELECT {column} FROM {table} ORDER BY id"):
            joined += blob
        return joined

    def _read_map_keyframe(self, index: int) -> MapKeyframe:
        with self._reading():
            row = self._row("keyframes", index)
            keypoints, camera = (
                schema.unpack_keypoints(row["keypoints"]),
                schema.unpack_camera(row["camera"]),
            )
            keypoints = keypoints[keypoints["landmark"] >= 0]
            landmarks = self._landmarks(keypoints["landmark"].copy())
        scores = keypoints["score"].astype(np.float32)
        features = Features(keypoints["pixel"].copy(), scores, landmarks.descriptors, camera.size)
        return MapKeyframe(
            index, camera, self.pose(index), features, landmarks, self.neighbours(index)
        )


def unfinished(path: Path) -> VlocError:
    return VlocError(
        f"{path} is not finished; once its mapper has stopped, run `vloc finish {path}`"
    )


def _check_identity(path: Path) -> None:
    """By the file's first hundred bytes, before SQLite is let near it."""
    try:
        with path.open("rb") as file:
            head = file.read(100)
    except OSError as error:
        raise VlocError(f"cannot open the map {path}: {error.strerror}") from error
    if not head:
        raise VlocError(f"{path} is empty, not a map")
    if (
        not head.startswith(b"SQLite format 3\0")
        or int.from_bytes(head[68:72], "big") != schema.APPLICATION_ID
    ):
        raise VlocError(f"{path} is not a ros_vloc map")
    version = int.from_bytes(head[60:64], "big")
    if version > schema.FORMAT_VERSION:
        raise VlocError(
            f"{path} has map format {version}, newer than this ros_vloc's {schema.FORMAT_VERSION}; upgrade it"
        )
    page_size, pages = int.from_bytes(head[16:18], "big"), int.from_bytes(head[28:32], "big")
    if (
        path.stat().st_size < page_size * pages
        and not path.with_name(f"{path.name}-journal").exists()
    ):
        raise VlocError(f"{path} is truncated: {path.stat().st_size} bytes of {page_size * pages}")
