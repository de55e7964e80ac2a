"""All the trials of single frames. `make fit` learns from one draw of them, and `make stress` judges another."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from zlib import crc32

import numpy as np

from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.pose import Pose, fit_rigid
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.store.reader import Map
from tools import stages, trials
from tools.cases import Limits, frames_of, limits_of, localizer_of, map_frames

#: Each real recording: its map, its frames, and the place that is left out of the fit that judges it.
RECORDINGS = {
    "desk": ("desk", "query", "desk"),
    "lounge": ("lounge", "query", "lounge"),
    "castle": ("castle", "query", "castle"),
    "lounge-far": ("lounge-far", "query", "lounge"),
    "husky": ("husky", "query", "husky"),
    "campus by night": ("campus", "query", "campus"),
    "campus by day": ("campus", "query-day", "campus"),
    "village": ("village", "query", "village"),
}
#: How many frames of each are degraded in each way, at a size of 1. Large frames cost more.
DEGRADED = {"desk": 5, "lounge": 8, "castle": 3, "lounge-far": 5, "husky": 3, "campus by day": 2}
#: An unmapped part of the same place is the stranger that looks most like a map.
HALVED = ("lounge", "castle", "husky", "campus by night", "campus by day", "village")
BEYOND = "real places, beyond the half that was mapped"
STRANGERS, RENDERED = 10, 24


@dataclass(frozen=True)
class Trial:
    #: "clean", "strangers", "degraded", "misleading" or "rendered".
    part: str
    name: str
    recording: str
    place: str
    map_name: str
    mapping: Callable[[], Iterator[Frame] | Sequence[Frame]]
    frames: Callable[[], Iterator[Frame] | Sequence[Frame]]
    limits: Limits = None
    #: The share of the clean recall that it must keep.
    needed: float = 0.0
    #: If the map's poses drift, the true ones by their stamps.
    truth: dict[int, Pose] | None = None

    def frames_in(self, map_: Map) -> Iterable[Frame]:
        """With their truths in the map's frame, after the rigid alignment that a user would make."""
        if self.truth is None:
            return self.frames()
        poses = [map_.pose(index) for index in range(len(map_))]
        map_from_truth = fit_rigid(poses, [self.truth[keyframe.stamp] for keyframe in map_])
        return (
            replace(f, map_from_camera=map_from_truth @ f.map_from_camera) for f in self.frames()
        )


@dataclass
class Maps:
    """Each trial's map, made when it is first needed."""

    folder: Path
    features: str
    _last: tuple[str, Localizer] | None = None

    def localizer(self, trial: Trial) -> Localizer:
        path = self.folder / f"{trial.map_name}-{self.features}.db"
        if not path.exists():
            map_frames(trial.mapping(), path, self.features, depth=trial.map_name == "desk")
        if self._last is None or self._last[0] != trial.map_name:
            self._last = trial.map_name, localizer_of(path)
        return self._last[1]


def all_trials(seed: int, size: float = 1) -> Iterator[Trial]:
    for recording, (case, part, place) in RECORDINGS.items():
        own, mapping = partial(frames_of, case, part), partial(frames_of, case, "map")
        clean = Trial("clean", "clean", recording, place, case, mapping, own, limits_of(case, part))
        yield clean

        def changed(part, name, change, frames, count, needed=0.0, clean=clean):
            key = crc32(f"{seed} {clean.recording} {name}".encode())
            drawn = partial(_drawn, change, frames, math.ceil(count * size), key)
            return replace(clean, part=part, name=name, frames=drawn, needed=needed)

        if recording != "campus by night":
            others = partial(_other_places, place)
            yield changed(
                "strangers", "another place", trials.through(own()[0].camera), others, STRANGERS
            )
            hung = trials.between(partial(trials.poster, mapping()), 0.03, 0.25)
            elsewhere = trials.both(trials.through(own()[0].camera), hung)
            yield changed("strangers", "a poster of the map", elsewhere, others, STRANGERS)
            yield changed("strangers", "mirrored", trials.mirrored(1), own, STRANGERS)
            yield changed(
                "strangers", "flipped upside down", trials.mirrored(0), own, STRANGERS / 3
            )
            yield changed("strangers", "black", trials.blank, own, 1)
            yield changed("strangers", "noise", trials.noise, own, 1)
        if recording in HALVED:
            beyond = partial(_beyond_the_first_half, own, mapping)
            trial = changed("misleading", BEYOND, lambda frame, _: frame, beyond, STRANGERS)
            yield replace(trial, map_name=f"{case}-half", mapping=partial(_first_half, mapping))
        if recording in DEGRADED:
            for name, (change, needed) in trials.degradations(mapping()).items():
                yield changed("degraded", name, change, own, DEGRADED[recording], needed)
    for part, places in (
        ("misleading", stages.MISLEADING_PLACES),
        ("rendered", stages.PLAIN_PLACES),
    ):
        for name, (map_name, make) in places.items():
            stage = make(round(RENDERED * size * (2 if part == "rendered" else 1)), seed)
            yield Trial(
                part,
                name,
                name,
                map_name,
                map_name,
                stage.mapping,
                stage.queries,
                truth=stage.truth,
            )


def _drawn(
    change: trials.Change, frames: Callable[[], Sequence[Frame]], count: int, seed: int
) -> Iterator[Frame]:
    """In a random order, and round again if there are too few."""
    every = frames()
    order = np.resize(np.random.default_rng(seed).permutation(len(every)), count)
    return trials.applied(change, [every[index] for index in order], seed)


def _first_half(mapping: Callable[[], Sequence[Frame]]) -> Sequence[Frame]:
    return mapping()[: len(mapping()) // 2]


def _beyond_the_first_half(
    frames: Callable[[], Sequence[Frame]], mapping: Callable[[], Sequence[Frame]]
) -> list[Frame]:
    """The half of the frames that are furthest from it."""
    mapped = np.array([frame.map_from_camera.translation for frame in _first_half(mapping)])
    ranked = sorted(
        frames(), key=lambda f: np.linalg.norm(mapped - f.map_from_camera.translation, axis=1).min()
    )
    return ranked[len(ranked) // 2 :]


def _other_places(place: str) -> list[Frame]:
    return [
        frame
        for case, part, other in RECORDINGS.values()
        if other != place
        for frame in frames_of(case, part)
    ]
