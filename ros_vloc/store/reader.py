"""Reading a map. Keyframes and landmarks are fetched on demand, so its size costs little memory."""

from __future__ import annotations

import json
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from scipy.spatial.transform import Rotation

from ros_vloc.errors import MapError, VlocError
from ros_vloc.expect import as_path
from ros_vloc.features.method import KINDS
from ros_vloc.features.types import Features
from ros_vloc.geometry.pose import Pose
from ros_vloc.store import schema
from ros_vloc.store.integrity import (
    BLOCK_ROWS,
    CHECKSUMS,
    TRAINED_CHECKSUMS,
    Checker,
    read_arrays,
    row_count,
)
from ros_vloc.store.records import (
    LOOKALIKES,
    Header,
    Keyframe,
    Landmarks,
    MapKeyframe,
    Quality,
    Structure,
)
from ros_vloc.store.watch import FileWatch

CACHED_KEYFRAMES = 192
_Self = TypeVar("_Self", bound="MapFile")


class MapFile:
    """Any map, finished or not: its header, and its keyframes as a sequence."""

    def __init__(self, path: str | Path) -> None:
        self.path = as_path("the map", path)
        self._lock = threading.RLock()
        self._checker: Checker | None = None
        self._keyframe = lru_cache(CACHED_KEYFRAMES)(self._read_keyframe)
        self.quality: Quality | None = None
        self._closed = False
        self.format = _checked_format(self.path)
        with ExitStack() as opened:
            self._watch = opened.enter_context(closing(FileWatch(self.path)))
            with self._reading():
                address = f"{self.path.resolve().as_uri()}?mode=ro"
                self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
            opened.callback(self._database.close)
            self._database.row_factory = sqlite3.Row
            if not os.path.samestat(self._watch.status, self.path.stat()):
                raise VlocError(f"{self.path} was replaced while it was being opened; try again")
            self._read_header()
            self._close = weakref.finalize(self, opened.pop_all().close)

    def _read_header(self) -> None:
        with self._reading():
            database = self._database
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
            self.header, self._meta = Header(**meta["header"]), meta
            self.quality = Quality(**meta["quality"]) if "quality" in meta else None
            if not np.isfinite(list(meta.get("quality", {}).values())).all():
                raise ValueError("its quality figures are not numbers")
            self._count = row_count(database, "keyframes")
            self.landmark_count = row_count(database, "landmarks")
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
            self._closed = True
            self._close()

    def check_unchanged(self) -> None:
        """Raise if a finished map's file has been written over: what is read now is of another map."""
        with self._lock:
            if self._closed:
                raise MapError(f"{self.path} has been closed; use a map inside its `with` block")
            if self.quality and self._watch.has_changed():
                raise MapError(
                    f"{self.path} was written over while in use, so it must be loaded again. "
                    "To replace a map that is in use, copy the new one beside it and `mv` it"
                )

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
        with self._reading():
            query = "SELECT recording, count(*) FROM keyframes GROUP BY recording ORDER BY min(id)"
            return {str(name): count for name, count in self._database.execute(query)}

    def copy_into(self, target: sqlite3.Connection) -> None:
        with self._lock:
            self._database.backup(target)
        self.check_unchanged()

    def _read_keyframe(self, index: int) -> Keyframe:
        with self._reading():
            row = self._row("keyframes", index)
            keypoints = schema.unpack_keypoints(row["keypoints"])
            ids = keypoints["landmark"]
            landmarks = self._landmarks(ids[ids >= 0])
            return schema.keyframe_from_row(row, keypoints, landmarks.descriptors)

    def _landmarks(self, ids: np.ndarray) -> Landmarks:
        self._check_rows("landmarks", ids)
        rows = landmark_rows(self._database, "geometry, descriptor", ids).fetchall()
        points, covariances = schema.unpack_geometry(b"".join([row[0] for row in rows]))
        descriptors = schema.unpack_descriptors(
            b"".join([row[1] for row in rows]), self.kind.descriptor_length
        )
        if not len(ids) == len(points) == len(descriptors):
            raise ValueError("a keyframe's landmark is missing")
        return Landmarks(ids, points, covariances, descriptors)

    def _row(self, table: str, index: int | np.integer) -> Any:
        self._check_rows(table, [int(index)])
        query = f"SELECT * FROM {table} WHERE id = ?"
        return self._database.execute(query, (int(index),)).fetchone()

    def _check_rows(self, table: str, ids: np.ndarray | Sequence[int]) -> None:
        if self._checker:
            self._checker.check_rows(table, ids)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except MapError:
                raise
            except Exception as error:  # decoders meet damage with errors of every kind
                self.check_unchanged()
                if journal_of(self.path).exists():
                    raise unfinished(self.path) from error
                raise MapError(f"{self.path} is damaged or truncated ({error!s:.200})") from error
            # Afterwards, since the change may have come in the middle of the read.
            self.check_unchanged()


class Map(MapFile):
    """A finished map. Nothing here can change the file."""

    quality: Quality
    _checker: Checker

    def _read_header(self) -> None:
        super()._read_header()
        if self.quality is None:
            raise unfinished(self.path)
        self.keyframe = lru_cache(CACHED_KEYFRAMES)(self._read_map_keyframe)
        with self._reading():
            database = self._database
            lengths = database.execute("SELECT max(length(npy)) FROM arrays").fetchone()
            if lengths[0] > schema.MAX_FIELD_BYTES:
                raise ValueError("an array is over the size limit")
            self._checker = Checker(
                database, self._meta.get(CHECKSUMS), self.kind.descriptor_length
            )
            self._checker.check_at_opening(self._watch.status.st_size)
            self.arrays = read_arrays(database, self._meta.get(TRAINED_CHECKSUMS, {}))
            self._checker.check_arrays(self.arrays)
            self.lookalikes = self.arrays[LOOKALIKES].reshape(-1, 10)
            if not np.allclose(np.linalg.norm(self.lookalikes[:, 6:], axis=1), 1):
                raise ValueError("a look-alike's move is not a pose")

    def check_whole(self) -> None:
        """Also check the parts of a large map that opening left until they are read."""
        with self._reading():
            for table in BLOCK_ROWS:
                self._checker.check_table(table)

    def check_before_adding(self) -> None:
        """Check the rows that will get a new checksum, which would vouch for their damage."""
        if CHECKSUMS in self._meta:
            self.landmarks(np.array([self.landmark_count - 1]))
        else:
            self.check_whole()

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
            return np.frombuffer(self._row("placements", index)["neighbours"], "<i4")

    def landmarks(self, ids: np.ndarray) -> Landmarks:
        with self._reading():
            return self._landmarks(ids)

    def points(self, most: int) -> np.ndarray:
        """An even sample of the landmarks' positions."""
        ids, joined = (
            np.arange(0, self.landmark_count, -(-self.landmark_count // most)),
            bytearray(),
        )
        with self._reading():
            self._check_rows("landmarks", ids)
            for (blob,) in landmark_rows(self._database, "geometry", ids):
                joined += blob
            return schema.unpack_geometry(joined)[0]

    def origins(self) -> list[tuple[str, str, int]]:
        """Each keyframe's recording, camera's name and stamp, with nothing else unpacked."""
        with self._reading():
            self._checker.check_table("keyframes")
            query = "SELECT recording, camera_name, stamp FROM keyframes ORDER BY id"
            return [(str(a), str(b), int(c)) for a, b, c in self._database.execute(query)]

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
            return np.frombuffer(self._column("placements", "pose"), "<f8").reshape(len(self), 7)

    def _column(self, table: str, column: str) -> bytearray:
        self._checker.check_table(table)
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


def landmark_rows(database: sqlite3.Connection, columns: str, ids: np.ndarray) -> sqlite3.Cursor:
    """In the order of `ids`."""
    query = (
        f"SELECT {columns} FROM json_each(?) AS wanted "
        "CROSS JOIN landmarks ON landmarks.id = wanted.value"
    )
    return database.execute(query, (json.dumps(ids.tolist()),))


def journal_of(path: Path) -> Path:
    """SQLite's record of a commit in progress."""
    return Path(f"{path.resolve()}-journal")


def unfinished(path: Path) -> VlocError:
    return VlocError(
        f"{path} is not finished; once its mapper has stopped, run `vloc finish {path}`"
    )


def _checked_format(path: Path) -> int:
    """By the file's first hundred bytes, before SQLite is let near it."""
    try:
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise VlocError(f"{path} is not a file, so not a ros_vloc map")
        with path.open("rb") as file:
            head = file.read(100)
    except OSError as error:
        if isinstance(error, FileNotFoundError) and Path(f"{path}.unfinished").exists():
            raise unfinished(path) from error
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
    if path.stat().st_size < page_size * pages and not journal_of(path).exists():
        raise VlocError(f"{path} is truncated: {path.stat().st_size} bytes of {page_size * pages}")
    return version
