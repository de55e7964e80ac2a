"""A scale, and which way is up, from printed AprilTags of a known size."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping

import cv2
import numpy as np
from scipy.spatial.distance import pdist

from ros_vloc.errors import VlocError
from ros_vloc.features.types import unit
from ros_vloc.geometry.camera import dehomogenise, homogeneous
from ros_vloc.geometry.pose import Pose
from ros_vloc.mapping.unposed.parts import Part

#: By a tag's number, its (4, 2) corners as shares of the picture's width and height.
Sightings = dict[int, np.ndarray]

MIN_VIEWS, MIN_PARALLAX, MAX_PIXELS = 3, np.radians(5), 3.0
#: A tag's sides and diagonals, and then the tags, must give one scale to this share.
MAX_MISFIT = 0.05
#: A tag within so many degrees of upright or of flat, going by the cameras, is taken to be so.
MAX_LEAN = 30.0
_UNIT_SQUARE = pdist([(0, 0), (1, 0), (1, 1), (0, 1)])


class TagFinder:
    def __init__(self) -> None:
        if not hasattr(getattr(cv2, "aruco", None), "ArucoDetector"):
            raise VlocError(f"finding tags needs OpenCV 4.7 or later, not {cv2.__version__}")
        parameters = cv2.aruco.DetectorParameters()
        parameters.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
        family = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_APRILTAG_36h11)
        self._detector = cv2.aruco.ArucoDetector(family, parameters)

    def __call__(self, image: np.ndarray) -> Sightings:
        corners, found, _ = self._detector.detectMarkers(image)
        numbers = np.ravel(found).tolist() if len(corners) else []
        counts = Counter(numbers)
        return {
            int(number): (each.reshape(4, 2) + 0.5) / image.shape[::-1]
            for number, each in zip(numbers, corners, strict=True)
            if counts[number] == 1
        }


def measure_tags(part: Part, sightings: Mapping[int, Sightings]) -> list[np.ndarray]:
    """Each tag's (4, 3) corners in the part. `sightings` are by keyframe."""
    views = defaultdict(list)
    for index, pose in part.poses.items():
        camera = part.cameras[index]
        for number, corners in sightings[index].items():
            if np.isfinite(rays := camera.rays(corners * camera.size - 0.5)).all():
                views[number].append((pose, rays, camera.focal))
    tags = [found for each in views.values() if (found := _corners(each)) is not None]
    if not tags:
        cause = "was seen well enough to measure" if views else "was seen"
        raise VlocError(
            f"no AprilTag of the family 36h11 {cause}; it must lie flat and still, and be filmed "
            f"from {MIN_VIEWS} places or more"
        )
    return tags


def level_lines(corners: np.ndarray, rough_up: np.ndarray) -> list[np.ndarray]:
    """A tag on a wall faces level however it is hung, and one on a floor lies level."""
    *across, normal = np.linalg.svd(corners - corners.mean(axis=0))[2]
    slope = np.degrees(np.arcsin(min(abs(normal @ rough_up), 1)))
    return [normal] if slope < MAX_LEAN else across if slope > 90 - MAX_LEAN else []


def scale_by_tags(tags: list[np.ndarray], size: float) -> float:
    """`size` is the side of a tag's black square in metres."""
    sides = np.array([np.mean(pdist(corners) / _UNIT_SQUARE) for corners in tags])
    if np.abs(sides / np.median(sides) - 1).max() > MAX_MISFIT:
        raise VlocError(
            f"the tags come out {np.ptp(sides) / np.median(sides):.0%} apart in size; they must "
            "all be of the given size, or else the map's scale has drifted between them"
        )
    return size / float(np.mean(sides))


def _corners(views: list[tuple[Pose, np.ndarray, float]]) -> np.ndarray | None:
    """None unless the views pin down a square."""
    sights = np.array([unit(homogeneous(rays)) @ pose.rotation.T for pose, rays, _ in views])
    if len(views) < MIN_VIEWS or (sights[:, 0] @ sights[:, 0].T).min() > np.cos(MIN_PARALLAX):
        return None
    off_sight = np.eye(3) - sights[..., :, None] * sights[..., None, :]
    pulls = np.einsum("vcij,vj->ci", off_sight, [pose.translation for pose, _, _ in views])
    corners = np.linalg.solve(off_sight.sum(axis=0), pulls[..., None])[..., 0]
    misses = [
        focal * np.linalg.norm(dehomogenise(pose.apply_inverse(corners)) - rays, axis=1).mean()
        for pose, rays, focal in views
    ]
    sides = pdist(corners) / _UNIT_SQUARE
    is_square = np.abs(sides / sides.mean() - 1).max() < MAX_MISFIT
    return corners if is_square and np.median(misses) < MAX_PIXELS else None
