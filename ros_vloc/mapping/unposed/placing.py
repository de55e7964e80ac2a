"""Keyframes with no poses to the largest set of them that can be believed, with poses and lenses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.features.method import Method
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.pose import Pose
from ros_vloc.mapping.reconstruction import Solved
from ros_vloc.mapping.scene import Keyframes, Scene
from ros_vloc.mapping.unposed.folds import check_unfolded, sound_sets
from ros_vloc.mapping.unposed.joining import join
from ros_vloc.mapping.unposed.links import Link, Linker
from ros_vloc.mapping.unposed.misfits import misfits
from ros_vloc.mapping.unposed.parts import MIN_PART, Part, as_posed, posed
from ros_vloc.mapping.unposed.seams import sewn
from ros_vloc.mapping.unposed.solver import Lenses, Solver, solve
from ros_vloc.progress import Progress

#: If the solver places a smaller share of the keyframes, it runs again with better matches.
LEAST_SOLVED = 0.9
#: A focal length shows only if the cameras look different ways, by at least this many degrees.
LEAST_TURN = 10.0


@dataclass(frozen=True)
class Placed:
    part: Part
    #: Other sets of keyframes that hang together, but not with these.
    unjoined: list[list[int]]
    #: What finishing needs to know of it.
    solved: Solved


def place(
    keyframes: Keyframes,
    method: Method,
    lenses: Lenses,
    progress: Progress,
    stated: bool = False,
    solver: Solver | None = None,
) -> Placed:
    """`stated` says that guessed lenses have the focal lengths that their files state.

    A `solver` stands in for COLMAP's, and is run once.
    """
    if len(keyframes) < MIN_PART:
        raise VlocError(f"with no poses, a map needs {MIN_PART} different views or more")
    scene = Scene(keyframes)
    linker = Linker(scene, method, lenses is Lenses.CALIBRATED, progress)
    core, *others = _solved(scene, linker, lenses, progress, solver)
    if lenses is Lenses.GUESSED and _widest_turn(core) < LEAST_TURN:
        if not stated:
            raise VlocError(
                "the camera always looks the same way, which hides its focal length; give "
                "--calibration, or film again and turn as well as move"
            )
        core, *others = _solved(scene, linker, Lenses.FOCAL_KNOWN, progress, solver)
    unjoined: list[list[int]] = []
    solved_together = len(core)
    if len(core) < len(scene) - len(linker.forgotten):
        given, fitted = dict(enumerate(scene.cameras)), _fitted_cameras(scene, [core, *others])
        if lenses is not Lenses.CALIBRATED:  # a guessed focal length would give a wrong place
            linker.forget(given.keys() - fitted.keys())
        lensed = Scene(posed(keyframes, Part(dict.fromkeys(given, Pose()), given | fitted, {})))
        core, unjoined = join(lensed, [core, *others], linker, progress)
    own, links = as_posed(scene, core, linker.links())
    check_unfolded(own, links)
    unjoined = [each for each in unjoined if len(each) >= MIN_PART]
    pairs, guessed = [link.pair for link in links], lenses is not Lenses.CALIBRATED
    solved = Solved(pairs, guessed, joined=len(core) > solved_together)
    return Placed(core.at_nominal_depth(), unjoined, solved)


def sound_parts(scene: Scene, part: Part, links: Sequence[Link]) -> list[Part]:
    numbers, sets = sorted(part.poses), sound_sets(*as_posed(scene, part, links))
    return [part.only([numbers[row] for row in each]) for each in sets]


def _solved(
    scene: Scene, linker: Linker, lenses: Lenses, progress: Progress, solver: Solver | None
) -> list[Part]:
    """Sound parts, largest first."""
    parts: list[Part] = []
    for careful in progress((True,) if solver else (False, True), "solving"):
        if careful and not linker.strengthen_backbone() and not solver:
            break
        models = _models(scene, linker, lenses, solver or solve)
        links, found = linker.links(), []
        if models:
            check_unfolded(*as_posed(scene, models[0], links))
        for model in models:
            found += sewn(scene, sound_parts(scene, model, links), links, linker.least_similarity)
        parts = max(parts, found, key=_count_placed)
        if _count_placed(parts) >= LEAST_SOLVED * len(scene):
            break
    if not parts:
        raise VlocError(
            f"the {len(scene)} keyframes do not fit together. Likely cause: the camera turned on "
            "the spot, or its views overlap too little. Move it sideways as it turns, and keep "
            "two thirds of each picture in the next"
        )
    return sorted(parts, key=len, reverse=True)


def _models(scene: Scene, linker: Linker, lenses: Lenses, solver: Solver) -> list[Part]:
    """Solved once more if the largest has misfits, without them."""
    models = solver(scene, [link.pair for link in linker.links()], lenses)
    if models and len(rows := misfits(*as_posed(scene, models[0], linker.links()))):
        linker.forget({sorted(models[0].poses)[row] for row in rows})
        return solver(scene, [link.pair for link in linker.links()], lenses)
    return models


def _count_placed(parts: Sequence[Part]) -> int:
    return len({index for part in parts for index in part.poses})


def _widest_turn(part: Part) -> float:
    axes = np.array([pose.rotation[:, 2] for pose in part.poses.values()])
    furthest = axes[np.argmin(axes @ axes[0])]
    return float(np.degrees(np.arccos(np.clip(axes @ furthest, -1, 1).min())))


def _fitted_cameras(scene: Scene, parts: Sequence[Part]) -> dict[int, Camera]:
    """Each keyframe's lens as the largest part that has that lens found it."""
    lenses = list(zip(scene.lenses, scene.cameras, strict=True))
    fitted = {lenses[k]: camera for part in reversed(parts) for k, camera in part.cameras.items()}
    return {index: fitted[lens] for index, lens in enumerate(lenses) if lens in fitted}
