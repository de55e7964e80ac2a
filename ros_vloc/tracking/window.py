"""The last few frames of all cameras. Together they may give a fix that none gives alone."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from ros_vloc.features.blur import blur_length
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pnp import MIN_POINTS, Reprojection
from ros_vloc.geometry.pose import Pose, largest_sigmas
from ros_vloc.relocalization import scoring
from ros_vloc.relocalization.hypotheses import Hypothesis, flipped
from ros_vloc.relocalization.outcome import evidence_of, fix_of
from ros_vloc.relocalization.relocalizer import Relocalizer
from ros_vloc.relocalization.result import Evidence, Fix, Reason, Refusal, Result, wrong_beyond
from ros_vloc.relocalization.scoring import Alternative, Prior
from ros_vloc.tracking import precision, rig
from ros_vloc.tracking.odometry import Odometer, Reading
from ros_vloc.tracking.rig import Part, Place

#: The most frames in the window, places that are solved for each, and places that are looked at again.
PARTS, PLACES, LOOKED_AT = 8, 6, 2
#: A pose adds no place if one already explains this share of its inliers.
SAME_SHARE = 0.5
#: However far the scene, a wrong pose must be this many sigmas off: they have no width to spare.
LEAST_SIGMAS = 2.0
#: Frames are tied for this long by odometry, and for this long with none.
SPAN, INSTANT = 30 * SECOND, SECOND // 20
#: These speak against a pose, and more frames of the same would not answer them.
OBJECTIONS = (Reason.SCENE_CHANGED, Reason.MIRRORED, Reason.CALIBRATION)


class Window:
    def __init__(self, relocalizer: Relocalizer) -> None:
        self._relocalizer = relocalizer
        self._parts: list[Part] = []
        #: Best first, as of the newest part.
        self._places: list[Place] = []

    def leads(self, frame: Frame, reading: Reading | None, odometer: Odometer) -> list[Prior]:
        """Where the living places put a frame. They say where to look, and carry no weight."""
        part = _part(frame, reading, Evidence())
        if not (self._places and _are_tied(self._parts[-1], part)):
            return []
        newest = (place.newest for place in self._places[:LOOKED_AT])
        return [
            Prior(
                *rig.carried(self._parts[-1], part, odometer, fit.hypothesis.pose, fit.covariance),
                0,
            )
            for fit in newest
        ]

    def add(
        self,
        frame: Frame,
        reading: Reading | None,
        odometer: Odometer,
        result: Result,
        prior: Prior | None,
    ) -> Result:
        """A frame's own result, or the window's fix in place of its refusal."""
        if isinstance(result, Refusal) and result.reason in OBJECTIONS:
            self._parts, self._places = [], []
            return result
        if not result.evidence.matches or (isinstance(result, Fix) and result.stage == "tracked"):
            return result
        part = _part(frame, reading, result.evidence)
        if isinstance(result, Refusal) or result.stage == "learned":  # or it is only smooth
            part = replace(part, blur=blur_length(frame.image) / frame.camera.focal)
        self._parts = [*(old for old in self._parts if _are_tied(old, part)), part][-PARTS:]
        self._places = []
        if isinstance(result, Fix):
            return result
        with self._relocalizer.stopwatch("window"):
            self._places = self._solved(odometer)
            fix = (
                self._judged(frame, result, prior, odometer)
                if self._places and self._parts[1:]
                else None
            )
        return fix or result

    def _solved(self, odometer: Odometer) -> list[Place]:
        """From each part's strongest poses, and from the look-alikes of the best."""
        seeds = [
            (index, own)
            for index, part in enumerate(self._parts)
            for own in part.evidence.hypotheses
        ]
        if not seeds:
            return []
        seeds.sort(key=lambda seed: -seed[1].score)
        places: list[Place] = []

        def grow(index: int, own: Hypothesis, pose: Pose) -> None:
            spread = Reprojection(own.inliers.seen, own.pose).covariances(
                own.pose, np.zeros(len(own.inliers))
            )[0]
            places.append(rig.solve(self._parts, odometer, index, pose, 9 * spread))

        for index, own in seeds:
            known = (place.fits[index].hypothesis for place in places)
            if len(places) < PLACES and not any(
                other.is_inlier[own.is_inlier].mean() > SAME_SHARE for other in known
            ):
                grow(index, own, own.pose)
        index, own = seeds[0]
        doubles = self._relocalizer.searcher.neighbourhoods.doubles(own.pose, own.scene_distance)
        for pose in [*doubles, *(twin.pose for twin in [flipped(own)] if twin)]:
            grow(index, own, pose)
        return sorted(places, key=lambda place: -sum(place.support()))

    def _judged(
        self, frame: Frame, refusal: Refusal, prior: Prior | None, odometer: Odometer
    ) -> Fix | None:
        """By the same odds as a single frame."""

        def favour(place: Place) -> float:
            return prior.favour(place.newest.hypothesis) if prior else 0.0

        leader, *rivals = self._places
        own = leader.newest.hypothesis
        # A frame that adds nothing has no fix of its own: that would be odometry in disguise.
        if leader.newest.gain <= 0 or len(own.inliers) < MIN_POINTS:
            return None
        chance = scoring.chance_among(len(leader.nats))
        nothing = chance, chance
        alternatives = [
            Alternative(Reason.WEAK, "unknown_place", leader.support(), nothing, chance),
            Alternative(
                Reason.BUNCHED,
                "moved",
                nothing,
                nothing,
                favour=-favour(leader),
                cover=_cover(leader, frame.camera),
            ),
        ]
        alternatives += [
            Alternative(
                Reason.MIRRORED, "mirrored", leader.support(), scoring.support(mirrored), chance
            )
            for part in self._parts
            if (mirrored := part.evidence.mirrored)
        ]
        for rival in rivals:
            gains = leader.nats - rival.nats
            ours, theirs = (
                leader.support(np.maximum(gains, 0)),
                rival.support(np.maximum(-gains, 0)),
            )
            harm = scoring.harm(own, rival.newest.hypothesis)
            alternatives.append(
                Alternative(
                    Reason.AMBIGUOUS, "", ours, theirs, chance, favour(rival) - favour(leader), harm
                )
            )
        fitted = self._relocalizer.decider.fitted
        if scoring.judge(alternatives, fitted).reason:
            return None
        map_ = self._relocalizer.searcher.map_
        own, local = precision.weighed(map_, self._parts, leader, odometer, fitted)
        reach = LEAST_SIGMAS * largest_sigmas(local)[0]
        is_marginal = (
            reach > wrong_beyond(own.scene_distance)[0] and not self._relocalizer.max_sigma
        )
        if len(own.inliers) < MIN_POINTS or is_marginal:
            return None
        evidence = evidence_of(own, max(frame.camera.size), refusal.evidence)
        fix = fix_of(map_, own, local, "window", evidence, self._relocalizer.max_sigma)
        return replace(fix, unaided=False) if isinstance(fix, Fix) else None


def _part(frame: Frame, reading: Reading | None, evidence: Evidence) -> Part:
    return Part(frame.stamp, frame.camera_name, frame.base_from_camera, reading, evidence)


def _are_tied(old: Part, new: Part) -> bool:
    if old.odometry and new.odometry:
        return abs(new.stamp - old.stamp) <= SPAN
    return abs(new.stamp - old.stamp) <= INSTANT and old.camera != new.camera


def _cover(place: Place, camera: Camera) -> float:
    """The share of a view that one object would have to fill, to hold all the inliers."""
    shares, half_view = [], np.divide(camera.size, 2 * camera.focal)
    for fit in place.fits:
        own, points = fit.hypothesis, place.points[place.nats > 0]
        if fit.gain > 0:
            local = own.pose.apply_inverse(points)
            if np.mean(local[:, 2] <= 0) > 0.1:
                return 1.0  # they lie all round the robot
            ahead = local[local[:, 2] > 0]
            seen = np.clip(ahead[:, :2] / ahead[:, 2:], -half_view, half_view)
            shares.append(cv2.contourArea(scoring.outline_of(seen)) / (4 * half_view.prod()))
    return float(np.clip(max(shares), 1e-3, 1))
