"""`--solver graph-attention`: tracks, the network's guess, and adjustment."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy

import numpy as np
from threadpoolctl import threadpool_limits

from ros_vloc.errors import VlocError
from ros_vloc.geometry.pose import Pose
from ros_vloc.mapping.matching import Pair
from ros_vloc.mapping.reconstruction import FINE_PIXELS, ROUGH_PIXELS
from ros_vloc.mapping.scene import Poses, Scene
from ros_vloc.mapping.tracks import Tracks
from ros_vloc.mapping.triangulation import prune, triangulate
from ros_vloc.mapping.unposed.parts import MIN_PART, Part
from ros_vloc.mapping.unposed.solver import Lenses
from ros_vloc.research.attention_sfm.adjustment import adjusted, solved
from ros_vloc.research.attention_sfm.network import Network
from ros_vloc.research.attention_sfm.projections import Model, Projections
from ros_vloc.research.attention_sfm.tracks import tracks_of


def solve(
    scene: Scene,
    pairs: Sequence[Pair],
    lenses: Lenses,
    guess: Callable[[Projections], Model] | None = None,
) -> list[Part]:
    """One part: all that the tracks connect. Whether it is folded or broken is for others to judge.

    `guess` stands in for the network.
    """
    if lenses is not Lenses.CALIBRATED:
        raise VlocError("the graph-attention solver fits no lens; give --calibration")
    tracks = tracks_of(scene, pairs)
    if not tracks:
        return []
    keypoints = np.concatenate(tracks)
    points = np.repeat(np.arange(len(tracks)), [len(track) for track in tracks])
    table = Projections.of(scene.owners[keypoints], points, scene.rays[keypoints])
    with threadpool_limits(1, user_api="blas"):
        return _adjusted_parts(
            scene, pairs, (guess or Network.trained().guess)(table), table, keypoints
        )


def _adjusted_parts(
    scene: Scene, pairs: Sequence[Pair], guess: Model, table: Projections, keypoints: np.ndarray
) -> list[Part]:
    """The guess adjusted on its own tracks, and then on landmarks made of all the matches."""
    scene = copy(scene)
    scene.depths = np.zeros_like(scene.depths)  # they are in metres, and the model is not
    pixel = float(np.median(scene.pixel_sizes[keypoints]))
    model, placed = solved(guess, table, 2 * pixel), scene.owners[keypoints]
    for pixels in (ROUGH_PIXELS, FINE_PIXELS):
        poses, inside = _poses(model, np.unique(placed), len(scene)), set(placed.tolist())
        among = (pair for pair in pairs if inside >= {pair.first, pair.second})
        tracks = triangulate(scene, poses, among, pixels)
        placed = scene.owners[tracks.keypoints]
        if len(views := np.unique(placed)) < MIN_PART:
            return []
        table = Projections.of(placed, tracks.landmarks, scene.rays[tracks.keypoints])
        rotations = poses.rotations[views].transpose(0, 2, 1)
        translations = -np.einsum("nij,nj->ni", rotations, poses.positions[views])
        model = adjusted(Model(rotations, translations, tracks.points), table, pixel)
    poses = _poses(model, views, len(scene))
    return [_part(scene, poses, prune(scene, poses, tracks.with_points(model.points), FINE_PIXELS))]


def _poses(model: Model, views: np.ndarray, count: int) -> Poses:
    """For all of a scene's keyframes, of which the model has those numbered `views`."""
    poses = [Pose()] * count
    for view, rotation, translation in zip(views, model.rotations, model.translations, strict=True):
        poses[view] = Pose(rotation, translation).inverse()
    return Poses.of(poses)


def _part(scene: Scene, poses: Poses, tracks: Tracks) -> Part:
    depths = np.zeros(len(scene.rays))
    depths[tracks.keypoints] = tracks.reprojected(scene, poses)[1]
    placed = np.unique(scene.owners[tracks.keypoints]).tolist()
    return Part(
        {index: poses[index] for index in placed},
        {index: scene.cameras[index] for index in placed},
        {index: depths[scene.span(index)] for index in placed},
    )
