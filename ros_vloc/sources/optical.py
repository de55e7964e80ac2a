"""Tells an optical frame (z forward, y down) from the body frame that simulators put on images."""

from __future__ import annotations

from contextlib import suppress

from ros_vloc.errors import VlocError
from ros_vloc.geometry.pose import BODY_FROM_OPTICAL
from ros_vloc.geometry.transforms import TransformError, TransformTree

#: Degrees within which one frame is taken for another's optical frame.
SAME_TURN = 10.0
#: The sine of the largest roll that a camera's body is expected to have.
LEVEL = 0.5


class NotOpticalError(VlocError):
    """Every pose of the robot would be a third of a turn off."""


def check_optical(tree: TransformTree, base: str, frame: str) -> None:
    """Raise if TF shows that `frame`, which images carry, has x forward and z up."""
    if "optical" in frame.lower():
        return
    problem = (
        f"the images' frame {frame} is a body frame (x forward), not an optical one (z forward)"
    )
    remedy = "set the driver's optical frame, or optical_frame,"
    for other in tree.below(frame):
        with suppress(TransformError):
            if tree.latest(frame, other)[1].distance_to(BODY_FROM_OPTICAL)[1] < SAME_TURN:
                raise NotOpticalError(f"{problem}; {remedy} to {other}")
    if "optical" in base.lower() or not tree.connects(base, frame):
        return
    named_as_body = frame.lower().endswith(("link", "footprint"))
    # However a body is pitched, its y is level. So is an optical frame's only if the camera is on
    # its side or faces straight up or down, and of those only facing down is usual enough to trust.
    _, y_rises, z_rises = tree.latest(base, frame)[1].rotation[2]
    if abs(y_rises) < LEVEL and (named_as_body or (z_rises > -LEVEL and frame != base)):
        raise NotOpticalError(
            f"{problem}, by its axes in {base}; add a child with roll and yaw of -90° to TF and "
            f"{remedy} to that. If the camera does look along its z, set optical_frame to {frame}"
        )
