"""The choices of `--solver`."""

from __future__ import annotations

from ros_vloc.errors import VlocError
from ros_vloc.mapping.unposed.solver import Solver, require_solver


def load_solver(name: str) -> Solver | None:
    """None stands for COLMAP's. One that cannot run fails here, before the recording is read."""
    if name == "graph-attention":
        from ros_vloc.research.attention_sfm.solver import solve  # it needs torch

        return solve
    if name != "colmap":
        raise VlocError(f"there is no solver called {name!r}")
    require_solver()
    return None
