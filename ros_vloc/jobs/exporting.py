"""A map in other programs' formats."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.camera import dehomogenise
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose
from ros_vloc.output import Output, atomic_write, check_output, replacing, writing
from ros_vloc.sources.colmap import PIXEL_SHIFT, colmap_camera
from ros_vloc.sources.pose_lists import TUM_HEADER, tum_line
from ros_vloc.store.reader import Map


def export_ply(map_: Map, target: Path) -> None:
    """The landmarks, in doubles, which survey coordinates need."""
    check_output(target, Output.POINT_CLOUD, [map_.path])
    points = map_.points(map_.landmark_count)
    lines = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
    lines += [*(f"property double {axis}" for axis in "xyz"), "end_header", ""]
    with replacing(target) as scratch:
        scratch.write_bytes("\n".join(lines).encode() + points.astype("<f8").tobytes())


def export_tum(map_: Map, target: Path) -> None:
    """The keyframes' adjusted poses."""
    check_output(target, Output.TRAJECTORY, [map_.path])
    stamped = sorted((keyframe.stamp, index) for index, keyframe in enumerate(map_))
    with replacing(target) as scratch:
        scratch.write_text(
            "\n".join([TUM_HEADER, *(tum_line(t, map_.pose(i)) for t, i in stamped), ""])
        )


def export_colmap(map_: Map, target: Path) -> None:
    """A text model. Images are named by their stamps, but the map does not hold them."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise VlocError(f"{target} exists; name a new or empty folder")
    points = map_.points(map_.landmark_count)
    cameras: dict[str, int] = {}
    observations: list[np.ndarray] = []
    errors = np.zeros(len(points))

    def images() -> Iterator[str]:
        names: set[str] = set()
        for index, keyframe in enumerate(map_):
            camera, ids = keyframe.camera, map_.landmark_ids(index)
            number = cameras.setdefault(colmap_camera(camera), len(cameras) + 1)
            image_from_optical = Pose(np.reshape(camera.rectification or np.eye(3), (3, 3)))
            x, y, z, qx, qy, qz, qw = (image_from_optical @ map_.pose(index).inverse()).values()
            name = f"{keyframe.stamp // SECOND}.{keyframe.stamp % SECOND:09d}.jpg"
            name = f"{index}/{name}" if name in names else name
            names.add(name)
            yield f"{index + 1} {qw} {qx} {qy} {qz} {x} {y} {z} {number} {name}\n"
            pixels, seen = keyframe.features.pixels, np.flatnonzero(ids >= 0)
            rows = zip((pixels + PIXEL_SHIFT).tolist(), (ids + (ids >= 0)).tolist(), strict=True)
            yield " ".join(f"{u:.3f} {v:.3f} {point}" for (u, v), point in rows) + "\n"
            projected = camera.pixels(
                dehomogenise(map_.pose(index).apply_inverse(points[ids[seen]]))
            )
            errors[ids[seen]] += np.linalg.norm(projected - pixels[seen], axis=1)
            observations.append(np.c_[ids[seen], np.full(len(seen), index + 1), seen].astype("i4"))

    with writing(target), atomic_write(target.resolve()) as folder:
        folder.mkdir()
        with (folder / "images.txt").open("w") as file:
            file.writelines(images())
        (folder / "cameras.txt").write_text(
            "".join(f"{number} {text}\n" for text, number in cameras.items())
        )
        with (folder / "points3D.txt").open("w") as file:
            file.writelines(_colmap_points(points, errors, np.concatenate(observations)))


def _colmap_points(
    points: np.ndarray, errors: np.ndarray, observations: np.ndarray
) -> Iterator[str]:
    """`observations` are rows of a landmark, an image's number and a keypoint; `errors` are sums."""
    order = np.argsort(observations[:, 0], kind="stable")
    counts = np.bincount(observations[:, 0], minlength=len(points))
    for index, (end, count) in enumerate(zip(counts.cumsum(), counts, strict=True)):
        x, y, z = points[index].tolist()
        track = " ".join(map(str, observations[order[end - count : end], 1:].ravel().tolist()))
        yield f"{index + 1} {x} {y} {z} 128 128 128 {errors[index] / count:.3f} {track}\n"


EXPORTERS = {"ply": export_ply, "tum": export_tum, "colmap": export_colmap}
