"""A bag as frames: which topics to take, and their replay through the synchroniser."""

from __future__ import annotations

import logging
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import Frame
from ros_vloc.geometry.transforms import Trajectory
from ros_vloc.sources.bag_files import Bag
from ros_vloc.sources.camera_input import CameraInput
from ros_vloc.sources.images import is_depth
from ros_vloc.sources.messages import frame_name, header_of, stamp_of, without_transport
from ros_vloc.sources.namespaces import choose_tf, of_another_robot
from ros_vloc.sources.pose_lists import read_poses
from ros_vloc.sources.source import NoPosesError, Request, Source
from ros_vloc.sources.synchroniser import Synchroniser
from ros_vloc.sources.video import VideoStream

log = logging.getLogger(__name__)

IMAGE_TYPES = ("Image", "CompressedImage", "CompressedVideo", "FFMPEGPacket")
POSE_TYPES = ("PoseStamped", "PoseWithCovarianceStamped", "Odometry")
TF_TYPES = ("TFMessage", "tfMessage")
#: TF messages that are read ahead to learn the tree's shape.
TF_PREVIEW = 5000


class BagSource(Source):
    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        self.bag = Bag(path)
        weakref.finalize(self, self.bag.close)
        firsts = {name: self._first(name) for name in self._of_type(IMAGE_TYPES)}
        self._firsts = {name: message for name, message in firsts.items() if message}
        depths = [name for name, message in self._firsts.items() if is_depth(message)]
        # A 16-bit grey camera may call its pictures 16UC1, as depth does.
        pictures = [name for name in self._firsts if name not in depths] or depths
        self._pictures = pictures
        self.image_topics = [
            self._choose("image", "--image", wanted, list(self._firsts) if wanted else pictures)
            for wanted in request.image_topics or ("",)
        ]
        self.info_topics = [self._find_info(topic) for topic in self.image_topics]
        self.depth_topics = [self._find_depth(topic, depths) for topic in self.image_topics]
        self._tf_topics = self._find_tf()
        self._static_topics = [name for name in self._tf_topics if name.endswith("_static")]
        self._posed_frame = request.frames.base_frame
        self.pose_source = self._find_poses() if request.wants_poses else ""

    def __len__(self) -> int:
        return sum(self.bag.topics[name].count for name in self.image_topics)

    def _frames(self) -> Iterator[Frame]:
        synchroniser = self._start()
        self.skipped = synchroniser.faults
        handlers = self._handlers(synchroniser)
        for topic, message in self._messages(handlers):
            for handle in handlers[topic]:
                handle(message)
            if topic in self.image_topics:
                yield from self._decoded(synchroniser.ready())
        yield from self._decoded(synchroniser.ready(flush=True))

    def accelerations(self) -> Iterator[tuple[str, int, np.ndarray]]:
        """Of the first IMU that static TF ties to the camera."""
        synchroniser = self._start()
        for camera in synchroniser.cameras:
            for topic in self._ours(camera.topic, self._of_type(("Imu",))):
                first = self._first(topic)
                sensor = frame_name(first.header.frame_id) if first else ""
                if synchroniser.tree.connects(camera.optical_frame, sensor):
                    turn = synchroniser.tree.lookup(camera.optical_frame, sensor, 0).rotation
                    for _, message in self.bag.messages([topic], self.skipped.add):
                        force = message.linear_acceleration
                        yield camera.topic, stamp_of(message), turn @ (force.x, force.y, force.z)
                    break

    def _messages(self, topics: Collection[str]) -> Iterator[tuple[str, Any]]:
        """With video decoded."""
        streams = {topic: VideoStream(topic, self.skipped.add) for topic in self.image_topics}
        for topic, message in self.bag.messages(topics, self.skipped.add):
            for decoded in streams[topic].images(message) if topic in streams else [message]:
                yield topic, decoded
        for topic, stream in streams.items():
            yield from ((topic, picture) for picture in stream.finish())

    def _decoded(self, captures: Iterator[Callable[[], Frame]]) -> Iterator[Frame]:
        for decode in captures:
            try:
                yield decode()
            except VlocError as error:
                self.skipped.add(error)

    def _start(self) -> Synchroniser:
        """A synchroniser that already has what a live node would be sent on joining."""
        cameras = []
        for image, info in zip(self.image_topics, self.info_topics, strict=True):
            cameras.append(CameraInput(image, info, self.request.camera))
            cameras[-1].note_frame(self._firsts[image])
            cameras[-1].add_info(self._first(info) if info else None)
            if not self.is_calibrated:
                cameras[-1].guess_lens()
        synchroniser = Synchroniser(
            cameras, self.request.frames, self.request.wants_poses, needs_mount=False
        )
        synchroniser.fixed_frame, synchroniser.posed_frame = self.map_frame, self._posed_frame
        for _, message in self.bag.messages(self._static_topics, synchroniser.faults.add):
            synchroniser.add_tf(message, static=True)
        return synchroniser

    def _handlers(self, synchroniser: Synchroniser) -> dict[str, list[Callable[[Any], None]]]:
        routes: list[tuple[str, Callable[[Any], None]]] = []
        for camera, depth in zip(synchroniser.cameras, self.depth_topics, strict=True):
            routes.append((camera.topic, partial(synchroniser.add_image, camera)))
            routes += [(camera.info_topic, camera.add_info), (depth, camera.add_depth)]
        moving = set(self._tf_topics) - set(self._static_topics)
        routes += [(name, partial(synchroniser.add_tf, static=False)) for name in moving]
        if self.pose_source in self.bag.topics:
            synchroniser.poses = Trajectory(self.pose_source)
            routes.append(
                (self.pose_source, partial(synchroniser.add_pose, child=self._posed_frame))
            )
        elif self.pose_source not in ("", "tf"):
            synchroniser.poses = read_poses(Path(self.pose_source))
        handlers: dict[str, list[Callable[[Any], None]]] = {}
        for topic, handler in routes:
            if topic:
                handlers.setdefault(topic, []).append(handler)
        return handlers

    def _of_type(self, types: Sequence[str]) -> list[str]:
        return sorted(
            t.name for t in self.bag.topics.values() if t.type.rpartition("/")[2] in types
        )

    def _first(self, topic: str) -> Any:
        return next((message for _, message in self.bag.messages([topic], lambda _: None)), None)

    def _choose(self, what: str, option: str, wanted: str, choices: Sequence[str]) -> str:
        named = [name for name in choices if not wanted or name.strip("/") == wanted.strip("/")]
        if len(named) == 1:
            return named[0]
        if not choices:
            others = ", ".join(sorted(self.bag.topics)[:20]) or "no messages"
            raise VlocError(f"{self.path} has no {what} topic; it holds {others}")
        problem = f"no {what} topic {wanted}" if wanted else f"several {what} topics"
        raise VlocError(f"{self.path} has {problem}; choose with {option}: {', '.join(choices)}")

    def _frame_of(self, image: str) -> str:
        return frame_name(header_of(self._firsts[image]).frame_id)

    def _find_tf(self) -> list[str]:
        trees: dict[str, dict[str, str]] = {topic: {} for topic in self._of_type(TF_TYPES)}
        wanted = self.request.tf_topic
        if not wanted and set(trees) <= {"/tf", "/tf_static"}:
            return list(trees)
        for topic, parents in trees.items():
            for _, message in islice(self.bag.messages([topic], lambda _: None), TF_PREVIEW):
                for transform in message.transforms:
                    child, parent = transform.child_frame_id, transform.header.frame_id
                    parents[frame_name(child)] = frame_name(parent)
        first, *others = (
            choose_tf(
                trees,
                image,
                self.request.camera.optical_frame or self._frame_of(image),
                self._pictures,
                wanted,
            )
            for image in self.image_topics
        )
        if any(other != first for other in others):
            raise VlocError(
                f"{' and '.join(self.image_topics)} have different TF topics, so they are of "
                "different robots; take one robot at a time, or choose with --tf"
            )
        return first

    def _ours(self, image: str, topics: Collection[str]) -> list[str]:
        return [name for name in topics if not of_another_robot(name, image, self._pictures)]

    def _find_info(self, image: str) -> str:
        if self.request.camera.calibration:
            return ""
        choices = self._of_type(("CameraInfo",))
        if not choices and self.request.guesses_lens and self.request.ignores_poses:
            self.is_calibrated = False
            return ""
        if not choices:
            raise VlocError(
                f"{self.path} has no CameraInfo; give a ROS or Kalibr file with --calibration"
            )
        if not self.request.info_topic:
            namespace = without_transport(image).rpartition("/")[0]
            beside = [name for name in choices if name.rpartition("/")[0] == namespace]
            choices = beside or self._sharing_frame(image, choices) or choices
            if not beside and not self._sharing_frame(image, choices):
                # Another camera's calibration would give wrong poses, so it is never assumed.
                raise VlocError(
                    f"no CameraInfo in {self.path} has the namespace or frame of {image}; give "
                    f"--calibration, or choose with --camera-info: {', '.join(choices)}"
                )
        return self._choose("CameraInfo", "--camera-info", self.request.info_topic, choices)

    def _sharing_frame(self, image: str, topics: Sequence[str]) -> list[str]:
        frames = ("", self._frame_of(image))
        firsts = {name: self._first(name) for name in self._ours(image, topics)}
        return [
            name
            for name, first in firsts.items()
            if first and frame_name(first.header.frame_id) in frames
        ]

    def _find_depth(self, image: str, depths: Sequence[str]) -> str:
        wanted = self.request.depth_topic
        if not self.request.wants_depth:
            return ""
        if wanted:
            return self._choose("depth", "--depth-topic", wanted, list(self._firsts))
        others = [name for name in depths if name not in self.image_topics]
        aligned = self._sharing_frame(image, others)
        if others and not aligned:
            log.warning("no depth topic is aligned to %s, so it is mapped without depth", image)
        return self._choose("depth", "--depth-topic", "", aligned) if aligned else ""

    def _find_poses(self) -> str:
        """ "tf", a topic or a file. Also settles which frames those poses relate."""
        preview = self._start()
        for topic, message in islice(
            self.bag.messages(self._tf_topics, lambda _: None), TF_PREVIEW
        ):
            preview.add_tf(message, static=topic in self._static_topics)
        tree, optical = preview.tree, preview.cameras[0].optical_frame
        has_map = tree.connects(self.map_frame, optical)
        fixed = self.map_frame if has_map else tree.ancestry(optical)[-1]
        topics = {name: first for name in self._of_type(POSE_TYPES) if (first := self._first(name))}
        named = list(topics) if self.request.poses else self._ours(self.image_topics[0], topics)
        choices = named
        if tree.moves(fixed, optical):
            # Odometry that TF repeats is no second choice.
            repeated = tree.ancestry(optical)
            choices = ["tf"] + [
                name
                for name, first in topics.items()
                if self.request.poses
                or (
                    name in named
                    and not (
                        has_map or frame_name(getattr(first, "child_frame_id", "/")) in repeated
                    )
                )
            ]
        wanted = self.request.poses
        if Path(wanted).is_file() and wanted not in choices:
            self._posed_frame = self.request.posed_frame or optical
            return wanted
        if wanted == "tf" and not tree.moves(fixed, optical):
            return wanted  # the chain may be completed later than the preview reaches
        if topics and not choices:
            raise NoPosesError(
                f"the poses in {self.path} seem to be of another robot or camera than "
                f"{self.image_topics[0]}; if not, choose with --poses: {', '.join(topics)}"
            )
        if not choices:
            raise NoPosesError(
                f"{self.path} has no poses: no TF that moves {optical!r}, and no pose or odometry "
                "topic; give a trajectory file, or none, with --poses"
            )
        chosen = self._choose("pose", "--poses", wanted, choices)
        if chosen == "tf":
            self.map_frame = fixed
        else:
            self.map_frame = frame_name(topics[chosen].header.frame_id) or self.map_frame
            child = frame_name(getattr(topics[chosen], "child_frame_id", "")) or self._posed_frame
            # With no TF above the camera, the poses can only be its own; the build checks that.
            alone = len(tree.ancestry(optical)) == 1
            self._posed_frame = self.request.posed_frame or (optical if alone else child)
        return chosen
