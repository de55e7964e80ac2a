"""The graph-attention solver beside COLMAP's, on the real cases with their poses removed.

Times are CPU-seconds. It exits non-zero on a missed target.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Sequence
from functools import partial

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.features.method import Method
from ros_vloc.geometry.pose import Pose, fit_rigid
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.mapping.extension import temporary_map
from ros_vloc.mapping.keyframes import KeyframeMaker
from ros_vloc.mapping.matching import Pair
from ros_vloc.mapping.reconstruction import FINE_PIXELS, Solved, reconstruct
from ros_vloc.mapping.scene import Poses, Scene
from ros_vloc.mapping.triangulation import triangulate
from ros_vloc.mapping.unposed import solver as colmap
from ros_vloc.mapping.unposed.parts import Part, posed
from ros_vloc.mapping.unposed.placing import place
from ros_vloc.mapping.unposed.solver import Lenses, Solver
from ros_vloc.progress import silent
from ros_vloc.research.attention_sfm.projections import Model, Projections
from ros_vloc.research.attention_sfm.solver import solve
from ros_vloc.research.comparison import SharedNetworks
from ros_vloc.settings import MappingSettings
from ros_vloc.store.records import Header, Keyframe
from tools.cases import Score, frames_of, limits_of, method_of
from tools.table import Table
from tools.unposed import similarity_errors

CASES = ("desk", "castle", "village", "husky", "campus")
FEATURES = "superpoint"
#: The most reprojection error, as a multiple of COLMAP's, and the least share of its observations.
MOST_ERROR, LEAST_KEPT = 1.3, 0.95


def no_guess(table: Projections) -> Model:
    """Every camera at the origin and every point ahead: it shows what the network adds."""
    views, points = table.shape
    ahead = np.tile([0.0, 0, 1], (points, 1))
    return Model(np.tile(np.eye(3), (views, 1, 1)), np.zeros((views, 3)), ahead)


def reprojection(scene: Scene, pairs: Sequence[Pair], part: Part) -> np.ndarray:
    """In pixels, for each observation of the landmarks that the part's poses make of the matches."""
    poses = Poses.of([part.poses.get(index, Pose()) for index in range(len(scene))])
    among = [pair for pair in pairs if part.poses.keys() >= {pair.first, pair.second}]
    return triangulate(scene, poses, among, FINE_PIXELS).reprojected(scene, poses)[0]


def aligned(part: Part, truth: Sequence[Pose]) -> tuple[Part, float]:
    """Scaled and moved onto the truth; and the median error of its positions, in metres."""
    true = [truth[index] for index in part.poses]
    errors, scale = similarity_errors(list(part.poses.values()), true)
    part = part.moved(Pose(), scale)
    return part.moved(fit_rigid(true, list(part.poses.values())), 1), float(np.median(errors))


def recall(case: str, method: Method, keyframes: list[Keyframe], part: Part, solved: Solved) -> str:
    kept, header = posed(keyframes, part), Header(FEATURES, method.kind.weights_hash, "map")
    structure = reconstruct(kept, method.kind, solved=solved)
    with temporary_map(header, kept.__getitem__, structure) as map_:
        queries = "query-day" if case == "campus" else "query"
        frames = frames_of(case, queries)
        score = Score.of(frames, Localizer(map_, method).cold, limits_of(case, queries))
    return (
        f"{score.within(0.05)}, {score.within(0.25)}, {score.right}, {score.wrong} of {len(frames)}"
    )


def measure(case: str, table: Table, with_queries: bool) -> None:
    method, frames = SharedNetworks(method_of(FEATURES)).method, frames_of(case, "map")
    maker = KeyframeMaker(method, MappingSettings(depth=False), case, needs_poses=False)
    made = [(maker.make(frame), frame.map_from_camera) for frame in frames]
    keyframes, truth = map(list, zip(*(x for x in made if isinstance(x[0], Keyframe)), strict=True))
    scene, pairs = Scene(keyframes), []

    def noting(scene: Scene, given: Sequence[Pair], lenses: Lenses) -> list[Part]:
        pairs[:] = given  # so that each solver is timed on what `vloc build` gives this one
        return solve(scene, given, lenses)

    def mapped(solver: Solver | None) -> list[str]:
        try:
            placed = place(keyframes, method, Lenses.CALIBRATED, silent, solver=solver)
            part, error = aligned(placed.part, truth)
            found = recall(case, method, keyframes, part, placed.solved) if with_queries else ""
        except VlocError:
            return ["refused", "", ""]
        return [str(len(part)), f"{100 * error:.1f}", found]

    maps = {"graph-attention": mapped(noting), "colmap": mapped(None)}
    solvers = {"colmap": colmap.solve, "graph-attention": solve}
    for name, solver in (solvers | {"no network": partial(solve, guess=no_guess)}).items():
        started = time.process_time()
        part = solver(scene, pairs, Lenses.CALIBRATED)[0]
        seconds, errors = time.process_time() - started, reprojection(scene, pairs, part)
        if name == "colmap":
            theirs = errors
        met = errors.mean() <= MOST_ERROR * theirs.mean() and len(errors) >= LEAST_KEPT * len(
            theirs
        )
        cells = [case, name, f"{seconds:.1f}", f"{len(part)} of {len(scene)}", len(errors)]
        cells += [f"{errors.mean():.2f}", f"{100 * aligned(part, truth)[1]:.1f}"]
        table.row([*cells, *maps.get(name, [""] * 3)], met if name == "graph-attention" else None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--no-queries", action="store_true", help="localise nothing in the maps")
    options, table = parser.parse_args(), Table()
    table.start(
        *("case", "solver", "s", "solved", "observations", "mean px", "median cm"),
        *("mapped", "median cm", "queries: 5 cm, 25 cm, right, wrong"),
    )
    for case in options.cases:
        measure(case, table, not options.no_queries)
    return table.failures


if __name__ == "__main__":
    sys.exit(main())
