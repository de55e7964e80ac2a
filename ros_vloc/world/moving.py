"""A whole map in another frame, and at another scale."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.evaluation.layout import is_z_up
from ros_vloc.geometry.earth import Georeference
from ros_vloc.geometry.pose import Pose
from ros_vloc.mapping.editing import Edited
from ros_vloc.store.reader import Map
from ros_vloc.store.records import LOOKALIKES, TRAINED, Header, Keyframe
from ros_vloc.store.uncertainty import KEYFRAME_COVARIANCES, keyframe_covariances, moved_covariances
from ros_vloc.world.similarity import Similarity


@dataclass(frozen=True)
class Placement:
    """Where a map is to go."""

    new_from_old: Similarity
    #: For the user: how well it fits.
    report: str = ""
    #: Whether it was fitted to something in metres.
    metric: bool = False
    #: Of the new frame.
    georeference: Georeference | None = None


def require_scale(map_: Map) -> None:
    if not map_.header.scaled:
        raise VlocError(
            f"{map_.path} has no scale; first give it one with `vloc transform` and --distance, "
            "--points, --trajectory or --gps"
        )


def require_level(map_: Map) -> None:
    """A grid lies in the x-y plane, in metres."""
    require_scale(map_)
    if not is_z_up(map_):
        raise VlocError(
            f"to judge by its cameras, z is not up in {map_.path}; first turn it with `vloc transform`"
        )


def moved_header(header: Header, placement: Placement, frame: str) -> Header:
    """A georeference follows a rigid move. It was fitted at the old scale, so it ends with that."""
    change, reference = placement.new_from_old, placement.georeference
    if header.georeference and not reference and change.scale == 1:
        old = Georeference.from_values(header.georeference)
        reference = replace(old, earth_from_map=old.earth_from_map @ change.move.inverse())
    return replace(
        header,
        frame=frame or header.frame,
        scaled=header.scaled or placement.metric,
        georeference=reference.values() if reference else (),
    )


def transformed(map_: Map, new_from_old: Similarity) -> Edited:
    structure, move, scale = map_.structure(), new_from_old.move, new_from_old.scale

    def keyframe(index: int) -> Keyframe:
        old = map_[index]
        return replace(
            old, given_pose=new_from_old.carry(old.given_pose), depths=scale * old.depths
        )

    def double(row: np.ndarray) -> list[float]:
        onto_double = new_from_old.carry(Pose.from_values(row[3:])) @ move.inverse()
        return [*new_from_old.apply(row[:3]), *onto_double.values()]

    # What was trained has learned lengths.
    arrays = {
        name: array
        for name, array in structure.arrays.items()
        if scale == 1 or not name.startswith(TRAINED)
    }
    arrays[LOOKALIKES] = np.reshape([double(row) for row in map_.lookalikes], (-1, 10))
    arrays[KEYFRAME_COVARIANCES] = moved_covariances(keyframe_covariances(map_), move, scale)
    quality = structure.quality
    return keyframe, replace(
        structure,
        poses=[new_from_old.carry(pose) for pose in structure.poses],
        points=new_from_old.apply(structure.points),
        covariances=scale**2 * move.rotation @ structure.covariances @ move.rotation.T,
        quality=replace(
            quality,
            position_sigma=scale * quality.position_sigma,
            median_shift=scale * quality.median_shift,
            largest_shift=scale * quality.largest_shift,
        ),
        arrays=arrays,
    )
