"""The poses that a set of matches allows, and the evidence that each match gives each of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ros_vloc.compiled import compiled
from ros_vloc.geometry.pnp import (
    AS_CALIBRATED,
    MEDIAN_ERROR,
    MIN_POINTS,
    ROBUST_SCALE,
    Reprojection,
    ransac_pose,
)
from ros_vloc.geometry.pose import Pose, exp_rotation, lengths
from ros_vloc.relocalization.matching import Matches, best_claims

#: A match fits a pose when its error is under this many sigmas.
INLIER_SIGMAS = 4.0
#: Within this many it is a near miss of that pose, as a rough map or lens gives, and backs no other.
EXPLAINED_SIGMAS = 14.0
RANSAC_SIGMAS, RANSAC_DRAWS = 6.0, 3000
#: A right match's error is Student's t with this many degrees of freedom.
TAILS = 4
#: A false match may land anywhere in this area of rays, which is an ordinary lens's view.
CLUTTER_AREA = 1.0
#: Beyond about these nats, a cell's further matches add only their logarithm.
CELL_NATS = 20.0
MOST_HYPOTHESES, CLIMBS = 4, 3
SAME_SHARE = 0.7
#: Poses this share of the distance to the scene apart are rivals, whatever inliers they share.
FAR_ROUND = 0.25
#: In pixels. Only the very picture that was mapped fits better, and shares the map's errors.
LEAST_NOISE = 0.15
#: A pose with under this share of the leader's inliers is not looked for: it could not compete.
FAINTEST_RIVAL = 0.08
#: How far a wrong calibration's focal length and principal point may be off, in focal lengths.
MISCALIBRATION = (0.2, 0.15, 0.15)


@dataclass(frozen=True, eq=False)
class Hypothesis:
    pose: Pose
    #: All that it is to explain, inliers or not.
    matches: Matches
    lens: np.ndarray = field(default_factory=lambda: AS_CALIBRATED)
    #: How free the lens was when it was fitted.
    lens_sigmas: Sequence[float] = ()

    @cached_property
    def _fit(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        reprojection = Reprojection(self.matches.seen, self.pose)
        errors = reprojection.errors(self.pose, self.lens)
        return errors, *_weighed(errors, reprojection.areas, *self.matches.claims)

    @property
    def errors(self) -> np.ndarray:
        """Each match's, in sigmas."""
        return self._fit[0]

    @property
    def nats(self) -> np.ndarray:
        """Each match's log likelihood as an inlier over that as clutter.

        It is 0 where clutter is likelier, and for all but the best of a keypoint or a landmark.
        """
        return self._fit[1]

    @property
    def is_inlier(self) -> np.ndarray:
        return self._fit[2]

    @cached_property
    def score(self) -> float:
        return capped(self.matches.cells, self.nats)

    @cached_property
    def is_explained(self) -> np.ndarray:
        """Inliers and near misses. The sharper the fit, the nearer a miss must be."""
        return np.asarray(self.errors < EXPLAINED_SIGMAS * min(max(self.noise, 0.4), 1))

    @cached_property
    def inliers(self) -> Matches:
        return self.matches[self.is_inlier]

    @cached_property
    def noise(self) -> float:
        """The inliers' real sigma over their assumed one."""
        return max(_median(self.errors[self.is_inlier]) / MEDIAN_ERROR, LEAST_NOISE)

    @cached_property
    def keyframes(self) -> list[int]:
        """Those that gave the inliers, most first."""
        return self.inliers.sources()

    @cached_property
    def scene_distance(self) -> float:
        return _median(lengths(self.inliers.seen.points - self.pose.translation))

    def baseline(self, keyframe_positions: np.ndarray) -> float:
        """To the nearest of the views that its inliers were mapped from."""
        offsets = keyframe_positions[self.keyframes[:6]] - self.pose.translation
        return float(lengths(offsets).min())

    def covariances(self) -> tuple[np.ndarray, np.ndarray]:
        """The pose's, by independent noise and by errors that the matches in a sixteenth of it share."""
        seen = self.inliers.seen
        quartiles = np.sort(seen.rays, axis=0)[[len(seen) // 4, len(seen) // 2, 3 * len(seen) // 4]]
        columns, rows = (quartiles[:, axis].searchsorted(seen.rays[:, axis]) for axis in (0, 1))
        independent, shared = Reprojection(seen, self.pose).covariances(
            self.pose, 4 * rows + columns, self.lens, self.lens_sigmas
        )
        return independent * self.noise**2, shared

    def refined(
        self,
        reach: float = 2 * INLIER_SIGMAS,
        lens_sigmas: Sequence[float] = (),
        scales: Sequence[float] = (ROBUST_SCALE,) * 4,
    ) -> Hypothesis | None:
        """Fitted to the matches that are now within `reach` sigmas; None if too few bear it out."""
        near = self.matches.one_to_one(reach - self.errors)
        if len(near) < MIN_POINTS:
            return None
        reprojection = Reprojection(self.matches.seen[near], self.pose)
        pose, lens = reprojection.fit(self.pose, self.lens, lens_sigmas, scales)
        better = Hypothesis(pose, self.matches, lens, lens_sigmas)
        return better if np.count_nonzero(better.is_inlier) >= MIN_POINTS else None

    def is_same_answer(self, other: Hypothesis) -> bool:
        """Whether most of what the weaker explains, the stronger does too, and from near by."""
        weak, strong = sorted((self, other), key=lambda hypothesis: hypothesis.score)
        shared = np.count_nonzero(strong.is_explained & weak.is_inlier)
        return bool(shared > SAME_SHARE * np.count_nonzero(weak.is_inlier) and strong.is_near(weak))

    def is_near(self, other: Hypothesis) -> bool:
        """One compact thing looks much the same from far round it, so sharing inliers does not tell."""
        return self.pose.distance_to(other.pose)[0] < FAR_ROUND * self.scene_distance


@compiled
def _weighed(
    errors: np.ndarray, areas: np.ndarray, keypoints: np.ndarray, landmarks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each match's nats, and whether it is an inlier."""
    # Over 0 if an inlier is likelier than clutter. Only the matches that count need the logarithm.
    gains = CLUTTER_AREA / (2 * np.pi) / areas / (1 + errors**2 / TAILS) ** (TAILS // 2 + 1) - 1
    nats, is_inlier = np.zeros(len(errors)), np.zeros(len(errors), np.bool_)
    for row in best_claims(keypoints, landmarks, gains):
        nats[row], is_inlier[row] = math.log(1 + gains[row]), errors[row] < INLIER_SIGMAS
    return nats, is_inlier


@compiled
def capped(cells: np.ndarray, nats: np.ndarray) -> float:
    """The sum of matches' evidence. Neighbours err together, so no part of the image can add much."""
    return CELL_NATS * np.log1p(np.bincount(cells, nats) / CELL_NATS).sum()


def propose(
    matches: Matches,
    seeds: Sequence[Pose] = (),
    most: int = MOST_HYPOTHESES,
    least: int = MIN_POINTS,
    settled: bool = False,
    hopeless: float = 0,
) -> list[Hypothesis]:
    """The distinct poses that the matches allow, best first. Each is sought among what the others leave.

    If `settled`, the first pose is known to be no poor fit of a better one's matches. No more
    are sought after a rival whose score is `hopeless`.
    """
    found: list[Hypothesis] = []
    unexplained = np.ones(len(matches), bool)

    def admit(pose: Pose | None) -> bool:
        new = Hypothesis(pose, matches).refined() if pose else None
        if new is None:
            return False
        unexplained[new.is_explained] = False
        same = [old for old in found if new.is_same_answer(old)]
        if all(new.score > old.score for old in same):
            found[:] = [old for old in found if old not in same] + [new]
        return True

    if seeds and not settled:  # such a seed would hide them
        admit(ransac_pose(matches.seen, RANSAC_SIGMAS, RANSAC_DRAWS, matches.keyframes, least))
    for seed in seeds:
        admit(seed)
    for _ in range(most):
        least = max([least, *(round(FAINTEST_RIVAL * len(old.inliers)) for old in found)])
        seen, groups = matches.seen[unexplained], matches.keyframes[unexplained]
        if len(seen) < least:
            break
        if not admit(ransac_pose(seen, RANSAC_SIGMAS, RANSAC_DRAWS, groups, least)):
            break
        last = found[-1]
        if found[1:] and (np.count_nonzero(last.is_inlier) < least or last.score < hopeless):
            break
    # Along a direction that the matches barely fix, a narrow fit stalls short of the best pose.
    for _ in range(CLIMBS if found and not settled else 0):
        best = max(found, key=lambda hypothesis: hypothesis.score)
        wider = best.refined(10 * INLIER_SIGMAS, scales=(12, 12, 6, 3, ROBUST_SCALE))
        if wider is None or wider.score < 1.03 * best.score:
            break
        outdone = [best] if wider.is_near(best) else []
        found[:] = [old for old in found if old not in outdone and not wider.is_same_answer(old)]
        found.append(wider)
    return sorted(found, key=lambda hypothesis: -hypothesis.score)[:most]


def flipped(leader: Hypothesis) -> Hypothesis | None:
    """A small flat patch, such as a poster, looks almost the same from as far to its other side."""
    points, pose = leader.inliers.seen.points, leader.pose
    centre = np.sort(points, axis=0)[len(points) // 2]
    offsets = points - centre
    radii = lengths(offsets)
    offsets /= np.maximum(radii / _median(radii), 1)[:, None]  # strays must not tilt it
    normal = np.linalg.eigh(offsets.T @ offsets)[1][:, 0]
    sight = centre - pose.translation
    round_normal = exp_rotation(np.pi * normal)
    round_sight = exp_rotation(np.pi * sight / math.hypot(*sight))
    start = Pose(round_normal @ round_sight @ pose.rotation, centre - round_normal @ sight)
    twin = Hypothesis(start, leader.matches)
    if _median(twin.errors[leader.is_inlier]) > 15 * INLIER_SIGMAS:
        return None
    return twin.refined(15 * INLIER_SIGMAS, scales=(12, 6, 3, ROBUST_SCALE, ROBUST_SCALE))


def recalibrated(leader: Hypothesis) -> Hypothesis | None:
    """With the focal length and the principal point free.

    The inliers were chosen to suit the stated ones, so the fit starts wide enough to win others back.
    """
    rough = leader.refined(10 * INLIER_SIGMAS, MISCALIBRATION, (12, 12, 6, 3))
    return rough and rough.refined(lens_sigmas=MISCALIBRATION)


def _median(values: np.ndarray) -> float:
    """NumPy's takes ten times as long on so few."""
    return float(np.sort(values)[len(values) // 2]) if len(values) else math.inf
