"""One rule for every command: an output replaces no input, and no file of another kind."""

import os
import shutil
from pathlib import Path

import pytest

from ros_vloc import Map
from ros_vloc.output import Output, replacing
from ros_vloc.sources.pose_lists import TUM_HEADER, tum_line
from support.folders import write_tum

#: Each command up to its output, and the file that it writes if that output is a folder.
COMMANDS = {
    "localize map.db drive -o": "",
    "export map.db --format tum -o": "",
    "export map.db --format ply -o": "",
    "view map.db -o": "",
    "evaluate map.db drive --mode cold -o": "evaluation.json",
    "compare map.db drive --methods vlad -o": "comparison.md",
    "build drive --features sift --overwrite": "",
    "extend map.db drive --overwrite -o": "",
    "merge map.db other.db --overwrite -o": "",
    "transform map.db --pose 1 0 0 --overwrite -o": "",
    "remove map.db --region 9 9 9 2.5 -9 -9 --overwrite -o": "",
    "train map.db --parts graph --overwrite -o": "",
}


@pytest.fixture
def desk(small_map, small_lap, small_bag, tmp_path, monkeypatch):
    """A user's folder, as the working directory."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(small_map.rename("map.db"), "other.db")
    write_tum(Path("drive"), small_lap[:3])
    shutil.copytree(small_bag, "bag")
    Path("notes.txt").write_text("the only copy")
    Path("scan.ply").write_text("ply\nformat ascii 1.0\nelement vertex 0\nend_header\n")
    Path("index.html").write_text("<!doctype html><p>mine")
    Path("mocap.txt").write_text(f"{TUM_HEADER}\n1.5 0 0 0 0 0 0 1\n")
    Path("bag/more.mcap.zstd").write_bytes(b"\x28\xb5\x2f\xfd")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_replaces_what_is_not_its_own(desk, vloc, command):
    before, inner = contents(desk), COMMANDS[command]
    victims = [path for path in before if path.suffix not in (".jpg", ".db")]
    victims += [desk / "map.db"] * ("build" not in command)
    victims += [desk / "other.db"] * ("merge" in command or "--overwrite" not in command)
    Path("out").mkdir()
    for victim in victims:
        for link in (os.symlink, os.link):
            link(victim, name := Path("out", inner or "result"))
            message = vloc(*command.split(), "out" if inner else name, status=1)
            assert "will not be overwritten" in message or "--in-place" in message
            name.unlink()
        vloc(*command.split(), victim, status=1)
    assert contents(desk) == before


@pytest.mark.parametrize("command", [*COMMANDS][:6])
def test_a_command_replaces_its_own_output_and_keeps_its_mode(desk, vloc, command):
    vloc(*command.split(), "drive/result")
    written = Path("drive/result", COMMANDS[command])
    written.chmod(0o600)
    first = written.stat()
    vloc(*command.split(), "drive/result")
    assert written.stat().st_ino != first.st_ino and written.stat().st_mode == first.st_mode
    written.chmod(0o400)
    assert "read-only" in vloc(*command.split(), "drive/result", status=1)


def test_a_trajectory_is_kept_if_it_is_an_input_or_a_recording_s_truth(desk, vloc):
    Path("out").mkdir()
    vloc("export", "map.db", "-o", "out/poses-cold.txt")
    shutil.copy("out/poses-cold.txt", "drive/groundtruth.txt")
    before = contents(desk)
    evaluate = "evaluate map.db drive --poses out/poses-cold.txt -o out"
    assert "is an input" in vloc(*evaluate.split(), status=1)
    assert "recording" in vloc("export", "map.db", "-o", "drive/groundtruth.txt", status=1)
    assert "recording" in vloc("localize", "map.db", "drive", "-o", "drive/depth.txt", status=1)
    assert "recording" in vloc("build", "drive", "drive/map.db3", status=1)
    assert contents(desk) == before


def test_a_long_trajectory_is_known_again(small_lap, tmp_path):
    line = tum_line(small_lap[0].stamp, small_lap[0].map_from_camera)
    (tmp_path / "long.txt").write_text(f"{TUM_HEADER}\n" + f"{line}\n" * 20_000)
    assert Output.of(tmp_path / "long.txt") is Output.TRAJECTORY


def test_an_output_that_fails_leaves_the_old_one(tmp_path):
    (target := tmp_path / "poses.txt").write_text(f"{TUM_HEADER}\n")
    with pytest.raises(KeyboardInterrupt), replacing(target) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {target: f"{TUM_HEADER}\n".encode()}


@pytest.mark.parametrize("mode", [0o400, 0o664])
def test_an_edit_keeps_a_map_s_mode_and_its_links(desk, vloc, mode):
    Path("map.db").chmod(mode)
    Path("current.db").symlink_to("map.db")
    Path("backup.db").hardlink_to("map.db")
    vloc("transform", "current.db", "--pose", 5, 0, 0, "--in-place")
    assert Path("current.db").is_symlink() and Path("map.db").stat().st_mode & 0o777 == mode
    assert Map("map.db").positions[0, 0] - Map("backup.db").positions[0, 0] == pytest.approx(5)
    vloc("transform", "map.db", "--pose", 5, 0, 0, "-o", "copy.db")
    assert not Path("copy.db").stat().st_mode & 0o077 & ~mode


def test_both_spellings_of_the_image_options_work_and_facts_have_units(desk, vloc):
    for options in ("--image cam0 --images raw", "--image-topic cam0 --rectification raw"):
        vloc("localize", "map.db", "drive", "-o", "poses.txt", *options.split())
    facts = vloc("info", "map.db")
    assert " MB" in facts and " px" in facts
