"""Follows a fix's landmarks from frame to frame by optical flow, with no network."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ros_vloc.features.views import picture_of, unmasked
from ros_vloc.geometry.camera import dehomogenise
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization import covariance
from ros_vloc.relocalization.hypotheses import propose
from ros_vloc.relocalization.matching import Matches
from ros_vloc.relocalization.outcome import evidence_of, fix_of
from ros_vloc.relocalization.polishing import with_shutter
from ros_vloc.relocalization.relocalizer import Relocalizer
from ros_vloc.relocalization.result import Evidence, Fix

MIN_SUPPORT = 20
MAX_POINTS = 120
FLOW_PIXELS = 320 * 240
MAX_STEP = SECOND // 5
#: Flow drifts, so the landmarks are sought afresh by their descriptors after this long,
REFRESH_AFTER = SECOND // 2
#: or when only this share of them is left. If that fails, flow alone may go on for this long.
REFRESH_SHARE = 0.35
MAX_AGE = SECOND
#: A point that comes back further than this from where it set out was not really followed.
ROUND_TRIP_PIXELS = 1.0
#: Near misses are followed on. If only inliers were, the track would come to bear out its own error.
FOLLOWED_SIGMAS = 6.0
#: Specks of up to this many pixels may be fixed in the picture, as a projector's dots are. What lies
#: under the points, without them, must keep this correlation with what did at the start.
SPECK_PIXELS, SAME_GROUND = 5, 0.65
#: Right on a corner the contrast is faint, and blur alone would change it.
_CROSS = 4 * np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])


@dataclass(frozen=True)
class Track:
    """The landmarks being followed in one camera."""

    frame: Frame
    picture: np.ndarray
    pose: Pose
    matches: Matches
    pixels: np.ndarray
    #: What lay under each when it was found.
    ground: np.ndarray
    #: When descriptors last confirmed them, and how many there were then.
    confirmed: int
    confirmed_count: int

    @staticmethod
    def start(frame: Frame, fix: Fix) -> Track:
        assert fix.evidence.refined
        inliers, pixels = fix.evidence.refined.inliers, fix.evidence.pixels
        # The strongest of each cell first, so that the points cover the image.
        cells = (pixels // (max(frame.camera.size) / 12)) @ (1, 16)
        order = np.argsort(cells, kind="stable")
        places = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
        kept = order[np.argsort(places, kind="stable")[:MAX_POINTS]]
        pose, picture, pixels = fix.map_from_camera, _picture(frame), pixels[kept]
        ground = _ground(picture, pixels * picture.shape[1] / frame.camera.width)
        return Track(frame, picture, pose, inliers[kept], pixels, ground, frame.stamp, len(kept))

    def continues_into(self, frame: Frame) -> bool:
        recent = (
            0 < frame.stamp - self.frame.stamp <= MAX_STEP
            and frame.stamp - self.confirmed <= MAX_AGE
        )
        return recent and frame.camera == self.frame.camera

    @property
    def is_thin(self) -> bool:
        return len(self.matches) < max(REFRESH_SHARE * self.confirmed_count, 1.3 * MIN_SUPPORT)

    @property
    def is_old(self) -> bool:
        return self.frame.stamp - self.confirmed >= REFRESH_AFTER


def follow(
    relocalizer: Relocalizer, track: Track, frame: Frame, expected: Pose
) -> tuple[Track, Fix] | None:
    """The track in the next frame and the fix that it gives, or None if it is lost."""
    camera, picture = frame.camera, _picture(frame)
    before, after = (
        dehomogenise(pose.apply_inverse(track.matches.seen.points))
        for pose in (track.pose, expected)
    )
    shifts = np.nan_to_num(
        camera.pixels(np.clip(after, -9, 9)) - camera.pixels(np.clip(before, -9, 9))
    )
    stretch = np.divide(camera.size, picture.shape[::-1])
    start = (track.pixels + 0.5) / stretch - 0.5
    guess = start + np.clip(shifts / stretch, -len(picture), len(picture))
    moved, found = _flow(track.picture, picture, start, guess, levels=3)
    back, _ = _flow(picture, track.picture, moved, start, levels=0)
    pixels = (moved + 0.5) * stretch - 0.5
    rays = camera.rays(pixels)
    found &= np.isfinite(rays[:, 0]) & unmasked(frame, pixels, margin=4)
    found &= np.linalg.norm(back - start, axis=1) < ROUND_TRIP_PIXELS

    # However sharp the keypoints were, flow is no sharper than its own picture.
    sigmas = np.maximum(track.matches.seen.sigmas, stretch[0] / camera.focal)
    seen = replace(track.matches.seen, rays=rays, sigmas=sigmas)
    side, map_ = max(camera.size), relocalizer.searcher.map_
    arrived = replace(track.matches, positions=pixels / side, seen=seen)[found]
    best = next(iter(propose(arrived, most=1, least=len(arrived) // 2, settled=True)), None)
    # Flow that breaks up into several motions is not to be trusted, whichever is the largest.
    if best is None or len(best.inliers) < max(MIN_SUPPORT, 0.6 * len(arrived)):
        return None
    best = with_shutter(best)
    then, now = track.ground[found], _ground(picture, moved[found])
    if _correlation(then[best.is_inlier], now[best.is_inlier]) < SAME_GROUND:
        return None
    evidence = evidence_of(best, side, Evidence(np.array(best.keyframes), hypotheses=(best,)))
    fix = fix_of(
        map_, best, covariance.local(map_, best), "tracked", evidence, relocalizer.max_sigma
    )
    if not isinstance(fix, Fix):
        return None
    kept = arrived[best.errors < FOLLOWED_SIGMAS]
    followed = replace(
        track,
        frame=frame,
        picture=picture,
        pose=best.pose,
        matches=kept,
        pixels=kept.positions * side,
        ground=then[best.errors < FOLLOWED_SIGMAS],
    )
    return followed, replace(fix, unaided=False)


def _picture(frame: Frame) -> np.ndarray:
    scale = min(1.0, (FLOW_PIXELS / frame.image.size) ** 0.5)
    width, height = (max(1, round(side * scale)) for side in frame.camera.size)
    return picture_of(frame, (width, height))


def _ground(picture: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The local contrast at and round each point, once bright specks are taken out."""
    plain = cv2.morphologyEx(picture, cv2.MORPH_OPEN, np.ones((SPECK_PIXELS,) * 2, np.uint8))
    near, wide = (cv2.blur(plain, (size, size)) for size in (SPECK_PIXELS, 3 * SPECK_PIXELS))
    spots = np.clip(points.round()[:, None] + _CROSS, 0, np.subtract(picture.shape[::-1], 1))
    x, y = np.moveaxis(spots.astype(int), 2, 0)
    return np.asarray(near[y, x].astype(float) - wide[y, x])


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


def _flow(
    first: np.ndarray, second: np.ndarray, start: np.ndarray, guess: np.ndarray, levels: int
) -> tuple[np.ndarray, np.ndarray]:
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        first,
        second,
        start.astype(np.float32),
        guess.astype(np.float32),
        winSize=(16, 16),  # whole vectors, so faster than a smaller one
        maxLevel=levels,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 0.02),
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    return np.nan_to_num(moved), found[:, 0] == 1
