"""Writing maps so that nothing is lost: keyframes by commit, and finished maps by rename."""

from __future__ import annotations

import fcntl
import itertools
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import sqlite_utils

from ros_vloc.errors import VlocError
from ros_vloc.features.method import KINDS
from ros_vloc.features.types import unit
from ros_vloc.store import schema
from ros_vloc.store.covisibility import covisibility, strongest_links
from ros_vloc.store.deviations import Deviations
from ros_vloc.store.reader import MapFile
from ros_vloc.store.records import Header, Keyframe, Structure

NEIGHBOURS = 20
_BLOCK = 8192
_INSERT_KEYFRAME = f"INSERT INTO keyframes VALUES (:{', :'.join(schema.TABLES['keyframes'])})"


class MapWriter:
    """The sole right to write one map. The system takes it back if the process dies."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self._lock_path = self._beside(".lock")
        self._draft: sqlite3.Connection | None = None
        self.keyframes = 0
        with _writing(self.path):
            if self.path.is_dir():
                raise VlocError(f"{self.path} is a folder; name the map's file")
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._lock = self._lock_path.open("a")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have removed this very file since it was opened.
                held = os.path.samestat(os.fstat(self._lock.fileno()), self._lock_path.stat())
            except (BlockingIOError, FileNotFoundError):
                held = False
        if not held:
            self._lock.close()
            raise VlocError(f"another process is writing {self.path}")
        #: Where keyframes gather. A map that is being replaced stays whole until the new one is.
        self.draft_path = self._beside(".unfinished")

    def __enter__(self) -> MapWriter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._close_draft()
        if not self._lock.closed:
            self._lock_path.unlink(missing_ok=True)
            self._lock.close()

    @property
    def is_drafting(self) -> bool:
        return self._draft is not None

    def refuse_existing(self, draft_only: bool = False) -> None:
        if self.draft_path.exists():
            raise VlocError(
                f"{self.draft_path} holds a stopped mapper's keyframes; run `vloc finish {self.path}`, or delete it"
            )
        if self.path.exists() and not draft_only:
            raise VlocError(
                f"{self.path} exists; choose another name, or replace it with --overwrite (`overwrite` on the node)"
            )

    def start(self, header: Header, keyframes: Iterable[Keyframe] = ()) -> None:
        """Begin a draft, with these keyframes in it."""
        self._close_draft()
        if not self.path.exists():
            self.draft_path.unlink(missing_ok=True)
            self.draft_path = self.path
        with self._new_file(self.draft_path) as database:
            _create_tables(database, header)
            self.keyframes = _insert_keyframes(database, keyframes)
        self._open_draft()

    def resume(self) -> None:
        """Take up the draft that a mapper left, undoing any commit that it was killed in."""
        if not self.draft_path.exists():
            self.draft_path = self.path
        if self._journal(self.draft_path).exists():
            self._open_draft()
        with MapFile(self.draft_path) as draft:
            self.keyframes = len(draft)

    def add(self, keyframe: Keyframe) -> None:
        """When this returns, the keyframe is on the disk."""
        assert self._draft
        with _writing(self.path), self._draft:
            self._draft.execute(_INSERT_KEYFRAME, schema.keyframe_row(self.keyframes, keyframe))
        self.keyframes += 1

    def discard_draft(self) -> None:
        self._close_draft()
        self.draft_path.unlink(missing_ok=True)

    def finish(
        self, header: Header, keyframe_at: Callable[[int], Keyframe], structure: Structure
    ) -> None:
        """Put a finished map in place, all at once. Those who have the old one open keep it."""
        with self._new_file(self.path) as database:
            _create_tables(database, header)
            _insert_structure(
                database, keyframe_at, structure, KINDS[header.features].descriptor_length
            )
        if self._draft or self.keyframes:
            self._close_draft()
            if self.draft_path != self.path:
                self.draft_path.unlink(missing_ok=True)

    def copy(self, map_: MapFile, arrays: Mapping[str, np.ndarray]) -> None:
        """Put a copy of a map in place, all at once, with these arrays added or replaced."""
        with self._new_file(self.path) as database:
            map_.copy_into(database)
            _insert_arrays(database, arrays)

    def _beside(self, suffix: str) -> Path:
        return self.path.with_name(self.path.name + suffix)

    @staticmethod
    def _journal(path: Path) -> Path:
        return path.with_name(f"{path.name}-journal")

    def _open_draft(self) -> None:
        with _writing(self.path):
            self._draft = sqlite3.connect(self.draft_path, timeout=30, check_same_thread=False)
            self._draft.execute("PRAGMA synchronous = EXTRA")
            self._draft.execute("SELECT count(*) FROM meta").fetchall()

    def _close_draft(self) -> None:
        if self._draft:
            self._draft.close()
            self._draft = None

    @contextmanager
    def _new_file(self, target: Path) -> Iterator[sqlite3.Connection]:
        scratch = self._beside(".scratch")
        with _writing(self.path):
            scratch.unlink(missing_ok=True)
            try:
                with closing(sqlite3.connect(scratch)) as database:
                    database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
                    yield database
                    database.commit()
                _sync(scratch)
                # SQLite would play an old file's journal into the new one.
                self._journal(target).unlink(missing_ok=True)
                scratch.replace(target)
                _sync(target.parent)
            finally:
                scratch.unlink(missing_ok=True)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise VlocError(
            f"cannot write {path}: {getattr(error, 'strerror', None) or error}"
        ) from error


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _create_tables(connection: sqlite3.Connection, header: Header) -> None:
    connection.execute("PRAGMA page_size = 8192")  # the default holds only one signature
    connection.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {schema.FORMAT_VERSION}")
    database = sqlite_utils.Database(connection, execute_plugins=False)
    for name, columns in schema.TABLES.items():
        database.create_table(name, dict(columns), pk=next(iter(columns)), not_null=set(columns))
    connection.execute("INSERT INTO meta VALUES ('header', ?)", (json.dumps(asdict(header)),))


def _insert_keyframes(database: sqlite3.Connection, keyframes: Iterable[Keyframe]) -> int:
    rows = (schema.keyframe_row(index, keyframe) for index, keyframe in enumerate(keyframes))
    return max(0, database.executemany(_INSERT_KEYFRAME, rows).rowcount)


def _insert_structure(
    database: sqlite3.Connection,
    keyframe_at: Callable[[int], Keyframe],
    structure: Structure,
    length: int,
) -> None:
    # A landmark's descriptor is the mean of its keypoints'.
    sums = np.zeros((len(structure.points), length), np.float16)
    for index, ids in enumerate(structure.landmark_ids):
        seen = keyframe_at(index).features.descriptors[ids >= 0]
        sums[ids[ids >= 0]] = sums[ids[ids >= 0]] + seen
    links = strongest_links(covisibility(structure.landmark_ids, len(structure.points)), NEIGHBOURS)
    placements = zip(structure.landmark_ids, structure.poses, links, strict=True)
    for index, (ids, pose, (near, _)) in enumerate(placements):
        keyframe = keyframe_at(index)
        stored = keyframe.features.descriptors.copy()
        stored[ids >= 0] = unit(sums[ids[ids >= 0]].astype(np.float32))
        deviations = Deviations.of(keyframe.own_features().descriptors - stored)
        keyframe = replace(keyframe, deviations=deviations)
        database.execute(_INSERT_KEYFRAME, schema.keyframe_row(index, keyframe, ids))
        placement = index, schema.pack_pose(pose), near.astype("<i4").tobytes()
        database.execute("INSERT INTO placements VALUES (?, ?, ?)", placement)
        database.execute(
            "INSERT INTO signatures VALUES (?, ?)", (index, structure.signatures[index].tobytes())
        )
    for start in range(0, len(sums), _BLOCK):
        block = slice(start, start + _BLOCK)
        descriptors = schema.pack_descriptors(sums[block].astype(np.float32))
        geometry = np.zeros(len(descriptors), schema.GEOMETRY)
        geometry["point"] = structure.points[block]
        geometry["covariance"] = structure.covariances[(block, *schema.UPPER_TRIANGLE)]
        rows = zip(itertools.count(start), _blobs(geometry), _blobs(descriptors))
        database.executemany("INSERT INTO landmarks VALUES (?, ?, ?)", rows)
    _insert_arrays(database, structure.arrays)
    database.execute(
        "INSERT INTO meta VALUES ('quality', ?)", (json.dumps(asdict(structure.quality)),)
    )


def _insert_arrays(database: sqlite3.Connection, arrays: Mapping[str, np.ndarray]) -> None:
    rows = ((name, schema.pack_array(array)) for name, array in arrays.items())
    database.executemany("INSERT OR REPLACE INTO arrays VALUES (?, ?)", rows)


def _blobs(records: np.ndarray) -> list[bytes]:
    data, size = records.tobytes(), records.itemsize
    return [data[start : start + size] for start in range(0, len(data), size)]
