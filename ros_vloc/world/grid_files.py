"""An occupancy grid, and the YAML file and picture that Nav2's map_server reads it from."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml
from PIL import Image

from ros_vloc.errors import VlocError
from ros_vloc.geometry.pose import Pose
from ros_vloc.output import Output, check_output, replacing

#: As shades of the picture.
OCCUPIED, UNKNOWN, FREE = 0, 205, 254
MAX_CELLS = 64_000_000
MAX_YAML_BYTES = 1 << 16


@dataclass(frozen=True, eq=False)
class Grid:
    #: Shades. Rows count along y, so the picture's top row is the last.
    cells: np.ndarray
    resolution: float
    #: The outer corner of the first cell.
    map_from_grid: Pose

    def cells_of(self, points: np.ndarray) -> np.ndarray:
        """The column and row under each of (..., 3) points, which may be outside."""
        along = self.map_from_grid.apply_inverse(points)[..., :2]
        return np.floor(along / self.resolution).astype(int)

    def at(self, points: np.ndarray) -> np.ndarray:
        columns, rows = np.moveaxis(self.cells_of(points), -1, 0)
        height, width = self.cells.shape
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        return np.where(inside, self.cells[rows * inside, columns * inside], UNKNOWN)

    def centres(self, marked: np.ndarray) -> np.ndarray:
        """(N, 3), of the marked cells."""
        rows, columns = np.nonzero(marked)
        return self.map_from_grid.apply(
            np.c_[columns + 0.5, rows + 0.5, 0 * rows] * self.resolution
        )


def check_grid_output(path: Path, inputs: Iterable[Path]) -> None:
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise VlocError(f"a grid's name must end in .yaml, unlike {path}")
    inputs = list(inputs)
    check_output(path, Output.GRID, inputs)
    check_output(path.with_suffix(".pgm"), Output.GRID_IMAGE, inputs)


def write_grid(grid: Grid, path: Path) -> None:
    picture, (x, y, _) = path.with_suffix(".pgm"), grid.map_from_grid.translation.tolist()
    description = {
        "image": picture.name,
        "mode": "trinary",
        "resolution": grid.resolution,
        "origin": [round(x, 6), round(y, 6), round(heading_of(grid.map_from_grid), 9)],
        "negate": 0,
        "occupied_thresh": 0.65,
        # Any higher, as map_saver's 0.25 is, and map_server would take the unknown for free.
        "free_thresh": 0.196,
    }
    text = yaml.safe_dump(description, sort_keys=False, default_flow_style=None, allow_unicode=True)
    height, width = grid.cells.shape
    with replacing(path) as scratch, replacing(picture) as pixels:
        scratch.write_text(f"# An occupancy grid, by ros_vloc.\n{text}", encoding="utf-8")
        pixels.write_bytes(
            b"P5\n# ros_vloc\n%d %d\n255\n" % (width, height) + grid.cells[::-1].tobytes()
        )


def heading_of(pose: Pose) -> float:
    return math.atan2(pose.rotation[1, 0], pose.rotation[0, 0])


def read_grid(path: Path) -> tuple[Grid, Path]:
    """And its picture's path."""
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise ValueError("it is too large; name the YAML file, not the picture")
        description = yaml.safe_load(path.read_bytes())
        picture = path.parent / Path(description["image"]).expanduser()
        resolution, least_occupied, most_free = (
            float(description[key]) for key in ("resolution", "occupied_thresh", "free_thresh")
        )
        x, y, heading = map(float, description["origin"])
        if not (1e-3 <= resolution <= 10 and np.isfinite([x, y, heading]).all()):
            raise ValueError("its resolution or origin is out of range")
        with warnings.catch_warnings():  # the limit here is the lower
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(picture) as opened:
                if opened.width * opened.height > MAX_CELLS:
                    raise ValueError(f"it has over {MAX_CELLS:,} cells")
                shades, opacity = np.moveaxis(np.asarray(opened.convert("LA"))[::-1], -1, 0)
        occupancy = (
            np.arange(256) / 255 if int(description["negate"]) else np.arange(255, -1, -1) / 255
        )
    except KeyError as error:
        raise VlocError(f"{path} is not a Nav2 grid: it lacks {error}") from error
    except (ValueError, TypeError, yaml.YAMLError, Image.DecompressionBombError) as error:
        raise VlocError(f"{path} is not a Nav2 grid: {error!s:.200}") from error
    if str(description.get("mode")).lower() == "raw":
        occupancy = np.where(np.arange(256) <= 100, np.arange(256) / 100, np.nan)
    meanings = np.select(
        [occupancy > least_occupied, occupancy < most_free], [OCCUPIED, FREE], UNKNOWN
    )
    cells = meanings.astype(np.uint8)[shades]
    cells[opacity < 255] = UNKNOWN
    return Grid(cells, resolution, Pose.from_vectors((0, 0, heading), (x, y, 0))), picture
