"""Finding damage in a finished map before any of it is believed.

A map with checksums is held to them. One without, as the first release wrote, is held to what
every map satisfies. Both raise ValueError.
"""

from __future__ import annotations

import base64
import json
import sqlite3
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ros_vloc.geometry.camera import dehomogenise
from ros_vloc.store import schema
from ros_vloc.store.records import TRAINED

CHECKSUMS = "checksums"
#: Trained parts can be made again, so damage to one costs only that part.
TRAINED_CHECKSUMS = f"{TRAINED}checksums"
#: Rows that are checked together, and share a checksum.
BLOCK_ROWS = {"placements": 256, "signatures": 256, "keyframes": 1, "landmarks": 256}
#: Opening checks this many blocks of a table at most; the others wait until they are first read.
BLOCKS_AT_OPENING = 2000
#: SQLite's own check of its pages reads the whole file, so larger ones go without.
MAX_WALKED_BYTES = 1 << 28
#: Finishing keeps no keypoint that misses its landmark by over three pixels.
_MAX_MISS_PIXELS = 12
_SIGNATURE_BYTES, _SIGNATURE_WORDS = 2048, 32

Rows = Sequence[Any]


def write_checksums(database: sqlite3.Connection, untouched: Mapping[str, int]) -> None:
    """So many of a table's first rows are `untouched` since it was last given checksums, if ever."""
    stored = database.execute("SELECT value FROM meta WHERE key = ?", (CHECKSUMS,)).fetchone()
    earlier = json.loads(stored[0]) if stored else {}
    sums: dict[str, Any] = {table: _named_sums(database, table) for table in ("meta", "arrays")}
    trained = {n: sums["arrays"].pop(n) for n in list(sums["arrays"]) if n.startswith(TRAINED)}
    for table, size in BLOCK_ROWS.items():
        kept = base64.b64decode(earlier.get(table, ""))[: 4 * (untouched.get(table, 0) // size)]
        blocks = range(len(kept) // 4, -(-row_count(database, table) // size))
        values = np.array([_checksum(_block(database, table, block)) for block in blocks], "<u4")
        sums[table] = base64.b64encode(kept + values.tobytes()).decode()
    for key, value in ((CHECKSUMS, sums), (TRAINED_CHECKSUMS, trained)):
        if value:
            database.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", (key, json.dumps(value)))


def read_arrays(database: sqlite3.Connection, trained: Mapping[str, int]) -> dict[str, np.ndarray]:
    """A trained array that fails its checksum comes back empty, which fits no part."""
    arrays = {}
    for row in database.execute("SELECT name, npy FROM arrays"):
        damaged = row[0] in trained and trained[row[0]] != _checksum([row])
        arrays[row[0]] = np.empty(0, bool) if damaged else schema.unpack_array(row[1])
    return arrays


def row_count(database: sqlite3.Connection, table: str) -> int:
    return int(database.execute(f"SELECT coalesce(max(id) + 1, 0) FROM {table}").fetchone()[0])


class Checker:
    """Checks each block of a map's rows once."""

    def __init__(
        self, database: sqlite3.Connection, sums: Mapping[str, Any] | None, descriptor_length: int
    ) -> None:
        self._database, self._sums, self._length = database, sums, descriptor_length
        self._counts = counts = {table: row_count(database, table) for table in BLOCK_ROWS}
        if not 0 < counts["keyframes"] == counts["placements"] == counts["signatures"]:
            raise ValueError("its keyframes, placements and signatures differ in number")
        if not 0 < counts["landmarks"] <= counts["keyframes"] * schema.MAX_KEYPOINTS:
            raise ValueError(f"it claims {counts['landmarks']} landmarks")
        self._checked = {t: np.zeros(-(-counts[t] // rows), bool) for t, rows in BLOCK_ROWS.items()}
        self._expected = {
            table: np.frombuffer(base64.b64decode(sums[table]), "<u4")
            for table in BLOCK_ROWS
            if sums is not None
        }
        for table, expected in self._expected.items():
            if len(expected) != len(self._checked[table]):
                raise ValueError(f"some of its {table} are missing")

    def check_at_opening(self, file_bytes: int) -> None:
        """All of a map of ordinary size, and an even sample of a larger one."""
        if file_bytes <= MAX_WALKED_BYTES:
            (verdict,) = self._database.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise ValueError(verdict.splitlines()[-1])
        if self._sums is not None:
            for table in ("meta", "arrays"):
                found = _named_sums(self._database, table)
                for name, expected in self._sums[table].items():
                    if found.get(name) != expected:
                        raise ValueError(f"{name} fails its checksum")
        for table, checked in self._checked.items():
            held_in_memory = table in ("placements", "signatures")
            step = 1 if held_in_memory else -(-len(checked) // BLOCKS_AT_OPENING)
            self._check_blocks(table, range(0, len(checked), step))

    def check_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        """With no checksums: a damaged vocabulary would only make retrieval find nothing."""
        if self._sums is not None:
            return
        mean, axes, words = (arrays[f"vlad/{name}"] for name in ("mean", "projection", "words"))
        shaped = (mean.shape, axes.shape, words.shape) == (
            (self._length,),
            (self._length, _SIGNATURE_BYTES // _SIGNATURE_WORDS),
            (_SIGNATURE_WORDS, _SIGNATURE_BYTES // _SIGNATURE_WORDS),
        )
        lengths = np.r_[np.linalg.norm(mean), np.linalg.norm(words, axis=-1)]
        directions = axes / np.maximum(np.linalg.norm(axes, axis=0), 1e-30)
        orthogonal = np.allclose(directions.T @ directions, np.eye(axes.shape[-1]), atol=1e-2)
        if not (shaped and orthogonal and np.all((lengths > 0) & (lengths < 1.01))):
            raise ValueError("its vocabulary is not one")

    def check_rows(self, table: str, ids: np.ndarray | Sequence[int]) -> None:
        blocks = np.asarray(ids, int) // BLOCK_ROWS[table]
        self._check_blocks(table, set(blocks[~self._checked[table][blocks]].tolist()))

    def check_table(self, table: str) -> None:
        self._check_blocks(table, np.flatnonzero(~self._checked[table]).tolist())

    def _check_blocks(self, table: str, blocks: Iterable[int]) -> None:
        for block in blocks:
            rows, first = _block(self._database, table, block), block * BLOCK_ROWS[table]
            if len(rows) != min(BLOCK_ROWS[table], self._counts[table] - first):
                raise ValueError(f"some of its {table} are missing")
            if self._sums is None:
                with np.errstate(all="ignore"):
                    sound = getattr(self, f"_sound_{table}")(rows)
            else:
                sound = _checksum(rows) == self._expected[table][block]
            if not sound:
                raise ValueError(f"its {table} are not as written, at or after number {first}")
            self._checked[table][block] = True

    def _sound_placements(self, rows: Rows) -> bool:
        poses = _joined(rows, "pose", np.dtype(("<f8", 7)))
        for row in rows:
            near = [row["id"], *np.frombuffer(row["neighbours"], "<i4").tolist()]
            if len({*near}) < len(near) or min(near) < 0 or max(near) >= self._counts["keyframes"]:
                return False
        unit_length = np.allclose(np.linalg.norm(poses[:, 3:], axis=1), 1)
        return bool(unit_length and np.all(np.abs(poses) < 1e9))

    def _sound_signatures(self, rows: Rows) -> bool:
        """Each word's part is empty, or 127 long."""
        values = _joined(rows, "signature", np.dtype(("i1", _SIGNATURE_BYTES)))
        parts = values.reshape(len(rows), _SIGNATURE_WORDS, -1).astype(np.float32)
        lengths = np.sqrt(np.einsum("ijk,ijk->ij", parts, parts))
        return bool(lengths.max() < 132 and lengths.max(axis=1).min() > 122)

    def _sound_landmarks(self, rows: Rows) -> bool:
        _, covariances = schema.unpack_geometry(
            _joined(rows, "geometry", schema.GEOMETRY).tobytes()
        )
        descriptors = _joined(rows, "descriptor", schema.descriptor_type(self._length))
        spread = np.trace(covariances, axis1=1, axis2=2)
        return bool(np.all(spread > 0)) and _sound_descriptors(descriptors)

    def _sound_keyframes(self, rows: Rows) -> bool:
        """It can be read, and its pose, its lens, its keypoints and their landmarks agree."""
        (row,) = rows
        keypoints = schema.unpack_keypoints(row["keypoints"])
        ids = keypoints["landmark"]
        seen = np.flatnonzero(ids >= 0)
        blanks = np.zeros((len(seen), self._length), np.float32)
        keyframe = schema.keyframe_from_row(row, keypoints, blanks)
        camera, pixels = keyframe.camera, keyframe.features.pixels
        spare = np.frombuffer(row["descriptors"], schema.descriptor_type(self._length))
        if not (
            np.all((ids >= -1) & (ids < self._counts["landmarks"]))
            and np.all(np.abs(pixels) < 2 * max(camera.size))
            and len(spare) + len(seen) == len(ids) > 0
            and _sound_descriptors(spare)
        ):
            return False
        sample = seen[:: -(-len(seen) // 16) or 1]
        if not len(sample):
            return True
        points, _ = schema.unpack_geometry(
            b"".join(self._field("landmarks", "geometry", index) for index in ids[sample])
        )
        pose = schema.unpack_pose(self._field("placements", "pose", row["id"]))
        misses = camera.pixels(dehomogenise(pose.apply_inverse(points))) - pixels[sample]
        return bool(np.mean(np.linalg.norm(misses, axis=1) < _MAX_MISS_PIXELS) >= 0.75)

    def _field(self, table: str, column: str, index: int) -> Any:
        query = f"SELECT {column} FROM {table} WHERE id = ?"
        return self._database.execute(query, (int(index),)).fetchone()[0]


def _sound_descriptors(records: np.ndarray) -> bool:
    """Each reaches its top level, and has its zero no higher than that."""
    codes, zeros = records["codes"], records["zero"]
    tops = np.any((codes >= 0xF0) | (codes & 15 == 15), axis=1)
    return bool(np.all(tops & (zeros > -1000) & (zeros < 16)))


def _joined(rows: Rows, column: str, dtype: np.dtype) -> np.ndarray:
    blobs = [row[column] for row in rows]
    if {*map(len, blobs)} != {dtype.itemsize}:
        raise ValueError(f"a {column} has the wrong length")
    return np.frombuffer(b"".join(blobs), dtype)


def _block(database: sqlite3.Connection, table: str, block: int) -> Rows:
    first, columns = block * BLOCK_ROWS[table], ", ".join(schema.TABLES[table])
    query = f"SELECT {columns} FROM {table} WHERE id >= ? AND id < ? ORDER BY id"
    return database.execute(query, (first, first + BLOCK_ROWS[table])).fetchall()


def _named_sums(database: sqlite3.Connection, table: str) -> dict[str, int]:
    rows = database.execute(f"SELECT {', '.join(schema.TABLES[table])} FROM {table}")
    return {row[0]: _checksum([row]) for row in rows if not row[0].endswith(CHECKSUMS)}


def _checksum(rows: Rows) -> int:
    """CRC-32, column by column: blobs end to end, and anything else as a JSON list."""
    total = 0
    for column in zip(*rows, strict=True):
        data = b"".join(column) if isinstance(column[0], bytes) else json.dumps(column).encode()
        total = zlib.crc32(data, total)
    return total
