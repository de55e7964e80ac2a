"""Occupancy grids: drawing them, their files, and fitting a map to one."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from PIL import Image

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose
from ros_vloc.sources.encoding import record, tf_message, write_bag
from ros_vloc.store.reader import Map
from ros_vloc.world.floor import floor_height
from ros_vloc.world.grid_files import FREE, OCCUPIED, UNKNOWN, Grid, read_grid, write_grid
from ros_vloc.world.grid_fitting import GridMatcher, Outline
from ros_vloc.world.occupancy import Occupancy, Rays
from support import assert_close
from tools import cases, office, scenes, sensing
from tools.render import Renderer

#: A lap's frames, and how many of them the bag holds.
FRAMES, RECORDED, RATE, SWEEP = 36, 10, 2, 0.1
BASE_FROM_LASER = Pose.from_vectors((0, 0, 0.4), (-0.1, 0.05, 0.3))
ODOM_FROM_MAP = scenes.on_floor(5, -2, 1)


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    """A map of one lap, and a bag of its start with noisy depth, and scans that fall between the images."""
    folder, panels, rng = (
        tmp_path_factory.mktemp("office"),
        office.office(),
        np.random.default_rng(0),
    )

    def base_at(seconds):
        return office.round_the_office(seconds * RATE / FRAMES)

    bases = [base_at(index / RATE) for index in range(FRAMES)]
    frames = list(scenes.film(Renderer(panels), bases, RATE, scenes.CAMERA.resized(320, 240)))
    walls, echoes = sensing.walls_of(panels, BASE_FROM_LASER.translation[2]), []

    def messages():
        yield (
            scenes.START,
            "/tf_static",
            tf_message(scenes.START, "base_link", "laser", BASE_FROM_LASER),
        )
        for tick in range(RECORDED * 10 // RATE):
            stamp = scenes.START + tick * SECOND // 10
            yield (
                stamp,
                "/tf",
                tf_message(stamp, "odom", "base_link", ODOM_FROM_MAP @ base_at(tick / 10)),
            )
            if tick % (10 // RATE) == 2:
                start, end = (base_at(tick / 10 + t) @ BASE_FROM_LASER for t in (0, SWEEP))
                ranges = sensing.laser_ranges(walls, (start, end)) + rng.normal(
                    0, 0.01, sensing.BEAMS
                )
                yield stamp, "/scan", sensing.scan_message(stamp, "laser", ranges, SWEEP)
                ranges = sensing.laser_ranges(walls, (start, start))
                ends = ranges * np.exp(1j * np.linspace(-np.pi, np.pi, len(ranges), endpoint=False))
                echoes.append(start.apply(np.c_[ends.real, ends.imag, 0 * ranges][ranges < 5.5]))
        yield from record(
            replace(f, map_from_camera=None, read_depth=noisy(f)) for f in frames[:RECORDED]
        )

    def noisy(frame):
        depth = frame.read_depth()
        return (depth + rng.standard_normal(depth.shape, np.float32) * 0.002 * depth**2).copy

    write_bag(folder / "bag", sorted(messages(), key=lambda message: message[0]))
    return SimpleNamespace(
        map=cases.map_frames(frames, folder / "office.db", "sift"),
        bag=folder / "bag",
        panels=panels,
        path=np.array([base.translation for base in bases[4:RECORDED]]),
        seen={
            "depth": sensing.walls_seen(frames[:RECORDED], (0.15, 1.45), 5.5),
            "scan": sensing.thinned(np.concatenate(echoes)),
        },
    )


@pytest.mark.parametrize("sensor", ["depth", "scan"])
def test_a_grid_holds_the_walls_that_were_seen(drive, tmp_path, vloc, sensor):
    vloc("grid", drive.map, drive.bag, "--sensor", sensor, "-o", tmp_path / "office.yaml")
    grid, _ = read_grid(tmp_path / "office.yaml")
    found, free, true = sensing.score(grid, drive.seen[sensor], sensing.walls_of(drive.panels, 0.3))
    assert found >= 0.95 and free == 0 and true >= 0.95
    assert np.all(grid.at(drive.path) == FREE)
    assert grid.at(np.zeros((1, 3))) == UNKNOWN  # inside the core


def test_a_grid_replaces_only_a_grid_that_was_drawn_here(small_map, small_bag, tmp_path, vloc):
    for name in ("theirs.yaml", "other.pgm"):
        (tmp_path / name).write_text("theirs")
        output = (tmp_path / name).with_suffix(".yaml")
        assert "will not be overwritten" in vloc(
            "grid", small_map, small_bag, "-o", output, status=1
        )
        assert (tmp_path / name).read_text() == "theirs"
    write_grid(Grid(np.zeros((2, 2), np.uint8), 0.05, Pose()), ours := tmp_path / "ours.yaml")
    assert "no depth" in vloc("grid", small_map, small_bag, "-o", ours, status=1)
    vloc("transform", small_map, "--pose", 0, 0, 0, 0.7071, 0, 0, 0.7071, "--in-place")
    assert "z is not up" in vloc("grid", small_map, small_bag, "-o", ours, status=1)


def test_the_files_mean_to_map_server_what_they_mean_here(tmp_path):
    cells = np.array([[OCCUPIED, FREE, FREE], [UNKNOWN, FREE, FREE]], np.uint8)
    write_grid(Grid(cells, 0.5, scenes.on_floor(-1, 2, 0)), path := tmp_path / "a: b.yaml")
    text = yaml.safe_load(path.read_text())
    occupancy = 1 - np.asarray(Image.open(tmp_path / text["image"])) / 255
    assert (occupancy > text["occupied_thresh"]).tolist() == [[0, 0, 0], [1, 0, 0]]
    assert (occupancy < text["free_thresh"]).tolist() == [[0, 1, 1], [0, 1, 1]]
    assert (text["origin"], text["resolution"], text["negate"]) == ([-1, 2, 0], 0.5, 0)

    Image.fromarray(255 - cells[::-1]).convert("RGB").save(tmp_path / "negated.png")
    path.write_text(
        yaml.safe_dump(text | {"image": "negated.png", "negate": True, "origin": [0, 0, np.pi / 2]})
    )
    grid, _ = read_grid(path)
    assert np.array_equal(grid.cells, cells)
    assert np.allclose(grid.centres(grid.cells == OCCUPIED), [(-0.25, 0.25, 0)])
    for broken in ("image: negated.png", "[1, 2]", "{", yaml.safe_dump(text | {"resolution": 0})):
        path.write_text(broken)
        with pytest.raises(VlocError, match="not a Nav2 grid"):
            read_grid(path)


def test_a_passer_by_is_cleared_but_a_box_that_is_looked_over_is_not():
    occupancy, eye = Occupancy(0.05, 0.1, 1.5, 7), np.array([0.01, 0.01, 0.8])
    box, person = np.array([[2.01, 0.01, 0.2]]), np.array([[0.01, 2.01, 0.5]])
    occupancy.add(Rays(eye, np.r_[box, person], np.r_[box, person]))
    beyond = np.array([[4, 0.01, 0.8], [0.01, 4.01, 0.2], [0.01, 2.5, 0.05]])
    for _ in range(10):
        occupancy.add(Rays(eye, beyond[:2], beyond))
    places = np.r_[box, person, [[3, 0.01, 0]]]
    assert occupancy.grid().at(places).tolist() == [OCCUPIED, FREE, UNKNOWN]


def test_the_floor_is_found_under_the_desks_and_must_be_level():
    rng = np.random.default_rng(0)
    floor = rng.uniform((-8, -5, -0.82), (8, 5, -0.78), (1000, 3))
    desks = rng.uniform((-8, -5, -0.06), (8, 5, -0.04), (9000, 3))
    both, legs = np.r_[floor, desks], rng.uniform(-0.7, 0, 1000)
    assert floor_height(both, both[:, 2], 0.1) == pytest.approx(-0.8, abs=0.01)
    with pytest.raises(VlocError, match="below it"):
        floor_height(desks, np.r_[desks[:, 2], legs], 0.1)
    ramp = Pose.from_vectors((0, 0.03, 0), (0, 0, 0)).apply(floor)
    with pytest.raises(VlocError, match="slopes"):
        floor_height(ramp, ramp[:, 2], 0.1)


def plan_of(walls, grid_from_map):
    """A grid that is free wherever these walls are not."""
    points = grid_from_map.apply(sensing.points_on(walls))
    size = (np.ptp(points, axis=0)[1::-1] / 0.05).astype(int) + 20
    corner = Pose(translation=points.min(axis=0) - (0.5, 0.5, 0))
    grid = Grid(np.full(size, FREE, np.uint8), 0.05, corner)
    grid.cells[tuple(grid.cells_of(points).T[::-1])] = OCCUPIED
    return grid


def test_a_map_is_fitted_to_a_grid_unless_the_fit_is_poor_or_not_unique(drive, tmp_path, vloc):
    move, plan, moved = scenes.on_floor(12, -7, 2.1), tmp_path / "plan.yaml", tmp_path / "moved.db"

    def fit(walls, *options, status=0):
        for old in (moved, overlay := tmp_path / "moved-overlay.png"):
            old.unlink(missing_ok=True)
        write_grid(plan_of(walls, move), plan)
        said = vloc("transform", drive.map, "--grid", plan, "-o", moved, *options, status=status)
        assert moved.exists() != status
        assert np.all(np.asarray(Image.open(overlay)) == (0, 170, 90), axis=2).any()
        if not status:
            errors = Map(moved).positions - move.apply(Map(drive.map).positions)
            assert np.linalg.norm(errors, axis=1).max() < 0.08
        return said

    fit(furnished := sensing.walls_of(drive.panels, 0.3))
    assert "poor" in fit(furnished * 1.15, status=1)
    # The walls are the same when turned half round, and here all the furniture has moved.
    assert "not unique" in fit(furnished * (1, -1), status=1)
    fit(sensing.walls_of(drive.panels, 2.5), "--near", 11, -6, 100)


def test_a_bare_corridor_fits_anywhere_along_itself():
    along = np.linspace(-4, 4, 80)
    points = np.r_[np.c_[along, 0 * along + 1, 0 * along], np.c_[along, 0 * along - 1, 0 * along]]
    outline = Outline(points, points * (1, 0, 0), points * (1, 0, 0))
    walls = np.array([[(-10, 1), (20, 0)], [(-10, -1), (20, 0)]], float)
    matcher = GridMatcher(outline, plan_of(walls, Pose()), hint=Pose())
    assert "not unique" in matcher.objection(matcher.fits()[:1])


def test_a_room_is_found_beside_clutter_that_has_a_wall_near_every_landmark():
    corners = np.array([(-3, -2), (4, -2), (4, 0.5), (1, 0.5), (1, 3), (-3, 3)], float)
    room = np.stack([corners, np.roll(corners, -1, axis=0) - corners], axis=1)
    racks = np.array([[(10, y), (25, 0)] for y in np.arange(-12, 12, 0.2)])
    rng = np.random.default_rng(0)
    points = rng.choice(sensing.points_on(room), 400) * (1, 1, 0)
    points[:120] *= rng.uniform(0.6, 0.9, (120, 1))  # furniture that the grid lacks
    cameras = rng.uniform(-1, 0, (400, 3)) * (1, 1, 0)
    plan = plan_of(np.r_[room, racks], move := scenes.on_floor(3, 1, 0))
    best = GridMatcher(Outline(points, cameras, cameras), plan).fits()[0]
    assert_close(best.grid_from_map, move, 0.1, 1)
