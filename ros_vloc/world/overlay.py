"""A picture of a map on the grid that it was fitted to."""

from __future__ import annotations

from pathlib import Path

import cv2
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ros_vloc.output import replacing
from ros_vloc.world.grid_files import Grid
from ros_vloc.world.grid_fitting import GridFit, Outline

#: A small grid is enlarged to about this many pixels.
SIDE = 1200
ON_A_WALL, OFF_THE_WALLS, PATH = (0, 170, 90), (230, 60, 30), (40, 100, 230)


def write_overlay(path: Path, grid: Grid, outline: Outline, fit: GridFit) -> None:
    zoom = max(1, SIDE // max(grid.cells.shape))
    shades = cv2.resize(grid.cells, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST)
    picture, grid_from_map = (
        cv2.cvtColor(shades, cv2.COLOR_GRAY2RGB),
        grid.map_from_grid.inverse() @ fit.grid_from_map,
    )
    for points, colour in (
        (outline.path, PATH),
        (outline.points[fit.explained], ON_A_WALL),
        (outline.points[~fit.explained], OFF_THE_WALLS),
    ):
        for x, y, _ in grid_from_map.apply(points) * zoom / grid.resolution:
            cv2.circle(picture, (int(x), int(y)), 3, colour, -1, cv2.LINE_AA)
    maker = PngInfo()
    maker.add_text("Software", "ros_vloc")
    with replacing(path) as scratch:
        Image.fromarray(picture[::-1]).save(scratch, "PNG", pnginfo=maker)
