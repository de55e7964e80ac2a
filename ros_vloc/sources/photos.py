"""A photo, or a folder of them, each the right way up and with the focal length that EXIF gives."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.sources.footage import Footage
from ros_vloc.sources.images import read_grey
from ros_vloc.sources.source import Request
from ros_vloc.sources.tables import PICTURE_NAME

#: EXIF's tags.
MODEL, ORIENTATION, DETAILS = 0x0110, 0x0112, 0x8769
FOCAL_MM, FOCAL_35MM, FULL_WIDTH, FULL_HEIGHT = 0x920A, 0xA405, 0xA002, 0xA003
SENSOR_RESOLUTION, SENSOR_UNIT = 0xA20E, 0xA210
FILM_DIAGONAL_MM = math.hypot(36, 24)
_UNIT_MM = {2: 25.4, 3: 10.0, 4: 1.0}
#: For each orientation: whether the picture is to be mirrored, and then its quarter turns to the left.
_UPRIGHT = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}


def photos_in(path: Path) -> list[Path]:
    files = [path] if path.is_file() else path.iterdir()
    # macOS leaves a hidden `._NAME.jpg`, which is no picture, beside each that it copies.
    photos = (f for f in files if PICTURE_NAME.fullmatch(f.name) and not f.name.startswith("."))
    return sorted(photos, key=lambda file: counting_order(file.name))


def counting_order(name: str) -> str:
    """A key that sorts 9 before 10, and 1.25 before 1.5."""
    return re.sub(r"(?<![\d.])\d+", lambda digits: digits[0].zfill(20), name.lower())


def stamps_of(names: Sequence[str]) -> list[int]:
    """Pictures named by their times keep them; others are numbered from one, a second apart."""
    stems = [Path(name).stem for name in names]
    if all(re.fullmatch(r"\d{1,10}\.\d+", stem) for stem in stems):
        return [int(Decimal(stem) * SECOND) for stem in stems]
    return [(index + 1) * SECOND for index in range(len(names))]


class PhotoSource(Footage):
    is_continuous = False

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        photos = photos_in(path)
        stamps = stamps_of([file.name for file in photos])
        if len(set(stamps)) < len(stamps):
            raise VlocError(f"{path} has several pictures that are named for one time")
        #: Each frame's photo, by its stamp.
        self.files = {self._corrected(at): file for at, file in zip(stamps, photos, strict=True)}

    def __len__(self) -> int:
        return len(self.files)

    def _frames(self) -> Iterator[Frame]:
        for stamp, file in self.files.items():
            try:
                stored, tags = read_grey(file), _read_exif(file)
                mirrored, turns = _UPRIGHT.get(tags.get(ORIENTATION, 1), (0, 0))
                picture = np.rot90(stored[:, ::-1] if mirrored else stored, turns)
                focal = _focal_length(tags, stored.shape)
                # Photos share a lens only if they are of one camera, size and zoom.
                size = f"{picture.shape[1]}x{picture.shape[0]}"
                name = " ".join(filter(None, (_model(tags), size, focal and f"f={focal:.0f}")))  # type: ignore[arg-type]
                yield self._frame(picture, stamp, name, focal)
            except VlocError as error:
                self.skipped.add(error)


def _read_exif(file: Path) -> dict[int, Any]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(file) as image:
                exif = image.getexif()
                return {**exif, **exif.get_ifd(DETAILS)}
    except (OSError, ValueError, SyntaxError) as error:
        raise VlocError(f"{file} has damaged EXIF, so its way up is unknown") from error


def _model(tags: dict[int, Any]) -> str:
    return str(tags.get(MODEL, "")).strip("\0 ")[:40]


def _focal_length(tags: dict[int, Any], shape: tuple[int, ...]) -> float:
    """In pixels; 0 if EXIF does not say, or says what no ordinary lens has."""
    diagonal = math.hypot(*shape)
    try:
        if tags.get(FOCAL_35MM):
            share = float(tags[FOCAL_35MM]) / FILM_DIAGONAL_MM
        else:
            per_mm = float(tags[SENSOR_RESOLUTION]) / _UNIT_MM[tags.get(SENSOR_UNIT, 2)]
            full = math.hypot(tags.get(FULL_WIDTH, shape[1]), tags.get(FULL_HEIGHT, shape[0]))
            share = float(tags[FOCAL_MM]) * per_mm / full
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return 0.0
    return share * diagonal if 0.2 < share < 30 else 0.0
