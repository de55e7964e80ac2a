"""Which frames become keyframes: sharp ones that show enough that the last did not."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from enum import Enum

import cv2
import numpy as np

from ros_vloc.features.views import brighten, resize
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.mapping.pose_check import runs_backwards

PREVIEW_WIDTH = 160
#: Lengths are shares of the usual way between keyframes, so a drone is treated as a trolley is.
#: Below both, the camera stands still, whatever moves in front of it.
STILL_SHARE, STILL_DEGREES = 0.03, 1.0
#: A new keyframe is due once the picture has moved by this share of its width,
MIN_SHIFT = 0.06
#: or this little of the last one can still be followed.
MIN_OVERLAP = 0.7
#: or the camera has gone this far, since repeated shelves or windows can look as if it had not.
FAR_SHARE = 3.0
#: or turned this much, since what it circles round stays in place in the picture.
FAR_DEGREES = 8.0
#: With no pose to tell of that, it shows as parallax, of this share of the width.
MIN_PARALLAX = 0.02
#: A picture that moves this far against its pose has come nearly a whole bay or shelf further.
CLEAR_SHIFT = 0.01
#: A frame is blurred when its sharpness is below this share of the recent frames'.
MIN_SHARPNESS = 0.6
#: When frames come further apart than this, no sharper view of the same things may follow.
SPARSE, MIN_SPARSE_SHARPNESS = SECOND // 5, 0.25
RECENT_FRAMES = 15


class Verdict(Enum):
    """Why a frame is not a keyframe."""

    NO_POSE = "without a pose"
    STILL = "standing still"
    OVERLAPPING = "much like the last keyframe"
    BLURRED = "blurred"
    FEATURELESS = "featureless"


@dataclass(frozen=True)
class _Last:
    pose: Pose | None
    preview: np.ndarray
    corners: np.ndarray | None


class KeyframePicker:
    """For one camera."""

    def __init__(self) -> None:
        self._last: _Last | None = None
        self._stamp = 0
        self._sharpness: deque[float] = deque(maxlen=RECENT_FRAMES)
        self._ways: deque[float] = deque(maxlen=RECENT_FRAMES)
        self._usual_way = 0.0

    def objection(self, frame: Frame, pose: Pose | None) -> Verdict | None:
        """With no pose, the pictures alone decide."""
        least = MIN_SHARPNESS if frame.stamp - self._stamp < SPARSE else MIN_SPARSE_SHARPNESS
        far, self._stamp = False, frame.stamp
        if self._last and self._last.pose and pose:
            metres, degrees = self._last.pose.distance_to(pose)
            if metres <= STILL_SHARE * self._usual_way and degrees < STILL_DEGREES:
                return Verdict.STILL
            far = metres > FAR_SHARE * self._usual_way > 0 or degrees > FAR_DEGREES
        usual = np.median(self._sharpness) if self._sharpness else 0
        self._sharpness.append(sharpness(frame.image))
        if self._sharpness[-1] < least * usual:
            return Verdict.BLURRED
        if self._last and not far and _overlaps(self._last, frame, pose):
            return Verdict.OVERLAPPING
        return None

    def took(self, image: np.ndarray, pose: Pose | None) -> None:
        if self._last and self._last.pose and pose:
            self._ways.append(self._last.pose.distance_to(pose)[0])
            # The upper quartile, since turning on the spot makes keyframes too.
            self._usual_way = float(np.percentile(self._ways, 75))
        picture = preview(image)
        self._last = _Last(pose, picture, cv2.goodFeaturesToTrack(picture, 60, 0.01, 8))


def preview(image: np.ndarray) -> np.ndarray:
    scale = PREVIEW_WIDTH / max(image.shape)
    return brighten(
        resize(
            image, (max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale)))
        )
    )


def sharpness(image: np.ndarray) -> float:
    """Fine detail over coarse, in the direction with least: contrast and content cancel out."""
    scale = min(1.0, 320 / max(image.shape))
    size = max(16, round(image.shape[1] * scale)), max(16, round(image.shape[0] * scale))
    small = resize(image, size)
    pairs = (
        [(small[:, :-step], small[:, step:]) for step in (1, 8)],
        [(small[:-step], small[step:]) for step in (1, 8)],
    )
    energies = [[cv2.norm(a, b, cv2.NORM_L2SQR) for a, b in direction] for direction in pairs]
    return min(fine / (coarse + 1) for fine, coarse in energies)


def _overlaps(last: _Last, frame: Frame, pose: Pose | None) -> bool:
    picture = preview(frame.image)
    if last.corners is None or last.preview.shape != picture.shape:
        return False
    moved, found, error = cv2.calcOpticalFlowPyrLK(  # type: ignore[call-overload]
        last.preview, picture, last.corners, None, winSize=(11, 11), maxLevel=2
    )
    followed = (found[:, 0] == 1) & (error[:, 0] < 20)
    if followed.mean() < MIN_OVERLAP:
        return False
    # The upper quartile, since ahead of a robot that drives forward little moves.
    shift = np.percentile(np.linalg.norm((moved - last.corners)[followed, 0], axis=1), 75)
    if shift >= MIN_SHIFT * PREVIEW_WIDTH:
        return False
    if not (last.pose and pose):
        return _parallax(last.corners, moved) < MIN_PARALLAX * PREVIEW_WIDTH
    if shift < CLEAR_SHIFT * PREVIEW_WIDTH:
        return True
    camera = frame.camera.resized(*picture.shape[::-1])
    before, after = (camera.rays(side[followed, 0]) for side in (last.corners, moved))
    clear = CLEAR_SHIFT * PREVIEW_WIDTH / camera.focal
    return not runs_backwards(last.pose.inverse() @ pose, before, after, clear)


def _parallax(before: np.ndarray, after: np.ndarray) -> float:
    """The upper quartile of the motion that no shift, turn and zoom of the picture explains."""
    warp, _ = cv2.estimateAffinePartial2D(before, after, method=cv2.LMEDS)
    if warp is None:
        return 0.0
    return float(np.percentile(np.linalg.norm(cv2.transform(before, warp) - after, axis=2), 75))
