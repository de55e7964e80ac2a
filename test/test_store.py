import itertools
import os
import pickle
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import numpy as np
import pytest

from ros_vloc import Fix, Localizer, Map, MapBuilder, MappingSettings, VlocError
from ros_vloc.features.types import unit
from ros_vloc.jobs.building import finish_map
from ros_vloc.store import schema
from ros_vloc.store.reader import MapFile
from ros_vloc.store.writer import MapWriter
from tools.cases import localizer_of
from tools.killing import kill_trials

SIFT = MappingSettings("sift")


def execute(path, statement, *values):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement, values)


def test_descriptors_keep_their_direction():
    descriptors = unit(np.random.default_rng(0).normal(size=(200, 256))).astype(np.float32)
    restored = schema.unpack_descriptors(schema.pack_descriptors(descriptors).tobytes(), 256)
    assert np.sum(descriptors * restored, axis=1).min() > 0.985


def test_localising_changes_nothing_and_needs_no_right_to_write(small_map, small_bag, tmp_path):
    folder = tmp_path / "read only #1?"
    folder.mkdir()
    path = small_map.rename(folder / "map.db")
    before = path.read_bytes()
    path.chmod(0o444)
    folder.chmod(0o555)
    # Root ignores permissions unless it gives that right up.
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run(
        [
            *unprivileged,
            sys.executable,
            "-m",
            "ros_vloc",
            "localize",
            path,
            small_bag,
            "-o",
            tmp_path / "out.txt",
        ],
        check=True,
    )
    assert len(np.loadtxt(tmp_path / "out.txt")) == 12
    assert [*folder.iterdir()] == [path] and path.read_bytes() == before


DAMAGE = {
    "is empty": lambda path: path.write_bytes(b""),
    "is truncated": lambda path: path.write_bytes(path.read_bytes()[:-5000]),
    "not a ros_vloc map": lambda path: execute(path, "PRAGMA application_id = 7"),
    "newer than": lambda path: execute(path, "PRAGMA user_version = 2"),
    "other sift weights": lambda path: execute(
        path,
        "UPDATE meta SET value = json_set(value, '$.weights_hash', 'abc') WHERE key = 'header'",
    ),
    "vloc finish": lambda path: execute(path, "DELETE FROM meta WHERE key = 'quality'"),
    "lacks the table landmarks": lambda path: execute(path, "DROP TABLE landmarks"),
    "claims over": lambda path: execute(path, "UPDATE keyframes SET id = 1e12 WHERE id = 3"),
    "No such file": lambda path: path.unlink(),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_map_gets_a_clear_refusal(small_map, cause):
    DAMAGE[cause](small_map)
    with pytest.raises(VlocError, match=cause):
        Map(small_map)


def test_opening_a_map_runs_no_code_from_it(small_map, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    execute(small_map, "UPDATE arrays SET npy = ?", pickle.dumps(Trap()))
    with pytest.raises(VlocError, match="damaged"):
        Map(small_map)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_fuzzed_fields_give_a_right_fix_or_a_plain_refusal(small_map, small_lap):
    rng, whole, refused = np.random.default_rng(0), small_map.read_bytes(), 0
    numbers = itertools.count()
    for table, columns in schema.TABLES.items():
        for column in list(columns)[1:]:
            for value in (
                "x''",
                "'text'",
                "substr({0}, 2)",
                "zeroblob(length({0}))",
                f"x'{rng.bytes(56).hex()}'",
            ):
                path = small_map.with_name(f"{next(numbers)}.db")
                path.write_bytes(whole)
                execute(path, f"UPDATE {table} SET {column} = {value.format(column)}")
                try:
                    result = localizer_of(path).cold(small_lap[5])
                except VlocError:
                    refused += 1
                    continue
                assert (
                    not isinstance(result, Fix)
                    or result.map_from_camera.distance_to(small_lap[5].map_from_camera)[0] < 0.1
                )
    assert refused > 30


def test_nothing_overwrites_a_map_unasked(small_map, small_bag, vloc):
    before = small_map.read_bytes()
    assert "--overwrite" in vloc("build", small_bag, small_map, "--features", "sift", status=1)
    for command in (
        ("localize", small_map, small_bag),
        ("view", small_map),
        ("export", small_map, "--format", "ply"),
    ):
        assert "will not be overwritten" in vloc(*command, "-o", small_map, status=1)
    assert small_map.read_bytes() == before


def test_a_failed_rebuild_leaves_the_old_map(small_map, small_bag, vloc):
    before = small_map.read_bytes()
    vloc(
        "build",
        small_bag,
        small_map,
        "--features",
        "sift",
        "--overwrite",
        "--time-offset",
        "100",
        status=1,
    )
    assert small_map.read_bytes() == before and [*small_map.parent.iterdir()] == [small_map]


def test_a_second_writer_is_refused(tmp_path):
    with MapWriter(tmp_path / "map.db"), pytest.raises(VlocError, match="another process"):
        MapBuilder(tmp_path / "map.db", settings=MappingSettings("sift", overwrite=True))
    assert not [*tmp_path.iterdir()]


def test_a_killed_mapper_loses_no_committed_keyframe(tmp_path):
    outcome = kill_trials(tmp_path, 5, np.random.default_rng(1))
    assert outcome.lost == 0 and outcome.finished == outcome.finishable > 0


@contextmanager
def files_limited_to(size):
    """Writes beyond it fail as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_loses_no_committed_keyframe(small_lap, tmp_path):
    path = tmp_path / "map.db"
    with MapBuilder(path, settings=SIFT) as builder:
        with files_limited_to(600_000), pytest.raises(VlocError, match="cannot write"):
            for frame in small_lap:
                builder.add(frame)
        with files_limited_to(50_000), pytest.raises(VlocError, match="cannot write"):
            builder.finish()
    assert 3 <= builder.keyframes < len(small_lap)
    finish_map(path)
    assert len(Map(path)) == builder.keyframes and [*tmp_path.iterdir()] == [path]
    assert isinstance(Localizer(Map(path)).cold(small_lap[1]), Fix)


def test_a_stopped_rebuild_can_be_finished_and_is_not_trampled(small_map, small_lap):
    with MapBuilder(
        small_map, settings=MappingSettings("sift", thumbnails=False, overwrite=True)
    ) as builder:
        for frame in small_lap[:6]:
            builder.add(frame)
    assert len(Map(small_map)) == 12
    with pytest.raises(VlocError, match="vloc finish"):
        MapBuilder(small_map, settings=SIFT)
    finish_map(small_map)
    assert [keyframe.thumbnail for keyframe in MapFile(small_map)] == [b""] * 6
