"""The package as a whole: its layers, its files, its errors and its three ways to be installed."""

import ast
import os
import re
import shutil
import subprocess
import sys
from dataclasses import fields
from importlib.metadata import requires

import numpy as np
import pytest
from packaging.requirements import Requirement

from ros_vloc import MappingSettings, __version__
from ros_vloc.cli.main import make_parser
from ros_vloc.features.method import KINDS
from ros_vloc.relocalization.result import Reason
from tools import write_config
from tools.arm_check import JETSON
from tools.processes import PROGRAMS
from tools.test_assets import ROOT

#: Imports point down this list. Modules at the package's top belong to no layer, and import none.
LAYERS = (
    "cli",
    "nodes",
    "jobs",
    "research",
    "world",
    "evaluation",
    "sources",
    "mapping",
    "tracking",
    "relocalization",
    "retrieval",
    "store",
    "features",
    "runtime",
    "geometry",
)


def test_imports_point_down_the_layers_and_only_nodes_know_ros():
    for file in (ROOT / "ros_vloc").rglob("*.py"):
        layer = file.relative_to(ROOT / "ros_vloc").parts[0]
        allowed = (
            LAYERS[LAYERS.index(layer) :]
            if layer in LAYERS
            else ("cli",) * (layer == "__main__.py")
        )
        for node in ast.walk(ast.parse(file.read_text())):
            names = (
                [node.module]
                if isinstance(node, ast.ImportFrom)
                else [a.name for a in node.names]
                if isinstance(node, ast.Import)
                else []
            )
            for package, _, rest in (name.partition(".") for name in names):
                assert package != "ros_vloc" or rest.split(".")[0] not in set(LAYERS) - set(
                    allowed
                ), (file, rest)
                assert layer == "nodes" or not re.fullmatch(
                    r"rclpy|\w+_(msgs|srvs|interfaces)", package
                ), (file, package)


def test_files_made_from_the_settings_are_current():
    for name, kinds in write_config.FILES.items():
        assert (ROOT / "config" / name).read_text() == write_config.parameter_file(kinds), (
            "run `make config`"
        )
    assert f"<version>{__version__}</version>" in (ROOT / "package.xml").read_text()
    assert fields(MappingSettings)[0].metadata["choices"] == tuple(KINDS)


def test_the_reference_names_every_command_and_reason():
    reference = (ROOT / "docs" / "reference.md").read_text()
    commands = make_parser()._subparsers._group_actions[0].choices
    assert not [name for name in commands if f"`vloc {name}" not in reference]
    assert not [reason for reason in Reason if f"`{reason.label}`" not in reference]


def test_the_documented_python_runs(small_bag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("monday", "tuesday"):
        shutil.copytree(small_bag, name)
    blocks, names = (
        re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL),
        {},
    )
    for block in blocks:
        exec(block, names)
    assert len(blocks) >= 2 and isinstance(names["result"], names["Fix"])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["build", "absent", "map.db"], "does not exist"),
        (["build", __file__, "map.db"], "is not a bag"),
        (["build", "junk.mcap", "map.db"], "not a readable bag"),
        (["localize", "junk.mcap", ".", "-o", "poses.txt"], "not a ros_vloc map"),
        (["info", "."], "is not a file"),
        (["finish", "absent.db"], "cannot open the map"),
        (["prepare", "--size", "large"], "like 640x480"),
        (["prepare", "--size", "99999x2"], "each side"),
    ],
)
def test_bad_input_gets_one_short_message(arguments, cause, tmp_path):
    (tmp_path / "junk.mcap").write_text("junk")
    done = subprocess.run(
        [PROGRAMS / "vloc", *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1 and cause in done.stderr and len(done.stderr.splitlines()) == 1
    assert [file.name for file in tmp_path.iterdir()] == ["junk.mcap"]


def test_doctor_passes_a_good_bag_and_names_a_clock_fault(small_bag, small_map, vloc):
    assert "12 of 12 images have a pose" in vloc("doctor", small_bag, "--map", small_map)
    assert "one clock" in vloc(
        "doctor", small_bag, "--features", "sift", "--time-offset", 50, status=1
    )


def test_a_jetson_is_asked_for_nothing_that_would_shadow_jetpack():
    jetson = JETSON | {"extra": "tensorrt"}
    wanted = [
        r
        for r in map(Requirement, requires("ros_vloc"))
        if not r.marker or r.marker.evaluate(jetson)
    ]
    names = {r.name for r in wanted}
    shadowing = {"torch", "tensorrt", "numpy", "opencv-python", "opencv-python-headless"}
    assert "rosbags" in names and not names & shadowing
    # The first releases that need more than JetPack's NumPy 1.21.
    for name, version in (("numba", "0.58.0"), ("scipy", "1.11.0"), ("onnx", "1.18.0")):
        assert not all(version in r.specifier for r in wanted if r.name == name)


def copy_of_checkout(workspace):
    ignored = shutil.ignore_patterns(".*", "out", "build", "*.egg-info", "__pycache__", "*.db")
    return shutil.copytree(ROOT, workspace / "src" / "ros_vloc", ignore=ignored)


@pytest.mark.parametrize("how", ["colcon", "wheel", "git"])
def test_each_install_does_the_main_job_outside_the_checkout(how, small_bag, tmp_path):
    source, prefix = copy_of_checkout(tmp_path), tmp_path / "install"

    def run(*command, **environment):
        done = subprocess.run(
            [*map(str, command)],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    pip = sys.executable, "-m", "pip"
    if how == "colcon":
        run(sys.executable, "-m", "colcon", "build", "--merge-install")
    elif how == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", source)
        run(
            *pip,
            "install",
            "--no-deps",
            "--ignore-installed",
            "--prefix",
            prefix,
            *tmp_path.glob("*.whl"),
        )
    else:
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "all"],
        ):
            run("git", "-C", source, *command)
        run(
            *pip,
            "install",
            "--no-deps",
            "--ignore-installed",
            "--no-build-isolation",
            "--prefix",
            prefix,
            f"git+{source.as_uri()}",
        )
    shutil.rmtree(source)
    site = {"PYTHONPATH": str(next(prefix.glob("**/ros_vloc/errors.py")).parent.parent)}
    programs = prefix / ("lib/ros_vloc" if how == "colcon" else "bin")
    assert str(prefix) in run(
        sys.executable, "-c", "import ros_vloc; print(ros_vloc.__file__)", **site
    )
    run(programs / "vloc", "build", small_bag, "map.db", "--features", "sift", **site)
    run(
        programs / "vloc", "evaluate", "map.db", small_bag, "-o", "report", "--mode", "cold", **site
    )
    assert len(np.loadtxt(tmp_path / "report" / "poses-cold.txt")) == 12
    assert (programs / "vloc_relocalizer").exists() and (
        prefix / "share" / "ros_vloc" / "launch" / "mapping.launch.xml"
    ).exists()


def test_colcon_can_install_by_links(tmp_path):
    """It needs the setuptools and packaging that `make install` holds."""
    copy_of_checkout(tmp_path)
    done = subprocess.run(
        [sys.executable, "-m", "colcon", "build", "--symlink-install"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    launch = tmp_path / "install" / "ros_vloc" / "share" / "ros_vloc" / "launch"
    assert (launch / "mapper_node.launch.py").is_symlink()
