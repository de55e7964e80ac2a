import os
import runpy
import tempfile
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numba
import pytest

from ros_vloc import VlocError
from ros_vloc.cache import cache_folder, cached
from ros_vloc.compiled import compiled

CONTENT = bytes(range(256))


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.setenv("VLOC_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return mock.Mock(return_value=CONTENT)


DAMAGES = {
    "emptied": lambda _: b"",
    "cut": lambda stored: stored[:100],
    "zeroed": lambda stored: bytes(len(stored)),
    "one byte": lambda stored: stored[:200] + bytes([stored[200] ^ 1]) + stored[201:],
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_file_is_made_again_once(make, damage):
    cached("a/b", make, bytes)
    file = cache_folder() / "a" / "b"
    file.write_bytes(damage(file.read_bytes()))
    assert [cached("a/b", make, bytes) for _ in range(2)] == [CONTENT] * 2
    assert make.call_count == 2


def doubled(number):
    return 2 * number


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_kernel_is_compiled_again_once(make, monkeypatch, damage, suffix):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")  # to be put back afterwards
    compiled(doubled)(1)
    (file,) = cache_folder().rglob(f"*.{suffix}")
    file.write_bytes(DAMAGES[damage](file.read_bytes()))
    assert (kernel := compiled(doubled))(2) == 4
    assert suffix == "nbi" or not kernel.stats.cache_hits
    assert (kernel := compiled(doubled))(3) == 6 and kernel.stats.cache_hits


def test_a_kernel_is_compiled_again_when_one_that_it_calls_has_changed(make, monkeypatch, tmp_path):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    start = "from ros_vloc.compiled import compiled\n@compiled\ndef "
    (tmp_path / "outer.py").write_text(f"{start}outer(): return inner()")
    for answer in (1, 22):
        (tmp_path / "inner.py").write_text(f"{start}inner(): return {answer}")
        inner = runpy.run_path(tmp_path / "inner.py")["inner"]
        assert runpy.run_path(tmp_path / "outer.py", {"inner": inner})["outer"]() == answer


def test_a_whole_file_that_no_longer_loads_is_made_again(make):
    cached("a", make, bytes)
    assert (
        cached("a", make, mock.Mock(side_effect=[VlocError("a new driver"), "engine"])) == "engine"
    )
    assert make.call_count == 2


def test_those_who_start_together_make_a_file_once(make):
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: cached("a", make, bytes), range(8))) == {CONTENT}
    assert make.call_count == 1


def test_a_full_disk_only_costs_the_next_start_its_time(make, monkeypatch):
    monkeypatch.setattr("pathlib.Path.write_bytes", mock.Mock(side_effect=OSError("disk full")))
    assert cached("a", make, bytes) == CONTENT


def test_a_read_only_cache_still_serves_and_new_files_go_elsewhere(make, tmp_path, monkeypatch):
    cached("old", make, bytes)
    # Modes do not bind root, whom CI may run as.
    monkeypatch.setattr(os, "access", lambda path, _: path != tmp_path / "cache")
    assert cached("old", make, bytes) == CONTENT and make.call_count == 1
    assert cached("new", make, bytes) == CONTENT
    assert (tmp_path / f"ros_vloc-{os.getuid()}" / "new").exists()


def test_a_stand_in_that_others_can_fill_is_not_used(make, tmp_path):
    (tmp_path / "cache").touch()
    (planted := tmp_path / f"ros_vloc-{os.getuid()}").mkdir()
    planted.chmod(0o777)
    assert cache_folder() != planted and cache_folder().stat().st_mode & 0o777 == 0o700
