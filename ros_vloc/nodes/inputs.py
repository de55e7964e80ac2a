"""The topics that both nodes listen to, fed into the synchroniser, and what is wrong with them."""

from __future__ import annotations

import importlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.clock import Clock, ClockType  # type: ignore[attr-defined]
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from tf2_msgs.msg import TFMessage

from ros_vloc.errors import VlocError
from ros_vloc.geometry.frame import SECOND
from ros_vloc.geometry.pose import Pose
from ros_vloc.geometry.transforms import Trajectory, TransformError
from ros_vloc.nodes.parameters import declare
from ros_vloc.nodes.sensor_clock import SensorClock
from ros_vloc.nodes.subscription import FittedSubscription
from ros_vloc.nodes.topics import subscribe_in_batches
from ros_vloc.settings import CameraSettings, FrameSettings
from ros_vloc.sources.camera_input import CameraInput
from ros_vloc.sources.images import check_mask
from ros_vloc.sources.messages import TRANSPORTS, frame_name, stamp_of
from ros_vloc.sources.synchroniser import Synchroniser
from ros_vloc.sources.video import VIDEO_TYPES, VideoStream, is_video

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
REFIT_PERIOD = 0.2
MAX_CAMERAS = 16
#: Stamps further than this from the node's clock are reported.
MAX_SKEW = SECOND
#: The subscription's queue where no message may be lost.
LONG_QUEUE = 100
#: A camera's images that may wait for a moving joint to report.
MAX_HELD = 32


def steady_timer(node: Node, period: float, callback: Callable[[], None]) -> Any:
    """A timer that runs even while simulated time stands still."""
    return node.create_timer(period, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def video_types() -> Iterator[type]:
    """Those whose packages are installed; a robot that sends them has them."""
    for name in VIDEO_TYPES:
        package, _, kind = name.split("/")
        with suppress(ImportError, AttributeError):
            yield getattr(importlib.import_module(f"{package}.msg"), kind)


def declare_cameras(node: Node, names: tuple[str, ...]) -> dict[str, CameraSettings]:
    """Each camera's settings, by the prefix of its topics."""
    common = declare(node, CameraSettings)
    if (
        len(names) > MAX_CAMERAS
        or len(set(names)) < len(names)
        or not all(map(str.isidentifier, names))
    ):
        raise VlocError(
            f"cameras must be at most {MAX_CAMERAS} distinct names, such as left and right"
        )
    return {f"{name}/": declare(node, CameraSettings, f"{name}.", common) for name in names} or {
        "": common
    }


class Inputs:
    """Other threads must hold `lock` to use `synchroniser`. The callbacks are called with it held."""

    def __init__(
        self,
        node: Node,
        cameras: Mapping[str, CameraSettings],
        frames: FrameSettings,
        on_image: Callable[[CameraInput, Any], None],
        on_motion: Callable[[], None] = lambda: None,
        pose_source: str = "",
        depth: bool = False,
        every_frame: bool = False,
    ) -> None:
        """`pose_source` is "tf", "pose" or "odom" to get the map's poses, and empty to shun them."""
        self._node, self._frames, self._pose_source = node, frames, pose_source
        self._on_image, self._on_motion = on_image, on_motion
        self.lock = threading.RLock()
        self._needed: list[FittedSubscription] = []
        self._others: list[FittedSubscription] = []
        self._images: dict[str, FittedSubscription] = {}
        self._held: dict[CameraInput, deque[Any]] = {}
        self._every_frame = every_frame
        inputs = [
            self._camera(prefix, settings, depth, LONG_QUEUE if every_frame else 1)
            for prefix, settings in cameras.items()
        ]
        self.synchroniser = Synchroniser(inputs, frames, wants_poses=bool(pose_source))
        self._sensor_clock = SensorClock(self._clock)
        self._odom_in_tf = False
        self._skews: dict[str, int] = {}
        #: The newest odom_from_base and its stamp, and whether a transform has come since.
        self._latest: tuple[int, Pose | None] = 0, None
        self._has_news = False
        latched = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        # A reliable reader holds back all that follows a lost message until that is sent again,
        # which takes seconds. Only a mapper can wait so long.
        moving = QoSProfile(
            depth=1000,
            reliability=ReliabilityPolicy.RELIABLE
            if every_frame
            else ReliabilityPolicy.BEST_EFFORT,
        )
        for topic, qos in (("/tf", moving), ("/tf_static", latched)):
            receive = partial(self._tf, static=qos is latched)
            subscribe_in_batches(node, TFMessage, topic, receive, qos)
        if pose_source in ("pose", "odom"):
            kinds = (
                (Odometry,)
                if pose_source == "odom"
                else (PoseStamped, PoseWithCovarianceStamped, Odometry)
            )
            self._needed.append(FittedSubscription(node, pose_source, kinds, self._pose, 100))
            self.synchroniser.poses = Trajectory(self._needed[-1].name)
        elif not pose_source and frames.odom_frame:
            self._others.append(
                FittedSubscription(
                    node, "odom", (Odometry,), self._odometry, 50, caught_up=self._moved
                )
            )
        self._refitted = 0.0
        steady_timer(node, REFIT_PERIOD, self._refit)

    def now(self) -> int:
        """The present, on the sensors' clock, so that a skewed clock does not expire every pose."""
        return self._sensor_clock.now()

    def latest_odometry(self) -> tuple[int, Pose | None]:
        """A stamp, and odom_from_base then."""
        stamp, pose = self._latest
        return stamp or self.now(), pose  # a static transform holds at any time

    def problems(self) -> list[str]:
        """What stops frames from being used, or has lately."""
        with self.lock:
            found = [silence for topic in self._needed if (silence := topic.silence())]
            if self._node.get_parameter("use_sim_time").value and not self._clock():
                found.append("use_sim_time is set, but /clock is silent; play the bag with --clock")
            for camera in self.synchroniser.cameras:
                found += self._camera_problems(camera)
            faults = self.synchroniser.faults.recent()
            found += [fault for fault in faults if not fault.startswith(tuple(found))]
            return list(dict.fromkeys(found))

    def _camera_problems(self, camera: CameraInput) -> Iterator[str]:
        try:
            camera.camera()
        except VlocError as error:
            yield str(error)
        if camera.topic not in self._skews:
            return
        try:
            self.synchroniser.check_mount(camera)
        except VlocError as error:
            yield str(error)
        # Images that trail a present which the node's clock agrees with are late, not skewed.
        if self._skews[camera.topic] > MAX_SKEW >= abs(self._clock() - self.now()):
            yield f"images on {camera.topic} come {self._skews[camera.topic] / SECOND:.2f} s late"
        elif abs(skew := self._skews[camera.topic]) > MAX_SKEW and self._clock():
            yield (
                f"stamps on {camera.topic} are {abs(skew) / SECOND:.2f} s {'behind' if skew > 0 else 'ahead of'} "
                "this node's clock; synchronise the clocks, or set use_sim_time for a bag"
            )
        parent = {"": self._frames.base_frame, "tf": self._frames.map_frame}.get(
            self._pose_source, self.synchroniser.posed_frame
        )
        if not self.synchroniser.tree.connects(parent, camera.optical_frame):
            yield f"TF has no transform from {parent} to {camera.optical_frame or 'the image, whose frame_id is empty'}"

    def _camera(
        self, prefix: str, settings: CameraSettings, depth: bool, queue: int
    ) -> CameraInput:
        node, pictures = self._node, (Image, CompressedImage)
        check_mask(settings.mask)
        image, info = (node.resolve_topic_name(prefix + name) for name in ("image", "camera_info"))
        camera = CameraInput(image, info, settings)
        receive = partial(self._receive, camera, VideoStream(image, self._fault))
        self._images[image] = FittedSubscription(
            node, f"{prefix}image", (*pictures, *video_types()), receive, queue, TRANSPORTS
        )
        self._needed.append(self._images[image])
        self._held[camera] = deque()
        if not settings.calibration:
            self._others.append(
                FittedSubscription(node, f"{prefix}camera_info", (CameraInfo,), camera.add_info, 1)
            )
        if depth:
            add = partial(self._locked, camera.add_depth)
            self._others.append(
                FittedSubscription(
                    node, f"{prefix}depth", pictures, add, queue, ["compressedDepth"]
                )
            )
        return camera

    def _refit(self) -> None:
        # Asking the graph costs time, so topics that flow are looked at less often.
        routine = time.monotonic() - self._refitted > 5 * REFIT_PERIOD
        self._refitted = time.monotonic() if routine else self._refitted
        for subscription in self._needed + self._others:
            if routine or not subscription.is_settled:
                subscription.refit()

    def _clock(self) -> int:
        return int(self._node.get_clock().now().nanoseconds)

    def _locked(self, action: Callable[[Any], None], message: Any) -> None:
        with self.lock:
            action(message)

    def _fault(self, fault: str) -> None:
        self._locked(self.synchroniser.faults.add, fault)

    def _receive(self, camera: CameraInput, video: VideoStream, message: Any) -> None:
        if is_video(message):  # one packet lost spoils every picture up to the next key frame
            self._images[camera.topic].deepen(LONG_QUEUE)
        for image in video.images(message):
            with self.lock:
                if stamp_of(image) > 0:
                    stamp = camera.corrected_stamp(image)
                    self._skews[camera.topic] = self._clock() - stamp
                    self._sensor_clock.note_image(camera.topic, stamp)
                camera.note_frame(image)
                self._held[camera].append(image)
                self._release()

    def _release(self) -> None:
        """Pass on the images whose mount is known. Whoever wants every frame does its own waiting."""
        for camera, held in self._held.items():
            while held and (
                self._every_frame
                or len(held) > MAX_HELD
                or stamp_of(held[-1]) < stamp_of(held[0])
                or not self.synchroniser.awaits_mount(camera, camera.corrected_stamp(held[0]))
            ):
                self._on_image(camera, held.popleft())

    def _moved(self) -> None:
        """Once for each batch of transforms, so that a node that is behind does less for each."""
        with self.lock:
            if not self._has_news:
                return
            before, self._latest, self._has_news = self._latest[0], (0, None), False
            with suppress(TransformError):
                frames = self._frames
                self._latest = self.synchroniser.tree.latest(frames.odom_frame, frames.base_frame)
            if self._latest[0] not in (0, before):
                self._sensor_clock.note_odometry(self._latest[0])
            self._release()
            self._on_motion()

    def _tf(self, messages: list[Any], static: bool) -> None:
        with self.lock:
            for transform in (each for message in messages for each in message.transforms):
                parent = frame_name(transform.header.frame_id)
                self._odom_in_tf |= parent == self._frames.odom_frame
                # A relocaliser would hear its own broadcasts, or the truth that it is tested against.
                if self._pose_source or parent != self._frames.map_frame:
                    self.synchroniser.add_transform(transform, static)
                    self._has_news = True
            self._moved()

    def _odometry(self, message: Any) -> None:
        with self.lock:
            if (
                not self._odom_in_tf
                and frame_name(message.header.frame_id) == self._frames.odom_frame
            ):
                self.synchroniser.add_transform(message)
                self._has_news = True

    def _pose(self, message: Any) -> None:
        with self.lock:
            self.synchroniser.add_pose(message)
            self._on_motion()
