import os
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import ros_vloc
from ros_vloc import Fix, Localizer, Map, MapBuilder, MappingSettings, VlocError
from ros_vloc.errors import MapError
from ros_vloc.features.types import unit
from ros_vloc.jobs.editing import Edit, transform_map
from ros_vloc.jobs.finishing import finish_map
from ros_vloc.store import schema
from ros_vloc.store.reader import MapFile
from ros_vloc.store.writer import MapWriter
from tools import scenes
from tools.cases import localizer_of
from tools.killing import kill_trials

SIFT, OVERWRITING = MappingSettings("sift"), MappingSettings("sift", overwrite=True)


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
    outcome = kill_trials(tmp_path, 3, np.random.default_rng(1))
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


def test_adding_all_at_once_keeps_the_same_keyframes_and_stops_at_a_full_disk(small_lap, tmp_path):
    one_by_one = MapFile(stopped_mapper(tmp_path / "plain.db", small_lap[:3]))
    builder = MapBuilder(tmp_path / "map.db", settings=SIFT)
    with builder, files_limited_to(600_000), pytest.raises(VlocError, match="cannot write"):
        builder.add_all(small_lap)
    draft = MapFile(builder.draft_path)
    assert len(draft) == builder.keyframes < len(small_lap)
    for expected, kept in zip(one_by_one, [draft[0], draft[1], draft[2]], strict=True):
        assert (kept.stamp, kept.thumbnail) == (expected.stamp, expected.thumbnail)
        assert np.array_equal(kept.features.descriptors, expected.features.descriptors)


def stopped_mapper(path, frames):
    with MapBuilder(path, settings=OVERWRITING) as builder:
        for frame in frames:
            builder.add(frame)
    return builder.draft_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_finishing_replaces_a_good_map_only_when_asked(small_map, small_lap, vloc):
    stopped_mapper(small_map, small_lap[:4])
    before = contents(small_map.parent)
    with pytest.raises(VlocError, match="vloc finish"):
        MapBuilder(small_map, settings=SIFT)
    assert "--overwrite" in vloc("finish", small_map, status=1)
    assert contents(small_map.parent) == before

    vloc("finish", small_map, "-o", small_map.with_name("other.db"))
    assert (len(Map(small_map)), len(Map(small_map.with_name("other.db")))) == (12, 4)
    stopped_mapper(small_map, small_lap[:3])
    vloc("finish", small_map, "--overwrite")
    assert len(Map(small_map)) == 3 and {*contents(small_map.parent)} == {"small.db", "other.db"}


@pytest.mark.parametrize("name", ["small.db", "first.db"])
def test_overwriting_spares_a_stopped_mapper_s_keyframes(small_map, small_lap, name):
    path = small_map.with_name(name)
    stopped_mapper(path, small_lap[:4])
    before = contents(path.parent)
    with MapBuilder(path, settings=OVERWRITING):  # a mapper that has only started
        assert contents(path.parent).items() >= before.items()
    with MapBuilder(path, settings=OVERWRITING) as builder:  # a build that fails
        builder.add(small_lap[0])
        builder.discard()
    assert contents(path.parent) == before

    stopped_mapper(path, small_lap[5:7])
    aside = path.with_name(f"{path.stem}.stopped-1.db")
    finish_map(aside)
    assert [k.stamp for k in Map(aside)] == [frame.stamp for frame in small_lap[:4]]


def test_a_file_that_arrives_while_mapping_is_not_replaced(small_map, small_lap):
    with MapBuilder(small_map, settings=OVERWRITING) as builder:
        for frame in small_lap[:3]:
            builder.add(frame)
        small_map.write_text("notes")
        with pytest.raises(VlocError, match="changed by something else"):
            builder.finish()
    assert small_map.read_text() == "notes" and len(MapFile(builder.draft_path)) == 3


@pytest.mark.parametrize("keeps_date", [False, True])
def test_a_map_that_is_written_over_in_use_stops_and_says_why(small_map, small_lap, keeps_date):
    other, status = small_map.with_name("other.db"), small_map.stat()
    transform_map(Edit(small_map, other), scenes.on_floor(2, 0, 0))
    running = localizer_of(small_map)
    small_map.chmod(0o640)
    small_map.with_name("backup.db").hardlink_to(small_map)
    assert isinstance(running.cold(small_lap[0]), Fix)
    shutil.copyfile(other, small_map)
    if keeps_date:
        os.truncate(small_map, status.st_size)
        os.utime(small_map, ns=(status.st_atime_ns, status.st_mtime_ns))
    for read in (running.map.check_unchanged, lambda: running.map[11], running.map.structure):
        with pytest.raises(MapError, match="written over while in use"):
            read()


@pytest.mark.parametrize(
    "slip",
    [
        "Localizer(str(path))",
        "Localizer(Map(path), settings=SIFT)",
        "Localizer(Map(path)).cold(None)",
        "Navigator(Map(path), LocalizationSettings())",
        "open_source(None)",
        "Request('/image')",
        "Frame(None, None)",
        "Map(None)",
        "Map(folder)",
        "Map('')",
        "MapBuilder(3)",
        "MapBuilder(new, SIFT)",
        "MapBuilder(new, settings={'features': 'sift'})",
        "MapBuilder(new, settings=SIFT, runtime=None)",
        "MapBuilder(new, settings=SIFT, runtime='gpu')",
        "build_map(bag, None)",
        "build_map(bag, new, 'sift')",
        "build_map(bag, new, SIFT, '/image')",
        "extend_map(None, bag, new)",
        "extend_map(Map(path), bag, new)",
        "localize(Map(path), bag)",
        "localize(path, bag, SIFT)",
        "localize(path, bag, request=('/image',))",
    ],
)
def test_a_wrong_argument_is_named(small_map, small_bag, slip):
    names = {name: getattr(ros_vloc, name) for name in ros_vloc.__all__}
    names |= {"path": small_map, "bag": small_bag, "folder": small_map.parent, "SIFT": SIFT}
    with pytest.raises(VlocError):
        eval(slip, names | {"new": small_map.with_name("new.db")})
    assert [*small_map.parent.iterdir()] == [small_map]


def test_what_is_closed_says_so(small_map, small_lap):
    builder, map_ = MapBuilder(small_map, settings=OVERWRITING), Map(small_map)
    with builder, map_, pytest.raises(VlocError, match="Frame"):
        builder.add(small_lap[0].image)
    for use in (lambda: builder.add(small_lap[0]), builder.finish, lambda: map_[0]):
        with pytest.raises(VlocError, match="closed"):
            use()
