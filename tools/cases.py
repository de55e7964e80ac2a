"""The real recordings in ../shared, and maps of them and of rendered places."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from operator import itemgetter
from pathlib import Path

import numpy as np

from ros_vloc.features.method import Method, load_method
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import CHI2_95, Pose
from ros_vloc.jobs.building import MapBuilder
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.relocalization.result import Fix, Result, wrong_beyond
from ros_vloc.settings import MappingSettings
from ros_vloc.sources.open import open_source
from ros_vloc.sources.source import Request
from ros_vloc.store.reader import Map
from tools.test_assets import SHARED

DATA = SHARED / "data"
CASES = ("desk", "lounge", "castle", "lounge-far")
#: Metres and degrees beyond which a fix is wrong, for a case whose truth is rough.
Limits = tuple[float, float] | None
#: hloc on each case: frames within 5 cm and 5 degrees, median error in cm, and map size in MB.
HLOC = {
    "desk": (56, 1.32, 21.1),
    "lounge": (56, 1.68, 20.1),
    "castle": (13, 1.72, 8.6),
    "lounge-far": (25, 7.90, None),
}


@cache
def frames_of(case: str, part: str = "query") -> list[Frame]:
    return list(
        open_source(DATA / case / part, Request(wants_poses=True, wants_depth=part == "map"))
    )


@cache
def method_of(features: str) -> Method:
    return load_method(features)


def map_frames(
    frames: Iterable[Frame], path: Path, features: str | Method, depth: bool = True
) -> Path:
    method = method_of(features) if isinstance(features, str) else features
    settings = MappingSettings(method.kind.name, depth, overwrite=True)
    with MapBuilder(path, settings=settings, runtime=method) as builder:
        for frame in frames:
            builder.add(frame)
        builder.finish()
    return path


def localizer_of(path: Path) -> Localizer:
    map_ = Map(path)
    return Localizer(map_, method_of(map_.kind.name))


def limits_of(case: str, part: str = "query") -> Limits:
    file = DATA / case / part / "limits.json"
    return itemgetter("metres", "degrees")(json.loads(file.read_text())) if file.exists() else None


def is_wrong_for(frame: Frame, pose: Pose, scene_distance: float, limits: Limits = None) -> bool:
    if frame.map_from_camera is None:
        return True
    errors = pose.distance_to(frame.map_from_camera)
    return bool(np.any(np.greater(errors, limits or wrong_beyond(scene_distance))))


@dataclass(frozen=True)
class Score:
    results: list[Result]
    #: Metres and degrees for each frame; infinite with no fix.
    errors: np.ndarray
    #: For each fix, its error's squared Mahalanobis distance and its position's sigma.
    surprises: np.ndarray
    sigmas: np.ndarray
    #: A frame with no true pose in the map can only get a wrong fix.
    wrong: int

    @staticmethod
    def of(
        frames: Iterable[Frame], locate: Callable[[Frame], Result], limits: Limits = None
    ) -> Score:
        results, errors, surprises, sigmas, wrong = [], [], [], [], 0
        for frame in frames:
            result, truth = locate(replace(frame, map_from_camera=None)), frame.map_from_camera
            results.append(result)
            errors.append(
                result.map_from_camera.distance_to(truth)
                if isinstance(result, Fix) and truth
                else (np.inf, np.inf)
            )
            if isinstance(result, Fix):
                wrong += is_wrong_for(frame, result.map_from_camera, result.scene_distance, limits)
            if isinstance(result, Fix) and truth:
                step = result.map_from_camera.step_to(truth)
                surprises.append(step @ np.linalg.solve(result.covariance, step))
                sigmas.append(np.sqrt(np.trace(result.covariance[:3, :3])))
        return Score(results, np.array(errors), np.array(surprises), np.array(sigmas), wrong)

    @property
    def fixes(self) -> int:
        return sum(isinstance(result, Fix) for result in self.results)

    @property
    def right(self) -> int:
        return self.fixes - self.wrong

    def within(self, metres: float, degrees: float = 5) -> int:
        return int(np.all(self.errors <= (metres, degrees), axis=1).sum())

    @property
    def coverage(self) -> float:
        """The share of fixes whose 95% region holds the truth."""
        return float(np.mean(self.surprises < CHI2_95))

    @property
    def sigma_over_error(self) -> float:
        return float(
            np.median(self.sigmas) / np.median(self.errors[np.isfinite(self.errors[:, 0]), 0])
        )
