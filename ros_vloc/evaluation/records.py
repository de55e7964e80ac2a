"""What is kept of each frame of a run: little enough for an hour of them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import cv2
import numpy as np

from ros_vloc.evaluation.drawing import CLOSE_SIGMAS, shown_evidence
from ros_vloc.evaluation.replay import Step
from ros_vloc.features.types import unit
from ros_vloc.features.views import resize
from ros_vloc.geometry.camera import Camera, dehomogenise
from ros_vloc.geometry.pose import Pose, largest_sigmas
from ros_vloc.relocalization.result import Fix, is_wrong
from ros_vloc.store.reader import Map

CANDIDATES = 10
#: The longer side of a kept picture.
PICTURE_SIDE = 400
#: Pictures are kept of so many frames spread through a run, as many refused, and the first wrong.
MAX_PICTURES, MAX_WRONG_PICTURES = 300, 50
#: The matches kept of a frame are fewer in a long run, so that all together stay under this.
MAX_MATCHES = 1_000_000
#: A keyframe is a right candidate if this share of its landmarks is in view, from within this angle.
SHARED_VIEW, SHARED_ANGLE = 0.2, math.radians(45)
#: A position's 95% region reaches this many sigmas: the root of chi-squared with three degrees.
SIGMAS_95 = 2.796


class Grade(IntEnum):
    """How a frame went, from best to worst."""

    FINE, FAIR, UNCHECKED, ROUGH, REFUSED, WRONG = range(6)

    @property
    def failed(self) -> bool:
        return self >= Grade.ROUGH


#: The largest error of a fine and of a fair fix, as shares of one that is wrong.
FINE_SHARE, FAIR_SHARE = 0.1, 0.5


@dataclass(frozen=True)
class Record:
    stamp: int
    #: The stage that gave a fix, or the reason for none.
    outcome: str
    pose: Pose | None
    truth: Pose | None
    candidates: list[int]
    #: The place among the candidates of the first right one; CANDIDATES for none; -1 if unknown.
    first_right: int
    seconds: float
    stages: dict[str, float] = field(default_factory=dict)
    odom_from_camera: Pose | None = None
    #: The error's squared Mahalanobis distance, and the position's sigma in metres.
    surprise: float = math.nan
    sigma: float = math.nan
    inliers: int = 0
    #: Three bytes a match: x and y in 255ths of the image, and 1 if it fits loosely.
    matches: bytes = b""
    #: The keyframes that gave them, most first.
    keyframes: tuple[int, ...] = ()
    #: Metres to the scene, and the error that the fix claims to be within, 19 times in 20.
    scene_distance: float = 0.0
    bound: float = math.nan
    #: What would have helped a refused frame.
    advice: str = ""
    state: str = ""

    @cached_property
    def error(self) -> tuple[float, float]:
        """Metres and degrees; infinite with no fix."""
        return (
            self.pose.distance_to(self.truth) if self.pose and self.truth else (math.inf, math.inf)
        )

    @cached_property
    def is_wrong(self) -> bool:
        return bool(
            self.pose and self.truth and is_wrong(self.pose, self.truth, self.scene_distance)
        )

    def grade(self, tolerance: float) -> Grade:
        """`tolerance` is the error in metres that makes a fix wrong, at the map's usual distance."""
        if not (self.pose and self.truth):
            return Grade.UNCHECKED if self.pose else Grade.REFUSED
        if self.is_wrong:
            return Grade.WRONG
        share = self.error[0] / tolerance
        return (
            Grade.FINE
            if share <= FINE_SHARE
            else Grade.FAIR
            if share <= FAIR_SHARE
            else Grade.ROUGH
        )


@dataclass
class Run:
    records: list[Record] = field(default_factory=list)
    #: JPEGs, by the record's number.
    pictures: dict[int, bytes] = field(default_factory=dict)
    aspect: float = 4 / 3
    #: The run took every so many of the recording's frames.
    every: int = 1


def shares_view(map_: Map, keyframe: int, pose: Pose, camera: Camera) -> bool:
    placed = map_.keyframe(keyframe)
    points = placed.landmarks.points[::4]
    now, then = unit(points - pose.translation), unit(points - placed.pose.translation)
    alike = np.sum(now * then, axis=1) > math.cos(SHARED_ANGLE)
    seen = camera.sees(dehomogenise(pose.apply_inverse(points))) & alike
    return bool(np.count_nonzero(seen) > SHARED_VIEW * len(points))


def first_right(map_: Map, candidates: list[int], truth: Pose, camera: Camera) -> int:
    return next(
        (rank for rank, k in enumerate(candidates) if shares_view(map_, k, truth, camera)),
        CANDIDATES,
    )


def record_run(map_: Map, steps: Iterable[Step], count: int, every: int = 1) -> Run:
    """Of about `count` steps."""
    run, spacing = Run(every=every), -(-count // MAX_PICTURES) or 1
    last_bad, wrong, most = -spacing, 0, max(8, MAX_MATCHES // max(count, 1))
    for index, step in enumerate(steps):
        record, camera = _record(map_, step, most), step.frame.camera
        run.records.append(record)
        wrong += record.is_wrong
        bad = (record.pose is None or record.is_wrong) and index - last_bad >= spacing
        last_bad, run.aspect = index if bad else last_bad, camera.width / camera.height
        if bad or index % spacing == 0 or (record.is_wrong and wrong <= MAX_WRONG_PICTURES):
            run.pictures[index] = _picture(step.frame.image)
    return run


def _picture(image: np.ndarray) -> bytes:
    height, width = (max(1, round(side * PICTURE_SIDE / max(image.shape))) for side in image.shape)
    small = resize(image, (width, height))
    return cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 50])[1].tobytes()


def _record(map_: Map, step: Step, most_matches: int) -> Record:
    frame, result, truth = step.frame, step.result, step.frame.map_from_camera
    evidence, fix = shown_evidence(result), result if isinstance(result, Fix) else None
    candidates = evidence.candidates[:CANDIDATES].tolist()
    surprise = math.nan
    if fix and truth:
        error = fix.map_from_camera.step_to(truth)
        surprise = float(error @ np.linalg.solve(fix.covariance, error))
    matches = np.c_[255 * evidence.pixels / frame.camera.size, evidence.errors > CLOSE_SIGMAS]
    kept = matches[:: -(-len(matches) // most_matches) or 1]
    return Record(
        frame.stamp,
        result.stage if isinstance(result, Fix) else result.reason.label,
        fix.map_from_camera if fix else None,
        truth,
        candidates,
        first_right(map_, candidates, truth, frame.camera) if truth else -1,
        step.seconds,
        step.stages,
        frame.odom_from_camera,
        surprise,
        math.sqrt(np.trace(fix.covariance[:3, :3])) if fix else math.nan,
        len(matches),
        np.clip(kept, 0, 255).round().astype(np.uint8).tobytes(),
        tuple(evidence.keyframes[:CANDIDATES]),
        scene_distance=fix.scene_distance if fix else 0.0,
        bound=SIGMAS_95 * largest_sigmas(fix.covariance)[0] if fix else math.nan,
        advice="" if isinstance(result, Fix) else result.advice,
        state=step.state,
    )
