"""Matches to poses and lenses, by COLMAP's incremental mapper. The only importer of pycolmap."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.pose import Pose
from ros_vloc.mapping.matching import MIN_PAIR_MATCHES, Pair
from ros_vloc.mapping.scene import Scene
from ros_vloc.mapping.unposed.parts import MIN_PART, Part


class Lenses(Enum):
    """What is known of them, and so what is left to be fitted."""

    CALIBRATED = "nothing"
    FOCAL_KNOWN = "the distortion"
    GUESSED = "the focal length and the distortion"


#: What may stand in for `solve`.
Solver = Callable[[Scene, Sequence[Pair], Lenses], list[Part]]


def require_solver() -> Any:
    try:
        import pycolmap
    except ImportError as error:
        raise VlocError(
            "mapping with no poses needs pycolmap: `pip install pycolmap`. It has no wheel for ARM "
            "Linux, as on a Jetson; there, build the map on another machine and copy it over"
        ) from error
    return pycolmap


def solve(scene: Scene, pairs: Sequence[Pair], lenses: Lenses) -> list[Part]:
    """The parts that the pairs make, largest first."""
    colmap, calibrated = require_solver(), lenses is Lenses.CALIBRATED
    level, colmap.logging.minloglevel = colmap.logging.minloglevel, colmap.logging.FATAL.value
    try:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "matches.db"
            with colmap.Database.open(path) as database, colmap.DatabaseTransaction(database):
                _write_keyframes(colmap, database, scene)
                _write_pairs(colmap, database, scene, pairs, calibrated)
            models = colmap.incremental_mapping(path, folder, folder, _options(colmap, lenses))
    finally:
        colmap.logging.minloglevel = level
    parts = (_part(model, scene, calibrated) for model in models.values())
    return sorted((part for part in parts if len(part) >= MIN_PART), key=len, reverse=True)


def _options(colmap: Any, lenses: Lenses) -> Any:
    options = colmap.IncrementalPipelineOptions(
        min_num_matches=MIN_PAIR_MATCHES,
        min_model_size=MIN_PART,
        extract_colors=False,
        # One thread and one seed, so that a recording always gives the same map.
        num_threads=1,
        random_seed=0,
        # A pose from two-view geometry alone has no landmarks to vouch for its scale.
        structure_less_registration_fallback=False,
        ba_refine_focal_length=lenses is Lenses.GUESSED,
        ba_refine_extra_params=lenses is not Lenses.CALIBRATED,
        # Finishing adjusts it all again, so these may stop early.
        ba_local_max_num_iterations=8,
        ba_local_max_refinements=1,
        ba_local_function_tolerance=1e-3,
        ba_global_max_num_iterations=30,
        ba_global_max_refinements=2,
        ba_global_function_tolerance=1e-4,
        ba_global_frames_ratio=1.4,
        ba_global_points_ratio=1.4,
    )
    if lenses is Lenses.GUESSED:  # the focal length settles last, and finishing leaves it as it is
        options.ba_global_max_num_iterations, options.ba_global_function_tolerance = 100, 1e-7
    mapper, triangulation = options.mapper, options.triangulation
    mapper.abs_pose_min_num_inliers = 20
    triangulation.ignore_two_view_tracks = False
    # COLMAP's own limits suit large photos taken round an object. Ahead of a camera that drives
    # forward there is little parallax, and errors that it would let pass break the scale.
    mapper.init_min_tri_angle, mapper.init_max_forward_motion = 4.0, 1.0
    mapper.filter_min_tri_angle = triangulation.min_angle = 0.5
    mapper.abs_pose_max_error, mapper.filter_max_reproj_error = 4.0, 3.0
    triangulation.create_max_angle_error = triangulation.continue_max_angle_error = 0.5
    return options


def _write_keyframes(colmap: Any, database: Any, scene: Scene) -> None:
    """COLMAP is shown rays through a pinhole, so every lens model that we have will do."""
    numbers: dict[tuple[int, Camera], int] = {}
    for index, camera in enumerate(scene.cameras):
        key, centre = (int(scene.lenses[index]), camera), np.divide(camera.size, 2)
        if key not in numbers:
            lens = colmap.Camera(
                model="SIMPLE_RADIAL",
                width=camera.width,
                height=camera.height,
                params=[camera.focal, *centre, 0.0],
                has_prior_focal_length=True,
            )
            numbers[key] = database.write_camera(lens)
        image = colmap.Image(name=str(index), camera_id=numbers[key], image_id=index + 1)
        database.write_image(image, use_image_id=True)
        pixels = scene.rays[scene.span(index)] * camera.focal + centre
        database.write_keypoints(index + 1, pixels.astype(np.float32))


def _write_pairs(
    colmap: Any, database: Any, scene: Scene, pairs: Sequence[Pair], calibrated: bool
) -> None:
    kinds = colmap.TwoViewGeometryConfiguration
    for pair in pairs:
        geometry = colmap.TwoViewGeometry(
            config=kinds.CALIBRATED if calibrated else kinds.UNCALIBRATED,
            inlier_matches=(pair.matches - scene.starts[[pair.first, pair.second]]).astype(
                np.uint32
            ),
        )
        database.write_two_view_geometry(pair.first + 1, pair.second + 1, geometry)


def _part(model: Any, scene: Scene, calibrated: bool) -> Part:
    part = Part({}, {}, {})
    points = {number: point.xyz for number, point in model.points3D.items()}
    for number in sorted(model.reg_image_ids()):
        image, index = model.image(number), number - 1
        camera, matrix = scene.cameras[index], image.cam_from_world().matrix()
        if not calibrated:
            focal, _, _, bend = map(float, image.camera.params)
            camera = replace(camera, fx=focal, fy=focal, distortion=(bend, 0.0, 0.0, 0.0, 0.0))
        depths = np.zeros(image.num_points2D())
        for row in image.get_observation_point2D_idxs():
            depths[row] = matrix[2, :3] @ points[image.point2D(row).point3D_id] + matrix[2, 3]
        part.poses[index] = Pose(matrix[:, :3], matrix[:, 3]).inverse()
        part.cameras[index], part.depths[index] = camera, depths
    return part
