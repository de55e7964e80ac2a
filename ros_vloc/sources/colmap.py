"""A COLMAP model, text or binary, with its images."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.sources.images import read_grey, read_mask
from ros_vloc.sources.photos import counting_order, stamps_of
from ros_vloc.sources.source import Request, Source

#: COLMAP puts the first pixel's centre at (0.5, 0.5).
PIXEL_SHIFT = 0.5
#: In the order of COLMAP's numbers: its name, ours, and how many focal lengths and coefficients it has.
_MODELS = (
    ("SIMPLE_PINHOLE", "plumb_bob", 1, 0),
    ("PINHOLE", "plumb_bob", 2, 0),
    ("SIMPLE_RADIAL", "plumb_bob", 1, 1),
    ("RADIAL", "plumb_bob", 1, 2),
    ("OPENCV", "plumb_bob", 2, 4),
    ("OPENCV_FISHEYE", "equidistant", 2, 4),
    ("FULL_OPENCV", "rational_polynomial", 2, 8),
    ("FOV", "fov", 2, 1),
    ("SIMPLE_RADIAL_FISHEYE", "equidistant", 1, 1),
    ("RADIAL_FISHEYE", "equidistant", 1, 2),
)
#: Pixels by which a lens that COLMAP lacks may differ from the one written in its place.
MAX_MISFIT = 1.0


@dataclass(frozen=True)
class _Image:
    name: str
    camera: int
    map_from_camera: Pose


def find_model(path: Path) -> Path | None:
    folders = (path, path / "sparse", path / "sparse" / "0")
    return next(
        (f for f in folders if any((f / f"cameras.{kind}").is_file() for kind in ("bin", "txt"))),
        None,
    )


def colmap_camera(camera: Camera) -> str:
    """A line of cameras.txt, less its number."""
    camera = _in_colmap_terms(camera)
    coefficients = [*camera.distortion, *[0.0] * 8]
    index = {"equidistant": 5, "fov": 7}.get(camera.model, 6 if any(coefficients[4:]) else 4)
    name, _, _, count = _MODELS[index]
    numbers = (
        camera.fx,
        camera.fy,
        camera.cx + PIXEL_SHIFT,
        camera.cy + PIXEL_SHIFT,
        *coefficients[:count],
    )
    return " ".join(map(str, (name, camera.width, camera.height, *numbers)))


def _in_colmap_terms(camera: Camera) -> Camera:
    """The camera itself, or the nearest with a lens that COLMAP has."""
    if camera.model in (model[1] for model in _MODELS) and not any(camera.distortion[8:]):
        return camera
    grid = np.random.default_rng(0).uniform((0, 0), camera.size, (2000, 2))
    rays = camera.rays(grid)
    grid, rays = (values[np.isfinite(rays[:, 0])] for values in (grid, rays))
    if camera.model == "rational_polynomial":
        nearest = replace(camera, distortion=camera.distortion[:8])
    else:
        angles = np.arctan(np.hypot(*rays.T))
        powers = angles[:, None] ** np.arange(1, 10, 2)
        slope, *rest = np.linalg.lstsq(powers, np.hypot(*camera.lens.bend(rays).T), rcond=None)[0]
        nearest = replace(
            camera,
            fx=camera.fx * slope,
            fy=camera.fy * slope,
            model="equidistant",
            distortion=tuple(float(term / slope) for term in rest),
        )
    if (misfit := np.abs(nearest.pixels(rays) - grid).max()) > MAX_MISFIT:
        raise VlocError(
            f"COLMAP has no lens like this {camera.model}; its nearest is {misfit:.1f} pixels off"
        )
    return nearest


class ColmapSource(Source):
    def __init__(self, path: Path, model: Path, request: Request) -> None:
        super().__init__(path, request)
        try:
            read = _read_binary if (model / "cameras.bin").exists() else _read_text
            self._cameras, images = read(model)
            unknown = {image.camera for image in images} - set(self._cameras)
        except (OSError, ValueError, IndexError, OverflowError, struct.error) as error:
            raise VlocError(f"{model} is not a whole COLMAP model: {error}") from error
        if unknown:
            raise VlocError(
                f"{model} has images of camera {min(unknown)}, which it does not describe"
            )
        self._images = sorted(images, key=lambda image: counting_order(image.name))
        folders = [
            parent / name
            for parent in (model, *model.resolve().parents[:2])
            for name in ("images", "rgb")
        ]
        self._folder = next((folder for folder in folders if folder.is_dir()), None)
        if self._folder is None:
            raise VlocError(
                f"the COLMAP model {model} needs its pictures in a folder `images` in it or beside it"
            )

    def __len__(self) -> int:
        return len(self._images)

    def _frames(self) -> Iterator[Frame]:
        assert self._folder
        stamps = stamps_of([image.name for image in self._images])
        for stamp, image in zip(stamps, self._images, strict=True):
            try:
                picture, camera = read_grey(self._folder / image.name), self._cameras[image.camera]
                # Models are often made from scaled copies of the pictures.
                if (
                    abs(picture.shape[1] * camera.height / (picture.shape[0] * camera.width) - 1)
                    < 0.02
                ):
                    camera = camera.resized(picture.shape[1], picture.shape[0])
                pose = image.map_from_camera if self.request.wants_poses else None
                yield Frame(
                    picture,
                    camera,
                    stamp,
                    pose,
                    mask=read_mask(self.request.camera.mask, camera.size),
                )
            except VlocError as error:
                self.skipped.add(error)


def _model(key: str | int) -> tuple[str, str, int, int]:
    for number, model in enumerate(_MODELS):
        if key in (number, model[0]):
            return model
    raise VlocError(
        f"COLMAP's camera model {key} is not supported; `colmap image_undistorter` converts it"
    )


def _camera(key: str | int, width: int, height: int, values: Sequence[float]) -> Camera:
    _, model, focals, count = _model(key)
    cx, cy, *coefficients = values[focals:]
    if len(coefficients) != count:
        raise ValueError(f"a {key} camera has the wrong number of parameters")
    distortion = (*coefficients, *[0.0] * (0 if model == "fov" else 4 - count))
    return Camera(
        width,
        height,
        values[0],
        values[focals - 1],
        cx - PIXEL_SHIFT,
        cy - PIXEL_SHIFT,
        model,
        distortion,
    )


def _image(name: str, camera: int, values: Sequence[float]) -> _Image:
    """From qw, qx, qy, qz, x, y, z of camera_from_map."""
    return _Image(name, camera, Pose.from_values(np.array(values)[[4, 5, 6, 1, 2, 3, 0]]).inverse())


def _read_text(folder: Path) -> tuple[dict[int, Camera], list[_Image]]:
    def lines(name: str) -> Iterator[str]:
        with (folder / name).open(encoding="utf-8-sig") as file:
            yield from (line.strip() for line in file if not line.lstrip().startswith("#"))

    rows = (line.split() for line in lines("cameras.txt") if line)
    cameras = {
        int(r[0]): _camera(r[1].upper(), int(r[2]), int(r[3]), [*map(float, r[4:])]) for r in rows
    }
    images, listing = [], lines("images.txt")
    for line in listing:
        if row := line.split(maxsplit=9):
            images.append(_image(row[9], int(row[8]), [*map(float, row[1:8])]))
            if len(next(listing, "").split()) % 3:
                raise ValueError(
                    f"{row[9]} is not followed by its line of points, which may be empty"
                )
    return cameras, images


def _read_binary(folder: Path) -> tuple[dict[int, Camera], list[_Image]]:
    def take(file: BinaryIO, layout: str) -> Any:
        return struct.unpack(f"<{layout}", file.read(struct.calcsize(f"<{layout}")))

    cameras, images = {}, []
    with (folder / "cameras.bin").open("rb") as file:
        for _ in range(*take(file, "Q")):
            number, key, width, height = take(file, "IiQQ")
            cameras[number] = _camera(
                key, width, height, take(file, f"{2 + sum(_model(key)[2:])}d")
            )
    with (folder / "images.bin").open("rb") as file:
        for _ in range(*take(file, "Q")):
            _, *values, camera = take(file, "I7dI")
            name = b"".join(iter(lambda: take(file, "c")[0], b"\0")).decode()
            file.seek(24 * take(file, "Q")[0], 1)
            images.append(_image(name, camera, values))
    return cameras, images
