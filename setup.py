import re
from glob import glob
from pathlib import Path

from setuptools import find_packages, setup

NAME = "ros_vloc"
# colcon's --symlink-install runs a link to this file, in a folder with no README.
SOURCE = Path(__file__).resolve().parent
VERSION = re.search(r'__version__ = "(.+)"', (SOURCE / NAME / "__init__.py").read_text())[1]
# JetPack brings its own torch, TensorRT, OpenCV and NumPy, and PyPI's must not shadow them.
JETSON, ELSEWHERE = '"tegra" in platform_release', '"tegra" not in platform_release'

setup(
    name=NAME,
    version=VERSION,
    description="Tells a robot or drone where it is from its camera.",
    long_description=(SOURCE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={
        NAME: ["py.typed"],
        f"{NAME}.evaluation": ["pages/*"],
        f"{NAME}.research.attention_sfm": ["weights.npz"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.launch.*")),
        (f"share/{NAME}/config", glob("config/*")),
    ],
    install_requires=[
        f"numpy>=1.21; {ELSEWHERE}",
        f"opencv-python-headless>=4.5.4; {ELSEWHERE}",
        # The tracing exporter is deprecated, and the only one that JetPack's torch has.
        f"torch>=2.3,<2.15; {ELSEWHERE}",
        # Newer releases of these three would have pip replace JetPack's NumPy.
        f'scipy<1.11; {JETSON} and python_version == "3.10"',
        f'scipy<1.17; {JETSON} and python_version == "3.12"',
        f'numba<0.58; {JETSON} and python_version == "3.10"',
        f"onnx<1.18; {JETSON}",
        "scipy>=1.8",
        "av>=14.1",
        "numba>=0.57",
        "onnx>=1.14",
        "openvino>=2024.6",
        "pillow>=9",
        "pyyaml>=5.4",
        "rosbags>=0.11.9,<0.12",
        'backports.zstd; python_version < "3.14"',
        "sqlite-utils>=3.36",
        "threadpoolctl>=3.1",
        "tqdm>=4.57",
    ],
    extras_require={
        # The solver for recordings with no poses. It has no wheel for ARM Linux.
        "sfm": ['pycolmap>=4.2.1,<5; platform_machine == "x86_64"'],
        "tensorrt": [f"tensorrt>=8.6; {ELSEWHERE}"],
        "test": ["pytest"],
    },
    entry_points={
        "console_scripts": [
            f"vloc = {NAME}.cli.main:main",
            f"vloc_mapper = {NAME}.nodes.mapper:main",
            f"vloc_relocalizer = {NAME}.nodes.relocalizer:main",
            f"vloc_replay = {NAME}.nodes.replay:main",
            f"vloc_wait = {NAME}.nodes.wait:main",
        ]
    },
)
