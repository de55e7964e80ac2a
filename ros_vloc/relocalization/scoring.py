"""Whether the leading pose is right: its odds against every other explanation of the same image.

Nothing here reads a map or an image.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ros_vloc.compiled import compiled
from ros_vloc.geometry.pose import CHI2_95, Pose, largest_sigmas
from ros_vloc.relocalization.fitted import FITTED, Fitted
from ros_vloc.relocalization.guided import Guided
from ros_vloc.relocalization.hypotheses import Hypothesis, capped
from ros_vloc.relocalization.matching import CELLS
from ros_vloc.relocalization.result import Reason, wrong_beyond

#: A pose is published only when the chance that it is wrong is under this.
RISK = 0.002
#: Any three matches fit some pose exactly, and give it about these nats.
FREE_NATS = 25.0
#: Chance has never given this many times its usual evidence.
SURE = 4.0
#: The share of a prior's log odds that counts against chance.
PRIOR_ON_CHANCE = 0.2
#: However small the scene, a pose this share of its distance away is another place.
ANOTHER_PLACE = 0.15
#: A calibration that is off by this share of the focal length does at least this harm.
GROSS_LENS, GROSS_LENS_HARM = 0.06, 0.1
#: A cell of a true pose fails to match this often, and a false one matches at this share of the rate.
UNMATCHABLE, LUCK = 0.02, 0.1
EXCUSING_PARALLAX = 0.1
#: Under blur, either of two identical places falls short by up to this in some cells, by luck.
STRAY_NATS = 5.0
#: So many inliers on each side may lie beyond an object's edge, by luck.
STRAY_INLIERS = 2
_SIDES = np.array([[1.0, 1, 0, -1, -1, -1, 0, 1], [0, 1, 1, 1, 0, -1, -1, -1]])

#: Capped nats: of the nearest-neighbour matches alone, and of all.
Support = tuple[float, float]


@dataclass(frozen=True)
class Alternative:
    """Another explanation of the image, and the evidence that parts it from the leader."""

    reason: Reason
    #: The name of its fitted prior, if it has one.
    prior: str
    #: For the leader and not for this, and the other way round. What both explain cancels.
    ours: Support
    theirs: Support
    #: What clutter would have given either, as the best of all the poses that a search could try.
    chance: float = 0.0
    #: Log odds from outside the matches, such as odometry's.
    favour: float = 0.0
    #: The chance that the leader's pose is wrong if this is the truth.
    harm: float = 1.0
    #: For a moved object, the share of the view that it would have to cover.
    cover: float = 1.0
    #: And the nats against the leader for landmarks that should be in view and are not, and for
    #: those that are missed on more than one side of it.
    misses: float = 0.0
    enclosure: float = 0.0

    def log_odds(self, fitted: Fitted = FITTED) -> float:
        """Evidence is compared by ratio: how much of it a true pose gets depends on how well its
        place happened to be mapped, so a margin of nats means little between two large sums."""
        ours, theirs = (
            max(plain + fitted.context_trust * (both - plain) - self.chance + fitted.inertia, 1)
            for plain, both in (self.ours, self.theirs)
        )
        prior = getattr(fitted, self.prior) if self.prior else 0.0
        prior -= fitted.moved_by_cover * math.log(self.cover)
        # Neighbours are missed together, so their nats do not add up.
        prior += fitted.moved_by_misses * math.sqrt(self.misses)
        prior += fitted.moved_by_enclosure * math.sqrt(self.enclosure)
        return float(prior + self.favour + fitted.sharpness * math.log(theirs / ours))


@dataclass(frozen=True)
class Verdict:
    #: The chance that the leader's pose is wrong.
    risk: float
    #: The alternative that takes most of that; None if the risk is acceptable.
    reason: Reason | None


@dataclass(frozen=True)
class Prior:
    """Where the camera is thought to be, by odometry, the last pose or a hint."""

    map_from_camera: Pose
    covariance: np.ndarray
    #: The log odds that a pose there gains on any elsewhere. Images can outvote it.
    nats: float = 14.0

    @staticmethod
    def within(map_from_camera: Pose, metres: float, degrees: float, nats: float = 14.0) -> Prior:
        """One whose 95% region reaches about this far."""
        sigmas = np.repeat([metres, math.radians(degrees)], 3) / math.sqrt(CHI2_95)
        return Prior(map_from_camera, np.diag(sigmas**2), nats)

    def favour(self, hypothesis: Hypothesis) -> float:
        step = self.map_from_camera.step_to(hypothesis.pose)
        surprise = step @ np.linalg.solve(self.covariance, step)
        # Within its 95% region a prior prefers no pose to another.
        return float(max(0.0, self.nats - max(0.0, surprise - CHI2_95) / 2))


def judge(alternatives: Sequence[Alternative], fitted: Fitted = FITTED) -> Verdict:
    odds = np.exp(np.minimum([each.log_odds(fitted) for each in alternatives], 50))
    risks = odds * [each.harm for each in alternatives]
    # An alternative that leaves the pose as it is must not drown the others.
    risks /= 1 + odds
    risk = float(min(risks.sum(), 1))
    return Verdict(risk, alternatives[int(risks.argmax())].reason if risk > RISK else None)


def support(hypothesis: Hypothesis, nats: np.ndarray | None = None) -> Support:
    matches, nats = hypothesis.matches, hypothesis.nats if nats is None else nats
    return capped(matches.cells, nats * ~matches.contextual), capped(matches.cells, nats)


def by_chance(hypothesis: Hypothesis) -> float:
    return chance_among(len(hypothesis.matches))


def chance_among(matches: int) -> float:
    """The a-contrario term: three matches fit for free, and any three could have been tried."""
    return FREE_NATS + 3 * math.log(matches)


def is_sure(hypotheses: Sequence[Hypothesis], times: float = SURE) -> bool:
    """Whether some part of the map has been recognised beyond doubt, rightly placed or not."""
    return any(each.score > times * by_chance(each) for each in hypotheses)


def standing(hypothesis: Hypothesis, fitted: Fitted = FITTED) -> float:
    """Its log odds against a pose that chance gave."""
    chance = by_chance(hypothesis)
    return -Alternative(Reason.WEAK, "", support(hypothesis), (chance, chance), chance).log_odds(
        fitted
    )


def unknown_place(leader: Hypothesis, favour: float = 0.0) -> Alternative:
    """A prior says little against this: false matches with a keyframe give poses near it too."""
    chance = by_chance(leader)
    reason = Reason.WEAK if leader.score > 2 * chance else Reason.UNKNOWN_PLACE
    return Alternative(
        reason,
        "unknown_place",
        support(leader),
        (chance, chance),
        chance,
        -PRIOR_ON_CHANCE * favour,
    )


def other_place(leader: Hypothesis, rival: Hypothesis, favour: float = 0.0) -> Alternative:
    """Another pose that the search found: an aliased place, or a second motion."""
    shared = np.isin(rival.inliers.cells, leader.inliers.cells).mean() > 0.5
    reason = Reason.AMBIGUOUS if shared else Reason.SCENE_CHANGED
    return Alternative(
        reason, "", *_unshared(leader, rival), by_chance(leader), favour, harm(leader, rival)
    )


def planar_flip(leader: Hypothesis, twin: Hypothesis, favour: float = 0.0) -> Alternative:
    return Alternative(
        Reason.AMBIGUOUS, "", *_net_of_each_cell(leader, twin), 0, favour, harm(leader, twin)
    )


def other_lens(leader: Hypothesis, rival: Hypothesis, map_lens: bool) -> Alternative:
    """Where the matches cannot tell what the lens is, the rival's wide covariance does the harm."""
    risk = harm(leader, rival, np.add(*rival.covariances()))
    if (
        not map_lens and np.abs(rival.lens[:3]).max() > GROSS_LENS
    ):  # then the fit may not have found its true error
        risk = max(risk, GROSS_LENS_HARM)
    prior = "map_lens_wrong" if map_lens else "new_lens_wrong"
    return Alternative(Reason.CALIBRATION, prior, *_net_of_each_cell(leader, rival), harm=risk)


def mirror(leader: Hypothesis, rival: Hypothesis, favour: float = 0.0) -> Alternative:
    return Alternative(
        Reason.MIRRORED, "mirrored", support(leader), support(rival), by_chance(leader), -favour
    )


def moved_object(
    leader: Hypothesis,
    refined: Hypothesis,
    size: tuple[int, int],
    rivals: Sequence[Hypothesis],
    misses: tuple[float, float] = (0.0, 0.0),
    favour: float = 0.0,
) -> Alternative:
    """All within the outline of the leader's inliers is one object, which has moved or is a picture.

    That explains the inliers just as well, so only what lies beyond them can speak. A bare wall
    does not, so the object's share is of the whole picture, which is of this `size`.
    """
    outline = outline_of(refined.inliers.positions)
    chance, beyond = by_chance(leader), is_beyond(outline, leader.matches.positions)
    theirs = max(
        [(chance, chance), *(support(rival, rival.nats * beyond) for rival in rivals)], key=sum
    )
    reason = Reason.BUNCHED if theirs[1] <= chance else Reason.SCENE_CHANGED
    cover = min(max(cv2.contourArea(outline) * max(size) / min(size), 1e-3), 1.0)
    return Alternative(
        reason,
        "moved",
        (chance, chance),
        theirs,
        chance,
        -favour,
        cover=cover,
        misses=misses[0],
        enclosure=misses[1],
    )


def shortfalls(own: Guided, most: np.ndarray | float = math.inf) -> np.ndarray:
    """Each cell's nats against a pose whose landmarks meet keypoints there that look different.

    Poisson counts: at the rate of the cells that do match, against what another sight gives by luck.
    """
    rate = own.found.sum() / max(own.expected[own.found > 0].sum(), 1)
    due = np.minimum(rate * own.expected, most)
    return np.asarray(np.maximum((1 - LUCK) * due + own.found * math.log(LUCK), 0))


def unexcused(own: Guided, refined: Hypothesis, baseline: float) -> tuple[float, float]:
    """The cells' shortfalls and the enclosure, as far as a new viewpoint would not cause them.

    What is near, such as the road before a car, looks different after a much shorter `baseline`.
    """
    weights = 1 / (1 + (baseline / own.ranges / EXCUSING_PARALLAX) ** 2)
    by_cell = np.bincount(own.cells, weights, CELLS**2) / np.maximum(own.expected, 1)
    return float(shortfalls(own) @ by_cell), enclosure(own, refined.inliers.positions, weights)


def enclosure(own: Guided, inliers: np.ndarray, weights: np.ndarray) -> float:
    """The nats of the landmarks missed round the inliers, but for those on the worst side.

    Something in the way hides one side of a true pose's view. A screen's picture ends on all.
    """
    bounds = np.sort(inliers @ _SIDES, axis=0)[-1 - STRAY_INLIERS]
    beyond = own.known @ _SIDES > bounds
    inside = ~beyond.any(axis=1)
    rate = np.count_nonzero(own.is_found & inside) / (np.count_nonzero(inside) + 1)
    lost = weights * (~inside & ~own.is_found)
    return float(max(lost.sum() - (lost @ beyond).max(), 0) * -math.log1p(-(1 - LUCK) * rate))


def missed(own: Guided, other: Guided) -> float:
    """Only as far as another pose finds its landmarks in those cells, which shows that they are not hidden."""
    nats = np.sort(shortfalls(own, other.found))
    # Of two identical places, one has often been mapped better in some one cell.
    nats[-1] = nats[-2]
    likelihoods = np.exp(-np.maximum(nats - STRAY_NATS, 0))
    return float(abs(np.log(UNMATCHABLE + (1 - UNMATCHABLE) * likelihoods).sum()))


def _unshared(leader: Hypothesis, rival: Hypothesis) -> tuple[Support, Support]:
    gains = leader.nats - rival.nats
    return support(leader, np.maximum(gains, 0)), support(leader, np.maximum(-gains, 0))


def _net_of_each_cell(leader: Hypothesis, rival: Hypothesis) -> tuple[Support, Support]:
    """For two fits to the same landmarks, where either gains on some matches by noise alone."""
    matches, gains = leader.matches, leader.nats - rival.nats
    plain, both = (
        np.bincount(matches.cells, gains * kept, CELLS**2) for kept in (~matches.contextual, 1)
    )
    cells = np.arange(CELLS**2)
    ours, theirs = (
        (capped(cells, np.maximum(side * plain, 0)), capped(cells, np.maximum(side * both, 0)))
        for side in (1, -1)
    )
    return ours, theirs


def harm(leader: Hypothesis, rival: Hypothesis, covariance: np.ndarray | None = None) -> float:
    """The chance that the leader is wrong if the rival is right. Neither is exact, so the edge is soft."""
    metres, degrees = wrong_beyond(leader.scene_distance)
    limits = min(metres, ANOTHER_PLACE * leader.scene_distance), degrees
    sigmas = (0.0, 0.0) if covariance is None else largest_sigmas(covariance)
    margin = min(
        (limit - apart) / math.hypot(sigma, limit / 6)
        for limit, apart, sigma in zip(
            limits, leader.pose.distance_to(rival.pose), sigmas, strict=True
        )
    )
    # An uncertain rival may be too far off to either side.
    return min(1.0, math.erfc(margin / math.sqrt(2)) * (0.5 if covariance is None else 1))


def outline_of(positions: np.ndarray) -> np.ndarray:
    return np.asarray(cv2.convexHull(positions.astype(np.float32))[:, 0])


@compiled
def is_beyond(outline: np.ndarray, positions: np.ndarray) -> np.ndarray:
    beyond = np.zeros(len(positions), np.bool_)
    for corner in range(len(outline)):
        x, y = outline[corner - 1, 0], outline[corner - 1, 1]
        across, down = outline[corner, 0] - x, outline[corner, 1] - y
        for row in range(len(positions)):
            beyond[row] |= (positions[row, 0] - x) * down - (positions[row, 1] - y) * across > 1e-6
    return beyond
