"""Keyframes with no poses to the largest set of them that can be believed, with poses and lenses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.features.method import Method
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.pose import Pose
from ros_vloc.mapping.extension import Extension, FetchedKeyframes, temporary_map
from ros_vloc.mapping.reconstruction import reconstruct
from ros_vloc.mapping.scene import Keyframes, Scene
from ros_vloc.mapping.unposed.folds import check_unfolded, sound_sets
from ros_vloc.mapping.unposed.links import Link, Linker
from ros_vloc.mapping.unposed.solver import MIN_PART, Lenses, Part, Solver, solve
from ros_vloc.progress import Progress
from ros_vloc.store.records import Header, Keyframe

#: The solver runs again, with better matches at its model's edge, while that grows the model.
MOST_ROUNDS = 4
#: With no scale, the scene's typical depth is called this: a room's, in metres.
NOMINAL_DEPTH = 3.0
#: A focal length shows only if the cameras look different ways, by at least this many degrees.
LEAST_TURN = 10.0


@dataclass(frozen=True)
class Placed:
    part: Part
    #: Other sets of keyframes that hang together, but not with these.
    unjoined: list[list[int]]


def place(
    keyframes: Keyframes,
    method: Method,
    lenses: Lenses,
    progress: Progress,
    stated: bool = False,
    solver: Solver | None = None,
) -> Placed:
    """`stated` says that guessed lenses have the focal lengths that their files state.

    A `solver` stands in for COLMAP's, and gets one round.
    """
    if len(keyframes) < MIN_PART:
        raise VlocError(f"with no poses, a map needs {MIN_PART} different views or more")
    scene = Scene(keyframes)
    linker = Linker(scene, method, lenses is Lenses.CALIBRATED, progress)
    linker.strengthen_backbone()
    core, *others = _solved(scene, linker, lenses, progress, solver)
    if lenses is Lenses.GUESSED and _widest_turn(core) < LEAST_TURN:
        if not stated:
            raise VlocError(
                "the camera always looks the same way, which hides its focal length; give "
                "--calibration, or film again and turn as well as move"
            )
        core, *others = _solved(scene, linker, Lenses.FOCAL_KNOWN, progress, solver)
    core = core.moved(Pose(), NOMINAL_DEPTH / core.typical_depth)
    if len(core) < len(scene):
        core = _joined(scene, core, method, progress)
        check_unfolded(*_as_posed(scene, core, linker.links()))
    unjoined = ([index for index in part.poses if index not in core.poses] for part in others)
    return Placed(core, [numbers for numbers in unjoined if len(numbers) >= MIN_PART])


def posed(keyframes: Keyframes, part: Part, with_depth: bool = False) -> FetchedKeyframes:
    """The part's keyframes. Depth images would contradict a part that is not in metres."""

    def fetch(index: int) -> Keyframe:
        keyframe = keyframes[index]
        pose, camera = part.poses[index], part.cameras[index]
        return replace(
            keyframe, given_pose=pose, camera=camera, depths=keyframe.depths * with_depth
        )

    return FetchedKeyframes([partial(fetch, index) for index in sorted(part.poses)])


def sound_parts(scene: Scene, part: Part, links: Sequence[Link]) -> list[Part]:
    numbers, sets = sorted(part.poses), sound_sets(*_as_posed(scene, part, links))
    return [part.only([numbers[row] for row in each]) for each in sets]


def _as_posed(scene: Scene, part: Part, links: Sequence[Link]) -> tuple[Scene, list[Link]]:
    """The part as a scene of its own, and the links within it."""
    rows = {index: row for row, index in enumerate(sorted(part.poses))}
    own = Scene(posed(scene.keyframes, part))
    return own, [link.among(rows, scene, own) for link in links if rows.keys() >= {*link.couple}]


def _solved(
    scene: Scene, linker: Linker, lenses: Lenses, progress: Progress, solver: Solver | None
) -> list[Part]:
    """Sound parts, largest first."""
    best: list[Part] = []
    for _ in progress(range(1 if solver else MOST_ROUNDS), "solving"):
        links = linker.links()
        models = (solver or solve)(scene, [link.pair for link in links], lenses)
        if models:
            check_unfolded(*_as_posed(scene, models[0], links))
        parts = [part for model in models for part in sound_parts(scene, model, links)]
        parts.sort(key=len, reverse=True)
        if not parts or (best and len(parts[0]) <= len(best[0])):
            break
        best = parts
        if not linker.strengthen_edge(best[0].poses):
            break
    if not best:
        raise VlocError(
            f"the {len(scene)} keyframes do not fit together. Likely cause: the camera turned on "
            "the spot, or its views overlap too little. Move it sideways as it turns, and keep "
            "two thirds of each picture in the next"
        )
    return best


def _widest_turn(part: Part) -> float:
    axes = np.array([pose.rotation[:, 2] for pose in part.poses.values()])
    furthest = axes[np.argmin(axes @ axes[0])]
    return float(np.degrees(np.arccos(np.clip(axes @ furthest, -1, 1).min())))


def _joined(scene: Scene, core: Part, method: Method, progress: Progress) -> Part:
    """With the other keyframes that can be localised in it, or in what those add to it."""
    lens_of: dict[tuple[int, Camera], Camera] = {
        (scene.lenses[index], scene.cameras[index]): camera
        for index, camera in core.cameras.items()
    }
    others = {
        index: lens
        for index in range(len(scene))
        if index not in core.poses
        and (lens := lens_of.get((scene.lenses[index], scene.cameras[index])))
    }
    keyframes, header = (
        posed(scene.keyframes, core),
        Header(method.kind.name, method.kind.weights_hash, "map"),
    )
    structure = reconstruct(keyframes, method.kind, progress, solved=True)
    found: list[Keyframe] = []

    def commit(keyframe: Keyframe) -> int:
        found.append(keyframe)
        return len(found) - 1

    poses = dict(zip(sorted(core.poses), structure.poses, strict=True))
    with temporary_map(header, keyframes.__getitem__, structure) as base:
        # The learned matcher has had its turn at the edge, and would cost seconds for each of these.
        extension, numbers = Extension(base, replace(method, match=None)), {}
        for index in progress(others, "joining"):
            keyframe = scene.keyframes[index]
            numbers[keyframe.camera_name, keyframe.stamp] = index
            extension.add(
                replace(keyframe, camera=others[index], depths=0 * keyframe.depths), None, commit
            )
        grown = extension.grown(found.__getitem__, progress)
        for row in range(len(base), len(grown)):
            poses[numbers[grown[row].camera_name, grown[row].stamp]] = grown[row].given_pose
    cameras = core.cameras | others
    return Part(poses, {index: cameras[index] for index in poses}, core.depths)
