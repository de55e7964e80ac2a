"""What is kept of each frame of a run: little enough for an hour of them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import cv2
import numpy as np

from ros_vloc.evaluation.drawing import POOR_SIGMAS
from ros_vloc.evaluation.replay import Step
from ros_vloc.features.types import unit
from ros_vloc.features.views import resize
from ros_vloc.geometry.camera import Camera, dehomogenise
from ros_vloc.geometry.pose import Pose
from ros_vloc.relocalization.result import Fix
from ros_vloc.store.reader import Map

CANDIDATES = 10
PICTURE_WIDTH = 320
#: Pictures are kept of this many frames spread through a run, and of as many that went badly.
MAX_PICTURES = 150
#: The matches kept of a frame are fewer in a long run, so that all together stay under this.
MAX_MATCHES = 1_000_000
#: A keyframe is a right candidate if this share of its landmarks is in view, from within this angle.
SHARED_VIEW, SHARED_ANGLE = 0.2, math.radians(45)


@dataclass(frozen=True, slots=True)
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
    #: Three bytes a match: x and y in 255ths of the image, and doubt in 255ths.
    matches: bytes = b""

    @property
    def error(self) -> tuple[float, float]:
        """Metres and degrees; infinite with no fix."""
        return (
            self.pose.distance_to(self.truth) if self.pose and self.truth else (math.inf, math.inf)
        )

    @property
    def is_wrong(self) -> bool:
        return bool(self.pose and self.truth) and (self.error[0] > 0.5 or self.error[1] > 10)


@dataclass
class Run:
    records: list[Record] = field(default_factory=list)
    #: JPEGs, by the record's number.
    pictures: dict[int, bytes] = field(default_factory=dict)
    aspect: float = 4 / 3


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


def record_run(map_: Map, steps: Iterable[Step], count: int) -> Run:
    run, spacing = Run(), -(-count // MAX_PICTURES) or 1
    last_bad, most = -spacing, max(8, MAX_MATCHES // max(count, 1))
    for index, step in enumerate(steps):
        record = _record(map_, step, most)
        run.records.append(record)
        bad = (record.pose is None or record.is_wrong) and index - last_bad >= spacing
        if bad or index % spacing == 0:
            last_bad, run.aspect = (
                index if bad else last_bad,
                step.frame.camera.width / step.frame.camera.height,
            )
            small = resize(
                step.frame.image, (PICTURE_WIDTH, max(1, round(PICTURE_WIDTH / run.aspect)))
            )
            run.pictures[index] = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 55])[
                1
            ].tobytes()
    return run


def _record(map_: Map, step: Step, most_matches: int) -> Record:
    frame, result, truth = step.frame, step.result, step.frame.map_from_camera
    evidence, fix = result.evidence, result if isinstance(result, Fix) else None
    candidates = evidence.candidates[:CANDIDATES].tolist()
    surprise = math.nan
    if fix and truth:
        error = fix.map_from_camera.step_to(truth)
        surprise = float(error @ np.linalg.solve(fix.covariance, error))
    shares = np.c_[evidence.pixels / frame.camera.size, evidence.errors / POOR_SIGMAS]
    kept = shares[:: -(-len(shares) // most_matches) or 1]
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
        len(shares),
        np.clip(255 * kept, 0, 255).astype(np.uint8).tobytes(),
    )
