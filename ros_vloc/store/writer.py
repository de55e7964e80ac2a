"""Writing maps so that nothing is lost: keyframes by commit, and finished maps by rename."""

from __future__ import annotations

import fcntl
import itertools
import json
import logging
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, fields, replace
from pathlib import Path

import numpy as np
import sqlite_utils
from scipy import sparse

from ros_vloc.errors import VlocError
from ros_vloc.expect import as_path
from ros_vloc.features.method import KINDS
from ros_vloc.output import Output, check_output, put_in_place, writing
from ros_vloc.store import schema
from ros_vloc.store.covisibility import covisibility, strongest_links
from ros_vloc.store.deviations import KEPT, Deviations
from ros_vloc.store.integrity import TRAINED_CHECKSUMS, row_count, write_checksums
from ros_vloc.store.reader import Map, MapFile, journal_of, landmark_rows
from ros_vloc.store.records import Addition, Header, Keyframe, Structure

log = logging.getLogger(__name__)

NEIGHBOURS = 20
#: So many landmarks' descriptors are averaged at once, and so many of those are packed.
_AVERAGED, _BLOCK = 65_536, 8192
_INSERT_KEYFRAME = f"INSERT INTO keyframes VALUES (:{', :'.join(schema.TABLES['keyframes'])})"
_SET_FORMAT = f"PRAGMA user_version = {schema.FORMAT_VERSION}"
_UNFINISH = """
    DELETE FROM meta WHERE key != 'header';
    UPDATE keyframes SET anchored = 1, given_pose = (SELECT pose FROM placements WHERE id = keyframes.id);
"""


class MapWriter:
    """The sole right to write one map. The system takes it back if the process dies.

    Keyframes gather in a draft. It stays hidden, and is thrown away, unless one is `add`ed to it.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(os.path.realpath(as_path("the map", path)))
        check_output(self.path, Output.MAP)
        self._unfinished = Path(f"{self.path}.unfinished")
        self._hidden_draft, self._scratch = (
            self.path.with_name(f".{self.path.name}.{ending}") for ending in ("draft", "partial")
        )
        self.draft_path, self.keyframes = self._hidden_draft, 0
        self._draft: sqlite3.Connection | None = None
        #: Where stopped mappers' drafts were, and where they were moved to.
        self._moved_aside: dict[Path, Path] = {}
        self._lock_path = Path(f"{self.path}.lock")
        with writing(self.path):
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
        self._found, self._mode = _version(self.path), 0o644
        self._hide_as_well_as(self.path)

    def __enter__(self) -> MapWriter:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._close_draft()
        if not self._lock.closed:
            for leftover in (self._hidden_draft, self._scratch):
                leftover.unlink(missing_ok=True)
            if not os.fstat(self._lock.fileno()).st_size:  # or it is another program's
                self._lock_path.unlink(missing_ok=True)
            self._lock.close()

    @property
    def is_drafting(self) -> bool:
        return self._draft is not None

    def claim(self, overwrite: bool, base: Path | None = None, inputs: Sequence[Path] = ()) -> None:
        """Raise if writing would lose something unasked. `base` is the map that the new one is
        made from; naming it as the output asks for an edit in place."""
        in_place = base is not None and base.resolve() == self.path
        read = [*inputs, base] if base and not in_place else inputs
        check_output(self.path, Output.MAP, read)
        for path in read:
            self._hide_as_well_as(path)
        if overwrite:
            return
        for stopped in filter(self._is_stopped_draft, (self._unfinished, self.path)):
            raise VlocError(
                f"{stopped} holds a stopped mapper's keyframes; run `vloc finish {self.path}`, "
                "or delete it"
            )
        if self.path.exists() and not in_place:
            raise VlocError(
                f"{self.path} exists; choose another name, or replace it with --overwrite "
                "(`overwrite` on the node)"
            )

    def start(self, base: Header | Map, keyframes: Iterable[Keyframe] = ()) -> None:
        """Begin a draft with these keyframes, after those of any map, anchored where it has them."""
        with self._new_file(self._hidden_draft) as database:
            if isinstance(base, Map):
                base.copy_into(database)
                database.executescript(_UNFINISH)
            else:
                _create_tables(database, base)
            first = row_count(database, "keyframes")
            rows = itertools.starmap(schema.keyframe_row, enumerate(keyframes, first))
            database.executemany(_INSERT_KEYFRAME, rows)
            self.keyframes = row_count(database, "keyframes")
        self._open_draft()

    def resume(self) -> None:
        """Take up the draft that a mapper left, undoing any commit that it was killed in."""
        self.draft_path = self._unfinished if self._unfinished.exists() else self.path
        _roll_back(self.draft_path)
        with MapFile(self.draft_path) as draft:
            self.keyframes = len(draft)
        self._hide_as_well_as(self.draft_path)

    def add(self, keyframe: Keyframe) -> None:
        """When this returns, the keyframe is on the disk."""
        with writing(self.path, sqlite3.Error):
            if self.draft_path == self._hidden_draft:
                self._reveal_draft()
            assert self._draft
            with self._draft:
                self._draft.execute(_INSERT_KEYFRAME, schema.keyframe_row(self.keyframes, keyframe))
        self.keyframes += 1

    def discard_draft(self) -> None:
        """Leave everything as it was found."""
        self._drop_draft()
        for place, aside in self._moved_aside.items():
            if aside.exists() and not place.exists():
                aside.rename(place)
                log.warning("%s is back at %s", aside, place)
        self._moved_aside = {}

    def finish(
        self, header: Header, keyframe_at: Callable[[int], Keyframe], structure: Structure
    ) -> None:
        """Put a finished map in place, all at once. Those who have the old one open keep it."""
        with self._new_map() as database:
            _create_tables(database, header)
            length = KINDS[header.features].descriptor_length
            _insert_structure(database, keyframe_at, structure, length)
            links = covisibility(structure.landmark_ids, len(structure.points))
            _set_neighbours(database, np.arange(len(structure.poses)), links)

    def extend(self, base: Map, keyframe_at: Callable[[int], Keyframe], addition: Addition) -> None:
        """Put a copy of a map in place, all at once, with keyframes added. Its own are not read."""
        base.check_before_adding()
        new = range(len(base), len(base) + len(addition.poses))
        # The neighbours of those beside the new keyframes are needed to rank the new among them.
        around = {int(other) for index in addition.beside for other in base.neighbours(index)}
        old = [*addition.beside, *sorted(around - {*addition.beside})]
        ids = addition.landmark_ids + [base.landmark_ids(index) for index in old]
        links = covisibility(ids, base.landmark_count + len(addition.points))
        with self._new_map(keyframes=len(base), landmarks=base.landmark_count) as database:
            base.copy_into(database)
            database.execute(_SET_FORMAT)
            database.execute("DELETE FROM arrays")
            database.execute("DELETE FROM meta WHERE key = ?", (TRAINED_CHECKSUMS,))
            _insert_structure(database, keyframe_at, addition, base.kind.descriptor_length)
            _set_neighbours(database, np.r_[new, old], links[: len(new) + len(addition.beside)])

    def copy(
        self, map_: Map, arrays: Mapping[str, np.ndarray], header: Header | None = None
    ) -> None:
        """Put a copy of a map in place, all at once, with these arrays added or replaced."""
        map_.check_whole()  # or new checksums would vouch for its damage
        with self._new_map() as database:
            map_.copy_into(database)
            _insert_arrays(database, arrays)
            if header:
                _set_header(database, header)

    def _hide_as_well_as(self, path: Path) -> None:
        """What is made from a private map is private too, as a copy would be."""
        if path.is_file() and Output.of(path) is Output.MAP:
            self._mode &= path.stat().st_mode | 0o600

    def _is_stopped_draft(self, path: Path) -> bool:
        try:
            with MapFile(path) as file:
                return len(file) > 0 and (file.quality is None or path != self.path)
        except VlocError:
            return path.exists() and (path != self.path or journal_of(path).exists())

    def _move_aside(self, path: Path) -> None:
        """Overwriting is of maps. A stopped mapper's keyframes may be the only record of a drive."""
        if not self._is_stopped_draft(path):
            return
        _roll_back(path)
        stem, suffix = self.path.stem, self.path.suffix
        names = (self.path.with_name(f"{stem}.stopped-{n}{suffix}") for n in itertools.count(1))
        aside = path.rename(next(name for name in names if not os.path.lexists(name)))
        self._moved_aside[path], self._found = aside, _version(self.path)
        log.warning(
            "a stopped mapper's keyframes were in the way, and are now in %s; "
            "`vloc finish` makes a map of them",
            aside,
        )

    def _reveal_draft(self) -> None:
        """Give the draft the name that `vloc finish` looks for."""
        for path in (self._unfinished, self.path):
            self._move_aside(path)
        # An edit's output, like a map that is being replaced, never holds half a map.
        target = self._unfinished if self.path.exists() or self.keyframes else self.path
        journal_of(target).unlink(missing_ok=True)
        put_in_place(self._hidden_draft, target)
        self.draft_path = target
        self._open_draft()

    def _open_draft(self) -> None:
        self._close_draft()
        with writing(self.path, sqlite3.Error):
            self._draft = sqlite3.connect(self.draft_path, timeout=30, check_same_thread=False)
            self._draft.execute("PRAGMA synchronous = EXTRA")

    def _close_draft(self) -> None:
        if self._draft:
            self._draft.close()
            self._draft = None

    def _drop_draft(self) -> None:
        self._close_draft()
        for path in (self.draft_path, journal_of(self.draft_path)):
            path.unlink(missing_ok=True)
        self.draft_path = self._hidden_draft

    @contextmanager
    def _new_map(self, **untouched: int) -> Iterator[sqlite3.Connection]:
        with self._new_file(self._scratch) as database:
            yield database
            write_checksums(database, untouched)
        with writing(self.path):
            if self.draft_path != self.path:
                if _version(self.path) not in (self._found, None):
                    raise VlocError(
                        f"{self.path} was changed by something else meanwhile, and is left as it is"
                    )
                self._move_aside(self.path)
            # SQLite would play an old file's journal into the new one.
            journal_of(self.path).unlink(missing_ok=True)
            put_in_place(self._scratch, self.path)
            self._found = _version(self.path)
            if self.draft_path == self.path:  # the map has taken its place
                self.draft_path = self._hidden_draft
            self._drop_draft()

    @contextmanager
    def _new_file(self, path: Path) -> Iterator[sqlite3.Connection]:
        with writing(self.path, sqlite3.Error):
            path.unlink(missing_ok=True)
            path.touch(self._mode)
            try:
                with closing(sqlite3.connect(path)) as database:
                    database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
                    yield database
                    database.commit()
            except BaseException:
                path.unlink()  # at once, since the disk may be full
                raise


def _version(path: Path) -> tuple[int, int, int] | None:
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _roll_back(draft: Path) -> None:
    """Reading with the right to write makes SQLite undo a commit that was cut short."""
    if draft.exists() and journal_of(draft).exists():
        with writing(draft, sqlite3.Error), closing(sqlite3.connect(draft)) as database:
            database.execute("SELECT count(*) FROM sqlite_master").fetchall()
        journal_of(draft).unlink(missing_ok=True)


def _create_tables(connection: sqlite3.Connection, header: Header) -> None:
    connection.execute("PRAGMA page_size = 8192")  # the default holds only one signature
    connection.execute(f"PRAGMA application_id = {schema.APPLICATION_ID}")
    connection.execute(_SET_FORMAT)
    database = sqlite_utils.Database(connection, execute_plugins=False)
    for name, columns in schema.TABLES.items():
        database.create_table(name, dict(columns), pk=next(iter(columns)), not_null=set(columns))
    _set_header(connection, header)


def _set_header(connection: sqlite3.Connection, header: Header) -> None:
    # Keys at their defaults are left out, so that a copy of a map of format 1 is one too.
    defaults = {each.name: each.default for each in fields(header)}
    keys = {key: value for key, value in asdict(header).items() if value not in (defaults[key], [])}
    connection.execute("INSERT OR REPLACE INTO meta VALUES ('header', ?)", (json.dumps(keys),))


def _insert_structure(
    database: sqlite3.Connection,
    keyframe_at: Callable[[int], Keyframe],
    structure: Structure,
    length: int,
) -> None:
    """After any keyframes and landmarks that are there."""
    first = row_count(database, "keyframes")
    _insert_landmarks(database, lambda row: keyframe_at(first + row), structure, length)
    placements = zip(structure.landmark_ids, structure.poses, strict=True)
    for index, (ids, pose) in enumerate(placements, first):
        keyframe = keyframe_at(index)
        stored = keyframe.features.descriptors[:KEPT].copy()
        rows = np.flatnonzero(ids[:KEPT] >= 0)
        blobs = landmark_rows(database, "descriptor", ids[rows])
        stored[rows] = schema.unpack_descriptors(b"".join(blob for (blob,) in blobs), length)
        deviations = Deviations.of(keyframe.own_features().descriptors[:KEPT] - stored, len(ids))
        # One from a finished map keeps what that kept.
        most_spare = len(ids) if keyframe.deviations else schema.SPARE_KEYPOINTS
        row = schema.keyframe_row(index, replace(keyframe, deviations=deviations), ids, most_spare)
        database.execute(_INSERT_KEYFRAME, row)
        database.execute(
            "INSERT INTO placements VALUES (?, ?, x'')", (index, schema.pack_pose(pose))
        )
    signatures = structure.signatures
    records = enumerate(
        map(np.ndarray.tobytes, signatures), first + len(structure.poses) - len(signatures)
    )
    database.executemany("INSERT OR REPLACE INTO signatures VALUES (?, ?)", records)
    _insert_arrays(database, structure.arrays)
    quality = json.dumps(asdict(structure.quality))
    database.execute("INSERT OR REPLACE INTO meta VALUES ('quality', ?)", (quality,))


def _set_neighbours(
    database: sqlite3.Connection, keyframes: np.ndarray, links: sparse.csr_matrix
) -> None:
    """`links` has a column for each of `keyframes`, and a row for each of the first of them."""
    for index, (near, _) in zip(keyframes, strongest_links(links, NEIGHBOURS), strict=False):
        update = keyframes[near].astype("<i4").tobytes(), int(index)
        database.execute("UPDATE placements SET neighbours = ? WHERE id = ?", update)


def _insert_landmarks(
    database: sqlite3.Connection,
    keyframe_at: Callable[[int], Keyframe],
    structure: Structure,
    length: int,
) -> None:
    """A landmark's descriptor is the mean of its keypoints'."""
    known = row_count(database, "landmarks")
    for first in range(0, len(structure.points), _AVERAGED):
        sums = np.zeros((min(_AVERAGED, len(structure.points) - first), length), np.float32)
        low = known + first
        for index, ids in enumerate(structure.landmark_ids):
            if len(rows := np.flatnonzero((ids >= low) & (ids < low + len(sums)))):
                sums[ids[rows] - low] += keyframe_at(index).features.descriptors[rows]
        for start in range(0, len(sums), _BLOCK):
            descriptors = schema.pack_descriptors(sums[start : start + _BLOCK])
            block = slice(first + start, first + start + len(descriptors))
            geometry = np.zeros(len(descriptors), schema.GEOMETRY)
            geometry["point"] = structure.points[block]
            geometry["covariance"] = structure.covariances[(block, *schema.UPPER_TRIANGLE)]
            records = zip(
                itertools.count(known + block.start), _blobs(geometry), _blobs(descriptors)
            )
            database.executemany("INSERT INTO landmarks VALUES (?, ?, ?)", records)


def _insert_arrays(database: sqlite3.Connection, arrays: Mapping[str, np.ndarray]) -> None:
    rows = ((name, schema.pack_array(array)) for name, array in arrays.items())
    database.executemany("INSERT OR REPLACE INTO arrays VALUES (?, ?)", rows)


def _blobs(records: np.ndarray) -> list[bytes]:
    data, size = records.tobytes(), records.itemsize
    return [data[start : start + size] for start in range(0, len(data), size)]
