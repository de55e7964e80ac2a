"""Generates a message package that has no wheel into the running Python's environment."""

from __future__ import annotations

import importlib.util
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

#: Each package's one message and its fields. px4_msgs is for the tests only.
PACKAGES = {
    "tf2_msgs": ("TFMessage", ["geometry_msgs/TransformStamped[] transforms"]),
    "px4_msgs": (
        "VehicleOdometry",
        [
            *("uint8 POSE_FRAME_NED=1", "uint8 POSE_FRAME_FRD=2"),
            *("uint64 timestamp", "uint64 timestamp_sample", "uint8 pose_frame"),
            *("float32[3] position", "float32[4] q", "uint8 velocity_frame"),
            *("float32[3] velocity", "float32[3] angular_velocity", "float32[3] position_variance"),
            *("float32[3] orientation_variance", "float32[3] velocity_variance"),
            *("uint8 reset_counter", "int8 quality"),
        ],
    ),
}
MANIFEST = """<package format="3">
  <name>{package}</name><version>0.0.0</version><description>Generated locally.</description>
  <maintainer email="maintainers@ros-vloc.example">ros_vloc</maintainer><license>MIT</license>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>
"""
CMAKE = """cmake_minimum_required(VERSION 3.20)
project({package})
find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(geometry_msgs REQUIRED)
rosidl_generate_interfaces({package} msg/{message}.msg DEPENDENCIES geometry_msgs)
ament_package()
"""


def localise_include_paths() -> None:
    """The wheels' CMake files name the Python and NumPy headers of the machine that built them."""
    for file in Path(sys.prefix, "share").rglob("*.cmake"):
        text = file.read_text()
        fixed = re.sub(r'/[^;"\s]*/numpy/_?core/include', np.get_include(), text)
        fixed = re.sub(r'/[^;"\s]*/include/python3\.\d+', sysconfig.get_path("include"), fixed)
        if fixed != text:
            file.write_text(fixed)


def generate(package: str) -> None:
    message, fields = PACKAGES[package]
    localise_include_paths()
    prefixes = os.pathsep.join(filter(None, [sys.prefix, os.environ.get("AMENT_PREFIX_PATH")]))
    programs = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {
        "AMENT_PREFIX_PATH": prefixes,
        "CMAKE_PREFIX_PATH": prefixes,
        "PATH": programs,
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "msg").mkdir()
        Path(folder, "msg", f"{message}.msg").write_text("\n".join([*fields, ""]))
        Path(folder, "package.xml").write_text(MANIFEST.format(package=package))
        Path(folder, "CMakeLists.txt").write_text(CMAKE.format(package=package, message=message))
        configure = [
            "-B",
            "build",
            f"-DCMAKE_INSTALL_PREFIX={sys.prefix}",
            f"-DPython3_EXECUTABLE={sys.executable}",
            "-DBUILD_TESTING=OFF",
        ]
        for arguments in (
            configure,
            ["--build", "build", "--parallel", "2", "--target", "install"],
        ):
            done = subprocess.run(
                ["cmake", *arguments], cwd=folder, env=environment, capture_output=True, text=True
            )
            if done.returncode:
                sys.exit(
                    f"{done.stdout}{done.stderr}\ncould not generate {package}; it needs g++, make and Python's headers"
                )


if __name__ == "__main__" and importlib.util.find_spec(sys.argv[1]) is None:
    generate(sys.argv[1])
