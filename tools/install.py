"""Makes a virtual environment with the package, and with ROS 2 where the machine has none."""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import os
import platform
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent
_INTERFACES = ("sensor-msgs", "geometry-msgs", "nav-msgs", "std-srvs", "diagnostic-msgs")
TESTED_TORCH = "torch==2.13.0"
#: For each release that has wheels, the versions of those that are not settled by another's.
ROS_WHEELS = {
    "kilted": {
        "rclpy[fastrtps]": "9.1.2",
        **dict.fromkeys(_INTERFACES, "5.5.1"),
        # These generate the messages that have no wheel.
        "rosidl-default-generators": "1.7.1",
        "rosidl-core-generators": "0.3.1",
        "ament-cmake": "2.7.3",
        "ament-package": "0.17.2",
        "ament-cmake-include-directories": "2.7.3",
        "ament-cmake-ros-core": "0.14.5",
    },
    "jazzy": {
        "rclpy[fastrtps]": "7.1.6",
        **dict.fromkeys(_INTERFACES, "5.3.6"),
        "rosidl-default-generators": "1.6.0",
        "rosidl-core-generators": "0.2.0",
        "ament-cmake": "2.5.4",
        "ament-package": "0.16.4",
        "ament-cmake-include-directories": "2.5.4",
        "ament-cmake-ros": "0.12.0",
        **{f"ament-cmake-{name}": "2.5.4" for name in ("gmock", "gtest", "pytest")},
        "python-cmake-module": "0.11.1",
    },
}
#: colcon runs setup.py with these. torch brings a setuptools that dies on Ubuntu 22.04's packaging
#: 21.3, and setuptools 80 drops the `develop --editable` that --symlink-install uses.
FOR_COLCON = ["setuptools>=77,<80", "packaging>=24.2"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dev", action="store_true", help="add what the tests need")
    parser.add_argument("--ros", choices=ROS_WHEELS, default="kilted", help="whose wheels")
    options = parser.parse_args()
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("ros_vloc needs Python 3.10 or later: make install PYTHON=python3.10")
    has_ros, is_jetson = "ROS_DISTRO" in os.environ, "tegra" in platform.release()
    if not has_ros and any(Path("/opt/ros").glob("*/setup.bash")):
        sys.exit("ROS is installed: source /opt/ros/*/setup.bash, then run this again")
    python = options.folder.absolute() / "bin" / "python"
    if not python.exists():
        venv.create(
            options.folder, system_site_packages=has_ros or is_jetson, with_pip=True, symlinks=True
        )

    # The distribution's compiled modules were built against its NumPy, so that one stays.
    kept = (
        [f"numpy=={importlib.metadata.version('numpy')}"]
        if (has_ros or is_jetson) and importlib.util.find_spec("numpy")
        else []
    )

    def install(*arguments: str) -> None:
        subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments, *kept], check=True)

    def generate(package: str) -> None:
        subprocess.run([python, "-m", "tools.messages", package], check=True, cwd=ROOT)

    if options.dev:
        install("-r", str(ROOT / "tools" / "requirements-dev.txt"))
        generate("px4_msgs")
        return
    print("installing; the first time, this takes a few minutes", flush=True)
    install("--upgrade", "pip", *FOR_COLCON)
    has_torch = subprocess.run([python, "-c", "import torch"], capture_output=True).returncode == 0
    wheels = [f"ros-{name}=={version}" for name, version in ROS_WHEELS[options.ros].items()]
    install(
        "-e",
        f"{ROOT}[sfm]",
        *FOR_COLCON,
        *([] if has_torch or is_jetson else [TESTED_TORCH]),
        *([] if has_ros else [*wheels, "catkin-pkg", "cmake<4"]),
    )
    generate("tf2_msgs")


if __name__ == "__main__":
    main()
