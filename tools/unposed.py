"""Maps the real cases with their poses removed, beside COLMAP's own fastest pipeline.

Times include the features, and speed is judged by the clock, so run it on a quiet machine whose engines
are built. It exits non-zero on a missed target.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose, fit_points
from ros_vloc.jobs.building import build_map
from ros_vloc.mapping.picker import KeyframePicker
from ros_vloc.mapping.unposed.solver import require_solver
from ros_vloc.sources.colmap import colmap_camera
from ros_vloc.sources.source import NO_POSES, Request
from ros_vloc.sources.tables import read_table
from ros_vloc.store.reader import Map
from tools.cases import DATA, frames_of

CASES = ("desk", "castle", "husky", "lounge")
SPEEDUP = 2
#: COLMAP's frames placed and median error in metres, in a run of pycolmap 4.2.1. Its mapper is random
#: and sometimes folds, so ours is held to the better of these and of the run beside it.
RECORDED = {"desk": (62, 0.015), "castle": (15, 0.09), "husky": (51, 0.11), "lounge": (25, 1.4)}


def similarity_errors(poses: Sequence[Pose], truth: Sequence[Pose]) -> tuple[np.ndarray, float]:
    """Each position's error once they are scaled and moved to fit the truth, and that scale."""
    here, there = (np.array([pose.translation for pose in each]) for each in (poses, truth))
    turned = (here - here.mean(axis=0)) @ fit_points(there, here).rotation.T
    there = there - there.mean(axis=0)
    scale = float(np.sum(turned * there) / np.sum(turned**2))
    return np.linalg.norm(scale * turned - there, axis=1), scale


def ours(source: Path, frames: list[Frame], folder: Path, solver: str) -> dict[int, Pose]:
    print(build_map(source, folder / "map.db", request=Request(poses=NO_POSES), solver=solver))
    with Map(folder / "map.db") as map_:
        return {map_[index].stamp: map_.pose(index) for index in range(len(map_))}


def colmaps(source: Path, frames: list[Frame], folder: Path, _: str) -> dict[int, Pose]:
    """SIFT, sequential pairs and the global mapper, with the calibration held."""
    colmap, database = require_solver(), folder / "colmap.db"
    colmap.logging.minloglevel = colmap.logging.ERROR.value
    table = read_table(source / "rgb.txt")
    stamps = {row.cells[1]: table.stamp(row, 0, 0) for row in table.rows}
    camera = frames[0].camera
    if any(camera.distortion[4:]):  # its global mapper made no model through such a lens
        matrix = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
        for name in stamps:
            picture = cv2.undistort(
                cv2.imread(str(source / name)), matrix, np.array(camera.distortion)
            )
            (folder / name).parent.mkdir(exist_ok=True)
            cv2.imwrite(str(folder / name), picture)
        source, camera = folder, replace(camera, distortion=(0.0,) * 5)
    model, _, _, *numbers = colmap_camera(camera).split()
    colmap.extract_features(
        database,
        source,
        image_names=list(stamps),
        camera_mode=colmap.CameraMode.SINGLE,
        reader_options={"camera_model": model, "camera_params": ",".join(numbers)},
    )
    colmap.match_sequential(database)
    held = {"refine_focal_length": False, "refine_extra_params": False}
    models = colmap.global_mapping(
        database, source, folder, options={"mapper": {"bundle_adjustment": held}}
    )
    if not models:
        return {}
    largest = max(models.values(), key=lambda each: each.num_reg_images())
    images = map(largest.image, largest.reg_image_ids())
    matrices = {stamps[image.name]: image.cam_from_world().matrix() for image in images}
    return {stamp: Pose(each[:, :3], each[:, 3]).inverse() for stamp, each in matrices.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--ours-only", action="store_true", help="run no COLMAP, and judge nothing")
    parser.add_argument("--solver", default="colmap", help="ours, as for `vloc build`")
    options, missed = parser.parse_args(), []
    for case in options.cases:
        frames, figures = frames_of(case, "map"), []
        truth = {frame.stamp: frame.map_from_camera for frame in frames}
        for run in (ours,) if options.ours_only else (ours, colmaps):
            with tempfile.TemporaryDirectory() as folder:
                started = time.perf_counter(), time.process_time()
                poses = run(DATA / case / "map", frames, Path(folder), options.solver)
                seconds, cpu = np.subtract((time.perf_counter(), time.process_time()), started)
            found = list(poses.values()), [truth[at] for at in poses]
            errors = similarity_errors(*found)[0] if poses else np.array([np.inf])
            figures.append((len(poses), float(np.median(errors)), seconds))
            print(
                f"{case}, {run.__name__}: {len(poses)} of {len(frames)} frames, "
                f"{100 * np.median(errors):.1f} cm median, {100 * errors.max():.1f} cm at most, "
                f"{seconds:.1f} s, {cpu:.1f} CPU-seconds"
            )
        if not options.ours_only:
            (count, error, seconds), (_, their_error, their_seconds) = figures
            least, most = 0, min(their_error, RECORDED[case][1])
            if case == "lounge":
                least, most = 2 * RECORDED[case][0], 0.1
            targets = {
                "placed": count >= (least or 0.95 * keyframes_of(frames)),
                "error": error <= most,
                "speed": SPEEDUP * seconds <= their_seconds,
            }
            missed += [f"{case}: {name}" for name, met in targets.items() if not met]
    print(*(f"missed on {each}" for each in missed), sep="\n")
    return bool(missed)


def keyframes_of(frames: list[Frame]) -> int:
    """How many of them the picker takes, going by the pictures alone."""
    picker, count = KeyframePicker(), 0
    for frame in frames:
        if not picker.objection(frame, None):
            picker.took(frame.image, None)
            count += 1
    return count


if __name__ == "__main__":
    sys.exit(main())
