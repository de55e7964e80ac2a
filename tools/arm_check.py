"""Installs the package for a Jetson's Python, and maps and localises a small scene under qemu-user.

It needs micromamba and Debian's qemu-user, libc6-arm64-cross and libstdc++6-arm64-cross. The
libraries and the engines are kept in .cache/arm, so later runs are shorter.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from importlib.metadata import Distribution
from pathlib import Path

import numpy as np
from packaging.requirements import Requirement

from ros_vloc.cache import cache_folder
from ros_vloc.features.steering import Steering
from ros_vloc.geometry.pose import Pose
from ros_vloc.sources.encoding import record, write_bag
from tools import scenes
from tools.cases import method_of
from tools.render import Renderer
from tools.test_assets import CACHE, ROOT

HOME, SYSTEM = CACHE / "arm", Path("/usr/aarch64-linux-gnu")
JETSON = {
    "platform_release": "5.15.148-tegra",
    "platform_machine": "aarch64",
    "python_version": "3.10",
    "python_full_version": "3.10.12",
}
#: PyPI's builds of the oldest that JetPack 6 and Ubuntu 22.04 bring.
JETPACK, TORCH = ["numpy==1.21.5", "opencv-python-headless==4.5.4.60"], "torch==2.3.1"
#: pip would read torch's own list for this machine, and ask for CUDA.
FOR_TORCH = ["filelock", "fsspec", "jinja2", "networkx", "sympy", "typing-extensions"]
WHEEL_TAGS = ["manylinux2014_aarch64", *(f"manylinux_2_{n}_aarch64" for n in range(17, 36))]
CAMERA = scenes.CAMERA.resized(224, 168)
METRES, DEGREES = 0.1, 2.0

#: `vloc localize` also builds the learned matcher's engine, which takes most of a full run.
WITHOUT_THE_MATCHER = """
import dataclasses, sys
from ros_vloc import Localizer, Map, open_source
from ros_vloc.features.method import load_method

map_ = Map(sys.argv[1])
localizer = Localizer(map_, dataclasses.replace(load_method(map_.kind.name), match=None))
with open(sys.argv[3], "w") as poses:
    for frame in open_source(sys.argv[2]):
        result = localizer.cold(frame)
        print(frame.stamp / 1e9, *result.map_from_camera.values(), file=poses)
"""


def pip(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


def install(work: Path) -> list[Path]:
    """This machine's pip does it, being many times faster. Returns the folders to import from."""
    source, package, libraries = work / "source", work / "package", HOME / "libraries"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "out", "build", "*.egg-info"))
    pip("install", "--no-deps", "--no-compile", "--no-build-isolation", "--target", package, source)
    (metadata,) = package.glob("*.dist-info")
    wanted = (
        JETPACK
        + FOR_TORCH
        + [
            f"{requirement.name}{requirement.specifier}"
            for requirement in map(Requirement, Distribution.at(metadata).requires)
            if not requirement.marker or requirement.marker.evaluate(JETSON | {"extra": ""})
        ]
    )
    installed = libraries / "wanted.txt"
    if not installed.exists() or installed.read_text().split() != wanted:
        shutil.rmtree(libraries, ignore_errors=True)
        for requirements in (wanted, ["--no-deps", "--upgrade", TORCH]):
            pip(
                *("install", "--target", libraries, "--no-compile", "--only-binary=:all:"),
                *("--python-version=3.10", *(f"--platform={tag}" for tag in WHEEL_TAGS)),
                *requirements,
            )
        installed.write_text("\n".join(wanted))
    return [package, libraries]


def arm_python() -> list[str]:
    if not (shutil.which("qemu-aarch64") and (SYSTEM / "lib" / "libstdc++.so.6").exists()):
        sys.exit("first: apt install qemu-user libc6-arm64-cross libstdc++6-arm64-cross")
    python = HOME / "python" / "bin" / "python3.10"
    if not python.exists():
        if not shutil.which("micromamba"):
            sys.exit("micromamba is needed, to fetch Python 3.10 for aarch64 from conda-forge")
        subprocess.run(
            [
                *("micromamba", "create", "--yes", "--quiet", "--platform", "linux-aarch64"),
                *("--prefix", HOME / "python", "--channel", "conda-forge", "python=3.10"),
            ],
            env=os.environ | {"CONDA_OVERRIDE_GLIBC": "2.35"},
            check=True,
        )
    # The nearest core to an Orin's that qemu has.
    emulator = ["qemu-aarch64", "-cpu", "neoverse-n1", "-r", JETSON["platform_release"]]
    return [*emulator, "-L", str(SYSTEM), str(python)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="also build and check the matcher")
    parser.add_argument("--features", default="superpoint", help="sift skips the networks")
    options, python = parser.parse_args(), arm_python()
    # Fitting these would take hours under emulation, and they are the same on every machine.
    Steering(method_of(options.features))
    (HOME / "cache").mkdir(exist_ok=True)
    for file in cache_folder().glob(f"steering-{options.features}-*.npy"):
        shutil.copy(file, HOME / "cache")

    with tempfile.TemporaryDirectory() as folder:
        work, room = Path(folder), Renderer(scenes.room())
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, install(work))),
            "VLOC_CACHE": str(HOME / "cache"),
        }

        def emulate(*arguments: str) -> None:
            print("aarch64: python", *(text.strip()[:40] for text in arguments), flush=True)
            subprocess.run([*python, *arguments], cwd=work, env=environment, check=True)

        mapped = scenes.film(room, [scenes.round_the_room(i / 70) for i in range(3)], camera=CAMERA)
        bases = [scenes.round_the_room(lap / 70, 0.05) for lap in (1.4,)]
        queries = list(scenes.film(room, bases, camera=CAMERA))
        write_bag(work / "mapped", record(mapped))
        write_bag(work / "queries", record(replace(f, map_from_camera=None) for f in queries))

        emulate("-m", "pip", "check")  # the markers as a Jetson's own pip reads them
        emulate("-m", "ros_vloc", "build", "mapped", "map.db", "--features", options.features)
        if options.full:
            emulate("-m", "ros_vloc", "localize", "map.db", "queries", "-o", "poses.txt")
        else:
            emulate("-c", WITHOUT_THE_MATCHER, "map.db", "queries", "poses.txt")
        poses = [Pose.from_values(row[1:]) for row in np.loadtxt(work / "poses.txt", ndmin=2)]
    errors = [pose.distance_to(f.map_from_camera) for pose, f in zip(poses, queries, strict=True)]
    print(
        "errors:", "; ".join(f"{metres:.3f} m, {degrees:.2f} degrees" for metres, degrees in errors)
    )
    sys.exit(0 if np.all(np.less(errors, (METRES, DEGREES))) else "the poses are wrong")


if __name__ == "__main__":
    main()
