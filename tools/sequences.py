"""Real recordings in order: whether frames solved together beat single ones, and tracking's accuracy."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.jobs.localizer import Localizer
from ros_vloc.relocalization.result import Fix, Result, is_wrong
from ros_vloc.settings import LocalizationSettings
from ros_vloc.store.reader import Map
from ros_vloc.tracking.navigator import Navigator
from tools import scenes, trials
from tools.cases import Score, frames_of, map_frames
from tools.sites import remembering
from tools.table import Table

FRAMES, MAPS = 5, 10
#: Each case's part, every how many of its frames are taken, and the changes that make it hard.
CASES: dict[str, tuple[str, int, Sequence[trials.Change]]] = {
    "lounge-far": ("query", 1, ()),
    "desk": ("video", 5, (trials.blurred(31), trials.covered(0.75))),
    "husky": ("query", 1, (trials.blurred(25), trials.covered(0.7))),
}


def degraded(case: str) -> list[Frame]:
    """With the truth plus 2% drift as odometry."""
    part, every, changes = CASES[case]
    frames = frames_of(case, part)[::every]
    for seed, change in enumerate(changes):
        frames = list(trials.applied(change, frames, seed))
    mount = scenes.BASE_FROM_CAMERA
    bases = [frame.map_from_camera @ mount.inverse() for frame in frames]
    return [
        replace(frame, base_from_camera=mount, odom_from_base=odometry)
        for frame, odometry in zip(frames, scenes.drifting(bases, 0.02), strict=True)
    ]


def as_two_cameras(first: Frame, second: Frame) -> list[Frame]:
    """Two frames as those of one instant, from a rig with no odometry."""
    mount = first.map_from_camera.inverse() @ second.map_from_camera
    return [
        replace(frame, stamp=SECOND, camera_name=name, base_from_camera=pose, odom_from_base=None)
        for frame, name, pose in ((first, "first", Pose()), (second, "second", mount))
    ]


@dataclass
class Count:
    starts: int = 0
    #: Starts with no right fix, and fixes that were wrong.
    missed: int = 0
    wrong: int = 0

    def add(self, frames: Sequence[Frame], results: Iterator[Result]) -> None:
        """It stops at the first right fix."""
        self.starts += 1
        for frame, result in zip(frames, results, strict=False):
            if isinstance(result, Fix):
                if not is_wrong(
                    result.map_from_camera, frame.map_from_camera, result.scene_distance
                ):
                    return
                self.wrong += 1
        self.missed += 1


def in_order(localizer: Localizer, frames: Sequence[Frame]) -> Iterator[Result]:
    navigator = Navigator(localizer, LocalizationSettings())
    return (navigator.locate(replace(frame, map_from_camera=None)) for frame in frames)


def rows(case: str, localizer: Localizer) -> Iterator[tuple[list[object], bool | None]]:
    frames = degraded(case)
    cold = [localizer.cold(replace(frame, map_from_camera=None)) for frame in frames]
    single = Count()
    for frame, result in zip(frames, cold, strict=True):
        single.add([frame], iter([result]))
    yield [case, "one frame", single.starts, single.missed, "", single.wrong], None
    spans = [range(start, start + FRAMES) for start in range(len(frames) - FRAMES + 1)]
    pairs = [(start, start + 2) for start in range(len(frames) - 2)]
    for title, groups in (("five frames", spans), ("two cameras", pairs)):
        alone, together = Count(), Count()
        for group in groups:
            chosen = [frames[index] for index in group]
            alone.add(chosen, (cold[index] for index in group))
            chosen = as_two_cameras(*chosen) if groups is pairs else chosen
            together.add(chosen, in_order(localizer, chosen))
        most = alone.missed / 2 if groups is spans else max(alone.missed - 1, 0)
        cells = [case, title, alone.starts, alone.missed, together.missed, together.wrong]
        yield cells, together.missed <= most and not together.wrong


def video_counts(folder: Path, features: str) -> Iterator[int]:
    """Frames of `desk/video` that tracking puts within 5 cm and 5°, on each of ten maps."""
    mapped, method = frames_of("desk", "map"), remembering(features)
    for index in range(MAPS):
        # Each lacks another tenth of the frames.
        kept = [frame for place, frame in enumerate(mapped) if place % MAPS != index]
        with Map(map_frames(kept, folder / "video.db", features)) as map_:
            navigator = Navigator(Localizer(map_, method), LocalizationSettings())
            yield Score.of(frames_of("desk", "video"), navigator.locate).within(0.05)


def report(table: Table, features: str = "superpoint") -> None:
    table.start("case", "from", "starts", "no right fix, alone", "solved together", "wrong")
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            path = map_frames(frames_of(case, "map"), Path(folder) / f"{case}.db", features)
            table.rows(rows(case, Localizer(Map(path), remembering(features))))
        counts, frames = list(video_counts(Path(folder), features)), len(frames_of("desk", "video"))
    table.start("tracking", "maps", "mean within 5 cm, 5°", "least", "of")
    table.row(
        ["desk/video", MAPS, sum(counts) / MAPS, min(counts), frames], min(counts) >= 0.95 * frames
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", default="superpoint")
    report(table := Table(), parser.parse_args().features)
    return table.failures


if __name__ == "__main__":
    sys.exit(main())
