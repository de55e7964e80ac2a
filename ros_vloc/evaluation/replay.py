"""A recording through the code that runs on the robot, timed."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ros_vloc.geometry.frame import Frame
from ros_vloc.relocalization.result import Result
from ros_vloc.settings import LocalizationSettings
from ros_vloc.stopwatch import LOADING
from ros_vloc.tracking.follower import Follower
from ros_vloc.tracking.navigator import Navigator


@dataclass(frozen=True)
class Step:
    frame: Frame
    result: Result
    #: Reading and decoding included; loading engines not.
    seconds: float
    stages: dict[str, float]
    #: What the node would publish on ~/state after this frame.
    state: str


def replay(
    localizer: Follower, frames: Iterable[Frame], settings: LocalizationSettings
) -> Iterator[Step]:
    navigator, asked = Navigator(localizer, settings), time.perf_counter()
    for frame in frames:
        decoding = time.perf_counter() - asked
        if not localizer.map.header.scaled:
            frame = frame.without_metres()
        localizer.relocalizer.prepare(frame.camera)  # the matcher may never be needed
        started = time.perf_counter()
        result = navigator.locate(replace(frame, map_from_camera=None))
        seconds = decoding + time.perf_counter() - started
        stages = {"decoding": decoding, **localizer.stopwatch.take()}
        seconds -= stages.pop(LOADING, 0)
        state = navigator.estimator.state(frame.stamp, frame.odom_from_base)
        yield Step(frame, result, seconds, stages, state.value)
        asked = time.perf_counter()
