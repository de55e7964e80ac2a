"""Whether part of an image still bears out a pose that the rest of it contradicts."""

from __future__ import annotations

import numpy as np

from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization.hypotheses import Hypothesis, capped
from ros_vloc.relocalization.matching import CELLS
from ros_vloc.relocalization.result import Evidence
from ros_vloc.relocalization.scoring import FREE_NATS


def bears_out(evidence: Evidence, map_from_camera: Pose) -> bool:
    """Only cells that the leading pose leaves unexplained count: a look-alike explains the same ones.

    The pose was not sought among the matches, so it needs far fewer than a rival does.
    """
    if not (evidence.matches and evidence.refined):
        return False
    given, cells = Hypothesis(map_from_camera, evidence.matches), evidence.matches.cells
    theirs = np.bincount(evidence.refined.inliers.cells, minlength=CELLS**2)
    for own in filter(None, (given, given.refined())):
        unexplained = np.bincount(own.inliers.cells, minlength=CELLS**2) > 2 * theirs
        if capped(cells, own.nats * own.is_inlier * unexplained[cells]) > 2 * FREE_NATS:
            return True
    return False
