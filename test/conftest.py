import fcntl
import os
import shutil
from dataclasses import replace

import pytest

from ros_vloc.cli.main import main
from ros_vloc.sources.encoding import record, write_bag
from support import require
from support.extraction import remembering
from tools import cases, scenes, stages, test_assets
from tools.processes import isolate
from tools.render import Renderer

isolate()
os.environ.setdefault("VLOC_QUICK", "off")  # it takes minutes to make
os.environ.setdefault("VLOC_WEIGHTS", str(test_assets.WEIGHTS))
os.environ.setdefault("VLOC_CACHE", str(test_assets.CACHE / "engines"))


@pytest.fixture(scope="session")
def data():
    """The real recordings. Users do not have them, so only CI insists."""
    require(cases.DATA.is_dir(), "../shared/data")
    return cases.DATA


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """`made_once(name, make)` is a file that `make(path)` writes once for all of a run's processes."""
    folder = tmp_path_factory.getbasetemp()
    folder = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "made"

    def find(name, make):
        (folder / name).mkdir(parents=True, exist_ok=True)
        path, done = folder / name / name, folder / f"{name}.done"
        with (folder / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                make(path)
                done.touch()
        return path

    return find


@pytest.fixture(scope="session")
def case_map(data, made_once):
    def build(case, features="superpoint"):
        method = remembering(cases.method_of(features), made_once)
        return made_once(
            f"{case}-{features}.db",
            lambda path: cases.map_frames(cases.frames_of(case, "map"), path, method),
        )

    return build


@pytest.fixture(scope="session")
def room():
    return Renderer(scenes.room())


@pytest.fixture(autouse=True)
def _noise_of_its_own(request):
    """A test that renders single pictures gets the same ones in any order."""
    if "room" in request.fixturenames:
        request.getfixturevalue("room").restart_noise(0)


@pytest.fixture(scope="session")
def lap(room):
    """Frames of one drive round the room, with poses and depth."""
    return list(scenes.film(room, stages.laps(70)))


@pytest.fixture(scope="session")
def queries(room):
    return list(scenes.film(room, stages.laps(12, 0.3), rate=1))


@pytest.fixture(scope="session")
def room_map(request, made_once):
    def make(path):  # only the process that makes it needs to render the lap
        cases.map_frames(request.getfixturevalue("lap"), path, "superpoint", depth=False)

    return made_once("room.db", make)


@pytest.fixture(scope="session")
def small_lap(room):
    """Few and small, for tests that map more than once."""
    bases = [scenes.round_the_room(index / 70) for index in range(12)]
    return list(scenes.film(room, bases, camera=scenes.CAMERA.resized(400, 300)))


@pytest.fixture(scope="session")
def _small_map(small_lap, made_once):
    return made_once(
        "small.db", lambda path: cases.map_frames(small_lap, path, "sift", depth=False)
    )


@pytest.fixture
def small_map(_small_map, tmp_path):
    return shutil.copy(_small_map, tmp_path / "small.db")


@pytest.fixture(scope="session")
def small_bag(small_lap, tmp_path_factory):
    path = tmp_path_factory.mktemp("bag") / "drive"
    write_bag(path, record(replace(frame, read_depth=None) for frame in small_lap))
    return path


@pytest.fixture
def vloc(capsys):
    """Run the command; return its output, or its error if it is expected to fail."""

    def run(*arguments, status=0):
        capsys.readouterr()
        returned = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert returned == status, out + err
        return err + out if status else out + err

    return run
