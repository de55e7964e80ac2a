"""What every recording offers: frames in order, and an account of those it could not give."""

from __future__ import annotations

import logging
import re
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.expect import expect
from ros_vloc.geometry.camera import Camera
from ros_vloc.geometry.frame import SECOND, Frame
from ros_vloc.geometry.pose import Pose
from ros_vloc.geometry.transforms import Trajectory
from ros_vloc.settings import CameraSettings, FrameSettings

DEPTH_TOLERANCE = SECOND // 40
MAX_KINDS = 50
RECENT = 3.0
#: As `Request.poses`: the recording's own are not to be read.
NO_POSES = "none"


class NoPosesError(VlocError):
    """Poses were asked of a recording that has none."""


@dataclass(frozen=True)
class Request:
    """What to take from a recording. An empty name means: find it."""

    image_topics: tuple[str, ...] = ()
    info_topic: str = ""
    depth_topic: str = ""
    #: "tf", a topic, a file or "none".
    poses: str = ""
    #: The frame whose poses a topic or file gives, if not the one that is assumed.
    posed_frame: str = ""
    wants_poses: bool = False
    wants_depth: bool = False
    camera: CameraSettings = field(default_factory=CameraSettings)
    frames: FrameSettings = field(default_factory=FrameSettings)
    #: The robot's TF topic, in a bag of several robots.
    tf_topic: str = ""
    #: Whether a rough lens will do where there is no calibration, as the caller will estimate it.
    guesses_lens: bool = False

    def __post_init__(self) -> None:
        expect("image_topics", self.image_topics, tuple, list)
        for topic in self.image_topics:
            expect("an image topic", topic, str)
        for name in ("info_topic", "depth_topic", "posed_frame", "tf_topic"):
            expect(name, getattr(self, name), str)
        expect("poses", self.poses, str, Path)
        object.__setattr__(self, "poses", str(self.poses))
        expect("camera", self.camera, CameraSettings)
        expect("frames", self.frames, FrameSettings)

    @property
    def ignores_poses(self) -> bool:
        return self.poses.lower() == NO_POSES


def kind_of(message: str) -> str:
    """What stays the same from one instance of a fault to the next."""
    return re.sub(r"[\d.]+", "", message)


class Faults:
    """Counts errors by kind, keeping the latest of each as its example."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._times: dict[str, float] = {}

    def add(self, error: Exception | str) -> None:
        kind = kind_of(str(error))
        if kind not in self._counts and len(self._counts) >= MAX_KINDS:
            kind = ""
        self._counts[kind] += 1
        self._examples[kind], self._times[kind] = str(error), time.monotonic()

    def recent(self) -> list[str]:
        return [
            f"{self._examples[kind]} ({self._counts[kind]} so far)"
            for kind, when in self._times.items()
            if time.monotonic() - when < RECENT
        ]

    def __len__(self) -> int:
        return sum(self._counts.values())

    def lines(self) -> list[str]:
        return [f"{count} x {self._examples[kind]}" for kind, count in self._counts.most_common(5)]


class Source(ABC):
    #: Whether each frame follows from the last, as photos need not.
    is_continuous = True

    def __init__(self, path: Path, request: Request) -> None:
        self.path, self.request = path, request
        #: Why frames, or other messages, were left out.
        self.skipped = Faults()
        #: The frame that the poses are in.
        self.map_frame = request.frames.map_frame
        #: If not, the frames' cameras are guesses until `lenses` is set.
        self.is_calibrated = True
        #: By camera name, as estimated. Frames of a camera that it lacks are left out.
        self.lenses: dict[str, Camera] | None = None
        self._trajectory: Trajectory | None = None

    @property
    def name(self) -> str:
        return self.path.resolve().stem

    def warn_of_skipped(self) -> None:
        for line in self.skipped.lines():
            logging.getLogger(__name__).warning("left out: %s", line)

    @abstractmethod
    def __len__(self) -> int:
        """How many pictures there are, usable or not."""

    @abstractmethod
    def _frames(self) -> Iterator[Frame]: ...

    def accelerations(self) -> Iterator[tuple[str, int, np.ndarray]]:
        """An IMU's specific force in each camera's optical frame, with that one's name and the stamp."""
        return iter(())

    def _pose_at(self, stamp: int) -> Pose | None:
        try:
            return self._trajectory.at(stamp) if self._trajectory else None
        except VlocError as error:
            self.skipped.add(error)
            return None

    def __iter__(self) -> Iterator[Frame]:
        self.skipped = Faults()
        empty = True
        for frame in self._frames():
            if self.lenses is not None:
                if frame.camera_name not in self.lenses:
                    self.skipped.add(
                        f"the focal length of {frame.camera_name!r} could not be estimated, as the "
                        "map does not know the view or the view is too flat; give --calibration"
                    )
                    continue
                frame = replace(frame, camera=self.lenses[frame.camera_name])
            empty = False
            yield frame
        if empty:
            causes = "; ".join(self.skipped.lines()[:2]) or "it holds no image"
            raise VlocError(f"{self.path} has no usable frame: {causes}")
