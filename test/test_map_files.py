"""Released maps open whole, and damaged ones do not open at all."""

import json
import os
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest

from ros_vloc import Camera, Frame, Map, Pose, VlocError
from ros_vloc.jobs.editing import Edit, merge_maps, transform_map
from ros_vloc.store import integrity, schema
from ros_vloc.store.packing import deflated
from support import assert_close
from tools.cases import Score, frames_of, localizer_of

KEPT = Path(__file__).parent / "data"
FORMAT_1 = KEPT / "format1-room-sift.db"
FORMAT_1_CHECKSUMS = KEPT / "format1-room-checksums.db"


def execute(path, statement, *values):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement, values)


def read_whole(path):
    with Map(path) as map_:
        map_.check_whole()
        structure = map_.structure()
        keyframes = [
            (k.recording, k.stamp, k.camera, k.thumbnail, k.own_features().descriptors.tobytes())
            for k in map_
        ]
        seen = [map_.keyframe(index).features.pixels.tobytes() for index in range(len(map_))]
        arrays = [structure.points, structure.signatures, map_.positions, *map_.arrays.values()]
        return map_.header, map_.quality, keyframes, seen, [array.tobytes() for array in arrays]


@pytest.fixture
def released(tmp_path):
    return shutil.copy(FORMAT_1, tmp_path / "released.db")


@pytest.fixture
def current(tmp_path):
    """The same map, as this version writes it."""
    transform_map(Edit(FORMAT_1, tmp_path / "current.db"), Pose())
    return tmp_path / "current.db"


def test_the_kept_maps_of_format_1_open_whole_and_localise(current):
    image = cv2.imread(str(KEPT / "format1-room-query.jpg"), cv2.IMREAD_GRAYSCALE)
    frame = Frame(image, Camera(320, 240, 240, 240, 159.5, 119.5))
    truth = Pose.from_values([2.20093, 0.4868, 0.8, 0.75114, 0.15038, -0.12619, -0.63028])
    for path, version, keyframes in ((FORMAT_1, 1, 6), (FORMAT_1_CHECKSUMS, 1, 2), (current, 2, 6)):
        assert (Map(path).format, len(read_whole(path)[2])) == (version, keyframes)
        assert_close(localizer_of(path).cold(frame).map_from_camera, truth, 0.03, 0.5)


def test_info_gives_the_file_s_own_format(current, vloc):
    formats = [json.loads(vloc("info", path, "--json"))["format"] for path in (FORMAT_1, current)]
    assert formats == [1, 2]


def test_deflating_changes_no_keypoint(current):
    for before, after in zip(Map(FORMAT_1), Map(current), strict=True):
        assert np.array_equal(before.features.pixels, after.features.pixels)
        assert np.array_equal(before.features.scores, after.features.scores)
    assert current.stat().st_size < FORMAT_1.stat().st_size


def test_the_quick_readers_give_what_the_full_ones_do(current):
    with Map(current) as map_:
        assert map_.origins() == [(k.recording, k.camera_name, k.stamp) for k in map_]
        assert np.array_equal(map_.points(map_.landmark_count), map_.structure().points)


def test_deflated_keypoints_cannot_swell_beyond_the_limit():
    many = np.zeros(schema.MAX_KEYPOINTS + 1, schema.KEYPOINT)
    for count in (0, schema.MAX_KEYPOINTS):
        assert len(schema.unpack_keypoints(schema.DEFLATED + deflated(many[:count]))) == count
    with pytest.raises(ValueError, match="has over"):
        schema.unpack_keypoints(schema.DEFLATED + deflated(many))


def test_a_map_of_format_1_takes_new_keyframes_beside_its_plain_ones(released):
    before = read_whole(released)
    merge_maps(Edit(released, released), FORMAT_1)
    assert (Map(released).format, len(Map(released))) == (2, 12)
    assert read_whole(released)[2][:6] == before[2]


@pytest.mark.parametrize("features", ["superpoint", "aliked"])
def test_the_release_s_maps_of_a_real_place_open_whole_and_localise(data, features):
    path = data / "released" / f"format1-castle-{features}.db"
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
        assert (len(read_whole(path)[2]),) == database.execute(
            "SELECT count(*) FROM keyframes"
        ).fetchone()
    assert Score.of(frames_of("castle")[::5], localizer_of(path).cold).within(0.1, 1) >= 2


DAMAGE = {
    "is empty": lambda path: path.write_bytes(b""),
    "is truncated": lambda path: path.write_bytes(path.read_bytes()[:-5000]),
    "not a ros_vloc map": lambda path: execute(path, "PRAGMA application_id = 7"),
    "newer than": lambda path: execute(path, f"PRAGMA user_version = {schema.FORMAT_VERSION + 1}"),
    "other sift weights": lambda path: execute(
        path,
        "UPDATE meta SET value = json_set(value, '$.weights_hash', 'abc') WHERE key = 'header'",
    ),
    "vloc finish": lambda path: execute(path, "DELETE FROM meta WHERE key = 'quality'"),
    "lacks the table landmarks": lambda path: execute(path, "DROP TABLE landmarks"),
    "claims over": lambda path: execute(path, "UPDATE keyframes SET id = 1e12 WHERE id = 3"),
    "No such file": lambda path: path.unlink(),
    "not a file": lambda path: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_map_gets_a_clear_refusal(released, cause):
    DAMAGE[cause](released)
    with pytest.raises(VlocError, match=cause):
        Map(released)


def test_opening_a_map_runs_no_code_from_it(released, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    execute(released, "UPDATE arrays SET npy = ?", pickle.dumps(Trap()))
    with pytest.raises(VlocError, match="damaged"):
        Map(released)
    assert not (tmp_path / "sprung").exists()


def opens(path):
    try:
        Map(path).close()
    except VlocError:
        return False
    return True


#: Without checksums any value could be the true one, and none bears on a pose.
FREE_FIELDS = {"recording", "camera_name", "stamp", "anchored", "thumbnail"}


@pytest.mark.parametrize("kind", ["released", "current"])
def test_damage_to_any_field_or_row_is_refused_at_opening(kind, request):
    path, rng = request.getfixturevalue(kind), np.random.default_rng(0)
    whole, statements = path.read_bytes(), []
    for table, (key, *columns) in schema.TABLES.items():
        row = {"id": "id = 3", "key": "key = 'header'", "name": "name = 'vlad/words'"}[key]
        statements += [f"DELETE FROM {table} WHERE {row}", f"DELETE FROM {table}"]
        if key == "id":
            statements += [f"DELETE FROM {table} WHERE id = (SELECT max(id) FROM {table})"]
        for column in columns:
            if kind == "current" or column not in FREE_FIELDS:
                noise = f"substr(x'{rng.bytes(30_000).hex()}', 1, length({column}))"
                values = ("'text'", f"substr({column}, 3)", f"zeroblob(length({column}))", noise)
                if kind == "released" and column in ("deviations", "descriptor"):
                    values = values[:2]  # any bits could be signs, or one landmark's look
                statements += [f"UPDATE {table} SET {column} = {v} WHERE {row}" for v in values]
    statements += ["UPDATE placements SET pose = (SELECT pose FROM placements) WHERE id = 3"]
    statements += ["UPDATE landmarks SET descriptor = zeroblob(length(descriptor))"]
    opened = []
    for statement in statements:
        path.write_bytes(whole)
        execute(path, statement)
        opened += [statement[:70]] * opens(path)
    assert not opened


@pytest.mark.parametrize("kind", ["released", "current"])
def test_damaged_bytes_are_refused_at_opening_or_do_no_harm(kind, request):
    path, rng = request.getfixturevalue(kind), np.random.default_rng(0)
    whole, expected, refused = path.read_bytes(), read_whole(path), 0
    for length in (1, 16, 512, 8192) * 10:
        damaged, start = bytearray(whole), rng.integers(len(whole) - length)
        damaged[start : start + length] = rng.bytes(length) if start % 2 else bytes(length)
        path.write_bytes(damaged)
        if not opens(path):
            refused += 1
        else:  # it must be readable throughout and, with checksums, the same
            assert read_whole(path) == expected or kind == "released"
    assert refused >= 15


def test_a_large_map_s_unsampled_parts_are_checked_before_use(current, monkeypatch, vloc):
    monkeypatch.setattr(integrity, "BLOCKS_AT_OPENING", 1)
    execute(current, "UPDATE keyframes SET stamp = 1 WHERE id = 2")
    execute(current, "UPDATE landmarks SET geometry = zeroblob(48) WHERE id = 300")
    with Map(current) as map_:
        for read in (lambda: map_.landmark_ids(2), lambda: map_.landmarks(np.array([300]))):
            with pytest.raises(VlocError, match="damaged"):
                read()
    assert "damaged" in vloc("info", current, status=1)


def test_a_map_keeps_its_checksums_through_sqlite_s_own_tools(current):
    expected = read_whole(current)
    execute(current, "VACUUM")
    assert read_whole(current) == expected
