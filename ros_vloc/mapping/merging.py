"""Where one map lies in another."""

from __future__ import annotations

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.pose import Pose, fit_rigid
from ros_vloc.progress import Progress
from ros_vloc.relocalization.result import Fix, Reason
from ros_vloc.store.reader import Map
from ros_vloc.tracking.follower import Follower

MAX_TRIED = 2000
MAX_PROPOSALS = 50
MIN_AGREEING = 3
#: Keyframes that place the map elsewhere, or cannot tell, mean that the two have look-alikes.
MIN_AGREEING_SHARE = 0.7
AGREE_METRES, AGREE_DEGREES = 0.3, 5.0


def align(localizer: Follower, other: Map, progress: Progress) -> Pose:
    """The transform from `other`'s frame to that of the localiser's map."""
    there, here, ambiguous = [], [], 0
    for index in progress(range(0, len(other), -(-len(other) // MAX_TRIED)), "finding the overlap"):
        result = localizer.of_features(other[index].features, other[index].camera)
        if isinstance(result, Fix):
            there.append(result.map_from_camera)
            here.append(other.pose(index))
        else:
            ambiguous += result.reason is Reason.AMBIGUOUS

    def agreeing(transform: Pose) -> list[int]:
        gaps = np.array([(transform @ b).distance_to(a) for a, b in zip(there, here, strict=True)])
        return [
            int(row) for row in np.flatnonzero(np.all(gaps < (AGREE_METRES, AGREE_DEGREES), axis=1))
        ]

    proposals = range(0, len(there), -(-len(there) // MAX_PROPOSALS) or 1)
    best = max(
        (agreeing(there[row] @ here[row].inverse()) for row in proposals), key=len, default=[]
    )
    names = f"{localizer.map.path} and {other.path}"
    if max(len(there), ambiguous) < MIN_AGREEING:
        raise VlocError(
            f"{names} do not overlap: {len(there)} keyframes of one were found in the other"
        )
    if len(best) < max(MIN_AGREEING, MIN_AGREEING_SHARE * (len(there) + ambiguous)):
        raise VlocError(
            f"{names} fit together in more than one way, as look-alike places do; map more that is distinctive"
        )
    return fit_rigid([there[row] for row in best], [here[row] for row in best])
